"""No folder or name of the user's is in what gets published."""

import html
import subprocess
from dataclasses import replace
from urllib.parse import unquote

import pytest
from report_records import made
from support import case, poolfuzz, python_of, run_script

from poolfuzz.findings.cause import Cause
from poolfuzz.findings.privacy import path_to_run, public_cause, without_paths
from poolfuzz.findings.run import Run, Tally
from poolfuzz.findings.storage.store import Store, now
from poolfuzz.fuzz.runtime.places import cache_home
from poolfuzz.fuzz.triage.repro import reproducer_of

CEIL = case([1, 1, 3, 3], ("avg_pool2d", {"kernel_size": 2, "ceil_mode": True}))
TALKATIVE = """
import os, tempfile, traceback
import torch.nn.functional as F

def avg_pool2d(x, *args, real=F.avg_pool2d, **options):
    if options.get("ceil_mode"):
        places = f"{os.getcwd()} {os.path.expanduser('~')} {tempfile.gettempdir()}/kernel.cpp"
        raise RuntimeError(f"no luck in {places}\\n\\nby zelda {''.join(traceback.format_stack())}")
    return real(x, *args, **options)

F.avg_pool2d = avg_pool2d
"""


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A user called zelda, in her folder `secret`. The backends' environments stay in reach."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache_home().parent))
    (tmp_path / "zelda" / "secret").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "zelda"))
    monkeypatch.setenv("LOGNAME", "zelda")
    monkeypatch.chdir(tmp_path / "zelda" / "secret")
    return tmp_path / "zelda"


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("/home/ann/env/lib/python3.11/site-packages/torch/nn.py:3", ".../torch/nn.py:3"),
        ('File "/Users/Ann Lee/my work/net.py", line 3', 'File ".../net.py", line 3'),
        (
            "g++ /tmp/torchinductor_ann/c5/k.cpp -I/scratch/ann -L/usr/lib",
            "g++ .../k.cpp -I... -L/usr/lib",
        ),
        ("in /home/ann.lee, as ann.lee", "in ..., as USER"),
        ("loc(file:///data/ann/a.mlir)", "loc(file://.../a.mlir)"),
        ("~/work/env/bin/python ../../ann/x.py", ".../bin/python .../x.py"),
        ("/opt/zelda_kernels.so: zelda", ".../USER_kernels.so: USER"),
        ("cache=/var/tmp/ann;", "cache=...;"),
    ],
)
def test_only_the_end_of_a_path_is_kept(home, text, public):
    assert without_paths(text) == public
    assert without_paths(public) == public


def test_what_is_no_ones_path_stays():
    text = (
        "see https://github.com/pytorch/pytorch/issues/1 and/or aten/src/ATen/Pool.h:9; a / b,"
        " (n + 1)/2/3, jit(f)/jit(main)/pad, /usr/include/c++/12/vector, the root cause,"
        " ~/.cache/poolfuzz/environments/xla/bin/python"
    )
    assert without_paths(text) == text


def test_a_home_with_a_space_in_it_is_taken_out_whole(monkeypatch):
    monkeypatch.setenv("HOME", "/people/Ann Lee")
    assert without_paths("at /people/Ann Lee/work/a.py:1") == "at .../a.py:1"


def published(key):
    """All that poolfuzz writes about the store for others to read, with links decoded."""
    assert poolfuzz("triage", "mark", key, "--known", "known.toml").returncode == 0
    commands = [("repro", key), ("repro", key, "--markdown"), ("repro", key, "--pytest")]
    commands += [("report", "--format", f, "--out", "-") for f in ("html", "md", "csv", "junit")]
    texts = [poolfuzz(*command).stdout for command in commands]
    assert all(texts) and "issues/new?" in texts[3]
    with open("known.toml") as known:
        return unquote(html.unescape("\n".join([*texts, known.read()])))


def test_a_real_failure_is_published_without_the_users_folders(home, tmp_path):
    work = home / "secret"
    (work / "env").symlink_to(python_of("torch").removesuffix("/bin/python"))
    (work / "case.json").write_text(CEIL.dumps())
    (work / "talk.py").write_text(TALKATIVE)
    there = ("--backend", "torch", "--python", "env", "--preload", "talk.py")
    found = poolfuzz("minimize", "case.json", *there, "--keep", "--json").json
    assert str(work) in found["detail"]
    with Store(".poolfuzz") as store:  # only a framework's cause has a link to a tracker
        store.put(replace(store.cause(found["id"]), owner="torch"))
    said = published(found["id"])
    assert "no luck in" in said and "talk.py" in said
    assert [word for word in ("zelda", "secret", str(tmp_path), "/tmp/") if word in said] == []
    assert "no luck in" in run_script(poolfuzz("repro", found["id"]).stdout, work).stderr


def test_what_another_machine_stored_is_published_without_its_users_folders(home):
    error = "RuntimeError: cannot open /home/runner7/secret/a.so\n\nlocked by runner7"
    stored = made(
        *("old", "torch", "rejects-valid", CEIL, ("ceil_mode",)),
        preload="/home/runner7/secret/plug.py",
        python="/scratch/runner7/secret/bin/python",
        detail=error.partition("\n")[0],
        diagnostics=error,
        error="RuntimeError: cannot open",
        versions={"torch": "2.9.0"},
    )
    cause = Cause("OLD", (stored,), "torch", "torch")
    tally = Tally(status="unavailable", reason=error, harness_error=error, last_unexplained=error)
    with Store(".poolfuzz", create=True) as store:
        store.put(cause)
        store.put_run(Run("r", now(), 1, backends={"torch": tally}, problems=[f"torch: {error}"]))
    said = published("old")
    assert [word for word in ("runner7", "secret") if word in said] == []
    public = public_cause(cause)
    assert (public.lead.id, public.id, public.lead.error) == ("old", "OLD", stored.error)


def test_a_reproducer_still_loads_the_preload_that_brings_its_device(home, tmp_path, monkeypatch):
    def script_for(file):
        file.write_text("raise SystemExit(42)")
        finding = made("id", "torch", "values", CEIL, (), device="npu", preload=str(file))
        script = reproducer_of(replace(finding, python=python_of("torch")))
        assert "zelda" not in script and str(tmp_path) not in script
        return [python_of("torch"), "-c", script]

    for file in (home / "secret" / "here.py", home / "above.py"):
        assert subprocess.run(script_for(file)).returncode == 42
    command = script_for(tmp_path / "elsewhere.py")
    monkeypatch.setenv("POOLFUZZ_PRELOAD", str(tmp_path / "elsewhere.py"))
    assert subprocess.run(command).returncode == 42
    assert path_to_run("/opt/vendor/plug.py") == "/opt/vendor/plug.py"
