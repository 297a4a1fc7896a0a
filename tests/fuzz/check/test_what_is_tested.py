"""A verdict is about what the user has: their release, device, layout, values and sizes."""

import pytest
import torch
import torch.nn.functional as F
from support import ROOT, case, poolfuzz, python_of, run_script
from torch import nn

import poolfuzz as package
from poolfuzz.cases import parse


def preload(folder, source):
    """A fault in F.avg_pool2d. `source` is the body of a function of `x`, `args` and `y`."""
    (file := folder / "fault.py").write_text(
        "import os, random, torch, torch.nn.functional as F\nreal = F.avg_pool2d\n"
        "def faulty(x, *args, **options):\n    y = real(x, *args, **options)\n"
        f"    {source}\nF.avg_pool2d = faulty\n"
    )
    return file


def verdicts(result):
    return result.frame.groupby("op").verdict.first().to_dict()


def test_the_readmes_script_is_right_and_green_and_the_table_says_what_ran(tmp_path):
    script = ROOT / "docs" / "classifier.py"
    done = poolfuzz("check", script, "--backend", "torch", "--time", 0, cwd=tmp_path)
    answer, _, heading, row = done.stdout.strip().splitlines()[:4]
    assert answer.split() == ["torch", "right"]
    assert (done.returncode, done.stdout.strip().endswith("none wrong.")) == (0, True)
    assert heading.split() == ["backend", "release", "device", "precision", "shapes"]
    assert row.split()[:4] == ["torch", "torch", torch.__version__.partition("+")[0], "cpu"]


def test_a_backend_runs_in_the_scripts_release(tmp_path):
    (tmp_path / "norm.py").write_text(
        "import torch\ntorch.nn.functional.lp_pool2d(torch.rand(1, 1, 4, 4), float('inf'), 2)"
    )
    options = ("--backend", "torch", "--time", 0, "--minimize-time", 0, "--json")
    done = poolfuzz("check", "norm.py", "--script-python", python_of("xla"), *options, cwd=tmp_path)
    assert (done.returncode, done.json["backends"]["torch"]["versions"]) == (1, {"torch": "2.9.0"})


def test_another_release_does_not_vouch_for_one_in_which_the_backend_cannot_start(tmp_path):
    """The worker needs NumPy, and this interpreter has torch 2.9 without it."""
    (tmp_path / "hidden").mkdir()
    (tmp_path / "hidden" / "numpy.py").write_text("raise ModuleNotFoundError('No module: numpy')")
    (python := tmp_path / "python").write_text(
        f'#!/bin/sh\nPYTHONPATH="$PYTHONPATH:{tmp_path}/hidden" exec {python_of("xla")} "$@"\n'
    )
    python.chmod(0o755)
    (tmp_path / "model.py").write_text("import torch\ntorch.nn.MaxPool1d(2)(torch.rand(1, 4))")
    options = ("--script-python", python, "--backend", "torch", "--time", 0, "--json")
    done = poolfuzz("check", "model.py", *options, cwd=tmp_path)
    of_model, reason = done.json["incomplete"]
    assert "the reference does not start" in of_model
    assert (done.returncode, done.json["calls"][0]["verdicts"]) == (3, {"torch": "incomplete"})
    assert "the script has torch 2.9.0, and 2.16.0 was tested" in reason


def test_a_cuda_call_is_not_vouched_for_by_a_cpu_kernel():
    def model():
        with torch._subclasses.FakeTensorMode():
            F.avg_pool2d(torch.empty(1, 1, 4, 4, device="cuda"), 2)

    result = package.check(model, backends="torch")
    of_model, reason = result.incomplete
    assert "cannot be captured" in of_model
    assert (result.ok, verdicts(result)) == (False, {"avg_pool2d": "incomplete"})
    assert reason.endswith("ran it on cuda, and it was tested on cpu; pass --device cuda")


def test_an_export_gets_the_memory_order_of_the_models_input_and_no_other():
    """ExecuTorch cannot permute a channels-last tensor, and makes none by permuting."""

    def there_and_back(x):
        return x.permute(0, 3, 1, 2).relu().permute(0, 2, 3, 1)

    x = torch.rand(1, 2, 3, 4)
    assert package.check(there_and_back, x, backends="executorch").ok
    last = x.contiguous(memory_format=torch.channels_last)
    result = package.check(lambda x: x.relu().permute(0, 2, 3, 1), last, backends="executorch")
    (row,) = result.frame.itertuples()
    assert (row.verdict, "0x12" in row.reason) == ("fail", True)
    assert row.workaround.endswith("`x.contiguous()` works")


@pytest.mark.parametrize(
    "backend", ["onnxruntime", "openvino", "executorch", "mlir-linalg", "mlir-stablehlo", "iree"]
)
def test_each_exporters_adapter_takes_a_channels_last_input(runner, backend):
    pool = case([2, 3, 4, 4], ("max_pool2d", {"kernel_size": [2, 2], "stride": [2, 2]}))
    last = parse(pool.to_json() | {"input": {"shape": [2, 3, 4, 4], "strides": [48, 1, 12, 3]}})
    assert runner(backend).backend.adapt(last) == last
    assert runner(backend).replay(last).status == "pass"


def test_a_fault_on_the_scripts_own_values_is_found_and_gets_no_false_advice(tmp_path):
    x = torch.full((1, 1, 6, 6), torch.nan)
    for kernel, values in ((2, False), ((2, 2), True)):
        result = package.check(nn.MaxPool2d(kernel), x, backends="openvino", values=values)
        (row,) = result.frame.itertuples()
        assert (row.verdict, row.workaround) == ("fail", None)
    assert len(result.reproducers) == 2  # of the call's cause, and of the model
    for script in result.reproducers.values():
        assert "AssertionError" in run_script(script, tmp_path, backend="openvino").stderr


SECRET = """import torch
x = torch.tensor([[[[987654.0, 876543.0], [765432.0, 654321.0]]]])
torch.nn.functional.avg_pool2d(x, 2)
"""
DIGITS = (b"987654", b"876543", b"765432", b"654321", b"820987")  # the last is their mean


@pytest.mark.parametrize(
    ("fault", "has_reproducer"),
    [("return y + 1e4 * (x.max() > 1e5)", True), ("return y + 1e4 * (x.max() == 987654)", False)],
    ids=["large values", "one value"],
)
def test_own_values_are_tested_and_reach_no_file_and_no_output(tmp_path, fault, has_reproducer):
    (tmp_path / "model.py").write_text(SECRET)
    (out := tmp_path / "out").mkdir()
    options = ("--backend", "torch", "--preload", preload(tmp_path, fault), "--time", 0, "--json")

    def everything(*more):
        done = poolfuzz("check", "../model.py", *options, *more, cwd=out)
        assert (done.returncode, done.json["calls"][0]["verdicts"]) == (1, {"torch": "fail"})
        poolfuzz("import", "../model.py", "--out", "cases", *more, cwd=out)
        poolfuzz("report", cwd=out)
        files = (file.read_bytes() for file in out.rglob("*") if file.is_file())
        return done.json, b"".join([*files, done.stdout.encode(), done.stderr.encode()])

    data, written = everything()
    assert [digits for digits in DIGITS if digits in written] == []
    assert bool(data["reproducers"]) == has_reproducer
    data, written = everything("--values")
    assert (DIGITS[0] in written, len(data["reproducers"])) == (True, 1)


def test_a_gradient_is_taken_on_the_whole_batch(tmp_path):
    fault = "return y + (y - y.detach()) * (len(x) == 12)"
    x = torch.rand(12, 16, 160, 160, requires_grad=True)
    script = (
        f"import torch\ntorch.nn.AvgPool2d(2)(torch.rand({tuple(x.shape)}, requires_grad=True))"
    )
    (tmp_path / "model.py").write_text(script)
    options = ("--preload", preload(tmp_path, fault), "--time", 0, "--minimize-time", 0, "--json")
    done = poolfuzz("check", "model.py", "--backend", "torch", *options, cwd=tmp_path)
    assert done.returncode == 1
    assert done.json["calls"][0]["details"]["torch"]["reason"].startswith("gradient")


def test_a_pool_that_no_case_can_hold_is_incomplete():
    def model(x):
        F.avg_pool2d(torch.empty(2**14, 2, 2**14, device="meta"), 2)
        F.max_pool2d(x.to(torch.int16), 2)
        return F.max_pool2d(x, 2)

    result = package.check(model, torch.rand(1, 1, 4, 4), backends="torch", test_time=0.001)
    assert result.to_json()["status"] == 3
    assert any("cannot hold a tensor of int16" in reason for reason in result.incomplete)
    assert any(reason.endswith("raise --test-time") for reason in result.incomplete)


def test_a_case_whose_shape_is_not_the_scripts_is_not_right():
    class Doubling(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            result = super().__torch_function__(function, types, args, kwargs)
            return torch.cat([result, result]) if function is F.avg_pool2d else result

    x = torch.rand(1, 1, 4, 4).as_subclass(Doubling)
    result = package.check(lambda x: F.avg_pool2d(x, 2), x, backends="torch")
    of_model, reason = result.incomplete
    assert "cannot be captured" in of_model
    assert "the script got [2, 1, 2, 2], and the case gives [1, 1, 2, 2]" in reason
    assert (result.ok, verdicts(result)) == (False, {"avg_pool2d": "incomplete"})


def unpool(x):
    y, where = F.max_pool2d(x, 2, return_indices=True)
    return F.max_unpool2d(y.exp(), where, 2)


@pytest.mark.parametrize(
    ("backend", "model", "op"),
    [
        ("openvino", unpool, "max_unpool2d"),
        ("executorch", nn.AdaptiveMaxPool2d(3), "adaptive_max_pool2d"),
    ],
)
def test_a_call_that_the_backend_refuses_is_wrong(backend, model, op):
    result = package.check(model, torch.rand(1, 1, 4, 4), backends=backend)
    assert (result.to_json()["status"], verdicts(result)[op]) == (1, "fail")
    assert f"{backend} refuses it" in repr(result)


@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        ("return y + (type(args[0]) is int)", "`kernel_size=2` fails on torch; `(2, 2)` works"),
        ("return y + 1e4 * (x.max() == 987654)", None),
        ("return y + (random.random() < 0.15)", None),
        ("return y + (os.getpid() % 2 and x.shape[-1] == 6)", None),
    ],
    ids=["true", "both fail on these values", "unsteady calls", "unsteady workers"],
)
def test_advice_must_pass_where_the_call_failed(tmp_path, fault, advice):
    rounds = [torch.rand(1, 1, 6, 6) for _ in range(16)]
    rounds[3][0, 0, 0, 0] = 987654
    model = lambda: [F.avg_pool2d(x, 2) for x in rounds]  # noqa: E731
    fault = preload(tmp_path, fault)
    results = (package.check(model, backends="torch", preload=fault) for _ in range(12))
    (row,) = next(each for each in results if not each.ok).frame.itertuples()
    assert row.workaround == advice
