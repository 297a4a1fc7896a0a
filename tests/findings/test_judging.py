"""What people have said is never lost: to a stale store, another mark, or a merge of stores."""

import shutil
from contextlib import ExitStack
from dataclasses import replace

import pytest
from report_records import LATER, NIGHT, fill, report, run
from support import case, poolfuzz, start

from poolfuzz.findings.finding import Finding
from poolfuzz.findings.known import load_known
from poolfuzz.findings.store import Store

POOL = case([1, 1, 4, 4], ("max_pool2d", {"kernel_size": 2}))
TOMORROW = "2999-01-01"


def finding(key, **more):
    given = {"cause": key.upper(), "root": "torch", "owner": "torch", "observed": "digest"}
    given |= {"first_seen": NIGHT, "updated": "2001-01-01"}
    return Finding(key, "torch", "values", POOL, (), **given | more)


@pytest.fixture
def known(tmp_path):
    return tmp_path / "known.toml"


@pytest.fixture
def store(tmp_path):
    return fill(tmp_path / "store", *map(finding, "abc"))


def triage(store, *words):
    done = poolfuzz("triage", *words, "--store", store)
    assert done.returncode == 0, done.stderr


def entries(known):
    findings = (fault.finding for fault in load_known(known).faults)
    return {each.id: (each.cause, each.note, each.link, each.verdict) for each in findings}


def states(store):
    with Store(store) as opened:
        return {each.id: (each.cause_id, each.state) for each in opened.findings()}


def merged(folder, *stores):
    with Store(folder, create=True) as target:
        for store in stores:
            with Store(store) as source:
                target.merge(source)
    return folder


def test_mark_all_accepts_every_red_cause_and_no_other(store, known):
    others = finding("b", state="regressed"), finding("c", state="fixed")
    fill(store, *others, finding("d", cause="", minimized=False))
    triage(store, "mark", "--all", "--known", known)
    assert set(entries(known)) == {"a", "b"}
    assert [state for _, state in states(store).values()] == ["known", "known", "fixed", "new"]


@pytest.mark.parametrize("words", [(), ("A", "--all")])
def test_mark_takes_either_an_id_or_all(store, known, words):
    done = poolfuzz("triage", "mark", *words, "--known", known, "--store", store)
    assert (done.returncode, "either" in done.stderr, known.exists()) == (2, True, False)


def test_mark_replaces_only_the_words_that_it_is_given(store, known):
    triage(store, "mark", "A", "--known", known, "--note", "stale", "--verdict", "reported")
    edited = known.read_text().replace("stale", "by hand").replace("reported", "by design")
    known.write_text(edited.replace('observed = "digest"\n', ""))
    triage(store, "mark", "A", "--known", known, "--link", "https://example.org/1")
    assert entries(known) == {"a": ("A", "by hand", "https://example.org/1", "by design")}
    assert "observed" not in known.read_text()
    triage(store, "mark", "A", "--known", known, "--note", "newer")
    assert entries(known)["a"][1] == "newer"


@pytest.mark.parametrize("at_once", [True, False], ids=["merge --known", "merge, then mark"])
def test_a_merged_cause_has_the_notes_and_links_of_both(store, known, at_once):
    for key in "AB":
        said = ("--note", f"note {key}", "--link", f"https://example.org/{key}")
        triage(store, "mark", key, "--known", known, *said)
    known.write_text(known.read_text().replace("note B", "B, by hand"))
    triage(store, "merge", "A", "B", *(("--known", known) if at_once else ()))
    triage(store, "mark", "A", "--known", known)
    note = "note A\nB, by hand\nAlso https://example.org/B"
    assert entries(known) == dict.fromkeys("ab", ("A", note, "https://example.org/A", ""))


def test_mark_keeps_the_operators_that_another_store_has_listed(known, tmp_path):
    for op in ("max_pool1d", "max_pool2d"):
        triage(fill(tmp_path / op, finding("a", ops=[op])), "mark", "A", "--known", known)
    assert load_known(known).faults[0].finding.ops == ["max_pool1d", "max_pool2d"]


def test_a_stale_store_does_not_undo_a_merge_in_the_file(store, known, tmp_path):
    stale = shutil.copytree(store, tmp_path / "stale")
    triage(store, "merge", "A", "B", "--known", known)
    triage(stale, "mark", "B", "--known", known, "--note", "both")
    assert entries(known) == dict.fromkeys("ab", ("A", "both", "", ""))


def test_marks_at_once_from_different_stores_lose_nothing(known, tmp_path):
    # A long file takes long enough to rewrite that the marks overlap.
    known.write_text('[[exclusion]]\nbackend = "none"\nops = "pad"\n' * 1000)
    stores = {key: fill(tmp_path / key, finding(key)) for key in "abcd"}
    with ExitStack() as stack:
        marks = [
            stack.enter_context(start("triage", "mark", key, "--known", known, "--store", store))
            for key, store in stores.items()
        ]
        assert [mark.wait(300) for mark in marks] == [0] * 4
    assert set(entries(known)) == set(stores)


def test_what_is_split_off_without_a_file_is_red(store, known):
    triage(store, "merge", "A", "B", "--known", known)
    triage(store, "split", "b")
    assert [state for _, state in states(store).values()] == ["known", "new", "new"]


@pytest.mark.parametrize("order", [1, -1])
def test_a_shard_that_ran_meanwhile_undoes_no_mark_merge_or_split(store, known, tmp_path, order):
    triage(store, "merge", "A", "B", "--known", known)
    fill(store, finding("d"))
    shard = shutil.copytree(store, tmp_path / "shard")
    triage(store, "split", "b")
    triage(store, "merge", "C", "D", "--known", known)
    with Store(shard) as opened:
        for each in opened.findings():
            opened.put(replace(each, updated=TOMORROW))
    assert states(merged(tmp_path / "all", *(store, shard)[::order])) == states(store)


@pytest.mark.parametrize(
    ("earlier", "expected"), [("known", "known"), ("fixed", "regressed"), ("new", "new")]
)
def test_what_is_new_to_an_unrelated_store_keeps_its_past(tmp_path, earlier, expected):
    old = fill(tmp_path / "old", finding("a", state=earlier))
    unrelated = fill(tmp_path / "unrelated", finding("a", updated=TOMORROW))
    assert states(merged(tmp_path / "all", old, unrelated)) == {"a": ("A", expected)}


@pytest.mark.parametrize("order", [1, -1])
def test_after_a_merge_of_unrelated_stores_ids_lead_on_and_discoveries_stay(tmp_path, order):
    found = fill(tmp_path / "found", run("torch"), finding("a"), finding("b"))
    with Store(found) as opened:
        opened.retire("FORMER", "A")
    listed = {"is_imported": True, "state": "known", "first_seen": LATER, "updated": TOMORROW}
    imported = [finding("a", cause="X", **listed), finding("b", **listed), finding("c", **listed)]
    imported.append(finding("d", cause="B", **listed | {"first_seen": "2001-01-01"}))
    both = merged(tmp_path / "all", *(found, fill(tmp_path / "listed", *imported))[::order])
    with Store(both) as opened:
        assert [opened.cause(key).id for key in ("FORMER", "A", "X", "B", "C")] == [*"XXXBC"]
    assert "2030-01-02: 2 causes" in report(both, "html")
