"""Real faults of the pinned versions, and the backends that get the same cases right."""

import numpy as np
import pytest
from support import FAULTS, case, run_script

from poolfuzz.backends.registry import BUILT_IN
from poolfuzz.cases import load
from poolfuzz.cases.plans.transforms import variants
from poolfuzz.fuzz.triage.repro import reproducer
from poolfuzz.oracles import compare, reference

VERDICTS = [
    ("grad-of-max-pool", "torchax", None),
    ("grad-of-max-pool", "jax", None),
    ("vmap-jvp-vjp-strided", "torch", None),
    ("backward-indices-layout", "torch", "values"),
    ("one-tuple-kernel", "torchax", "rejects-valid"),
    ("one-tuple-kernel", "mlir-linalg", None),
    ("one-tuple-kernel-no-stride", "mlir-linalg", "rejects-valid"),
    ("one-tuple-kernel-no-stride", "torchax", "rejects-valid"),
    ("static-shape-resnet-stem", "mlir-shapes", None),
    ("static-shape-unbatched-3d", "mlir-shapes", "shape"),
    ("full-slice-with-ellipsis", "xla", None),
    ("full-slice-with-ellipsis", "xla-nofunc", None),
    ("dilated-max-gradient", "xla", "gradient"),
    ("dilated-max-gradient", "xla-nofunc", "gradient"),
    ("dilated-max-gradient", "torch", None),
    ("divisor-under-ceil-mode", "xla", "values"),
    ("nan-in-window", "xla", "values"),
    ("kernel-wider-than-input", "xla", "shape"),
    ("as-strided-after-offset", "xla", "values"),
    ("as-strided-after-offset", "xla-nofunc", None),
    ("padded-average-ceil-mode", "torchax", "values"),
    ("window-misses-input", "torch", "indices"),
    ("bfloat16-large-window", "torch", "values"),
    ("infinite-norm", "torch", None),
    ("infinite-norm-gradient", "torch", None),
    ("second-derivative-channels-last", "torch", None),
    ("average-gradient-ceil-mode", "torch-inductor", "gradient"),
    ("average-gradient-ceil-mode", "torch-aot", None),
    ("write-through-unfold", "torch-aot", "aliasing"),
    ("write-through-unfold", "torch", None),
    ("max-1d-ceil-mode", "mlir-stablehlo", "values"),
    ("shift-rows", "torch-inductor", None),
    ("snapshot-then-write", "torch-inductor", None),
    ("pool-slice-restride", "torch-inductor", "values"),
    ("pool-slice-restride", "torch-aot", None),
    ("pool-into-gaps", "torch", "values"),
    ("out-given-new-strides", "torch", "aliasing"),
    ("aliased-at-another-offset", "torch-aot", "values"),
    ("aliased-at-another-offset", "torch", None),
    ("adaptive-dynamic-width", "iree", "values"),
    ("adaptive-dynamic-width", "torch-aot", None),
    ("adaptive-at-any-size", "onnxruntime", "values"),
    ("adaptive-at-any-size", "openvino", None),
    ("channels-last-permute", "executorch", "rejects-valid"),
    ("channels-last-permute", "onnxruntime", None),
    ("divisor-of-an-earlier-call", "xla", "values"),
    ("divisor-of-an-earlier-call", "torch", None),
]
RIGHT_RESULTS = {
    "backward-indices-layout": [1, 0, 0, 2, 0, 3, 4, 0],
    "grad-of-max-pool": [0, 0, 0, 1],
    "one-tuple-kernel-no-stride": [2.5, 4.5, 10.5, 12.5],
    "dilated-max-gradient": [0] * 12 + [1, 0, 1],
    "divisor-under-ceil-mode": [2.25, 0.75, 0.75, 0.25],
    "nan-in-window": [float("nan")],
    "kernel-wider-than-input": [5],
    "as-strided-after-offset": [2, 3],
    "padded-average-ceil-mode": [4 / 9, 1 / 3, 2 / 3, 1 / 2, 1 / 3, 1 / 4],
    "bfloat16-large-window": [1, 1],
    "infinite-norm": [3],
    "average-gradient-ceil-mode": [1 / 3, 1 / 3, 5 / 6, 1 / 2],
    "max-1d-ceil-mode": [1, 3, 4],
    "pool-slice-restride": [1, 2],
    "pool-into-gaps": [3, 3],
    "out-given-new-strides": [1, 2, 3, 4],
    "aliased-at-another-offset": [13, 4, 5, 6],
    "adaptive-dynamic-width": [2, 7],
    "adaptive-at-any-size": [2, 7],
}


def test_every_file_has_a_verdict():
    assert {file.stem for file in FAULTS.iterdir()} == {name for name, _, _ in VERDICTS}


@pytest.mark.parametrize(("name", "backend", "check"), VERDICTS)
def test_a_real_fault_replays(runner, name, backend, check):
    verdict = runner(backend).replay(load(FAULTS / f"{name}.json"))
    assert (verdict.status, verdict.check) == ("fail" if check else "pass", check), verdict


@pytest.mark.parametrize("name", RIGHT_RESULTS)
def test_the_reference_gives_the_right_result(name):
    (result,) = reference(load(FAULTS / f"{name}.json"))
    assert result.ravel().tolist() == pytest.approx(RIGHT_RESULTS[name], nan_ok=True)


@pytest.mark.parametrize("backend", BUILT_IN)
@pytest.mark.parametrize("op", ["max_pool2d", "avg_pool2d"])
def test_a_plain_pool_passes_on_every_backend(runner, backend, op):
    plain = case([1, 2, 4, 4], (op, {"kernel_size": [2, 2], "stride": [2, 2]}))
    assert runner(backend).replay(plain).status == "pass"


def test_a_result_from_the_cpu_fallback_is_compared_and_counted(runner):
    xla = runner("xla")
    wrong = xla.replay(load(FAULTS / "dilated-max-gradient.json"))
    assert (wrong.check, wrong.fell_back) == ("gradient", True)
    right = xla.replay(case([1, 1, 2, 2], ("avg_pool2d", {"kernel_size": 2})))
    assert (right.status, right.fell_back) == ("pass", False)


def test_a_compiler_crash_keeps_the_ir_that_went_in(runner):
    verdict = runner("mlir-linalg").replay(case([1, 2, 2, 2], ("avg_pool3d", {"kernel_size": 2})))
    assert verdict.check == "crash"
    assert "SIGSEGV" in verdict.mismatch.detail
    assert "torch.aten.avg_pool3d" in verdict.mismatch.diagnostics


def test_a_lacking_dtype_is_unsupported_but_a_lacking_argument_is_a_finding(runner):
    half = case([1, 1, 2, 2, 2], ("avg_pool3d", {"kernel_size": 2}), dtype="float16")
    assert runner("torch").replay(half).status == "unsupported"
    unbatched = runner("mlir-linalg").replay(case([1, 4, 4], ("max_pool2d", {"kernel_size": 2})))
    assert unbatched.check == "rejects-valid"
    assert "failed to legalize" in unbatched.mismatch.diagnostics


@pytest.mark.parametrize(
    ("name", "failing", "right"),
    [
        ("dilated-max-gradient", "xla", "torch"),
        ("padded-average-ceil-mode", "torchax", "jax"),
        ("write-through-unfold", "torch-aot", "torch"),
        ("max-1d-ceil-mode", "mlir-stablehlo", "mlir-linalg"),
        ("window-misses-input", "torch", "jax"),
        ("aliased-at-another-offset", "torch-aot", "torch"),
        ("adaptive-dynamic-width", "iree", "torch"),
    ],
)
def test_a_reproducer_fails_only_where_the_fault_is(runner, tmp_path, name, failing, right):
    verdict = runner(failing).replay(load(FAULTS / f"{name}.json"))
    scripts = [
        reproducer(BUILT_IN[backend], verdict.case, check=verdict.check, heading=name)
        for backend in (failing, right)
    ]
    assert "poolfuzz" not in scripts[0]
    assert "AssertionError" in run_script(scripts[0], tmp_path, backend=failing).stderr
    passed = run_script(scripts[1], tmp_path, backend=right)
    assert passed.returncode == 0, passed.stderr


def test_a_reproducer_can_fail_where_a_tie_leaves_every_element_open(tmp_path):
    tied = variants(case([1, 2], ("max_pool1d", {"kernel_size": 2}), values=3, transforms=["vjp"]))[
        0
    ]
    excerpt = compare(tied, np.ones((1, 2), "float32")).excerpt
    script = reproducer(BUILT_IN["torch"], tied, check="gradient", heading="tie", excerpt=excerpt)
    assert run_script(script, tmp_path).returncode == 0
    to_both = script.replace("F.max_pool1d(x, 2)", "x.sum(1, keepdim=True)")
    assert "no choice among tied elements" in run_script(to_both, tmp_path).stderr


@pytest.mark.parametrize(("setting", "threads"), [(None, "1"), ("2", "2")])
def test_a_reproducer_has_as_many_threads_as_a_worker(tmp_path, monkeypatch, setting, threads):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    if setting:
        monkeypatch.setenv("OMP_NUM_THREADS", setting)
    script = reproducer(BUILT_IN["torch"], case([2], ("square", {})), check="values", heading="")
    ran = run_script(script + "print(os.environ['OMP_NUM_THREADS'])", tmp_path)
    assert ran.stdout.split()[-1] == threads
    assert script.index("OMP_NUM_THREADS") < script.index("import numpy")


def test_a_reproducer_fails_for_an_error_that_another_element_would_be_allowed(tmp_path):
    averaged = case(
        [1, 4], ("avg_pool1d", {"kernel_size": 2}), values=[1, 1, 3, 3], dtype="float16"
    )
    step = next(n for n in range(99) if compare(averaged, np.float16([[1 + n / 1024, 3]])))
    assert not compare(averaged, np.float16([[1, 3 + step / 1024]]))
    excerpt = compare(averaged, np.float16([[1 + step / 1024, 3]])).excerpt
    script = reproducer(BUILT_IN["torch"], averaged, check="values", heading="", excerpt=excerpt)
    assert run_script(script, tmp_path).returncode == 0
    off = script.replace("F.avg_pool1d(x, 2)", f"x[:, ::2] + x.new_tensor([{step / 1024}, 0])")
    assert "AssertionError: expected" in run_script(off, tmp_path).stderr


def test_a_reproducer_allows_an_exact_element_none_of_the_rounding_of_another(tmp_path):
    averaged = case(
        [1, 4], ("avg_pool1d", {"kernel_size": 2}), values=[0, 0, 3, 3], dtype="float32"
    )
    excerpt = compare(averaged, np.float32([[2**-30, 3]])).excerpt
    script = reproducer(BUILT_IN["torch"], averaged, check="values", heading="", excerpt=excerpt)
    assert run_script(script, tmp_path).returncode == 0
    off = script.replace("F.avg_pool1d(x, 2)", "x[:, ::2] + x.new_tensor([2**-30, 0])")
    assert "AssertionError: expected" in run_script(off, tmp_path).stderr


def test_a_reproducer_compiles_with_thousands_of_gaps_between_its_values(tmp_path):
    values = np.random.default_rng(0).integers(100, size=3000).tolist()
    gapped = case([3000], ("square", {}), strides=[12], values=values)
    script = reproducer(BUILT_IN["torch"], gapped, check="values", heading="gaps")
    passed = run_script(script, tmp_path)
    assert passed.returncode == 0, passed.stderr


def test_the_jax_adapter_does_not_write_programs_that_only_it_makes_slow(runner):
    sliced = case([1, 1, 900], ("adaptive_avg_pool1d", {"output_size": 877}))
    assert runner("jax").replay(sliced).status == "unsupported"


def test_a_reproducer_sees_a_shape_that_changes_on_the_way_to_the_host(runner, tmp_path):
    verdict = runner("xla").replay(case([1, 2, 1], ("diagonal", {"offset": 1})))
    assert verdict.check == "shape"
    script = reproducer(BUILT_IN["xla"], verdict.case, check="shape", heading="diagonal")
    assert (
        "AssertionError: torch.Size([1, 0])" in run_script(script, tmp_path, backend="xla").stderr
    )


def test_a_reproducer_of_a_write_with_a_tensor_operand_runs_on_jax_arrays(tmp_path):
    written = case([2], ("add_", {"other": {"shape": [2]}}))
    script = reproducer(BUILT_IN["torchax"], written, check="rejects-valid", heading="add_")
    passed = run_script(script, tmp_path, backend="torchax")
    assert passed.returncode == 0, passed.stderr


def test_a_reproducer_reads_again_the_source_that_a_write_has_spoiled(runner, tmp_path):
    written = case([2], ("squeeze", {}), ("copy_", {"src": {"shape": [2]}}))
    verdict = runner("xla").replay(written)
    assert verdict.check == "rejects-valid"
    on_xla, on_torch = (
        reproducer(BUILT_IN[name], verdict.case, check=verdict.check, heading="copy_")
        for name in ("xla", "torch")
    )
    assert "is deleted" in run_script(on_xla, tmp_path, backend="xla").stderr
    assert run_script(on_torch, tmp_path).returncode == 0
    # The result and the destination are right here, so only reading the source again can tell.
    spoiling = on_torch.replace("x.copy_(src2)", "(x.copy_(src2), src2.zero_())[0]")
    assert "not equal" in run_script(spoiling, tmp_path).stderr
