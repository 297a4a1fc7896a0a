"""The scripts for faults in lowering."""

from support import FAULTS, run_script

from poolfuzz.cases import load
from poolfuzz.fuzz.triage.failure import finding_from
from poolfuzz.fuzz.triage.repro import reproducer_of


def test_an_error_in_lowering_is_reproduced_by_the_documented_call_alone(runner, tmp_path):
    linalg = runner("mlir-linalg")
    verdict = linalg.replay(load(FAULTS / "one-tuple-kernel-no-stride.json"))
    script = reproducer_of(finding_from(linalg, verdict))
    assert 'output_type="linalg-on-tensors"' in script
    assert len(script.splitlines()) <= 30
    assert "TorchMlirCompilerError" in run_script(script, tmp_path, backend="mlir-linalg").stderr
    assert (
        run_script(
            script.replace("(x, [2])", "(x, [2, 2])"), tmp_path, backend="mlir-linalg"
        ).returncode
        == 0
    )
