"""`poolfuzz check` on scripts with whole models, on real backends and their real faults."""

import shutil
import threading

import pytest
from support import ROOT, poolfuzz, run_script

from poolfuzz.fuzz.check import heartbeat
from poolfuzz.fuzz.check.models.patches import fix_source

MODELS = ROOT / "tests" / "models"
# As a user would, with no poolfuzz: each defines `outputs` from `fixed` and `inputs`.
EXPORTS = {
    "onnxruntime": """
import os; os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime
proto = torch.onnx.export(fixed, inputs, dynamo=True).model_proto
session = onnxruntime.InferenceSession(proto.SerializeToString())
outputs = session.run(None, {"x": inputs[0].numpy()})
""",
    "openvino": """
import os; os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
import openvino
converted = openvino.convert_model(torch.export.export(fixed, inputs))
compiled = openvino.compile_model(converted, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
outputs = compiled([inputs[0].numpy()]).to_tuple()
""",
    "executorch-xnnpack": """
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
exported = torch.export.export(fixed, inputs)
edge = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])
program = Runtime.get().load_program(edge.to_executorch().buffer)
outputs = program.load_method("forward").execute(inputs)
""",
}
USE_THE_FIX = """
import sys, torch, fix
from segmenter import inputs, model
fixed = fix.apply(model)
{export}
with torch.no_grad():
    for got, expected in zip(outputs, model(*inputs), strict=True):
        torch.testing.assert_close(torch.as_tensor(got), expected, rtol=0, atol=1e-5)
assert "poolfuzz" not in sys.modules
"""


def check(*arguments, cwd):
    return poolfuzz("check", "--time", 0, "--jobs", 1, "--json", *arguments, cwd=cwd)


def line_of(script, text):
    lines = (MODELS / script).read_text().splitlines()
    return f"{script}:{next(n for n, line in enumerate(lines, 1) if text in line)}"


def test_one_fix_makes_the_segmenter_right_on_three_runtimes(tmp_path):
    shutil.copy(MODELS / "segmenter.py", tmp_path)
    backends = [f"--backend={name}" for name in (*EXPORTS, "torch")]
    options = ("--fix", "fix.py", "--minimize-time", "20m", "--test-time", "20m")
    done = poolfuzz(
        "check", "segmenter.py", "--time=0", "--json", *backends, *options, cwd=tmp_path
    )
    (model,) = done.json["models"]
    average = line_of("segmenter.py", "avg_pool2d(skip")
    maximum = line_of("segmenter.py", "adaptive_max_pool2d")
    found = {name: (each["answer"], each["lines"]) for name, each in model["details"].items()}
    assert (done.returncode, done.json["incomplete"]) == (1, [])
    assert found == {
        "onnxruntime": ("cannot be exported", [maximum]),
        "openvino": ("wrong", [average]),
        "executorch-xnnpack": ("cannot be exported", [maximum]),
        "torch": ("right", []),
    }
    script = (tmp_path / model["details"]["openvino"]["reproducer"]).read_text()
    assert "Tensor-likes are not close" in run_script(script, tmp_path, backend="openvino").stderr
    assert done.json["fix"]["works"]
    assert {each["source"] for each in done.json["fix"]["repairs"]} == {average, maximum}
    for backend, export in EXPORTS.items():
        ran = run_script(USE_THE_FIX.format(export=export), tmp_path, backend=backend)
        assert ran.returncode == 0, ran.stderr


def test_a_dynamic_export_is_run_at_other_sizes(tmp_path):
    script = MODELS / "adaptive-at-any-size.py"
    done = check(script, "--backend", "onnxruntime", "--dynamic", 2, "--dynamic", 3, cwd=tmp_path)
    (details,) = (model["details"]["onnxruntime"] for model in done.json["models"])
    assert (done.returncode, details["operators"]) == (1, ["adaptive_avg_pool2d"])
    assert done.json["calls"][0]["verdicts"] == {"onnxruntime": "pass"}  # at its own size


def test_a_compiled_function_gets_inputs_that_share_memory_as_the_scripts_did(tmp_path):
    (tmp_path / "step.py").write_text(
        "import torch\n@torch.compile\ndef step(a, b):\n    a.add_(10)\n    return b * 1\n"
        "for start in (1, 3):\n    t = torch.arange(8.0)\n    step(t[:4], t[start : start + 4])\n"
    )
    done = check("step.py", "--backend", "torch-aot", cwd=tmp_path)
    (model,) = done.json["models"]
    assert (done.returncode, model["name"]) == (1, "step")
    assert model["details"]["torch-aot"]["lines"] == ["step.py:4", "step.py:5"]


NET = """import torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.empty(4).uniform_().erfinv_())
        self.register_buffer("table", torch.arange(9.0)[torch.tensor([1, 3, 5, 7])])
    def forward(self, *, image, rows):
        return {"picked": torch.cat([image[rows] * self.weight + self.table for _ in range(3)])}
"""
TRAIN = """import sys, torch
from .net import Net
assert sys.argv[1:] == ["fast"]
Net()(image=torch.rand(3, 4), rows=torch.tensor([2, 0]))["picked"].exp()
"""


@pytest.mark.parametrize("program", [("-m", "package.train"), ("package/train.py",)])
def test_a_script_in_a_package_is_run_and_its_whole_model_vouches_for_each_line(tmp_path, program):
    (package := tmp_path / "package").mkdir()
    for name, source in (("__init__", ""), ("net", NET), ("train", TRAIN)):
        (package / f"{name}.py").write_text(source)
    done = check("--backend", "torch", *program, "--", "fast", cwd=tmp_path)
    assert (done.returncode, done.json["incomplete"]) == (0, [])
    assert [model["verdicts"] for model in done.json["models"]] == [{"torch": "pass"}]
    assert done.json["other_operators"] == ["exp"]


def test_a_fix_replaces_no_file_of_the_users(tmp_path):
    (tmp_path / "net.py").write_text(NET)
    done = check("net.py", "--fix", "net.py", cwd=tmp_path)
    assert (done.returncode, (tmp_path / "net.py").read_text()) == (2, NET)


def test_a_fix_that_the_script_applies_is_kept_and_each_distinct_model_is_run(tmp_path):
    (tmp_path / "fix.py").write_text(earlier := fix_source([]) + "# with repairs\n")
    (tmp_path / "run.py").write_text(
        "import torch, fix\n"
        "class Scale(torch.nn.Module):\n"
        "    def forward(self, x):\n        return x * self.factor\n"
        "for factor in (2, 3, 3):\n"
        "    model = Scale()\n    model.factor = factor\n    model(torch.ones(2))\n"
        "net = fix.apply(torch.nn.Linear(2, 2))\nnet(torch.ones(2))\nnet(torch.ones(2))\n"
        "net.load_state_dict(torch.nn.Linear(2, 2).state_dict())\nnet(torch.ones(2))\n"
    )
    done = check("run.py", "--backend", "torch", "--fix", "fix.py", cwd=tmp_path)
    assert [model["name"] for model in done.json["models"]] == [
        "Scale",
        "Scale",
        "Linear",
        "Linear",
    ]
    assert (done.returncode, (tmp_path / "fix.py").read_text()) == (0, earlier)


def test_a_long_step_is_named_while_it_runs(monkeypatch):
    monkeypatch.setattr(heartbeat, "SECONDS", 0.01)
    was_named = threading.Event()
    with heartbeat.Heartbeat(lambda line: "xla: running Net" in line and was_named.set()) as beat:
        beat.doing("xla", "running Net")
        assert was_named.wait(60)
