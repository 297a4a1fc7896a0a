"""A campaign's ledger, beside a person who marks and merges in the same store."""

from dataclasses import replace

import pytest
from report_records import fill
from support import case, poolfuzz

from poolfuzz.findings.finding import Finding
from poolfuzz.findings.known import Known, load_known
from poolfuzz.findings.run import Run, Tally
from poolfuzz.findings.store import Store, now
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.runtime.verdict import PASS
from poolfuzz.fuzz.triage.examiner import Conclusions
from poolfuzz.fuzz.triage.ledger import Ledger
from poolfuzz.fuzz.triage.report import Rechecked, Report

POOL = case([1, 1, 4, 4], ("max_pool2d", {"kernel_size": 2, "ceil_mode": True}))


def finding(key, *signature, **more):
    given = {"cause": key.upper(), "root": "torch", "owner": "torch", "observed": "digest"}
    return Finding(key, "torch", "values", POOL, signature or ("ceil_mode",), **given | more)


@pytest.fixture
def store(tmp_path):
    with Store(fill(tmp_path, finding("a"), finding("b"))) as opened:
        yield opened


def opened(store, known=None):
    run = Run("run", now(), 1, backends={"torch": Tally()})
    ledger = Ledger(store, load_known(known) if known else Known(), run, lambda _: None)
    ledger.open(Target("torch"), {})
    return ledger


def hit(ledger, *keys):
    hits = [(key, "max_pool2d") for key in keys]
    ledger.record("lane", "torch", Report(conclusions=Conclusions(hits=hits)))


def triage(store, *words):
    assert poolfuzz("triage", *words, "--store", store.folder).returncode == 0


def lives(source):
    return sorted((cause.id, cause.state, len(cause.findings)) for cause in source.causes())


def test_a_mark_during_a_campaign_stands_and_counts_for_its_verdict(store):
    marking = ("--known", store.folder / "known.toml", "--note")
    triage(store, "mark", "A", *marking, "stale")
    ledger = opened(store)
    triage(store, "mark", "A", *marking, "newer")
    triage(store, "mark", "B", *marking, "seen")
    hit(ledger, "a", "b")
    assert lives(store) == lives(ledger) == [("A", "known", 1), ("B", "known", 1)]
    assert [(each.note, each.hits) for each in store.findings()] == [("newer", 2), ("seen", 2)]


def test_a_merge_during_a_campaign_stands_even_as_the_absorbed_cause_gains_a_finding(store):
    ledger = opened(store)
    triage(store, "merge", "A", "B")
    hit(ledger, "a", "b")
    further = finding("c", "padding", cause="B")
    ledger.record(
        "lane", "torch", Report(conclusions=Conclusions([replace(further, check="dtype")]))
    )
    assert lives(store) == lives(ledger) == [("A", "new", 3)]
    assert store.cause("B").id == "A"


def test_the_known_fault_file_does_not_undo_a_merge_in_the_store(store):
    triage(store, "mark", "--all", "--known", known := store.folder / "known.toml")
    triage(store, "merge", "A", "B")
    hit(opened(store, known), "a", "b")
    assert lives(store) == [("A", "known", 2)]


def test_a_cause_that_the_file_lists_under_another_id_is_still_found_by_its_own(store, tmp_path):
    with Store(fill(tmp_path / "other", finding("a", cause="X"))) as other:
        triage(other, "mark", "X", "--known", known := tmp_path / "known.toml")
    hit(opened(store, known), "a")
    assert (store.cause("A").id, store.cause("A").state) == ("X", "known")


@pytest.mark.parametrize(("observed", "state"), [("digest", "known"), ("worse", "regressed")])
def test_an_entry_lists_a_regression_only_if_it_has_its_result(store, observed, state):
    triage(store, "mark", "A", "--known", known := store.folder / "known.toml")
    store.put(replace(store.get("a"), state="regressed", observed=observed))
    assert opened(store, known).findings["a"].state == state


@pytest.mark.parametrize("sighting", ["none", "a hit", "a pending failure", "another campaign"])
def test_what_seemed_cured_is_fixed_at_the_end_unless_it_was_seen(store, sighting):
    ledger = opened(store)
    ledger.record("lane", "torch", Report(stored={"a": Rechecked(PASS, is_cured=True)}))
    assert (store.get("a").state, [each.id for each in ledger.standing("torch")]) == ("new", ["b"])
    if sighting == "a hit":
        hit(ledger, "a")
    elif sighting == "a pending failure":
        pending = finding("p", cause="", minimized=False)
        ledger.record("lane", "torch", Report(pending={"p": pending}))
    elif sighting == "another campaign":
        store.put(replace(store.get("a"), last_seen="2999-01-01"))
    ledger.conclude()
    assert store.get("a").state == ("fixed" if sighting == "none" else "new")
