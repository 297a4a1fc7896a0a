"""Nothing of the user's is lost when a script is stopped, or when cases are written."""

import json
import signal
import sys
import time

import pytest
import torch
from support import poolfuzz, start

from poolfuzz.cases import BadInput
from poolfuzz.fuzz.check.capture.in_process import record_call
from poolfuzz.fuzz.check.capture.launching import Script
from poolfuzz.fuzz.check.capture.script import record
from poolfuzz.fuzz.check.files import INDEX, write_cases
from poolfuzz.fuzz.check.pieces import cut_into_pieces

LOGGING = """import pathlib, signal, time, torch
here = pathlib.Path(__file__).parent
signal.signal(signal.SIGINT, signal.SIG_IGN)
pool = torch.nn.MaxPool1d(2)

class Slow:
    def __reduce__(self):
        time.sleep(7)
        return int, ()

try:
    with open(here / "log.txt", "w") as log:
        log.write("loss")
        pool(torch.ones(1, 4))
        (here / "started").touch()
        while True:
            {}
finally:
    (here / "cleaned").write_text(str(pool(torch.ones(1, 6)).shape[1]))
"""


def assert_nothing_is_lost(folder):
    assert [(folder / name).read_text() for name in ("log.txt", "cleaned")] == ["loss", "3"]


@pytest.mark.parametrize("step", ["pool(torch.ones(1, 4))", "time.sleep(3600)"])
def test_a_stopped_script_closes_its_files_and_runs_its_finally(tmp_path, step):
    (file := tmp_path / "model.py").write_text(LOGGING.format(step))
    recording = record(Script(file, seconds=2), [sys.executable])
    assert_nothing_is_lost(tmp_path)
    (gap,) = recording.gaps
    assert ("--script-time" in gap.way_out, recording.is_faulty) == (True, False)


def test_a_checkpoint_that_is_being_saved_is_finished(tmp_path):
    step = "torch.save([Slow(), torch.ones(2)], here / 'model.pt'); time.sleep(3600)"
    (file := tmp_path / "model.py").write_text(LOGGING.format(step))
    record(Script(file, seconds=1), [sys.executable])
    assert torch.load(tmp_path / "model.pt", weights_only=False)[1].tolist() == [1, 1]
    assert_nothing_is_lost(tmp_path)


def test_a_script_that_ends_before_it_is_interrupted_is_complete(tmp_path):
    (file := tmp_path / "model.py").write_text(
        "import time, torch\ntorch.ones(4)[1:]\ntime.sleep(2)"
    )
    recording = record(Script(file, seconds=1), [sys.executable])
    assert (recording.gaps, recording.notice) == ([], "")


AS_UNDER_PYTHON = """import os
os.environ["OMP_NUM_THREADS"] = "1"
import atexit, torch

class Net(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.max_pool1d(x * self.weight, 2)

model = Net()
model.weight = torch.nn.Parameter(torch.ones(1))
compiled = torch.compile(model, backend="eager", fullgraph=True)
torch.compiler.set_stance("default")
compiled(torch.ones(1, 4))
atexit.register(torch.save, model, __file__ + ".pt")
log = open(__file__ + ".log", "w")
log.write(f"{list(compiled.state_dict())} {torch.get_num_threads()}")
"""


def test_a_script_writes_its_files_as_under_python(tmp_path, monkeypatch):
    (file := tmp_path / "model.py").write_text(AS_UNDER_PYTHON)
    recording = record(Script(file, seconds=300), [sys.executable])
    assert (tmp_path / "model.py.log").read_text() == "['_orig_mod.weight'] 1"
    monkeypatch.setattr(sys.modules["__main__"], "Net", torch.nn.Module, raising=False)
    assert torch.load(tmp_path / "model.py.pt", weights_only=False).weight.tolist() == [1]
    assert ([call.op for call in recording.calls], recording.gaps) == (["max_pool1d"], [])


def wait_for(file):
    deadline = time.monotonic() + 300
    while not file.exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_nothing_is_lost_when_poolfuzz_is_interrupted_or_killed(tmp_path, number):
    (tmp_path / "model.py").write_text(LOGGING.format("time.sleep(3600)"))
    options = ("--backend", "torch", "--time", 0, "--json")
    with start("check", "model.py", *options, cwd=tmp_path) as process:
        wait_for(tmp_path / "started")
        process.send_signal(number)
        out, _ = process.communicate(timeout=300)
    wait_for(tmp_path / "cleaned")
    time.sleep(0.5)
    assert_nothing_is_lost(tmp_path)
    if number == signal.SIGINT:
        (reason,) = json.loads(out)["incomplete"]
        assert (process.returncode, "you pressed Ctrl-C" in reason) == (3, True)


@pytest.mark.parametrize("text", ['{"url": "a", "licence": "MIT"}\n', "not JSON", "[1]\n"])
def test_an_index_that_is_not_ours_is_refused_before_the_script_runs(tmp_path, text):
    (tmp_path / "model.py").write_text("open('ran', 'w')")
    (tmp_path / INDEX).write_text(text)
    done = poolfuzz("import", "model.py", "--out", ".", cwd=tmp_path)
    assert (done.returncode, (tmp_path / INDEX).read_text()) == (2, text)
    assert ("choose another --out" in done.stderr, (tmp_path / "ran").exists()) == (True, False)


def test_a_second_import_keeps_the_first_ones_index_and_an_edited_case(tmp_path):
    def write(model):
        (file,) = write_cases(cut_into_pieces(record_call(model, [torch.ones(1, 8)])), tmp_path)
        return file

    pool = torch.nn.MaxPool1d(2)
    first, other = write(pool), write(torch.nn.AvgPool1d(2))
    assert write(pool) == first
    first.write_text(edited := first.read_text().replace("[1, 8]", "[1, 9]"))
    again = write(pool)
    listed = [json.loads(line)["file"] for line in (tmp_path / INDEX).read_text().splitlines()]
    assert (first.read_text(), listed) == (edited, [first.name, other.name, again.name])
    (tmp_path / INDEX).write_text("mine")
    with pytest.raises(BadInput, match="did not write"):
        write(pool)
