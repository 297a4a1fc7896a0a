"""`--kernel`, `--source` and `--preload` from the command line: whose fault, and which script."""

import shutil
import subprocess
import sys

import pytest
from support import ROOT, case, poolfuzz, python_of

from poolfuzz.fuzz.triage.recheck import FRESH_WORKERS

# A process that imports the framework starts a session, which its forks share.
NOTES_ITS_SESSION = """
import os
with open(os.path.join(os.path.dirname(__file__), "sessions"), "a") as log:
    print(os.getsid(0), file=log)
"""
OWN = ROOT / "tests" / "kernels" / "own_pools.py"
CEIL = case([1, 1, 3, 3], ("avg_pool2d", {"kernel_size": 2, "ceil_mode": True}))


def failure_of(script, folder, python=sys.executable):
    """Runs a script, and returns its last line of errors."""
    done = subprocess.run([python, "-c", script], cwd=folder, capture_output=True, text=True)
    assert bool(done.returncode) == bool(done.stderr), done.stderr
    return next((line for line in done.stderr.splitlines() if "Error" in line.split(":")[0]), "")


def test_a_kernels_fault_is_its_files_and_its_script_fails_until_it_is_mended(tmp_path):
    mine = tmp_path / "mine.py"
    mine.write_text(OWN.read_text() + "\npool = MaxStoringGradient\n")
    options = ("--kernel", "max_pool2d=mine.py:pool", "--transform", "backward", "--cases", 6)
    done = poolfuzz("run", *options, "--seed", 1, "--jobs", 1, "--json", cwd=tmp_path)
    assert (done.returncode, list(done.json["backends"])) == (1, ["mine.py:pool"])
    assert {cause["owner"] for cause in done.json["causes"]} == {"mine.py"}
    assert done.json["backends"]["mine.py:pool"]["unsupported"] == 0
    assert "not drawn: padding, dilation, ceil_mode, return_indices" in done.stderr
    cause = done.json["causes"][0]
    assert "gradient is wrong" in cause["title"]
    assert cause["location"] == "mine.py:92 in backward"

    script = poolfuzz("repro", cause["id"], cwd=tmp_path).stdout
    assert failure_of(script, tmp_path).startswith("AssertionError")
    unasked = poolfuzz("replay", cause["id"], cwd=tmp_path)  # a store never says what to import
    assert (unasked.returncode, "give --kernel max_pool2d=" in unasked.stderr) == (2, True)
    mine.write_text(OWN.read_text() + "\npool = MaxMended\n" + NOTES_ITS_SESSION)
    assert failure_of(script, tmp_path) == ""

    done = poolfuzz("run", *options, "--seed", 1, "--jobs", 1, "--json", cwd=tmp_path)
    assert {each["id"]: each["state"] for each in done.json["causes"]}[cause["id"]] == "fixed"
    # The edit explains the passes, so the fresh workers are forks, and import no framework.
    assert len(set((tmp_path / "sessions").read_text().split())) < FRESH_WORKERS


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("max_pool2d", "expected OP=FILE.py:FUNCTION"),
        ("maxpool2d=mine.py:pool", 'did you mean "max_pool2d"'),
        ("max_pool2d=absent.py:pool", "absent.py is not a Python file"),
        ("max_pool2d=mine.py:my_pol", 'did you mean "my_pool"'),
    ],
)
def test_a_kernel_that_cannot_be_had_is_bad_input(tmp_path, value, message):
    (tmp_path / "mine.py").write_text("def my_pool(x, kernel_size): ...")
    done = poolfuzz("run", "--kernel", value, cwd=tmp_path)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
    assert not (tmp_path / ".poolfuzz").exists()


def test_a_checkout_goes_before_the_installed_package(tmp_path):
    for folder, name in (
        ("installed", "average_mended"),
        ("work/src", "average_counting_overhang"),
    ):
        (package := tmp_path / folder / "pools").mkdir(parents=True)
        shutil.copy(OWN, package)
        (package / "__init__.py").write_text(f"from .own_pools import {name} as average")
    (tmp_path / "case.json").write_text(CEIL.dumps())
    installed = {"PYTHONPATH": f"{ROOT.parent}:{tmp_path / 'installed'}"}
    options = ("--kernel", "avg_pool2d=pools:average", "--source", "work")
    script = poolfuzz("repro", "case.json", *options, cwd=tmp_path, env=installed).stdout
    assert script.startswith("# pools:average: avg_pool2d gives wrong values")
    assert failure_of(script, tmp_path).startswith("AssertionError")


def test_a_checkout_that_is_not_in_use_is_never_passed_over_in_silence(tmp_path):
    (tmp_path / "case.json").write_text(CEIL.dumps())
    (tmp_path / "work" / "torch").mkdir(parents=True)
    (tmp_path / "work" / "torch" / "__init__.py").touch()
    (tmp_path / "late.py").write_text("import sys; sys.path.insert(0, 'work')")
    replay = ("replay", "case.json", "--backend", "torch")
    unused = poolfuzz(*replay, "--source", ".", cwd=tmp_path)
    assert (unused.returncode, "imports no package from --source" in unused.stderr) == (3, True)
    late = poolfuzz(*replay, "--preload", "late.py", cwd=tmp_path)
    assert (late.returncode, "give that checkout with --source" in late.stderr) == (3, True)


def test_a_fault_that_needs_the_preload_is_the_preloads_and_its_script_loads_it(tmp_path):
    (work := tmp_path / "work").mkdir()
    (work / "case.json").write_text(CEIL.dumps())
    (tmp_path / "helper.py").write_text("EXTRA = 1")
    (patch := tmp_path / "patch.py").write_text(
        "import helper, torch.nn.functional as F\n"
        "F.avg_pool2d = lambda *a, real=F.avg_pool2d, **k: real(*a, **k) + helper.EXTRA\n"
    )
    options = ("--backend", "torch", "--preload", patch, "--keep", "--json")
    found = poolfuzz("minimize", "case.json", *options, cwd=work).json
    assert found["owner"] == "patch.py"
    script = poolfuzz("repro", found["id"], cwd=work).stdout
    assert failure_of(script, work, python_of("torch")).startswith("AssertionError")


def test_a_fault_that_stays_without_the_preload_is_the_frameworks(
    tmp_path, former_python, without_catalogue
):
    (idle := tmp_path / "idle.py").touch()
    there = ("--backend", "torch", "--python", former_python, "--preload", idle, "--json")
    fault = ROOT / "tests" / "faults" / "infinite-norm.json"
    found = poolfuzz("minimize", fault, *there, cwd=tmp_path).json
    assert (found["owner"], found["preload"]) == ("torch", "")
