"""Each way to a false green, on real torch. The exit status and every report must agree."""

import re
import shutil
from typing import NamedTuple
from xml.etree import ElementTree

import pytest
from nights import PLAIN, nightly, shard
from support import PLANTS, case, poolfuzz

from poolfuzz.findings.storage.store import FILE_NAME, Store

WITHOUT_POOLS = f"""
import runpy

import torch.nn.functional as F

F.avg_pool2d = runpy.run_path({str(PLANTS)!r})["unavailable"]
"""
# To raise is right for this case, so a backend without the operator passes it.
UNCHECKED = f"""
[[fault]]
id = "unchecked"
backend = "torch"
check = "accepts-invalid"
when = ["invalid", "invalid: zero divisor"]
case = '{case([1, 1, 1], ("avg_pool2d", {"kernel_size": 1, "divisor_override": 0})).dumps()}'
"""
SLOW = """
import time

import torch.nn.functional as F

real = F.avg_pool2d
F.avg_pool2d = lambda *args, **options: time.sleep(1) or real(*args, **options)
"""


class Told(NamedTuple):
    status: int
    summary: str
    page: str
    junit: set[str]


GREEN = Told(0, "✅", "good", set())
RED = Told(1, "❌", "bad", {"failure"})
BROKEN = Told(3, "⚠️", "doubtful", {"error"})
THIN = Told(0, "✅", "good", {"skipped"})


def merged(folder, *words, **options):
    """What the night says in each way. All three reports must hold the `words`."""
    status = nightly(folder, "merge", **options).returncode
    texts = [
        (folder / "report" / n).read_text() for n in ("summary.md", "report.html", "report.xml")
    ]
    assert [word for word in words if not all(word in text for text in texts)] == []
    summary, page, junit = texts
    # A known cause is skipped on any night.
    outcomes = {
        outcome.tag
        for test in ElementTree.fromstring(junit).iter("testcase")
        for outcome in test
        if outcome.tag != "skipped" or test.get("name") == "campaign"
    }
    mark, mood = re.search(r"# (\S+) poolfuzz", summary), re.search('<header class="(.*)">', page)
    return Told(status, mark[1], mood[1], outcomes)


def causes(folder):
    with Store(folder / "store") as store:
        return sorted((cause.state, cause.title) for cause in store.causes())


@pytest.fixture(scope="module")
def normal(tmp_path_factory):
    """A green night of two backends, and the next night's shards, not yet merged."""
    folder = tmp_path_factory.mktemp("normal")
    for backend in ("torch", "torch-meta"):
        shard(folder, backend)
    assert merged(folder) == GREEN
    for backend in ("torch", "torch-meta"):
        shard(folder, backend, seed=2)
    return folder


@pytest.fixture
def night(normal, tmp_path):
    return shutil.copytree(normal, tmp_path / "night")


def test_a_second_normal_night_is_green(night):
    assert merged(night) == GREEN


def test_a_backend_that_ran_the_night_before_and_not_last_night(night):
    assert merged(night, "torch-meta", "ran the night before", backends="torch") == BROKEN


@pytest.mark.parametrize(
    "left", ["nothing", "no store", "an empty store", "garbage", "last night's"]
)
def test_a_shard_that_left_no_run(night, left):
    here = night / "shards" / "torch-meta"
    shutil.rmtree(here if left == "nothing" else here / "store")
    if left == "last night's":
        shutil.copytree(night / "store", here / "store")
    elif left in ("an empty store", "garbage"):
        (here / "store").mkdir()
        (here / "store" / FILE_NAME).write_bytes(b"garbage" * 99 * (left == "garbage"))
    before = {file.name: file.read_bytes() for file in here.glob("store/*")}
    assert merged(night, "torch-meta", "left no run") == BROKEN
    assert re.search(r"\| torch-meta \|.*broken", (night / "report" / "summary.md").read_text())
    kept = night.glob("merged-shards/torch-meta/store/*")
    assert {file.name: file.read_bytes() for file in kept} == before


def test_a_shard_whose_status_is_bad_though_its_store_is_good(night):
    (night / "shards" / "torch" / "status").write_text("137\n")
    assert merged(night, "exit status 137") == BROKEN


def test_a_comparison_that_fails_after_the_merge(night):
    assert merged(night, "failed: see the job", NIGHTLY_COMPARE="no-such-backend") == BROKEN


def test_a_backend_that_was_given_three_programs(night):
    said = shard(night, "torch", cases=3, seed=2).stdout
    assert "torch was barely tested: " in said
    assert merged(night, "barely tested") == THIN
    assert "| **barely tested** |" in (night / "report" / "summary.md").read_text()


def test_lost_support_is_a_regression_and_fixes_nothing(tmp_path):
    (lacking := tmp_path / "lacking.py").write_text(WITHOUT_POOLS)
    (tmp_path / "known.toml").write_text(PLAIN.read_text() + UNCHECKED)
    known = [
        "avg_pool2d accepts invalid input when zero divisor",
        "avg_pool2d gives wrong values when ceil_mode",
    ]
    lost = "avg_pool2d raises on valid input"

    def night(seed, *words, **options):
        said = shard(tmp_path, "torch", seed=seed, **options).stdout
        return merged(tmp_path, *words, backends="torch"), said

    assert night(1, plant="unchecked,ceil")[0] == RED
    marking = ("--all", "--known", tmp_path / "known.toml", "--store", tmp_path / "store")
    poolfuzz("triage", "mark", *marking)
    told, said = night(2, "no longer supported", preload=lacking)
    assert (told._replace(junit=told.junit - {"skipped"}), "fixed" in said) == (RED, False)
    assert "2 known findings could not be replayed" in said
    assert causes(tmp_path) == [*(("known", title) for title in known), ("regressed", lost)]
    for preload, state in ((lacking, "regressed"), (PLANTS, "fixed"), (lacking, "regressed")):
        brief = ("--backend", "torch", "--op", "square", "--cases", 1, "--jobs", 1)
        poolfuzz("run", *brief, "--preload", preload, "--store", tmp_path / "store")
        assert (state, lost) in causes(tmp_path)


def test_slow_kernels_end_the_search_near_its_time_and_are_barely_tested(tmp_path):
    (slow := tmp_path / "slow.py").write_text(SLOW)
    options = ("--op", "avg_pool2d", "--dtype", "float32", "--jobs", 1, "--preload", slow)
    nightly(tmp_path, "shard", "torch", *options, NIGHTLY_TIME="6s")
    assert (tmp_path / "shards" / "torch" / "status").read_text() == "3\n"
    assert merged(tmp_path, "barely tested", backends="torch") == BROKEN
    with Store(tmp_path / "store") as store:
        # Each takes a second at least. One program with its mutations has about 35.
        assert 0 < store.runs()[0].comparisons <= 12


def test_merge_only_reads_its_sources(night, tmp_path):
    (tmp_path / FILE_NAME).touch()
    done = poolfuzz("merge", tmp_path, "--store", night / "store")
    assert (done.returncode, "the store is empty" in done.stderr) == (2, True)
    assert (tmp_path / FILE_NAME).read_bytes() == b""
