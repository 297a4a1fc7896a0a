"""What a case with a rearrangement shrinks to, when a fault needs just some of its features."""

import pytest
from support import case

from poolfuzz.backends.registry import BUILT_IN
from poolfuzz.cases.features.extract import features
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.fuzz.reduce.reducer import reduce
from poolfuzz.fuzz.runtime.verdict import Trial


def shrunk(made, *needed):
    def still_fails(attempt):
        return attempt.trial.case if features(Plan(attempt.trial.case)) >= {*needed} else None

    return list(reduce(Trial(made), still_fails, BUILT_IN["torch"]))[-1].case


@pytest.mark.parametrize(
    ("needed", "args"),
    [
        ("with pad", {"pad": (1, 1)}),
        ("mode=reflect", {"pad": (1, 1), "mode": "reflect"}),
        ("negative pad", {"pad": (0, -1)}),
        ("pad of several dimensions", {"pad": (0, 0, 1, 1)}),
    ],
)
def test_a_pad_keeps_only_what_the_fault_needs(needed, args):
    padding = ("pad", {"pad": [3, -2, 0, 4, 2, 2], "mode": "reflect"})
    made = case([2, 3, 6, 7, 9], padding, ("max_pool3d", {"kernel_size": 2}))
    least = shrunk(made, "with pad", needed)
    assert [step.args for step in least.steps] == [args]
    assert least.input.layout.size <= 2


@pytest.mark.parametrize("needed", ["dilation > 1", "padding over half the kernel"])
@pytest.mark.parametrize("op", ["im2col", "col2im"])
def test_columns_shrink_together_with_their_image(op, needed):
    window = {"kernel_size": [3, 2], "dilation": 2, "padding": 3, "stride": [2, 3]}
    if op == "im2col":
        made = case([2, 3, 9, 8], (op, window))
    else:
        made = case([2, 18, 24], (op, {"output_size": [9, 8], **window}))
    plan = Plan(shrunk(made, needed, "channels > 1"))
    assert plan.trace.invalid is None
    assert plan.stages[0].planes == (1, 2)
    assert max(plan.stages[0].image) <= 3
    assert len(features(plan) & {"dilation > 1", "padding > 0"}) == 1


@pytest.mark.parametrize(
    ("op", "written"), [("advanced_index", {}), ("advanced_assign", {"value": 2})]
)
def test_an_index_keeps_its_rank_only_if_the_fault_needs_it(op, written):
    index = {"shape": [3, 1], "dtype": "int64", "values": [2, 0, 1]}
    made = case([2, 3], (op, {"key": "arange, i", "i": index, **written}))
    assert shrunk(made, "arange index").steps[0].args["i"].shape == (1,)
    assert len(shrunk(made, "index of rank > 1").steps[0].args["i"].shape) == 2
