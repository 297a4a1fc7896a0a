"""The search's shortcut through torch.export, with each torch that it meets."""

import pytest
from support import run_script

from poolfuzz.backends.registry import BUILT_IN

COMPARE = """
import torch.nn.functional as F

assert _replacements(), "this torch has lost the functions that it replaces"
for f in (
    lambda x: F.max_pool1d(x, 2, ceil_mode=True).square(),
    lambda x: F.adaptive_avg_pool2d(x, (2, 5)).narrow(1, 0, 1).flatten(),
    lambda x: F.lp_pool2d(x, 3, 2).unfold(0, 2, 1).diagonal(),
):
    model, x = torch.nn.Module(), torch.ones(2, 4, 5)
    model.forward = f
    with shortcut():
        hurried = str(exported(model, x))
    assert hurried == str(exported(model, x))
"""
DECOMPOSED = (
    "exported = lambda model, x: torch.export.export(model, (x,)).run_decompositions().graph"
)
FRONT_ENDS = {
    "mlir-linalg": "from torch_mlir.fx import export_and_import as exported",
    "onnxruntime": "exported = lambda model, x: torch.onnx.export(model, (x,)).model_proto.graph",
    "executorch": DECOMPOSED,
}


@pytest.mark.parametrize("backend", FRONT_ENDS)
def test_the_shortcut_exports_the_same_program(tmp_path, monkeypatch, backend):
    script = BUILT_IN[backend].hooks.head_start + FRONT_ENDS[backend] + COMPARE
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    done = run_script(script, tmp_path, backend=backend)
    assert done.returncode == 0, done.stderr
