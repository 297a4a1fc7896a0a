"""The search's shortcut through torch.export, and the scripts for faults in lowering."""

import pytest
import torch
import torch.nn.functional as F
from support import FAULTS, run_script
from torch_mlir import fx

from poolfuzz.backends.preludes import mlir_shortcut
from poolfuzz.cases import load
from poolfuzz.fuzz.triage.failure import finding_from
from poolfuzz.fuzz.triage.repro import reproducer_of


@pytest.mark.parametrize(
    "f",
    [
        lambda x: F.max_pool1d(x, 2, ceil_mode=True).square(),
        lambda x: F.adaptive_avg_pool2d(x, (2, 3)).narrow(1, 0, 1).flatten(),
        lambda x: F.lp_pool2d(x, 3, 2).unfold(0, 2, 1).diagonal(),
    ],
)
def test_the_shortcut_exports_the_same_ir(f):
    model, x = torch.nn.Module(), torch.ones(2, 4, 5)
    model.forward = f
    assert mlir_shortcut._replacements(), "this torch has lost the functions that it replaces"
    with mlir_shortcut.shortcut():
        hurried = str(fx.export_and_import(model, x))
    assert hurried == str(fx.export_and_import(model, x))


def test_an_error_in_lowering_is_reproduced_by_the_documented_call_alone(runner, tmp_path):
    linalg = runner("mlir-linalg")
    verdict = linalg.replay(load(FAULTS / "one-tuple-kernel-no-stride.json"))
    script = reproducer_of(finding_from(linalg, verdict))
    assert 'output_type="linalg-on-tensors"' in script
    assert len(script.splitlines()) <= 30
    assert "TorchMlirCompilerError" in run_script(script, tmp_path).stderr
    assert run_script(script.replace("(x, [2])", "(x, [2, 2])"), tmp_path).returncode == 0
