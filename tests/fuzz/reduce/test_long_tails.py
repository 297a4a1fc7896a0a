"""What faults in the long tails shrink to, and the scripts that show them."""

import subprocess
from dataclasses import replace

import pytest
from support import ROOT, case, python_of

from poolfuzz.cases.operators.parameters import smaller
from poolfuzz.fuzz.reduce.fault import Fault
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.triage.failure import minimal_finding
from poolfuzz.fuzz.triage.repro import reproducer_of

PLANTS = ROOT / "tests" / "tail_plants.py"
ADAPTIVE = ("adaptive_avg_pool2d", {"output_size": [2, 3]})
# A failing case, the number of elements that it shrinks to, an argument of that, and what it needs.
SHRINKING = {
    "large-batch": (
        case([1500, 3, 5, 4], ("adaptive_max_pool2d", {"output_size": 2})),
        (301, {}, ["large batch"]),
    ),
    "many-channels": (
        case([2, 5001, 2, 3, 3], ("avg_pool3d", {"kernel_size": 2, "stride": 1})),
        (2049, {}, ["hundreds of channels"]),
    ),
    "huge-plane": (
        case([1, 2, 2, 45000], ("max_pool3d", {"kernel_size": 2, "return_indices": True})),
        (65537, {}, ["huge plane", "return_indices"]),
    ),
    "thin-window": (
        case([2, 3, 5, 9001], ("avg_pool2d", {"kernel_size": [2, 4099], "stride": [1, 700]})),
        (701, {"kernel_size": (1, 701)}, ["large window"]),
    ),
    "large-dilation": (
        case([2, 3, 3000, 7], ("max_pool2d", {"kernel_size": 3, "dilation": [1025, 2]})),
        (41, {"dilation": (40, 1)}, ["large dilation"]),
    ),
    "large-divisor": (
        case(
            [2, 3, 5, 5],
            ("avg_pool2d", {"kernel_size": 2, "divisor_override": 2**40 + 12345}),
            transforms=["backward"],
        ),
        (1, {"divisor_override": 1001}, ["large divisor", "backward"]),
    ),
    "wrapped-stride": (
        case([2, 3, 5, 6], ("im2col", {"kernel_size": 2, "stride": [1, 2**32 + 2]})),
        (2, {"stride": (1, 65537)}, ["huge argument", "stride > kernel"]),
    ),
    "wide-reflection": (
        case([2, 3, 4000], ("pad", {"pad": [3111, 7], "mode": "reflect"})),
        (102, {"pad": (101, 101)}, ["large padding", "mode=reflect"]),
    ),
    # Its windows of 16 must stay even.
    "many-elements": (case([300, 7, 4, 6], ADAPTIVE), (32784, {}, ["huge plane"])),
}


@pytest.fixture(scope="module")
def planted():
    with Runner(Target(preload=str(PLANTS))) as runner:
        yield runner


def minimal(runner, made):
    fault = Fault(runner, runner.replay(made))
    attempts = len(list(fault.minimize(fault.confirm())))
    return minimal_finding(runner, fault.minimal), attempts


@pytest.fixture(scope="module")
def shrunk(planted):
    return {name: minimal(planted, made) for name, (made, _) in SHRINKING.items()}


@pytest.mark.parametrize("name", SHRINKING)
def test_a_fault_in_a_tail_shrinks_to_its_threshold(shrunk, name):
    (finding, attempts), (size, args, essential) = shrunk[name], SHRINKING[name][1]
    assert finding.case.input.layout.size == size, finding.case
    assert args.items() <= finding.case.steps[0].args.items(), finding.case
    assert finding.essential == essential
    assert attempts < 500


def test_only_a_huge_argument_makes_a_large_case_unusual(shrunk):
    lesser = {name for name, (finding, _) in shrunk.items() if finding.priority != "high"}
    assert lesser == {"wrapped-stride"}


def test_a_fault_past_a_number_of_elements_has_one_id_however_they_are_spread(planted, shrunk):
    finding, _ = minimal(planted, case([1, 3000, 4, 3], ADAPTIVE))
    assert finding.id == shrunk["many-elements"][0].id


@pytest.mark.parametrize("threshold", [17, 1000, 65537, 2**31 - 5, 2**62 + 3])
def test_any_threshold_is_reached_in_few_steps(threshold):
    number, steps = 2**63 - 1, 0
    while lower := [n for n in smaller(number) if n >= threshold]:
        number, steps = lower[0], steps + 1
    assert number == threshold
    assert steps < 128


EACH_SCRIPT = """
import runpy, sys
for script in sys.argv[2:]:
    runpy.run_path(script)
planted = runpy.run_path(sys.argv[1])
for script in sys.argv[2:]:
    try:
        runpy.run_path(script)
    except AssertionError:
        print("failed")
"""


def test_their_scripts_are_short_and_fail_only_with_the_fault(shrunk, tmp_path):
    # A script would load the preload itself, and here one process is to run each with and without.
    findings = {name: replace(each, preload="") for name, (each, _) in shrunk.items()}
    scripts = {tmp_path / f"{name}.py": reproducer_of(each) for name, each in findings.items()}
    for path, source in scripts.items():
        assert len(source) < 3000, source[:3000]
        path.write_text(source)
    command = [python_of("torch"), "-c", EACH_SCRIPT, PLANTS, *scripts]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.stdout.split() == ["failed"] * len(scripts), done.stderr


def test_a_window_whose_extent_wraps_fails_on_the_release_that_had_the_fault(runner, former_python):
    wrapping = case(
        [1, 1, 3], ("max_pool1d", {"kernel_size": 65537, "stride": 1, "dilation": 65536})
    )
    assert runner("torch").replay(wrapping).status == "pass"
    finding, _ = minimal(runner("torch", former_python), wrapping)
    assert (finding.check, finding.priority) == ("accepts-invalid", "low")
    assert "argument past 2^30" in finding.essential
