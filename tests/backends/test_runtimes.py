"""The runtimes that models ship on, and the libraries on JAX."""

from dataclasses import replace

import pytest
from support import FAULTS, case, poolfuzz, run_script

from poolfuzz.backends.registry import BUILT_IN, backend
from poolfuzz.cases import load
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.findings.review.known import Known
from poolfuzz.fuzz.check.causes import Explainer
from poolfuzz.fuzz.triage.failure import finding_from
from poolfuzz.fuzz.triage.repro import reproducer, reproducer_of


def pool(op, shape=(1, 1, 4, 4), values=None, **args):
    return case(list(shape), (op, args), **({} if values is None else {"values": values}))


OVERHANGING = {"kernel_size": [1, 3], "stride": [1, 2], "padding": [0, 1], "ceil_mode": True}
NAN = pool("max_pool2d", (1, 1, 2, 2), [1, "nan", 1, 1], kernel_size=2)
DIVISOR = pool("avg_pool2d", kernel_size=2, divisor_override=1)


@pytest.mark.parametrize(
    ("name", "made", "check"),
    [
        ("onnxruntime", DIVISOR, "values"),
        ("openvino", pool("avg_pool2d", (1, 1, 1, 4), **OVERHANGING), "values"),
        ("executorch", NAN, "values"),
        ("executorch-xnnpack", pool("max_pool2d", (1, 4, 4), kernel_size=2), "rejects-valid"),
        ("equinox", pool("adaptive_avg_pool1d", (1, 2), output_size=3), "rejects-valid"),
        ("keras", pool("max_pool2d", kernel_size=2), "rejects-valid"),
    ],
)
def test_a_fault_has_a_script_in_the_runtimes_own_terms(runner, tmp_path, name, made, check):
    verdict = runner(name).replay(made)
    assert verdict.check == check, verdict
    script = reproducer_of(finding_from(runner(name), verdict))
    assert f"# Run with {finding_from(runner(name), verdict).python} (" in script
    assert "poolfuzz" not in script.split("\n", 2)[2]
    raised = "AssertionError" if check == "values" else verdict.error.partition(":")[0]
    assert raised in run_script(script, tmp_path, backend=name).stderr


@pytest.mark.parametrize(
    ("made", "owner"),
    [
        (DIVISOR, "onnxscript"),
        (load(FAULTS / "one-tuple-kernel-no-stride.json"), "onnxscript"),
        (pool("max_pool2d", (1, 1, 1, 1), "nan", kernel_size=1), "onnxruntime"),
    ],
)
def test_the_reference_evaluator_tells_the_exporter_from_the_runtime(
    runner, made, owner, without_catalogue
):
    ort = runner("onnxruntime")
    with Explainer.opened(ort, None, Known()) as explainer:
        assert explainer.explain(ort.replay(made)).cause.owner == owner


def test_two_failures_of_openvinos_converter_are_two_errors(runner):
    calls = (DIVISOR, pool("avg_pool2d", kernel_size=[2]), pool("max_pool2d", kernel_size=[2]))
    divisor, average, maximum = (runner("openvino").replay(made).error for made in calls)
    assert divisor != average == maximum


@pytest.mark.parametrize(
    ("name", "switch", "module"),
    [
        ("onnxruntime", "ORT_DISABLE_TELEMETRY", "onnx"),
        ("onnx-export", "ORT_DISABLE_TELEMETRY", "onnx"),
        ("openvino", "OPENVINO_TELEMETRY_OPTOUT", "openvino"),
    ],
)
def test_a_script_switches_telemetry_off_before_its_imports(name, switch, module):
    script = reproducer(backend(name), DIVISOR, check="rejects-valid", heading="")
    assert script.index(f'os.environ["{switch}"] = "1"') < script.index(f"import {module}")


@pytest.mark.parametrize(
    ("name", "made"),
    [
        ("flax", pool("max_pool2d", kernel_size=2, dilation=2)),
        ("flax", pool("avg_pool2d", (1, 1, 1, 4), **OVERHANGING)),
        ("equinox", pool("adaptive_avg_pool1d", (1, 5), output_size=3)),
        ("equinox", pool("max_pool1d", (1, 3), kernel_size=2, padding=1, ceil_mode=True)),
        ("keras", pool("max_pool2d", kernel_size=3, stride=2, padding=1)),
        ("keras", pool("avg_pool2d", kernel_size=3, stride=1, padding=1)),
    ],
)
def test_what_a_library_does_not_promise_is_not_run(name, made):
    assert "does not promise" in BUILT_IN[name].cannot_run(Plan(made))


@pytest.mark.parametrize("name", ["flax", "equinox", "keras"])
def test_padding_that_means_the_same_is_run(runner, name):
    same = {"kernel_size": 3, "stride": 1, "padding": 1}
    calls = [
        pool("max_pool2d", (2, 4, 5), **same),
        pool("avg_pool2d", (2, 3, 4, 5), count_include_pad=name == "equinox", **same),
        pool("max_pool1d", (2, 3, 5), kernel_size=2, stride=2, ceil_mode=True),
    ]
    assert [runner(name).replay(made).status for made in calls] == ["pass"] * 3


def test_the_search_draws_what_a_library_has(tmp_path):
    narrow = ("--backend", "flax", "--op", "max_pool2d", "--transform", "none")
    tally = poolfuzz("run", *narrow, "--time", "3s", "--store", tmp_path, "--json").json
    assert tally["backends"]["flax"]["valid_programs"] > tally["backends"]["flax"]["unsupported"]


def test_a_dynamic_case_does_not_pass_on_a_static_export(runner):
    made, static = pool("max_pool2d", kernel_size=2), runner("mlir-linalg")
    verdicts = [static.replay(replace(made, dynamic=mode)) for mode in (False, True)]
    assert [verdict.status for verdict in verdicts] == ["pass", "unsupported"]


@pytest.mark.parametrize("name", ["onnxruntime", "openvino", "executorch"])
def test_a_program_is_built_again_for_another_shape_or_dtype(runner, name):
    step = ("max_pool2d", {"kernel_size": 2})
    inputs = [([1, 1, 4, 4], "float32"), ([1, 2, 6, 4], "float32"), ([1, 2, 6, 4], "float16")]
    calls = [case(shape, step, dtype=dtype) for shape, dtype in inputs]
    assert [runner(name).replay(made).status for made in calls] == ["pass"] * 3


def test_a_kernel_that_onnx_runtime_lacks_is_unsupported_whatever_the_checker_says(runner):
    drops_a_window = {"kernel_size": [1, 2], "padding": [0, 1], "ceil_mode": True}
    made = case([1, 1, 2, 1], ("avg_pool2d", drops_a_window), dtype="float64")
    assert runner("onnxruntime").replay(made).status == "unsupported"
