"""A campaign's ledger, beside a person who marks and merges in the same store."""

from dataclasses import replace

import pytest
from support import a_cause, a_finding, case, poolfuzz

from poolfuzz.findings.review.known import Known, load_known
from poolfuzz.findings.run import Run, Tally
from poolfuzz.findings.storage.store import Store, now
from poolfuzz.findings.waiting import Waiting
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.runtime.verdict import PASS
from poolfuzz.fuzz.search.recording import Recording
from poolfuzz.fuzz.triage.ledger import Ledger
from poolfuzz.fuzz.triage.recheck import Rechecked
from poolfuzz.fuzz.triage.report import Conclusions, Report

POOL = case([1, 1, 4, 4], ("max_pool2d", {"kernel_size": 2, "ceil_mode": True, "padding": 1}))


def finding(key, check="values", *signature, **more):
    return a_finding(key, POOL, check, *signature or ["ceil_mode"], observed="digest", **more)


def filled(folder, *causes):
    store = Store(folder, create=True)
    for cause in causes:
        store.put(cause)
    return store


@pytest.fixture
def store(tmp_path):
    with filled(tmp_path, a_cause("A", finding("a")), a_cause("B", finding("b"))) as opened:
        yield opened


def opened(store, known=None):
    run = Run("run", now(), 1, backends={"torch": Tally()})
    ledger = Ledger(store, load_known(known) if known else Known(), run, lambda *_: None)
    ledger.open(Target("torch"), {})
    return ledger


def tell(ledger, **conclusions):
    ledger.record("lane", "torch", Report(conclusions=Conclusions(**conclusions)))


def hit(ledger, *keys):
    tell(ledger, hits=[(key, "max_pool2d") for key in keys])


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
    assert [(each.words.note, each.hits) for each in store.causes()] == [("newer", 2), ("seen", 2)]


def test_a_merge_during_a_campaign_stands_even_as_the_absorbed_cause_gains_a_finding(store):
    ledger = opened(store)
    triage(store, "merge", "A", "B")
    hit(ledger, "a", "b")
    tell(ledger, found=[a_cause("B", finding("c", "dtype", "padding > 0"))])
    assert lives(store) == lives(ledger) == [("A", "new", 3)]
    assert store.cause("B").id == "A"


def test_the_known_fault_file_does_not_undo_a_merge_in_the_store(store):
    triage(store, "mark", "--all", "--known", known := store.folder / "known.toml")
    triage(store, "merge", "A", "B")
    hit(opened(store, known), "a", "b")
    assert lives(store) == [("A", "known", 2)]


def test_a_cause_that_the_file_lists_under_another_id_is_still_found_by_its_own(store, tmp_path):
    with filled(tmp_path / "other", a_cause("X", finding("a"))) as other:
        triage(other, "mark", "X", "--known", known := tmp_path / "known.toml")
    hit(opened(store, known), "a")
    assert (store.cause("A").id, store.cause("A").state) == ("X", "known")


def test_the_files_regrouping_reaches_a_store_that_has_the_former_causes(store, tmp_path):
    with filled(
        tmp_path / "other", a_cause("A", finding("a")), a_cause("B", finding("c"))
    ) as other:
        triage(other, "merge", "A", "B", "--known", known := tmp_path / "known.toml")
    assert lives(opened(store, known)) == lives(store) == [("A", "known", 3)]


@pytest.mark.parametrize(("observed", "state"), [("digest", "known"), ("worse", "regressed")])
def test_an_entry_lists_a_regression_only_if_it_has_its_result(store, observed, state):
    triage(store, "mark", "A", "--known", known := store.folder / "known.toml")
    store.put(a_cause("A", replace(finding("a"), observed=observed), state="regressed"))
    assert opened(store, known).find("a")[0].state == state


@pytest.mark.parametrize(("further", "state"), [("rejects-valid", "known"), ("shape", "regressed")])
def test_a_mark_on_an_error_does_not_cover_a_silent_form_of_it(tmp_path, further, state):
    with filled(tmp_path, a_cause("A", finding("a", "rejects-valid"))) as store:
        triage(store, "mark", "A", "--known", known := tmp_path / "known.toml")
        tell(opened(store, known), found=[a_cause("A", finding("b", further, "padding > 0"))])
        assert lives(store) == lives(opened(store, known)) == [("A", state, 2)]


def test_a_regrouping_in_the_file_keeps_a_regression(store, tmp_path):
    with filled(
        tmp_path / "other", a_cause("A", finding("a")), a_cause("B", finding("c"))
    ) as other:
        triage(other, "merge", "A", "B", "--known", known := tmp_path / "known.toml")
    store.put(a_cause("B", finding("b"), state="regressed"))
    assert lives(opened(store, known)) == [("A", "regressed", 3)]


def test_the_file_does_not_clear_a_regression_in_the_run_that_found_it(store):
    triage(store, "mark", "A", "--known", known := store.folder / "known.toml")
    ledger = opened(store, known)
    store.put(a_cause("A", finding("a"), state="regressed", updated=now()))
    ledger.open(Target("torch"), {})
    assert store.cause("A").state == "regressed"


def test_a_new_cause_does_not_join_a_marked_one_through_a_former_id(store):
    triage(store, "merge", "A", "B", "--known", known := store.folder / "known.toml")
    crash = finding("c", "crash", "padding > 0")
    tell(opened(store, known), found=[a_cause("B", crash)], coined={"B"})
    assert (store.cause("c").state, store.cause("B").state) == ("new", "known")


def test_a_discovery_joins_a_wider_one_of_the_same_run_and_its_ids_lead_there(tmp_path):
    with filled(tmp_path) as store:
        ledger, narrow = opened(store), finding("n", "values", "ceil_mode", "padding > 0")
        wide = a_finding(
            "w", POOL.with_step(0, POOL.steps[0].without("padding")), "values", "ceil_mode"
        )
        tell(ledger, found=[a_cause("N", narrow)], coined={"N"})
        tell(ledger, found=[a_cause("W", wide)], coined={"W"})
        assert lives(store) == lives(ledger) == [("W", "new", 1)]
        assert (store.cause("N").id, store.get("n").id) == ("W", "w")


def test_a_further_finding_can_show_two_discoveries_to_be_one(tmp_path):
    def form(key, check, *needs):
        return finding(key, check, "ceil_mode", *needs, repair="ceil_mode as padding")

    with filled(tmp_path) as store:
        ledger = opened(store)
        tell(ledger, found=[a_cause("A", form("a", "shape", "unbatched"))], coined={"A"})
        tell(ledger, found=[a_cause("B", form("b", "crash", "padding > 0"))], coined={"B"})
        assert len(store.causes()) == 2
        unpadded = POOL.with_step(0, POOL.steps[0].without("padding"))
        tell(ledger, found=[a_cause("A", replace(form("c", "crash"), case=unpadded))])
        assert [cause.id for cause in store.causes()] == [store.cause("B").id] == ["A"]


@pytest.mark.parametrize(
    "sighting", ["none", "a hit", "a pending failure", "a queued one", "another campaign"]
)
def test_what_seemed_cured_is_fixed_at_the_end_unless_it_was_seen(store, sighting):
    ledger = opened(store)
    tell(ledger, rechecked={"a": Rechecked(PASS, is_cured=True)})
    standing = [cause.id for cause in ledger.briefing(Target("torch")).causes]
    assert (store.cause("a").state, standing) == ("new", ["B"])
    if sighting == "a hit":
        hit(ledger, "a")
    elif sighting == "a pending failure":
        ledger.record("lane", "torch", Report(pending={"p": finding("p", minimized=False)}))
    elif sighting == "a queued one":
        ledger.record("lane", "torch", Report(queued={"q": Waiting(POOL, "values")}))
    elif sighting == "another campaign":
        with Store(store.folder) as other:
            other.put(a_cause("A", finding("a").with_history(last_seen="2999-01-01")))
    ledger.conclude()
    assert store.cause("a").state == ("fixed" if sighting == "none" else "new")


@pytest.mark.parametrize(
    ("obstacle", "why"),
    [("queued", "still waits"), ("hit", "met again"), ("unreproduced", "proves nothing")],
)
def test_a_run_says_why_a_passing_case_is_not_fixed(store, obstacle, why):
    is_reproduced = obstacle != "unreproduced"
    store.put(a_cause("A", finding("a", reproduced=is_reproduced)))
    run = Run("run", now(), 1, backends={"torch": Tally()})
    recording = Recording(store, run, Known(), lambda *_: None, required=True)
    recording.open(Target("torch"), Report())
    tell(recording.ledger, rechecked={"a": Rechecked(PASS, is_cured=is_reproduced)})
    if obstacle == "queued":
        recording.add("lane", "torch", Report(queued={"q": Waiting(POOL, "values")}))
    elif obstacle == "hit":
        hit(recording.ledger, "a")
    recording.conclude((Target("torch"),), has_searched=False, is_timed=False, finished=True)
    (notice,) = run.notices
    assert notice.startswith("torch: a case of A passes") and why in notice
