"""What a case with a rearrangement shrinks to, when a fault needs just some of its features."""

import pytest
from support import case

from poolfuzz.backends.registry import BUILT_IN
from poolfuzz.cases.features import features
from poolfuzz.cases.plan import Plan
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
