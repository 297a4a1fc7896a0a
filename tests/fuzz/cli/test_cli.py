"""The commands, their exit status, and their errors."""

import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support import FAULTS, ROOT, case, poolfuzz

from poolfuzz.backends.devices import has_tpu
from poolfuzz.cases import BadInput, parse
from poolfuzz.fuzz.cli.describe import case_line
from poolfuzz.fuzz.cli.options import cases_in, duration

NORM = FAULTS / "infinite-norm.json"
WIDE = FAULTS / "bfloat16-large-window.json"
SAMPLES = ROOT / "tests" / "samples" / "format-1"


def test_help_imports_neither_pandas_nor_a_framework():
    command = [sys.executable, "-X", "importtime", "-m", "poolfuzz", "--help"]
    done = subprocess.run(command, capture_output=True, text=True)
    imported = {
        line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()
    }
    assert "typer" in imported
    assert imported.isdisjoint({"pandas", "torch", "jax", "hypothesis", "distributed"})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--backend", "xal"], 'unknown backend "xal"; did you mean "xla"?'),
        (["run", "--op", "maxpool*"], '--op: "maxpool*" matches no operator'),
        (["run", "--time", "soon"], '--time: "soon" is not a length of time'),
        (["run", "--dtype", "complex64"], '--dtype: unknown dtype "complex64"'),
        (["run", "--op", "lp_pool*", "--dtype", "int8"], "PyTorch defines none"),
        (["run", "--known", "absent.toml"], "absent.toml: cannot be read"),
        (["run", "--python", "absent"], "--python: absent is not an interpreter"),
        (["replay", "absent.json"], "absent.json: there is no such file"),
        (["minimize", NORM], "--backend is needed"),
        (["report"], "there is no store here"),
    ],
)
def test_bad_usage_gets_one_line_and_status_2(tmp_path, arguments, message):
    done = poolfuzz(*arguments, cwd=tmp_path)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert message in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_lengths_of_time():
    assert [duration(text, "") for text in ("90", "90s", "5m", "1.5h", "1h30m")] == [
        90,
        90,
        300,
        5400,
        5400,
    ]
    for text in ("", "0", "-5s", "5x", "nan", "1e9", "1.2.3"):
        with pytest.raises(BadInput):
            duration(text, "")


def test_replay_gives_a_result_for_each_case_and_backend():
    plain = FAULTS / "kernel-wider-than-input.json"
    done = poolfuzz("replay", WIDE, plain, "--backend", "torch", "--backend", "jax", "--json")
    assert done.returncode == 1
    assert [(r["case"], r["backend"], r["verdict"], r["check"]) for r in done.json["results"]] == [
        (str(WIDE), "torch", "fail", "values"),
        (str(plain), "torch", "pass", None),
        (str(WIDE), "jax", "pass", None),
        (str(plain), "jax", "pass", None),
    ]


def test_minimize_prints_a_case_that_can_be_marked_known(tmp_path, former_python):
    former = ("--backend", "torch", "--python", former_python)
    done = poolfuzz("minimize", NORM, *former, "--keep", "--json", cwd=tmp_path)
    assert (done.returncode, done.json["essential"]) == (0, ["norm_type=inf"])
    assert parse(done.json["case"]).input.layout.size == 1
    assert (
        poolfuzz("triage", "mark", done.json["id"], "--known", "k.toml", cwd=tmp_path).returncode
        == 0
    )
    assert (
        "right on jax"
        in poolfuzz("triage", "compare", done.json["id"], "--backend", "jax", cwd=tmp_path).stdout
    )
    assert "lp_pool2d" in poolfuzz("report", "--format", "md", cwd=tmp_path).stdout


def test_doctor_says_what_to_install(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    done = poolfuzz("doctor", "--backend", "xla", "--python", tmp_path)
    assert done.returncode == 3
    assert "No module named 'numpy'; run `poolfuzz setup xla`" in done.stdout


def test_a_device_that_torch_lacks_is_refused_and_never_replaced_by_the_cpu():
    done = poolfuzz("replay", NORM, "--backend", "torch", "--device", "npu", "--json")
    assert (done.returncode, done.json["results"][0]["verdict"]) == (3, "unavailable")


def test_an_absent_tpu_is_refused_before_any_worker_starts(monkeypatch):
    from poolfuzz.backends import devices, registry
    from poolfuzz.fuzz.runtime import process

    monkeypatch.setattr(devices, "has_tpu", lambda: False)
    monkeypatch.setattr(process.subprocess, "Popen", lambda *a, **k: pytest.fail("it was started"))
    for name in ("xla", "jax", "torchax", "torch"):
        with pytest.raises(registry.Unavailable, match="tpu"):
            process.WorkerProcess(process.Target(name, device="tpu"))


def test_a_cloud_machines_network_card_is_no_tpu(tmp_path):
    (slot := tmp_path / "0000:00:04.0").mkdir()
    (slot / "vendor").write_text("0x1ae0\n")
    (slot / "device").write_text("0x0042\n")
    assert not has_tpu(tmp_path)
    (slot / "device").write_text("0x005e\n")
    assert has_tpu(tmp_path)


def test_a_store_that_cannot_be_written_gives_one_line_and_status_3(tmp_path):
    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1024, 1024))

    (tmp_path / "file").touch()
    for done in (
        poolfuzz(
            "run", "--backend", "torch", "--store", tmp_path / "full", preexec_fn=fill_the_disk
        ),
        poolfuzz("run", "--backend", "torch", "--store", tmp_path / "file" / "store"),
    ):
        assert (done.returncode, len(done.stderr.splitlines())) == (3, 1)
        assert "the store cannot be used" in done.stderr


# Permissions do not bind root. Imports come first, since nobody else may be able to read them.
AS_NOBODY = """
import os, sys
import poolfuzz.fuzz.search.campaign, poolfuzz.fuzz.runtime.replaying, poolfuzz.fuzz.cli.summary
from poolfuzz.fuzz.cli import main
if not os.getuid():
    os.setuid(65534)
for line in sys.argv[1:]:
    sys.argv[1:] = [*line.split(), "--backend", "torch"]
    try:
        main()
    except SystemExit as done:
        print("status", done.code, file=sys.stderr)
"""


def test_what_permissions_forbid_gets_one_line():
    expected = {
        "run --store read-only": (3, "read-only: the store cannot be used: it is read-only"),
        "run --store closed": (3, "closed: the store cannot be used"),
        "triage --store closed": (3, "closed: the store cannot be used: Permission denied"),
        "triage --store read-only": (0, ""),
        "replay closed": (2, "closed: cannot be read: Permission denied"),
        "replay closed/a.json": (2, "closed/a.json: cannot be read: Permission denied"),
        "run --preload closed/a.py": (2, "--preload: closed/a.py is not a file"),
        "run --python closed/env": (2, "--python: closed/env is not an interpreter"),
    }
    with tempfile.TemporaryDirectory() as folder:  # only its owner can reach tmp_path
        Path(folder).chmod(0o755)
        Path(folder, "closed").mkdir(0)
        shutil.copytree(SAMPLES, Path(folder, "read-only"))
        Path(folder, "read-only", "store.sqlite").chmod(0o444)
        command = [sys.executable, "-c", AS_NOBODY, *expected]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    lines = iter(done.stderr.splitlines())
    for status, message in expected.values():
        assert not message or next(lines).startswith(f"poolfuzz: {message}"), done.stderr
        assert next(lines) == f"status {status}", done.stderr


@pytest.mark.parametrize("log_too", [False, True])
def test_output_to_a_full_disk_gives_status_3(monkeypatch, log_too):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "poolfuzz", "--version"]
        done = subprocess.run(command, stdout=full, stderr=full if log_too else subprocess.PIPE)
    assert done.returncode == 3
    assert log_too or done.stderr.count(b"\n") == done.stderr.count(b"cannot be written") == 1


def test_a_folders_hidden_files_are_not_cases(tmp_path):
    for name in ("a.JSON", "._a.json", "more.json/b.json", ".ipynb_checkpoints/a.json"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(NORM, tmp_path / name)
    found = [each.label for each in cases_in(str(tmp_path), tmp_path)]
    assert found == [str(tmp_path / "a.JSON"), str(tmp_path / "more.json" / "b.json")]


def test_replay_explains_the_pass_of_an_invalid_case(tmp_path):
    for kernel in (2, 3):
        pool = case([1, 2], ("square", {}), ("max_pool1d", {"kernel_size": kernel}))
        (tmp_path / f"{kernel}.json").write_text(pool.dumps())
    valid, invalid = poolfuzz("replay", tmp_path, "--backend", "torch", "--json").json["results"]
    assert (valid["verdict"], valid["detail"], invalid["verdict"]) == ("pass", "", "pass")
    assert invalid["detail"].startswith("steps[1] is invalid (no window fits)")


def test_a_case_without_values_is_replayed_on_several_kinds(tmp_path):
    pool = ("AdaptiveAvgPool2d", {"output_size": 1})
    bare, given = tmp_path / "bare.json", tmp_path / "given.json"
    bare.write_text(case([1, 2, 56, 56], pool, dtype="bfloat16").dumps())
    given.write_text(case([1, 2, 56, 56], pool, dtype="bfloat16", values=0).dumps())
    done = poolfuzz("replay", bare, given, "--backend", "xla", "--json")
    assert [result["verdict"] for result in done.json["results"]] == ["fail", "pass"]
    assert done.json["results"][0]["detail"].endswith("on ones")


def test_replay_excuses_only_what_a_known_fault_explains(tmp_path):
    def pool(**args):
        file = tmp_path / f"{next(iter(args))}.json"
        file.write_text(case([1, 2, 5, 5], ("avg_pool2d", {"kernel_size": 2, **args})).dumps())
        return file

    listed, other = pool(ceil_mode=True), pool(divisor_override=3)
    known = ("--backend", "torch", "--known", ROOT / "tests/samples/0980cbe/known.toml", "--json")
    done = poolfuzz("replay", listed, *known, plant="ceil", cwd=tmp_path)
    assert (done.returncode, done.json["results"][0]["verdict"]) == (0, "fail")
    done = poolfuzz("replay", listed, other, *known, plant="ceil,divisor", cwd=tmp_path)
    assert [bool(result["known"]) for result in done.json["results"]] == [True, False]
    assert done.returncode == 1
    assert not (tmp_path / ".poolfuzz").exists()


def test_a_case_is_shown_as_a_person_would_write_it():
    def line(*steps, **more):
        return case_line(parse({"input": {"shape": [1, 4]}, "steps": list(steps), **more}))

    head = {"op": "index", "args": {"key": ":, :2"}}
    pool = {"op": "max_pool1d", "args": {"kernel_size": 2, "return_indices": True}}
    shift = {"op": "assign", "args": {"key": ":, 2:", "value": "old"}, "on": "x"}
    unpool = {"op": "max_unpool1d", "args": {"indices": "at", "kernel_size": 2}}
    assert line(pool, head).startswith(
        "x = F.max_pool1d(x, 2, return_indices=True)[0]; x = x[:, :2] "
    )
    assert line(head, {"op": "clone", "as": "old"}, shift, modes=["no_grad"]) == (
        "y = x[:, :2]; old = y.clone(); x[:, 2:] = old      x: float32[1, 4]; in no_grad"
    )
    assert (
        "best, at, *_ = F.max_pool1d(x, 2, return_indices=True); F.max_unpool1d(best, at, 2)"
        in (line(pool | {"as": ["best", "at"]}, unpool))
    )
