"""A cause's location: from real faults of torchax, Inductor and ONNX, and through the store."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
from support import a_cause, a_finding, case, poolfuzz

from poolfuzz.findings.location import Location
from poolfuzz.findings.review.catalogue import catalogue
from poolfuzz.findings.review.known import Known
from poolfuzz.findings.storage.store import Store
from poolfuzz.fuzz.check.causes import Explainer
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.triage.locating import locate
from poolfuzz.fuzz.triage.places import native_place

CEIL = case([1, 1, 3, 3], ("avg_pool2d", {"kernel_size": 2, "ceil_mode": True}))
# It stands for a rewrite that ONNX Runtime makes from its second level of optimizations on.
BAD_OPTIMIZATION = """
import onnx
import onnxruntime

real = onnxruntime.InferenceSession

def session(model, options, providers):
    proto = onnx.load_from_string(model)
    for node in proto.graph.node:
        if node.op_type == "ArgMax" and int(options.graph_optimization_level) >= 2:
            node.op_type = "ArgMin"
    return real(proto.SerializeToString(), options, providers)

onnxruntime.InferenceSession = session
"""
REFUSING = """
import torch.nn.functional as F

real = F.avg_pool2d

def refusing(x, *args, **options):
    if options.get("ceil_mode"):
        raise ValueError(f"no luck in {__file__}")
    return real(x, *args, **options)

F.avg_pool2d = refusing
"""


def located(runner, key, *, may_bisect=True):
    """The location of one of the catalogue's causes."""
    cause = catalogue().cause(key)
    return locate(runner, cause.findings[0], cause, may_bisect=may_bisect)


def line_at(runner, location):
    """The text of the installed line that a location names first."""
    file, number = re.match(r"(\S+):(\d+) in ", location).groups()
    package = Path(runner.worker.paths[file.partition("/")[0]])
    return (package.parent / file).read_text().splitlines()[int(number) - 1].strip()


def test_a_catalogued_wrong_gradient_is_located_at_the_lowering_that_fails_alone(runner):
    torchax = runner("torchax")
    step = ("narrow", {"dim": -1, "start": 1, "length": 2})
    verdict = torchax.replay(case([2, 3, 4], step, transforms=["backward"]))
    with Explainer.opened(torchax, None, Known()) as explainer:
        cause, _ = explainer.explain(verdict)
    assert cause.id == "de0eb8fbcb" and cause.to_json()["location"] == cause.location
    assert line_at(torchax, cause.location).startswith("def _aten_slice_scatter(")


@pytest.mark.parametrize(
    ("key", "function"),
    [
        ("e234e6c911", "max_pool"),  # the registered function only hands its work on
        ("32321879e3", "_aten_sum"),  # it hands it on too, but to a helper of all reductions
        ("10511b8f91", "_aten_as_strided_scatter"),  # the error is raised in calling it
    ],
)
def test_the_lowering_is_the_function_that_does_the_operators_work(runner, key, function):
    place = located(runner("torchax"), key).place
    assert line_at(runner("torchax"), place).startswith(f"def {function}(")


def test_an_error_has_the_owners_innermost_frame_and_a_traceback_without_folders(runner):
    location = located(runner("torchax"), "c8da6bc11b")
    line = line_at(runner("torchax"), location.place)
    assert "np.unravel_index(" in line and line in location.traceback
    assert 'File "torchax/ops/jaten.py"' in location.traceback
    assert 'File "/' not in location.traceback and "site-packages" not in location.traceback


def test_inductors_subsystem_waits_for_a_bisection_which_leaves_the_worker_compiling(runner):
    inductor, key = runner("torch-inductor"), "176c0a514f"
    quick = located(inductor, key, may_bisect=False)
    assert quick.is_partial and not quick.stage
    whole = located(inductor, key)
    assert "subsystem lowerings, at fractional_max_pool3d" in whole.stage and not whole.is_partial
    assert line_at(inductor, whole.place).startswith("def _fractional_max_pool(")
    assert inductor.replay(catalogue().cause(key).lead.case).check == "values"


def test_onnx_runtimes_kernel_and_optimizations_are_told_from_each_other_and_the_exporter(tmp_path):
    (tmp_path / "plant.py").write_text(BAD_OPTIMIZATION)
    with Runner(Target("onnxruntime", preload=str(tmp_path / "plant.py"))) as runtime:
        assert located(runtime, "b5047a671f").summary.startswith("the kernel of MaxPool:")
        assert line_at(runtime, located(runtime, "9629a1c47b").place).startswith("def aten_diag")
        verdict = runtime.replay(case([3], ("argmax", {})))
        finding = a_finding("aaaa", verdict.case, backend="onnxruntime")
        cause = a_cause("c", finding, owner="onnxruntime")
        stage = locate(runtime, finding, cause, may_bisect=False).stage
        assert stage.startswith("a graph optimization of the level ORT_ENABLE_EXTENDED")


def test_a_stored_cause_is_located_by_the_next_run_and_again_on_demand(tmp_path):
    (tmp_path / "secret").mkdir()
    preload = tmp_path / "secret" / "mine.py"
    preload.write_text(REFUSING)
    finding = a_finding("aaaa", CEIL, "rejects-valid", "ceil_mode", preload=str(preload))
    finding = replace(finding, location=Location("old.py:1 in f"), versions={"torch": "1.0"})
    with Store(tmp_path, create=True) as store:
        store.put(a_cause("c-aaaa", finding, owner="mine.py"))
    there = ("--store", tmp_path, "--preload", preload)
    search = ("--backend", "torch", "--op", "squeeze", "--cases", 1, "--jobs", 1, "--json")
    (cause,) = poolfuzz("run", *there, *search).json["causes"]
    assert cause["location"] == "mine.py:8 in refusing"

    preload.write_text(f"\n{REFUSING}")
    assert poolfuzz("triage", "locate", "c-aaaa", *there).returncode == 0
    shown = poolfuzz("triage", "show", "c-aaaa", "--store", tmp_path).stdout
    assert "location: mine.py:9 in refusing" in shown
    report = poolfuzz("repro", "c-aaaa", "--markdown", "--store", tmp_path).stdout
    for text in (shown, report):
        assert 'File "mine.py", line 9, in refusing\n    raise ValueError(' in text
    assert "secret" not in report


@pytest.mark.parametrize(
    ("message", "place"),
    [
        ("from src/a.cpp:1:\nCheck 'n' failed at src/b.hpp:2:\nfrom src/c.cpp:3", "src/b.hpp:2"),
        ("from src/a.cpp:1:\nfrom src/c.cpp:3", "src/c.cpp:3"),
        ('ASSERT FAILED at "/home/ann/torch/Pool.cpp":12, please report', "Pool.cpp:12"),
        (f"/tmp/cache/{'c' * 52}.main.cpp:7: error: in /usr/include/c++/12/x.h:3", ""),
    ],
)
def test_a_native_place_is_the_failed_check_without_the_builders_folders(message, place):
    assert native_place(message) == place


def test_a_log_line_before_a_crash_is_no_place():
    assert native_place("W0000 cpu_info.cc:12] slow\nSegmentation fault", only_checks=True) == ""
