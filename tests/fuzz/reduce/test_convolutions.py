"""What faults in convolutions shrink to."""

import pytest
from support import ROOT, case

from poolfuzz.backends.registry import BUILT_IN
from poolfuzz.cases import parse
from poolfuzz.cases.features.extract import features
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.fuzz.reduce.fault import Fault
from poolfuzz.fuzz.reduce.reducer import reduce
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.runtime.verdict import Trial
from poolfuzz.fuzz.triage.failure import minimal_finding

GROUPED = {"weight": {"shape": [12, 2, 3, 2, 3]}, "bias": {"shape": [12]}, "groups": 3}
MODULE = {"in_channels": 6, "out_channels": 12, "kernel_size": [3, 2, 3], **GROUPED}
UPSAMPLING = {"weight": {"shape": [6, 4, 4]}, "stride": 3, "padding": 2, "output_padding": 2}
# A failing case. Then the operator, the sizes of the input and weight, and what the fault needs.
SHRINKING = {
    "interleaved-bias": (
        case(
            [2, 6, 5, 4, 6],
            ("Conv3d", {**MODULE, "padding": "same", "padding_mode": "reflect"}),
            values=1,
        ),
        ("conv2d", 2, 4, ["bias", "groups > 1", "output channels > 1"]),
    ),
    "ignored-output-padding": (
        case([6, 7], ("conv_transpose1d", {**UPSAMPLING, "groups": 2}), transforms=["vjp"]),
        (
            "conv_transpose2d",
            2,
            1,
            ["gradient of input", "output_padding", "padding > 0", "backward"],
        ),
    ),
    "last-entry-only": (
        parse(
            {
                "input": {"shape": [3, 6, 9, 8]},
                "inputs": {"w": {"shape": [4, 3, 3, 2]}},
                "steps": [
                    {
                        "op": "conv2d",
                        "args": {"weight": "w", "stride": 2, "dilation": [2, 3], "groups": 2},
                    }
                ],
                "transforms": [{"name": "backward", "wrt": "w"}],
            }
        ),
        ("conv2d", 2, 1, ["batch > 1", "dilation > 1", "gradient of weight", "backward"]),
    ),
}


@pytest.fixture(scope="module")
def planted():
    with Runner(Target(preload=str(ROOT / "tests" / "layer_plants.py"))) as runner:
        yield runner


@pytest.mark.parametrize("name", SHRINKING)
def test_a_plant_shrinks_to_its_smallest_case(planted, name):
    made, smallest = SHRINKING[name]
    fault = Fault(planted, planted.replay(made))
    assert len(list(fault.minimize(fault.confirm()))) < 200
    finding = minimal_finding(planted, fault.minimal)
    (stage,) = Plan(finding.case).stages
    sizes = (stage.source.layout.size, stage.args["weight"].layout.size)
    assert (stage.step.op, *sizes, finding.essential) == smallest, finding.case


def shrunk(made, needed):
    def still_fails(attempt):
        return attempt.trial.case if needed in features(Plan(attempt.trial.case)) else None

    return Plan(list(reduce(Trial(made), still_fails, BUILT_IN["torch"]))[-1].case)


@pytest.mark.parametrize(
    ("needed", "op", "weights", "args"),
    [
        ("uneven padding", "conv2d", 2, {"padding"}),
        ("padding=same", "conv2d", 1, {"padding"}),
        ("dilation > 1", "conv2d", 1, {"dilation"}),
        ("many output channels", "conv2d", 4, set()),
        ("padding_mode=circular", "Conv2d", 1, {"padding_mode", *MODULE} - {"bias", "groups"}),
    ],
)
def test_a_module_keeps_only_what_the_fault_needs(needed, op, weights, args):
    options = {"padding": "same", "padding_mode": "circular", "dilation": [1, 1, 2]}
    (stage,) = shrunk(case([2, 6, 5, 4, 6], ("Conv3d", {**MODULE, **options})), needed).stages
    assert (stage.step.op, stage.source.layout.size) == (op, 1)
    assert stage.args["weight"].layout.size == weights
    assert set(stage.step.args) == {"weight", *args}


def test_a_mismatched_bias_stays_mismatched():
    made = case([2, 6, 5, 4, 6], ("conv3d", {**GROUPED, "bias": {"shape": [5]}}))
    least = shrunk(made, "invalid: bias's shape mismatched")
    assert least.case.input.layout.size <= 18
