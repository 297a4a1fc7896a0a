"""What a failing interpolation shrinks to."""

import pytest
from support import ROOT, case

from poolfuzz.backends.registry import BUILT_IN
from poolfuzz.cases.features.extract import features
from poolfuzz.cases.model.layout import channels_last
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.fuzz.reduce.fault import Fault
from poolfuzz.fuzz.reduce.reducer import reduce
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.runtime.verdict import Trial
from poolfuzz.fuzz.triage.failure import minimal_finding

CORNERS = {"align_corners": True}
ANTIALIASED = {"mode": "bicubic", "antialias": True}
# A failing case; the input and the output that it shrinks to, and what it then needs.
SHRINKING = {
    "vector-tail": (
        case(
            [2, 33, 5, 7],
            ("Upsample", {"scale_factor": [1.7, 2.5], "mode": "bilinear", **CORNERS}),
            strides=list(channels_last((2, 33, 5, 7)).strides),
        ),
        ((1, 9, 1, 2), (1, 9, 1, 4)),
        ["align_corners", "channels-last", "linear mode", "many channels", "several axes"],
    ),
    "forgotten-factor": (
        case([2, 3, 9, 23], ("interpolate", {"scale_factor": [2.2, 0.637], **ANTIALIASED})),
        ((1, 1, 1, 2), (1, 1, 1, 1)),
        ["antialias", "mode=bicubic", "rounded output size", "shrinking axis"],
    ),
    "lost-last-slice": (
        case(
            [2, 3, 7, 4, 5],
            ("interpolate", {"size": [5, 9, 3], "mode": "trilinear", **CORNERS}),
            transforms=["grad"],
        ),
        ((1, 1, 4, 1, 1), (1, 1, 2, 1, 1)),  # from 3 to 2, the ratio would be uneven
        ["align_corners", "linear mode", "shrinking axis", "three axes", "backward"],
    ),
}


@pytest.fixture(scope="module")
def planted():
    with Runner(Target(preload=str(ROOT / "tests" / "interpolation_plants.py"))) as runner:
        yield runner


@pytest.mark.parametrize("name", SHRINKING)
def test_a_plant_shrinks_to_its_smallest_case(planted, name):
    made, shapes, needs = SHRINKING[name]
    fault = Fault(planted, planted.replay(made))
    list(fault.minimize(fault.confirm()))
    finding = minimal_finding(planted, fault.minimal)
    (stage,) = Plan(finding.case).stages
    assert stage.step.op == "interpolate"
    assert ((stage.source.shape, stage.result.shape), finding.essential) == (shapes, needs)


def shrunk(made, *needed):
    def still_fails(attempt):
        return attempt.trial.case if features(Plan(attempt.trial.case)) >= {*needed} else None

    return list(reduce(Trial(made), still_fails, BUILT_IN["torch"]))[-1].case


@pytest.mark.parametrize(
    ("needed", "shape", "args"),
    [
        ("linear mode", (1, 1, 1), {"size": 1, "mode": "linear"}),
        ("several axes", (1, 1, 1, 1), {"size": 1, "mode": "bilinear"}),
        ("scale_factor", (1, 1, 1), {"scale_factor": 1, "mode": "linear"}),
        ("shrinking axis", (1, 1, 2), {"size": 1, "mode": "linear"}),
        ("size rounded to the input's", (1, 1, 2), {"scale_factor": 1.25, "mode": "linear"}),
    ],
)
def test_it_keeps_its_kernel_and_only_what_the_fault_needs(needed, shape, args):
    given = {"scale_factor": [1.13, 0.41, 2.7], "mode": "trilinear", "align_corners": False}
    least = shrunk(case([2, 5, 6, 9, 7], ("Upsample", given)), needed)
    assert [(step.op, step.args) for step in least.steps] == [("interpolate", args)]
    assert least.input.shape == shape


def test_area_mode_becomes_the_pool_that_it_calls():
    made = case([2, 5, 17, 13], ("interpolate", {"scale_factor": [0.1, 1.4], "mode": "area"}))
    assert [step.op for step in shrunk(made, "uneven windows").steps] == ["adaptive_avg_pool2d"]


def test_an_invalid_call_loses_its_mode():
    made = case([2, 5, 6, 9], ("interpolate", {"size": [4, 0], "mode": "bicubic"}))
    assert "mode" not in shrunk(made, "invalid: size not positive").steps[0].args
