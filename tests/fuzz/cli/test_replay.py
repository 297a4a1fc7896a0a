"""`replay`'s verdict, the setting in which a stored finding runs, and broken environments."""

import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from support import FAULTS, ROOT, case, poolfuzz, python_of, run_script

from poolfuzz.backends.registry import Unavailable
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.findings.review.known import load_known
from poolfuzz.findings.storage.store import Store
from poolfuzz.fuzz.runtime.errors import environment_fault
from poolfuzz.fuzz.runtime.places import shown_path
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.target import Target

KNOWN = ROOT / "ci" / "known.toml"
NORM_CAUSE, NORM_ON_TORCHAX = "f4f6727744", "de15fd1caa"  # torch 2.9 has it, and 2.16 does not
PLAIN, WIDE = FAULTS / "kernel-wider-than-input.json", FAULTS / "bfloat16-large-window.json"
NOT_ON_JAX = FAULTS / "as-strided-after-offset.json"
CEIL = case([1, 1, 3, 3], ("avg_pool2d", {"kernel_size": 2, "ceil_mode": True}))


def replay(*arguments, **options):
    done = poolfuzz("replay", *arguments, "--json", **options)
    assert done.json["status"] == done.returncode
    return done


@pytest.mark.parametrize(
    ("cases", "backends", "incomplete"),
    [
        (
            [NOT_ON_JAX],
            ["jax"],
            [f"{NOT_ON_JAX} was compared on no backend", "jax compared no case"],
        ),
        ([NOT_ON_JAX, PLAIN], ["jax"], [f"{NOT_ON_JAX} was compared on no backend"]),
        ([NOT_ON_JAX], ["jax", "torch"], ["jax compared no case"]),
        ([NOT_ON_JAX, PLAIN], ["jax", "torch"], []),
    ],
)
def test_what_was_not_compared_is_incomplete(cases, backends, incomplete):
    done = replay(*cases, *(f"--backend={name}" for name in backends))
    assert (done.returncode, done.json["incomplete"]) == (3 if incomplete else 0, incomplete)


def test_a_failure_outranks_a_backend_that_does_not_start():
    done = replay(WIDE, "--backend", "torch", "--backend", "xla", "--python", python_of("torch"))
    assert done.returncode == 1
    assert [reason.partition(":")[0] for reason in done.json["incomplete"]] == ["xla"]


@pytest.fixture
def stored(tmp_path):
    """Stores the listed finding of torch 2.9 on torchax, with changes."""

    def put(root="torch", **changed):
        cause = load_known(KNOWN).cause(NORM_ON_TORCHAX)
        finding = replace(cause.finding(NORM_ON_TORCHAX), **changed)
        with Store(tmp_path / ".poolfuzz", create=True) as store:
            store.put(replace(cause, findings=(finding,), root=root))

    return put


@pytest.mark.parametrize("python", ["", "/home/else/.cache/poolfuzz/environments/xla/bin/python"])
def test_a_cause_is_replayed_on_the_release_under_the_backend_that_showed_it(
    stored, tmp_path, python
):
    stored(python=python)
    done = replay(NORM_CAUSE, cwd=tmp_path)
    (result,) = done.json["results"]
    assert (done.returncode, result["backend"], result["check"]) == (1, "torch", "values")
    assert result["python"] == python_of("xla" if python else "torchax")


def test_that_cause_is_still_known_and_another_release_can_be_asked_for(stored, tmp_path):
    stored()
    done = replay(NORM_CAUSE, "--known", KNOWN, cwd=tmp_path)
    assert (done.returncode, done.json["results"][0]["known"]) == (0, NORM_CAUSE)
    for asked in (("--backend", "torch"), ("--python", python_of("torch"))):
        assert replay(NORM_CAUSE, *asked, cwd=tmp_path).returncode == 0


def test_minimize_repro_and_compare_keep_to_that_release(stored, tmp_path):
    stored(python=shown_path(python_of("torchax")))
    done = poolfuzz("minimize", NORM_CAUSE, "--json", cwd=tmp_path)
    assert (done.returncode, done.json["root"]) == (0, "torch")
    script = poolfuzz("repro", NORM_CAUSE, cwd=tmp_path).stdout
    assert "environments/torchax/bin/python" in script
    assert "AssertionError" in run_script(script, tmp_path, backend="torchax").stderr
    done = poolfuzz("triage", "compare", NORM_CAUSE, "--backend", "torch", cwd=tmp_path)
    assert "also fails on torch" in done.stdout


def test_a_cause_of_a_front_end_is_replayed_on_it(stored, tmp_path):
    stored(backend="openvino", root="torch-export")
    (result,) = replay(NORM_CAUSE, cwd=tmp_path).json["results"]
    assert (result["backend"], result["python"]) == ("torch-export", python_of("openvino"))


@pytest.mark.parametrize(
    ("seen", "said"),
    [
        ({"python": "/somewhere/env/bin/python"}, "seen with --python /somewhere/env/bin/python"),
        ({"versions": {"torch": "2.9.0"}}, "seen on torch 2.9.0"),
    ],
)
def test_a_pass_in_another_environment_is_incomplete(stored, tmp_path, seen, said):
    stored(backend="torch", **seen)
    done = replay(NORM_ON_TORCHAX, cwd=tmp_path)
    assert (done.returncode, done.json["results"][0]["verdict"]) == (3, "unavailable")
    assert said in done.json["incomplete"][0]
    assert replay(NORM_ON_TORCHAX, "--python", python_of("xla"), cwd=tmp_path).returncode == 1


def test_a_pass_without_the_findings_preload_is_not_right(tmp_path):
    (tmp_path / "case.json").write_text(CEIL.dumps())
    (tmp_path / "empty.py").touch()
    keep = ("minimize", "case.json", "--backend", "torch", "--keep", "--json")
    key = poolfuzz(*keep, plant="ceil", cwd=tmp_path).json["id"]
    for command in (["replay"], ["replay", "--backend", "torch"], ["minimize"]):
        done = poolfuzz(*command, key, cwd=tmp_path)
        assert (done.returncode, "seen with --preload" in done.stderr) == (3, True)
    done = poolfuzz("triage", "compare", key, "--backend", "torch-meta", cwd=tmp_path)
    assert "passes in another setting on torch-meta" in done.stdout
    assert replay(key, plant="ceil", cwd=tmp_path).returncode == 1
    assert replay(key, "--preload", "empty.py", cwd=tmp_path).returncode == 0


def test_a_listed_fault_remembers_the_preload_with_which_a_run_saw_it(tmp_path):
    known = ROOT / "tests" / "samples" / "0980cbe" / "known.toml"
    narrow = ("--backend", "torch", "--op", "square", "--cases", 1, "--known", known, "--json")
    (finding,) = poolfuzz("run", *narrow, "--jobs", 1, plant="ceil", cwd=tmp_path).json["findings"]
    assert replay(finding["id"], cwd=tmp_path).returncode == 3


def test_inductor_without_setuptools_is_unavailable_and_has_no_cause(tmp_path):
    subprocess.run([python_of("torch"), "-m", "venv", "--without-pip", tmp_path], check=True)
    (theirs,) = Path(python_of("torch")).parent.parent.glob("lib/*/site-packages")
    (ours,) = tmp_path.glob("lib/*/site-packages")
    for entry in theirs.iterdir():
        if "setuptools" not in entry.name and "distutils" not in entry.name:
            (ours / entry.name).symlink_to(entry)
    there = ("--backend", "torch-inductor", "--python", tmp_path)
    done = replay(PLAIN, *there)
    assert (done.returncode, done.json["results"][0]["verdict"]) == (3, "unavailable")
    assert "No module named 'setuptools'" in done.json["incomplete"][0]
    done = poolfuzz("run", *there, "--cases", 2, "--jobs", 1, "--json", cwd=tmp_path)
    assert (done.returncode, done.json["findings"]) == (3, [])


def test_inductor_without_a_compiler_is_unavailable(tmp_path):
    broken = {"CXX": str(tmp_path / "absent"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    done = replay(PLAIN, "--backend", "torch-inductor", env=broken)
    assert (done.returncode, "InvalidCxxCompiler" in done.stderr) == (3, True)


LATE = """
import subprocess
import torch.nn.functional as F

def pool(x, size, real=F.adaptive_max_pool1d):
    if size == 1:
        import absent_module
    if size == 2:
        subprocess.run(["absent-compiler"])
    if size == 3:
        try:
            import absent_module
        except ImportError:
            raise RuntimeError("install absent_module")
    if size == 4:
        import torch.renamed_module
    try:
        import absent_module
    except ImportError:
        raise IndexError("a fault of the fallback")

F.adaptive_max_pool1d = pool
"""


def test_what_is_found_missing_after_the_start_is_not_blamed_on_the_backend(tmp_path):
    def pool(size, shape=(1, 8)):
        return case(list(shape), ("adaptive_max_pool1d", {"output_size": size}))

    (tmp_path / "late.py").write_text(LATE)
    with Runner(Target(preload=str(tmp_path / "late.py"))) as runner:
        invalid = pool(2, shape=(1, 0))  # for which an error would pass
        assert Plan(invalid).trace.invalid
        for each in (pool(1), pool(2), pool(3), invalid):
            with pytest.raises(Unavailable, match=r"environment is broken: .*absent"):
                runner.replay(each)
        assert [runner.replay(pool(size)).check for size in (4, 5)] == ["rejects-valid"] * 2
    narrow = ("--backend", "torch", "--op", "adaptive_max_pool1d", "--cases", 5, "--seed", 1)
    (tmp_path / "late.py").write_text(LATE.replace("size == 1", "True"))
    done = poolfuzz("run", *narrow, "--preload", "late.py", "--json", cwd=tmp_path)
    assert (done.returncode, done.json["findings"]) == (3, [])


@pytest.mark.parametrize(
    ("error", "is_environment"),
    [
        ("CppCompileError: x.cpp:3:10: fatal error: Python.h: No such file or directory", True),
        ("CppCompileError: g++: fatal error: cannot execute 'cc1plus': execvp", True),
        ("ImportError: libgomp.so.1: cannot open shared object file: No such file", True),
        ("OSError: [Errno 28] No space left on device", True),
        ("TorchRuntimeError: got ModuleNotFoundError(\"No module named 'scipy'\")", True),
        ("CppCompileError: x.cpp:9:1: error: 'tmp3' was not declared in this scope", False),
        ("ImportError: cannot import name 'pool' from 'torch.nn'", False),
    ],
)
def test_a_broken_environment_is_told_from_a_fault_of_the_backend(error, is_environment):
    assert bool(environment_fault([error], "torch")) == is_environment
