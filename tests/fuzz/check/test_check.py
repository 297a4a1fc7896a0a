"""From a script or a model to a verdict on each line, with faults planted in real torch."""

import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from support import PLANTS, case, poolfuzz, run_script

import poolfuzz as package
from poolfuzz.cases import BadInput, load
from poolfuzz.fuzz.check.spellings import equivalents

TRAINING = """import torch, torch.nn.functional as F
conv = torch.nn.Conv2d(1, 2, 3)
for step in range(3):
    x = F.max_pool2d(conv(torch.rand(4, 1, 12, 12)), 2)
    x = F.avg_pool2d(x, 2, ceil_mode=True)
    x = x.flatten(1)
    x[x > 0].mean().backward()
"""


@pytest.fixture
def training(tmp_path):
    (tmp_path / "train.py").write_text(TRAINING)
    return lambda *more, **options: poolfuzz(
        "check", "train.py", "--backend", "torch", "--jobs", 1, *more, cwd=tmp_path, **options
    )


def test_a_call_that_no_case_holds_is_incomplete_unless_that_is_allowed(training):
    done = training("--time", "0s")
    rows = {line.split()[0]: line for line in done.stdout.splitlines() if line.startswith("train")}
    assert done.returncode == 3
    assert all(rows[f"train.py:{line}"].endswith("right") for line in (4, 5, 6))
    assert rows["train.py:7"].endswith("not tested [1]")
    assert "These were not checked: gt, mean." in done.stdout  # the convolution is a model
    assert "Incomplete:\n  train.py:7: index: only integers" in done.stdout
    assert "none wrong" not in done.stdout
    allowed = training("--time", "0s", "--allow-incomplete", "--json")
    assert (allowed.returncode, allowed.json["status"]) == (0, 0)
    assert [reason.split(": ")[0] for reason in allowed.json["incomplete"]] == ["train.py:7"]


def test_the_wrong_line_alone_is_blamed_and_gets_a_reproducer(training, tmp_path):
    done = training("--cases", 30, "--seed", 1, "--json", plant="ceil")
    verdicts = {call["source"]: call["verdicts"]["torch"] for call in done.json["calls"]}
    assert verdicts == {"train.py:4": "pass", "train.py:5": "fail", "train.py:6": "pass"}
    (cause,) = (each for each in done.json["causes"] if not each["nearby"])
    assert (done.returncode, cause["state"]) == (1, "new")
    assert cause["title"] == "avg_pool2d gives wrong values when ceil_mode"
    (script,) = (tmp_path / each for each in done.json["reproducers"].values())
    assert load(script.with_suffix(".json")).input.layout.size <= 8
    assert run_script(script.read_text(), tmp_path, plant="ceil").returncode == 1
    stored = poolfuzz("triage", "--json", cwd=tmp_path).json["causes"]
    assert {each["id"]: each["state"] for each in stored}[cause["id"]] == "new"
    again = training("--time", "0s", plant="ceil")  # nobody has marked it, so it stays new
    assert (again.returncode, f"cause {cause['id']} (new, high)" in again.stdout) == (1, True)


def test_what_fails_only_nearby_is_shown_apart_and_is_not_red(tmp_path):
    (tmp_path / "odd.py").write_text(
        "import torch.nn.functional as F\nreal = F.avg_pool2d\n"
        "F.avg_pool2d = lambda x, *a, **k: real(x, *a, **k) + x.shape[-1] % 2\n"
    )
    (tmp_path / "even.py").write_text("import torch\ntorch.nn.AvgPool2d(2)(torch.ones(1, 2, 8, 8))")
    search = ("--backend", "torch", "--preload", "odd.py", "--cases", 20, "--seed", 1, "--jobs", 1)
    done = poolfuzz("check", "even.py", *search, "--dtype", "float32", "--json", cwd=tmp_path)
    assert (done.returncode, done.json["calls"][0]["verdicts"]) == (0, {"torch": "pass"})
    assert {cause["nearby"] for cause in done.json["causes"]} == {True}

    (tmp_path / "even.json").write_text(
        case([1, 2, 8, 8], ("avg_pool2d", {"kernel_size": 2})).dumps()
    )
    done = poolfuzz("run", "--near", "even.json", *search, "--store", "s", "--json", cwd=tmp_path)
    assert (done.returncode, set(done.json["backends"]["torch"]["ops"])) == (1, {"avg_pool2d"})


def test_a_script_that_raises_is_checked_so_far_and_is_not_green(tmp_path):
    (tmp_path / "half.py").write_text("import torch\ntorch.ones(4)[1:]\nopen('absent.pt')\n")
    done = poolfuzz("check", "half.py", "--backend", "torch", "--time", 0, "--json", cwd=tmp_path)
    assert (done.returncode, done.json["calls"][0]["verdicts"]) == (2, {"torch": "pass"})
    assert "half.py:3 raised FileNotFoundError" in done.stderr


def test_a_spelling_that_was_run_and_is_right_is_offered(former_python):
    result = package.check(
        lambda x: F.max_pool2d(x, (3,), 2),
        torch.rand(1, 2, 7, 7),
        backends="torchax",
        python=former_python,
    )
    (row,) = result.frame.itertuples()
    assert (bool(result), row.verdict, row.shape) == (False, "fail", (1, 2, 7, 7))
    assert row.workaround == "`kernel_size=(3,)` fails on torchax; `(3, 3)` works"
    assert row.workaround in repr(result)


def test_the_gradient_of_an_mnist_models_pool_fails_on_the_first_torchax(former_python):
    first, second = torch.nn.Conv2d(1, 2, 3), torch.nn.Conv2d(2, 2, 3)
    result = package.check(
        lambda x: second(F.max_pool2d(first(x), 2)),
        torch.rand(1, 1, 8, 8),
        backends="torchax",
        python=former_python,
    )
    (row,) = result.frame.query("op != 'conv2d'").itertuples()
    assert (row.op, row.verdict) == ("max_pool2d", "fail")
    assert row.title.startswith("max_pool2d_with_indices_backward raises")


def test_calls_that_are_wrong_only_together_are_all_blamed(tmp_path):
    (tmp_path / "stale.py").write_text(
        "import torch\nreal = torch.Tensor.clone\n"
        "torch.Tensor.clone = lambda x: x if x._base is not None else real(x)\n"
    )

    def model(state):
        before = state[1:].clone()
        state.mul_(2)
        return before

    result = package.check(model, torch.rand(40), backends="torch", preload=tmp_path / "stale.py")
    # Any view would do in place of the slice, so that is not at fault.
    verdicts = result.frame.groupby("op").verdict.first().to_dict()
    assert verdicts == {"index": "pass", "clone": "fail", "mul_": "fail"}


def test_no_spelling_is_offered_if_none_is_right(monkeypatch):
    monkeypatch.setenv("PLANT", "ceil")
    model = torch.nn.AvgPool2d(2, ceil_mode=True)  # on an odd size, ceil_mode cannot be left out
    result = package.check(model, torch.rand(1, 2, 5, 5), backends=["torch"], preload=PLANTS)
    assert result.frame[["verdict", "workaround"]].to_numpy().tolist() == [["fail", None]]
    assert (result.frame.verdict < "pass").all() and (result.frame.state < "fixed").all()
    assert "test_check.py:" in result.frame.source[0]
    assert "avg_pool2d" in result.reproducers[result.frame.cause[0]]
    with pytest.raises(AssertionError, match="wrong on torch"):
        result.assert_ok()


def test_only_what_computes_the_same_counts_as_a_spelling():
    def offered(size, op, **args):
        return [each.new for each in equivalents(case([1, 1, size, size], (op, args)))]

    assert "leaving it out" in offered(4, "avg_pool2d", kernel_size=2, ceil_mode=True)
    assert "leaving it out" not in offered(5, "avg_pool2d", kernel_size=2, ceil_mode=True)
    assert "`F.avg_pool2d(x, 3)`" in offered(6, "adaptive_avg_pool2d", output_size=2)
    assert offered(5, "adaptive_avg_pool2d", output_size=2) == ["`(2, 2)`"]


def test_an_exporter_is_right_on_the_forward_pass_and_gets_a_write_only_in_its_model():
    def model(x):
        y = x.exp().permute(0, 2, 3, 1), x.cos().flatten(1)
        return y, x.detach()[0].zero_()

    result = package.check(
        model, torch.rand(1, 2, 3, 3, requires_grad=True), backends="onnxruntime"
    )
    frame = result.frame.set_index("op")
    assert (result.ok, result.verdicts) == (True, {"onnxruntime": "pass"})
    assert frame.reason["zero_"] == frame.reason["index"] == "as part of its model"
    assert frame.reason["permute"] == "forward: it has no gradients"


def test_a_model_that_computes_nothing_is_not_ok():
    result = package.check(torch.nn.Identity(), torch.ones(2), backends="torch")
    assert (bool(result), len(result.frame)) == (False, 0)
    verdicts, states = result.frame["verdict"].cat, result.frame["state"].cat
    assert verdicts.ordered and states.ordered
    assert list(verdicts.categories) == ["fail", "unavailable", "unsupported", "incomplete", "pass"]
    with pytest.raises(BadInput, match="did you mean"):
        package.check(torch.nn.ReLU(), backends="toch")


def test_the_name_check_imports_no_framework():
    code = (
        "import sys, poolfuzz; poolfuzz.check; print({'torch', 'jax', 'pandas'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
