import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import poolfuzz

from poolfuzz.backends.registry import BUILT_IN
from poolfuzz.findings.storage.store import Store

SCRIPT = Path(__file__).parents[2] / "ci" / "nightly.sh"
PLANT = """
import torch

real = torch.Tensor.narrow
torch.narrow = torch.Tensor.narrow = lambda x, *a, **k: real(x, *a, **k) + 1
"""
# Stands in for poolfuzz. A shard exits with the status that ends its backend's name.
STUB = """#!/bin/sh
echo "$*" >> calls
test "$1" = "$FAILING" && exit 1
case $1 in
run) mkdir -p "$5"; test "$3" = killed && kill -9 $$; exit "${3#exits-}" ;;
merge) mkdir -p night/store ;;
report) echo "${REPORT:-report}" > "$5" ;;
esac
"""


@pytest.fixture
def nightly(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stub = tmp_path / "stub"
    stub.write_text(STUB)
    stub.chmod(0o755)

    def run(*arguments, backends, **settings):
        ours = {"POOLFUZZ": str(stub), "NIGHTLY_DIR": "night", "NIGHTLY_BACKENDS": backends}
        environment = {**os.environ, **ours, **settings}
        return subprocess.run(
            [SCRIPT, *arguments], env=environment, capture_output=True, text=True, timeout=600
        )

    return run


@pytest.mark.parametrize(
    ("backends", "status"),
    [
        ("exits-0", 0),
        ("exits-1 exits-0", 1),
        ("exits-2 exits-1", 1),
        ("exits-1 exits-3", 1),
        ("exits-0 exits-3", 3),
        ("killed exits-0", 3),
    ],
)
def test_the_worst_shard_decides_and_reports_are_written_anyway(nightly, backends, status):
    assert nightly(backends=backends).returncode == status
    assert Path("night/report/report.html").exists()


@pytest.mark.parametrize("step", ["merge", "triage", "report"])
def test_a_step_that_fails_after_the_shards_is_a_broken_harness(nightly, step):
    assert nightly(backends="exits-0", FAILING=step).returncode == 3
    assert f"`poolfuzz {step}` failed" in Path("night/report/summary.md").read_text()


def test_the_status_that_the_reports_state_is_the_nights(nightly):
    assert nightly(backends="exits-0", REPORT="Status 3: incomplete.").returncode == 3
    assert nightly(backends="exits-0 killed", REPORT="Status 1: wrong.").returncode == 1


def test_last_nights_shard_does_not_stand_in_for_a_missing_one(nightly):
    assert nightly(backends="exits-0").returncode == 0
    done = nightly("merge", backends="exits-0")
    assert done.returncode == 3
    assert "missing" in done.stdout


def test_a_shard_leaves_the_judging_to_the_merge(nightly):
    assert nightly("shard", "exits-1", backends="exits-1").returncode == 0
    assert nightly("merge", backends="exits-1").returncode == 1


def test_every_built_in_backend_has_a_shard(nightly):
    installed = str(Path(sys.executable).with_name("poolfuzz"))
    assert nightly("backends", backends="", POOLFUZZ=installed).stdout.split() == list(BUILT_IN)


@pytest.mark.parametrize("failing", ["setup", ""])  # it fails, or it prints nothing
@pytest.mark.parametrize("arguments", [(), ("merge",), ("backends",)])
def test_a_night_without_its_list_of_backends_is_incomplete(nightly, arguments, failing):
    done = nightly(*arguments, backends="", FAILING=failing)
    assert done.returncode == 3
    assert "did not list the backends" in done.stderr


def test_findings_are_compared_on_the_device_of_the_shards(nightly):
    nightly("shard", "exits-0", "--op", "x", "--device", "cuda", backends="exits-0")
    assert nightly("merge", backends="exits-0").returncode == 0
    assert "triage compare --device cuda --store" in Path("calls").read_text()


def test_a_path_is_not_taken_for_a_backend(nightly):
    Path("night/store").mkdir(parents=True)
    assert nightly("shard", "../store", backends="exits-0").returncode == 2
    assert Path("night/store").exists()


def test_a_fault_turns_every_night_red_until_it_is_marked(nightly):
    Path("known.toml").write_text("")
    Path("plant.py").write_text(PLANT)

    def night(seed, *options):
        done = nightly(
            *("--op", "narrow", "--dtype", "float32", "--jobs", "1", "--minimize-time", "30s"),
            *options,
            backends="torch",
            POOLFUZZ=str(Path(sys.executable).with_name("poolfuzz")),
            NIGHTLY_TIME="1s",
            NIGHTLY_SEED=str(seed),
            NIGHTLY_KNOWN="known.toml",
            NIGHTLY_COMPARE="torch-meta",
        )
        with Store("night/store") as store:
            assert len(store.runs()) == seed, done.stdout + done.stderr
            return done.returncode, store.causes(), store.pending()

    assert night(1) == (0, [], [])

    status, causes, _ = night(2, "--preload", "plant.py")
    assert status == 1
    assert {cause.state for cause in causes} == {"new"}
    assert "torch-meta" in causes[0].lead.history.others
    for name in ("report.html", "report.csv", "summary.md"):
        assert causes[0].id in Path("night/report", name).read_text()
    assert ElementTree.parse("night/report/report.xml").find(".//failure") is not None

    status, causes, _ = night(3, "--preload", "plant.py")
    assert (status, {cause.state for cause in causes}) == (1, {"new"})

    poolfuzz("triage", "mark", "--all", "--known", "known.toml", "--store", "night/store")
    status, causes, _ = night(4, "--preload", "plant.py")
    assert status == 0
    assert {cause.state for cause in causes} == {"known"}
