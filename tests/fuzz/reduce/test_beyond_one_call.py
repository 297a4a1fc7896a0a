"""A plant of each kind that one plain call cannot show shrinks to its smallest case."""

import subprocess
from dataclasses import replace

import pytest
from support import ROOT, graph, python_of, step

from poolfuzz.cases.files import loads
from poolfuzz.fuzz.reduce.fault import Fault
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.triage.failure import minimal_finding
from poolfuzz.fuzz.triage.repro import reproducer_of

PLANTS = ROOT / "tests" / "wide_plants.py"
IMAGE = (2, 3, 6, 8)
TURNED = step("transpose", "y", "turned", dim0=2, dim1=3)
NOISE = {"modes": ["no_grad", "deterministic"]}
# For each: a wordy case, the most steps and elements that may be left, and what it must name.
WORDY = {
    "strided source": (
        graph(
            step("square", names="a"),
            TURNED,
            step("copy_", "x", src="turned"),
            step("flatten", "a"),
            shape=IMAGE,
            inputs={"y": {"shape": [2, 3, 8, 6]}},
            **NOISE,
        ),
        (1, 4, {"tensor operand", "non-contiguous"}),
    ),
    "aliased inputs": (
        graph(
            step("neg_"),
            step("sub_", other="y"),
            step("square"),
            shape=(3, 4),
            inputs={"y": {"shape": [3, 4], "storage": "x", "offset": 15}},
        ),
        (1, 2, {"aliased inputs"}),
    ),
    "read after a write": (
        graph(
            step("index", key=":, 1:"),
            step("contiguous", names="kept"),
            step("mul_", "x", other=3),
            step("square"),
            shape=IMAGE,
            results=["kept"],
        ),
        (2, 2, {"write", "with contiguous"}),
    ),
    "fused steps": (
        graph(
            step("neg_"),
            step("index", key="..., 1:"),
            step("pad", pad=[1, 2, 0, 1], mode="replicate"),
            step("avg_pool2d", kernel_size=[3, 2], stride=1),
            step("sum", dim=1),
            step("square"),
            step("flatten"),
            shape=IMAGE,
        ),
        (3, 2, {"with pad", "with sum"}),
    ),
    "stale plan": (
        graph(
            step("max_pool2d", kernel_size=3, stride=2, padding=1),
            shape=IMAGE,
            earlier=[
                {"change": "argument", "of": "padding", "to": 0},
                {"change": "dtype", "to": "float64"},
            ],
            **NOISE,
        ),
        (1, 9, {"earlier call with another padding argument"}),
    ),
    "earlier result overwritten": (
        graph(
            step("adaptive_avg_pool1d", output_size=3),
            shape=(2, 3, 7),
            earlier=[{"change": "size", "by": 2}],
        ),
        (1, 1, {"second call"}),
    ),
    "threads": (
        graph(
            step("adaptive_avg_pool3d", output_size=[2, 3, 2]),
            shape=(2, 9, 4, 5, 6),
            modes=["threads", "no_grad", "autocast"],
        ),
        (1, 2, {"threads", "channels > 1"}),
    ),
    "inference mode": (
        graph(step("max_pool3d", kernel_size=2), shape=IMAGE, modes=["threads", "inference_mode"]),
        (1, 1, {"inference_mode"}),
    ),
    "quantized": (
        graph(step("avg_pool3d", kernel_size=2, via="qint8"), shape=(2, 3, 4, 4, 6), **NOISE),
        (1, 2, {"quantized"}),
    ),
}


@pytest.fixture(scope="module")
def planted():
    with Runner(Target("torch", preload=str(PLANTS))) as runner:
        yield runner


@pytest.fixture(scope="module")
def minimal(planted):
    found = {}

    def get(name):
        if name not in found:
            found[name] = shrunk(planted, planted.replay(WORDY[name][0]))
        return found[name]

    return get


def shrunk(runner, verdict):
    fault = Fault(runner, verdict)
    list(fault.minimize(fault.confirm()))
    return minimal_finding(runner, fault.minimal)


@pytest.mark.parametrize("name", WORDY)
def test_a_plant_shrinks_to_its_smallest_case(runner, minimal, name):
    finding, (steps, elements, words) = minimal(name), WORDY[name][1]
    assert len(finding.case.steps) == steps
    assert finding.case.input.layout.size <= elements
    assert words <= finding.features
    assert set(finding.case.modes) <= words
    assert len(finding.case.earlier) == ("second call" in finding.features)
    assert runner("torch").replay(loads(finding.case.dumps())).status == "pass"


def test_each_script_fails_with_its_plant_and_passes_without(minimal, tmp_path):
    for number, name in enumerate(WORDY):
        finding = replace(minimal(name), preload="")  # the driver loads it, when it is time to
        (tmp_path / f"{number}.py").write_text(reproducer_of(finding))
    driver = f"""
import runpy, sys
def fails(number):
    try:
        runpy.run_path(f"{{number}}.py")
    except AssertionError:
        return True
    return False
print(sum(map(fails, range({len(WORDY)}))))
plants = runpy.run_path(sys.argv[1])
print(sum(map(fails, range({len(WORDY)}))))
"""
    command = [python_of("torch"), "-c", driver, str(PLANTS)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["0", str(len(WORDY))]


def test_a_failure_that_a_forgotten_call_has_caused_gets_that_call_written_in(planted):
    def pooled(padding):
        return graph(step("max_pool2d", kernel_size=2, padding=padding), shape=(1, 2, 5, 5))

    assert planted.replay(pooled(1)).status == "pass"
    finding = shrunk(planted, planted.replay(pooled(0)))
    assert [(change.kind, change.of) for change in finding.case.earlier] == [
        ("argument", "padding")
    ]
    assert not finding.earlier
