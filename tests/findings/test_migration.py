"""The stores and known-fault files of earlier releases open whole.

Each sample came from that release's own commands, with plants.py. That of 5fb5a2d then lost the
folder of its preload, and all but two of its queued failures.
"""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from support import ROOT, poolfuzz

from poolfuzz.findings.evidence import Evidence
from poolfuzz.findings.review.known import load_known
from poolfuzz.findings.storage.store import FILE_NAME, FORMAT, Store, StoreError
from poolfuzz.findings.words import Words

SAMPLES = ROOT / "tests" / "samples"
RELEASES = ("0980cbe", "5fb5a2d")
CEIL, DIVISOR, UNCHECKED = "aacb7be669", "4dfa3e51e1", "a0d4cc8cc6"  # findings
MARKED, MERGED, UNMARKED = "e5312894e5", "4f6208d306", "3ec422f104"  # their causes
SAID = Words("One too many.", "https://example.org/1", "reported")


def sample(release, folder):
    shutil.copy(SAMPLES / release / FILE_NAME, folder)
    return folder


def query(folder, statement, *values):
    with closing(sqlite3.connect(folder / FILE_NAME)) as db, db:
        return db.execute(statement, values).fetchall()


def other_tables(folder):
    names = {name for (name,) in query(folder, "SELECT name FROM sqlite_master")}
    return {
        name: query(folder, f"SELECT * FROM {name}") if name in names else []
        for name in ("runs", "aliases", "queue", "witnesses")
    }


def edit(folder, key, **changes):
    ((text,),) = query(folder, "SELECT data FROM findings WHERE id = ?", key)
    changed = json.dumps(json.loads(text) | changes)
    query(folder, "UPDATE findings SET data = ? WHERE id = ?", changed, key)


@pytest.mark.parametrize("release", RELEASES)
def test_every_fact_of_a_released_store_survives(tmp_path, release):
    tables = other_tables(sample(release, tmp_path))
    old = {key: json.loads(text) for key, text in query(tmp_path, "SELECT * FROM findings")}
    with Store(tmp_path, create=True) as store:
        printed = [each for cause in store.causes() for each in cause.findings_json()]
        new = {each["id"]: each for each in (*printed, *(f.to_json() for f in store.pending()))}
        assert all(each.evidence == Evidence(each.op) for each in store.findings())
        assert store.runs() and len(store.queue()) == len(tables["queue"])
        assert len(store.passed_calls()) == len(tables["witnesses"])
    assert query(tmp_path, "PRAGMA user_version") == [(FORMAT,)]
    assert (other_tables(tmp_path), set(new)) == (tables, set(old))
    facts = ("backend", "check", "signature", "hits", "others", "versions", "detail", "minimized")
    dates = ("first_seen", "last_seen", "updated", "found_after_seconds")
    for key, before in old.items():
        said = [name for name in (*Words._fields, "cause", "observed") if before.get(name)]
        names = (*facts, *dates, *said)
        assert [new[key][name] for name in names] == [before[name] for name in names]


def test_the_causes_of_5fb5a2d_keep_their_ids_marks_and_merges(tmp_path):
    with Store(sample("5fb5a2d", tmp_path)) as store:
        marked, unmarked = store.cause(MERGED), store.cause(UNCHECKED)
        assert (len(store.pending()), len(store.queue()), len(store.passed_calls())) == (1, 2, 1)
    assert (marked.id, marked.state, marked.words, marked.owner) == (MARKED, "known", SAID, "torch")
    assert {each.id for each in marked.findings} == {CEIL, DIVISOR}
    assert marked.finding(DIVISOR).history.is_changed
    # That release called it known only because a second run had seen it.
    assert (unmarked.id, unmarked.state) == (UNMARKED, "new")


@pytest.mark.parametrize("mark", [{"is_listed": True}, {"note": "Seen."}, {"judged": ""}])
def test_a_known_finding_that_was_marked_stays_known(tmp_path, mark):
    edit(sample("5fb5a2d", tmp_path), UNCHECKED, **mark)
    with Store(tmp_path) as store:
        assert store.cause(UNMARKED).state == "known"


def test_differing_notes_are_joined_and_a_fixed_finding_stays_fixed(tmp_path):
    edit(sample("5fb5a2d", tmp_path), DIVISOR, note="Also the divisor.", state="fixed")
    with Store(tmp_path) as store:
        cause = store.cause(MARKED)
    assert cause.words.note == "One too many.\nAlso the divisor."
    assert [cause.state_of(each) for each in cause.findings] == ["known", "fixed"]


@pytest.mark.parametrize("release", RELEASES)
def test_a_released_known_fault_file_has_the_cause_of_its_store(tmp_path, release):
    (listed,) = load_known(SAMPLES / release / "known.toml").causes.values()
    with Store(sample(release, tmp_path)) as store:
        stored = store.cause(CEIL)
    assert (listed.id, listed.root, listed.words) == (MARKED, "torch", stored.words)
    assert {each.id for each in listed.findings} == {each.id for each in stored.findings}
    assert (stored.id, listed.words.note) == (MARKED, SAID.note)


@pytest.mark.parametrize("release", RELEASES)
def test_reading_changes_nothing_and_the_first_write_migrates(tmp_path, release):
    before = (sample(release, tmp_path) / FILE_NAME).read_bytes()
    known = shutil.copy(SAMPLES / release / "known.toml", tmp_path)
    for command in (("triage",), ("triage", "show", MARKED), ("report", "--format", "md")):
        assert MARKED in poolfuzz(*command, "--store", tmp_path).stdout
    with Store(tmp_path, read_only=True) as store, pytest.raises(StoreError, match="read-only"):
        store.retire(CEIL, None)
    assert (tmp_path / FILE_NAME).read_bytes() == before

    poolfuzz("triage", "mark", CEIL, "--verdict", "wontfix", "--known", known, "--store", tmp_path)
    assert query(tmp_path, "PRAGMA user_version") == [(FORMAT,)]
    with Store(tmp_path) as store:
        both = store.cause(MARKED).words, load_known(known).causes[MARKED].words
    assert set(both) == {SAID._replace(verdict="won't fix")}


def test_a_damaged_record_is_named_and_nothing_is_migrated(tmp_path):
    edit(sample("5fb5a2d", tmp_path), UNCHECKED, state="odd")
    before = (tmp_path / FILE_NAME).read_bytes()
    with pytest.raises(StoreError, match=f'record "{UNCHECKED}" cannot be read'):
        Store(tmp_path, create=True)
    assert (tmp_path / FILE_NAME).read_bytes() == before
