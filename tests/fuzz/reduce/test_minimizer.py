"""What real faults shrink to."""

import pytest
from support import FAULTS, a_cause, case

from poolfuzz.cases import load
from poolfuzz.cases.parsing import parse
from poolfuzz.fuzz.reduce.fault import Fault
from poolfuzz.fuzz.runtime.verdict import Verdict
from poolfuzz.fuzz.triage.examiner import Examiner
from poolfuzz.fuzz.triage.failure import Failure, minimal_finding
from poolfuzz.fuzz.triage.knowledge import Briefing
from poolfuzz.fuzz.triage.triage import Triage
from poolfuzz.oracles.checks import Mismatch

pytestmark = pytest.mark.usefixtures("without_catalogue")


def triaged(runner, made, *known):
    triage = Triage(runner)
    triage.learn(Briefing([a_cause(each.id, each) for each in known]), [])
    triage.add(Failure.of(runner, runner.replay(made)))
    while triage.has_work:
        triage.step()
    triage.examiner.bases.close()
    return [cause.findings[0] for cause in triage.examiner.conclusions.found]


def minimal(runner, made):
    fault = Fault(runner, runner.replay(made))
    list(fault.minimize(fault.confirm()))
    return minimal_finding(runner, fault.minimal)


def test_a_layer_of_a_real_model_shrinks_to_its_dilation(runner):
    layer = ("max_pool2d", {"kernel_size": 3, "stride": 2, "padding": 1, "dilation": 2})
    finding = minimal(runner("xla"), case([2, 64, 56, 56], layer, transforms=["backward"]))
    assert finding.case.input.layout.size <= 16
    assert finding.essential == ["dilation > 1", "backward"]


def test_siblings_with_one_cause_have_one_id(runner):
    wide = {"kernel_size": 4, "ceil_mode": True}
    siblings = [
        case([2, 3], ("avg_pool1d", wide)),
        case([2, 2, 3, 9], ("AvgPool2d", wide), ("square", {}), dtype="float64"),
        case([1, 2, 5, 2], ("lp_pool2d", {"norm_type": 2, **wide})),
    ]
    assert len({minimal(runner("xla"), made).id for made in siblings}) == 1


def test_a_case_with_two_faults_keeps_the_one_that_it_showed(runner):
    layer = ("max_pool2d", {"kernel_size": 2, "dilation": 2})
    both = case([1, 2, 3, 3], layer, values=["nan", *range(17)], transforms=["backward"])
    assert minimal(runner("xla"), both).title == "max_pool2d gradient is wrong when dilation > 1"


@pytest.mark.parametrize(
    ("name", "essential"),
    [
        ("infinite-norm", ["norm_type=inf"]),
        ("bfloat16-large-window", ["bfloat16", "large window"]),
        ("window-misses-input", ["return_indices", "window misses the input"]),
    ],
)
def test_only_what_matters_is_called_essential(runner, former_python, name, essential):
    assert (
        minimal(runner("torch", former_python), load(FAULTS / f"{name}.json")).essential
        == essential
    )


def test_a_known_fault_does_not_hide_another_in_the_same_case(runner):
    # torch_xla's cache key leaves out the divisor, so the first attempt at this one goes astray.
    (known,) = triaged(runner("xla"), load(FAULTS / "divisor-under-ceil-mode.json"))
    assert known.essential == ["ceil_mode", "divisor_override", "overhanging window"]
    args = {"kernel_size": [3, 4], "ceil_mode": True, "divisor_override": 4}
    (other,) = triaged(runner("xla"), case([1, 1, 4, 3], ("avg_pool2d", args)), known)
    assert other.essential == ["ceil_mode", "kernel wider than input"]


def test_a_silent_wrong_result_behind_an_error_is_found_too(runner):
    raising = case(
        [1, 1, 4, 4], ("max_pool2d", {"kernel_size": 2, "dilation": 2}), transforms=["backward"]
    )
    assert [finding.check for finding in triaged(runner("xla"), raising)] == [
        "gradient",
        "rejects-valid",
    ]


def test_one_fault_that_any_special_value_sets_off_is_one_finding(runner):
    step = ("max_unpool1d", {"indices": {"shape": [1, 1, 2]}, "kernel_size": 1})
    (known,) = triaged(runner("xla"), case([1, 1, 2], step, values=[1, "nan"]))
    assert known.essential == ["special values"]
    assert triaged(runner("xla"), case([1, 1, 2], step, values=[1, "-inf"]), known) == []


def test_one_fault_that_several_writes_show_is_one_finding(runner):
    shown = [
        case([2, 1], ("expand", {"size": [1, 2, 1]}), ("mul_", {"other": 3}), values=[1, "inf"]),
        case([2], ("expand", {"size": [2]}), ("zero_", {}), values=["nan", 1]),
    ]
    assert [minimal(runner("xla"), made).essential for made in shown] == [
        ["special values", "write"]
    ] * 2


def test_zero_is_the_lowest_value_of_uint8_as_it_is_minus_128_of_int8(runner):
    step = ("max_pool3d", {"kernel_size": 1, "return_indices": True})
    channels_last = {"strides": [8, 1, 4, 2, 2]}
    shown = [
        case([1, 2, 2, 2, 1], step, dtype=dtype, values=lowest, **channels_last)
        for dtype, lowest in (("uint8", 0), ("int8", -128))
    ]
    assert len({minimal(runner("torch"), made).id for made in shown}) == 1


def test_a_transforms_own_fault_is_one_finding_for_every_operator(runner):
    transforms = [{"name": "vmap", "in_dims": [None, -1]}, "jvp"]
    steps = [("avg_pool2d", {"kernel_size": 2}), ("unfold", {"dimension": 2, "size": 1, "step": 1})]
    found = [triaged(runner("xla"), case([1, 2, 2], s, transforms=transforms)) for s in steps]
    assert [finding.op for (finding,) in found] == ["index", "index"]
    assert found[0][0].id == found[1][0].id


def test_what_comes_of_a_wrong_shape_is_blamed_on_the_step_that_gave_it(runner):
    wide = ("avg_pool2d", {"kernel_size": 2, "ceil_mode": True})
    crashing = case([1, 1, 2, 1], wide, ("as_strided", {"size": [1, 1, 1], "stride": [1, 1, 1]}))
    assert runner("xla").replay(crashing).check == "crash"
    (finding,) = triaged(runner("xla"), crashing)
    assert (finding.check, len(finding.case.steps)) == ("shape", 1)


def test_a_fault_of_the_view_that_made_the_input_is_blamed_on_that_view(runner):
    steps = ("index", {"key": "1:"}), ("fill_", {"value": 1})
    (finding,) = triaged(runner("xla"), case([2], *steps, strides=[0], values="inf"))
    assert finding.title == "expand gives wrong values when special values, write"


@pytest.mark.parametrize(
    ("shape", "gradient", "args"),
    [
        ([1, 3, 10, 10], [2, 3, 4, 4], {"kernel_size": 3, "padding": 1}),
        ([1, 1, 7, 5], [2, 1, 3, 3], {"kernel_size": [3, 2], "ceil_mode": True}),
        ([1, 1, 7, 7], [0, 1, 3, 3], {"kernel_size": 1, "stride": 3}),
    ],
)
def test_an_unchecked_operand_needs_none_of_the_arguments_that_shaped_it(
    runner, shape, gradient, args
):
    made = case(shape, ("avg_pool2d_backward", {"grad_output": {"shape": gradient}, **args}))
    essential = minimal(runner("torch-meta"), made).essential
    assert essential == ["invalid: operand's shape mismatched"]


def test_a_fault_counts_as_found_at_its_first_failure_and_not_at_its_smallest(
    runner, former_python
):
    triage = Triage(runner("torch", former_python))
    for seconds, shape in ((3, [2, 2, 6, 6]), (8, [1, 1, 2, 2])):
        made = case(shape, ("lp_pool2d", {"norm_type": "inf", "kernel_size": 2}))
        triage.add(Failure.of(triage.runner, triage.runner.replay(made), seconds))
    while triage.has_work:
        triage.step()
    assert [cause.lead.found_after_seconds for cause in triage.examiner.conclusions.found] == [3]


def test_a_compilers_hang_neither_starves_the_search_nor_shrinks_to_a_slow_compilation(runner):
    hang = Verdict("fail", Mismatch("hang", ""), case([2], ("square", {})))
    urgent = {}
    for name in ("torch", "xla"):
        triage = Triage(runner(name))
        triage.add(Failure.of(triage.runner, hang))
        urgent[name] = triage.is_urgent
    assert urgent == {"torch": True, "xla": False}
    assert runner("xla").short_timeout() == runner("xla").target.timeout


def test_a_step_that_only_makes_integers_for_the_next_is_dropped(runner):
    indices = ("argmax", {"dim": 0, "keepdim": True})
    pool = ("avg_pool2d", {"kernel_size": [1, 2], "divisor_override": 1})
    finding = minimal(runner("xla"), case([2, 1, 1, 2], indices, pool, values=[2, -2, -1, -1]))
    assert [step.op for step in finding.case.steps] == ["avg_pool2d"]
    assert "integer dtype" in finding.signature
    assert finding.priority == "medium"


@pytest.mark.parametrize("backend", ["xla", "torchax"])
def test_a_step_that_only_overflows_into_the_next_is_dropped(runner, backend):
    average = ("avg_pool2d", {"kernel_size": [2, 1]})
    maximum = ("max_pool1d", {"kernel_size": 1, "return_indices": True})
    made = case([1, 2, 2], average, maximum, values=[2, -3e38, 4, -3e38])
    finding = minimal(runner(backend), made)
    assert len(finding.case.steps) == 1
    assert finding.check == "indices"


def test_a_cache_that_is_known_to_confuse_calls_does_not_spoil_a_cure(runner):
    def pool(shape, **args):
        return case(shape, ("avg_pool2d", {"kernel_size": [1, 2], **args}))

    xla = runner("xla")
    second_call = parse(
        pool([1, 1, 1, 2]).to_json()
        | {"format": 2, "earlier": [{"change": "argument", "of": "divisor_override", "to": 1}]}
    )
    cache, wrap = (
        minimal(xla, made) for made in (second_call, pool([1, 1, 1, 2], divisor_override=2**31))
    )
    xla.worker.stop()
    examiner = Examiner(xla)
    examiner.knowledge.learn(Briefing([a_cause("A", cache), a_cause("B", wrap)]))
    list(
        examiner.examine(
            Failure.of(xla, xla.replay(pool([1, 1, 1, 6], divisor_override=2**31 + 5)))
        )
    )
    assert [key for key, _ in examiner.conclusions.hits] == [wrap.id]


def test_values_that_fail_in_one_plane_need_no_other(runner):
    values = [1] * 12 + [-18704, -9360, -18704, -18736, -9, -1] + [1] * 6
    layer = ("avg_pool2d", {"kernel_size": [2, 3]})
    finding = minimal(runner("xla"), case([1, 4, 2, 3], layer, dtype="float16", values=values))
    assert finding.essential == ["float16"]
