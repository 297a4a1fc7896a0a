"""Scripts that end badly or not at all. Each is run, so each costs an import of torch."""

import sys

import pytest
from support import poolfuzz

from poolfuzz.cases import BadInput, load
from poolfuzz.fuzz.check.capture.launching import Script
from poolfuzz.fuzz.check.capture.script import record

START = "import sys, os, time, torch\npool = torch.nn.MaxPool1d(2)\npool(torch.ones(1, 40))\n"


@pytest.mark.parametrize(
    ("ending", "notice", "is_faulty"),
    [
        ("raise ValueError('no data')", "model.py:4 raised ValueError: no data", True),
        ("sys.exit('usage: more')", "model.py exited with status 1\n  usage: more", True),
        ("input('go on? ')", "model.py:4 waits for input", True),
        ("os.kill(os.getpid(), 11)", "model.py died of SIGSEGV", True),
        ("while True: pool(torch.ones(1, 40))", "stopped: nothing new had come for 0.2 s", False),
        ("time.sleep(3600)", "stopped: it had not ended after 3 s", False),
    ],
    ids=["raises", "exits", "reads", "crashes", "loops", "sleeps"],
)
def test_what_was_recorded_is_kept_and_the_ending_is_named(tmp_path, ending, notice, is_faulty):
    (file := tmp_path / "model.py").write_text(START + ending)
    seconds = 3 if "sleep" in ending else 300
    recording = record(Script(file, seconds=seconds, patience=0.2), [sys.executable])
    assert notice in recording.notice
    assert (recording.calls[0].source, recording.is_faulty) == ("model.py:3", is_faulty)


UNCHANGED = """
import sys, threading, torch
from layers import shrink

print("noise \\x1b[2J")
if __name__ == "__main__":
    batch = next(iter(torch.utils.data.DataLoader([torch.ones(6, 6)] * 2, 2, num_workers=1)))
    torch.compile(shrink)(batch, int(sys.argv[2]))
    threading.Thread(target=lambda: batch.flatten()).start()
    sys.exit(0)
"""


def test_import_runs_a_script_as_python_would_and_writes_case_files(tmp_path):
    (folder := tmp_path / "my project").mkdir()
    (folder / "train.py").write_text(UNCHANGED)
    (folder / "layers.py").write_text(
        "import torch\ndef shrink(x, k):\n    return torch.nn.functional.avg_pool2d(x, k)\n"
    )
    out = tmp_path / "cases"
    done = poolfuzz("import", folder / "train.py", "--out", out, "--json", "--", "--kernel", 3)
    assert done.returncode == 0, done.stderr
    assert [call["source"] for call in done.json["calls"]] == ["layers.py:3", "train.py:9"]
    assert done.json["incomplete"] == []
    pool, flatten = (load(file).steps[0] for file in sorted(out.glob("*.json")))
    assert (pool.op, pool.args, flatten.op) == ("avg_pool2d", {"kernel_size": 3}, "flatten")
    assert "layers.py:3" in (out / "sources.jsonl").read_text()


def test_nothing_to_check_is_not_green(tmp_path):
    (tmp_path / "sums.py").write_text("import torch\nprint(torch.ones(3).exp().sum())\n")
    done = poolfuzz("check", "sums.py", "--backend", "torch", "--json", cwd=tmp_path)
    assert (done.returncode, done.json["calls"]) == (2, [])
    assert "sums.py called no model, and no pool, convolution" in done.stderr
    assert "Nothing was checked." in done.stderr


@pytest.mark.parametrize(
    ("name", "message"),
    [("absent.py", "cannot be read"), ("case.json", "poolfuzz replay"), ("", "Is a directory")],
)
def test_what_is_no_script_is_refused_before_anything_runs(tmp_path, name, message):
    with pytest.raises(BadInput, match=message):
        record(Script(tmp_path / name), [])


@pytest.mark.parametrize("command", ["import", "check"])
def test_the_help_says_that_the_script_is_run(command):
    assert "This executes the script" in poolfuzz(command, "--help").stdout
