"""The terminal, the exit status, JSON, every report and `merge` agree. Real runs on torch."""

import json
import re
import signal
from typing import NamedTuple
from xml.etree import ElementTree

import pytest
from nights import PLAIN
from support import poolfuzz, start

from poolfuzz.findings.storage.store import Store
from poolfuzz.reports.render import render

RUN = ("run", "--backend", "torch", "--op", "avg_pool2d", "--dtype", "float32", "--json")
RUN += ("--transform", "none", "--known", PLAIN, "--seed", 1, "--jobs", 1)
CEIL = "avg_pool2d gives wrong values"
LOOKS = {0: ("right", "✅", "good"), 1: ("wrong", "❌", "bad"), 3: ("incomplete", "⚠️", "doubtful")}


class Row(NamedTuple):
    status: int
    plant: str
    options: tuple = ("--cases", 4)
    reason: str = ""  # why it is incomplete, if it is
    remark: str = ""  # what the terminal says besides
    interrupt_at: str = ""  # the start of a line of progress
    earlier_plant: str = ""  # of a run before it, on the same store


TABLE = {
    "little was asked": Row(0, "none", remark="barely tested"),
    "news below --fail-on": Row(
        0, "unchecked", ("--cases", 40, "--fail-on", "medium"), remark="1 below --fail-on medium"
    ),
    "a failure": Row(1, "ceil", remark=CEIL),
    "a failure and an interruption": Row(
        1, "ceil", ("--time", "1h"), "did not finish", interrupt_at="new "
    ),
    "a failure and a problem": Row(1, "import", reason="died of SIGABRT", earlier_plant="ceil"),
    "a problem": Row(3, "lacking", reason="compared: every valid program was unsupported"),
    "an interruption": Row(3, "none", ("--time", "1h"), "did not finish", interrupt_at="searching"),
    "a pending failure": Row(
        3, "ceil", ("--cases", 1, "--minimize-time", 0), f"pending: {CEIL}", "are unsettled"
    ),
}


def run(store, row):
    """The exit status, the JSON, and what the terminal showed."""
    with start(*RUN, *row.options, "--store", store, plant=row.plant) as process:
        try:
            if row.interrupt_at:
                next(line for line in process.stderr if line.startswith(row.interrupt_at))
                process.send_signal(signal.SIGINT)
            out, terminal = process.communicate(timeout=600)
        finally:
            process.kill()
    return process.returncode, json.loads(out), terminal


@pytest.mark.parametrize("name", TABLE)
def test_every_verdict_on_a_run_is_the_same(tmp_path, name):
    row, store = TABLE[name], tmp_path / "store"
    if row.earlier_plant:
        run(store, Row(1, row.earlier_plant))
    exit_status, data, terminal = run(store, row)
    merged = poolfuzz("merge", store, "--expect", "torch", "--store", tmp_path / "merged")
    with Store(store) as opened:
        page, markdown, xml = (render(opened, f, lambda _: "") for f in ("html", "md", "junit"))
    junit = ElementTree.fromstring(xml)

    def properties(name):
        return [each.get("value") for each in junit.findall(f".//property[@name='{name}']")]

    word, mark, mood = LOOKS[row.status]
    assert exit_status == data["status"] == merged.returncode == row.status
    assert properties("status") == [str(row.status)]
    assert re.search('name="poolfuzz-status" content="(.)"', page)[1] == str(row.status)
    for text in (terminal, merged.stdout, page, markdown):
        assert re.findall(r"Status \d: \w+\.", text) == [f"Status {row.status}: {word}."]
    assert markdown.startswith(f"# {mark}") and f'<header class="{mood}">' in page
    assert (junit.get("failures") != "0") == (row.status == 1)

    assert bool(data["incomplete"]) == (junit.get("errors") != "0") == bool(row.reason)
    assert data["incomplete"] == properties("incomplete") == merged.stdout.splitlines()[:-1]
    for text in (terminal, "".join(data["incomplete"]), page, markdown):
        assert row.reason in text
    assert row.remark in terminal
    if not row.earlier_plant and not row.interrupt_at:  # which has read some lines already
        announced = re.findall(r"^new (\w+) torch:", terminal, re.MULTILINE)
        assert sorted(announced) == sorted(cause["id"] for cause in data["causes"])


def test_to_write_a_report_and_to_merge_without_expect_are_no_verdicts(tmp_path):
    assert run(tmp_path / "store", TABLE["a failure"])[0] == 1
    assert poolfuzz("merge", tmp_path / "store", "--store", tmp_path / "all").returncode == 0
    done = poolfuzz("report", "--format", "md", "--problem", "a crash", "--store", tmp_path / "all")
    assert (done.returncode, "\nStatus 1: wrong.\n" in done.stdout) == (0, True)
