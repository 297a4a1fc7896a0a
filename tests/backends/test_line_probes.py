"""Watching which lines of a backend's pooling code run."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import case, poolfuzz, python_of

from poolfuzz.backends.source.prelude import pooling_lines
from poolfuzz.findings.run import Tally
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.search.line_counter import LineCounter
from poolfuzz.reports.frames import lines_frame

LOWERINGS = '''\
from __future__ import annotations
import os
TABLE = {}

def register(f):
    TABLE[f.__name__] = f

def shared(x):
    return x

def own_helper(x):
    return -x

@register
def some_pool(x, scale=2):
    """Its words."""
    def inner(y: Undefined):
        nonlocal x
        return y * scale
    if x < 0:
        return own_helper(
            x
        )
    elif x == 7:
        os._exit(1)
    return inner(shared(x)) // x

if True:
    def other_pool():
        return 1

def absent_pool():
    raise NotImplementedError

def convolution(x):
    return shared(x)
'''
IMPORT = "from toy.ops import TABLE; pool = TABLE['some_pool']\n"


@pytest.fixture
def watch(tmp_path):
    """Runs source around a watch of a small package, and returns what it prints."""
    (tmp_path / "toy").mkdir()
    for name, source in {"__init__": "", "ops": LOWERINGS, "broken": "def pool(:"}.items():
        (tmp_path / "toy" / f"{name}.py").write_text(source)

    def run(after, before=IMPORT, modules=("toy.gone", "gone.ops", "toy.broken", "toy.ops")):
        source = f"import gc, json, os, sys\n{before}gc.freeze()\n{pooling_lines(*modules)}{after}"
        command = [sys.executable, "-c", source]
        return json.loads(subprocess.check_output(command, cwd=tmp_path))

    return run


def numbers(report):
    functions = report["unreached"]["toy/ops.py"]
    return {name: list(map(int, lines)) for name, lines in functions.items()}


def test_pooling_functions_and_their_own_helpers_are_watched(watch):
    first, result, second, _, third = watch(
        "print(json.dumps([reached(), [pool(3), pool.__doc__], reached(), pool(4), reached()]))"
    )
    everything = {"own_helper": [12], "some_pool": [17, 19, 20, 21, 24, 25, 26], "other_pool": [30]}
    assert (numbers(first), first["total"]) == (everything, 9)
    assert result == [2, "Its words."]
    assert numbers(second) == everything | {"some_pool": [21, 25]}
    assert second["unreached"]["toy/ops.py"]["some_pool"]["21"] == "return own_helper("
    assert third is None


def test_an_error_comes_from_the_same_place(watch):
    script = (
        "import traceback\n"
        "try: pool(0)\n"
        "except ZeroDivisionError as error:\n"
        "    print(json.dumps(traceback.format_tb(error.__traceback__)[1:]))"
    )
    assert watch(script) == watch(script, modules=()) != []


def test_lines_outlast_a_worker_that_dies_on_them(watch):
    report = watch("os.wait() if os.fork() else pool(7)\nprint(json.dumps(reached()))")
    assert numbers(report)["some_pool"] == [19, 21, 26]


def test_a_module_is_not_imported_and_is_watched_once_it_is(watch):
    script = f"assert 'toy' not in sys.modules\n{IMPORT}reached(); pool(-1)\n"
    assert "own_helper" not in numbers(watch(f"{script}print(json.dumps(reached()))", before=""))


def test_a_release_without_the_files_says_nothing(watch):
    assert watch("print(json.dumps([pool(3), reached()]))", modules=("toy.gone",)) == [2, None]


@pytest.mark.parametrize("backend", ["torchax", "onnxruntime", "torch-inductor"])
def test_a_case_reaches_its_own_lines_on_a_real_backend(backend):
    def missed_after(op):
        assert runner.replay(case([1, 1, 4, 4], (op, {"kernel_size": [2, 2]}))).status == "pass"
        LineCounter(runner).count(tally)
        return set(tally.lines.missed())

    tally = Tally()
    with Runner(Target(backend)) as runner:
        before = missed_after("avg_pool2d")
        runner.worker.stop()
        after = missed_after("max_pool2d")
    assert set() < after < before
    assert any("max_pool" in function for _, function, _, _ in before - after)
    assert not any("avg_pool" in function for _, function, _, _ in before - after)
    (site,) = Path(python_of(backend)).parent.parent.glob("lib/python*/site-packages")
    sources = {file: (site / file).read_text().split("\n") for file in tally.lines.unreached}
    for file, _, number, text in after:
        assert sources[file][number - 1].strip().startswith(text.removesuffix("..."))


def test_a_run_tells_and_stores_its_lines(tmp_path):
    narrow = ("--backend", "torchax", "--op", "avg_pool2d", "--transform", "none", "--cases", 4)
    more = ("--seed", 1, "--jobs", 1, "--minimize-time", 0, "--store", tmp_path, "--json")
    done = poolfuzz("run", *narrow, *more)
    total, missed = done.json["backends"]["torchax"]["lines"]["total"], lines_frame(tmp_path)
    assert 0 < len(missed) < total
    assert f"Pooling lines reached: torchax {total - len(missed)} of {total} (" in done.stderr
    assert "max_pool" in set(missed["function"])
