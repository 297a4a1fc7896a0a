"""The wheel, a backend of someone else's, and the pytest plug-in."""

import shutil
import subprocess
import sys
import zipfile

from support import FAULTS, ROOT, poolfuzz

UV = [sys.executable, "-m", "uv"]
PACKAGES = ("backends", "cases", "findings", "fuzz", "oracles", "reports", "strategies")


def test_the_wheel_holds_every_module_and_template(tmp_path):
    ignored = shutil.ignore_patterns(".*", "build", "__pycache__", "*.egg-info")
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=ignored)
    subprocess.run([*UV, "build", "--quiet", "--wheel", "--out-dir", tmp_path, source], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        held = {
            name.removeprefix("poolfuzz/") for name in wheel.namelist() if "dist-info" not in name
        }
    files = {
        str(f.relative_to(source))
        for name in PACKAGES
        for f in (source / name).rglob("*")
        if f.is_file()
    }
    assert held == files | {"__init__.py", "__main__.py", "py.typed", "ci/known.toml"}


def test_the_example_backend_installs_and_its_fault_is_found(tmp_path):
    example = shutil.copytree(ROOT / "docs" / "example-backend", tmp_path / "example")
    install = ["pip", "install", "--quiet", "--no-deps", "--python", sys.executable]
    subprocess.run([*UV, *install, "--target", tmp_path / "site", example], check=True)
    done = poolfuzz(
        *("run", "--backend", "example", "--cases", 60, "--seed", 1, "--store", tmp_path, "--json"),
        *("--jobs", 1),
        env={"PYTHONPATH": str(tmp_path / "site")},
    )
    assert done.returncode == 1, done.stderr
    assert ["padding > 0"] in [finding["essential"] for finding in done.json["findings"]]


def test_pytest_collects_a_case_file_for_each_backend(pytester):
    for name in ("bfloat16-large-window", "as-strided-after-offset"):
        shutil.copy(FAULTS / f"{name}.json", pytester.path)
    pytester.runpytest_subprocess().assert_outcomes()
    result = pytester.runpytest_subprocess("--poolfuzz-backend=torch", "--poolfuzz-backend=jax")
    result.assert_outcomes(passed=2, failed=1, skipped=1)
    result.stdout.fnmatch_lines(["FAILED bfloat16-large-window.json::torch*"])


def test_pytest_fails_if_a_backend_has_skipped_every_case(pytester):
    shutil.copy(FAULTS / "as-strided-after-offset.json", pytester.path)
    result = pytester.runpytest_subprocess("--poolfuzz-backend=jax")
    result.assert_outcomes(skipped=1)
    result.stdout.fnmatch_lines(["poolfuzz: jax compared no case"])
    assert result.ret == 1
