"""What people have said is never lost: to a stale store, another mark, or a merge of stores."""

import shutil
from contextlib import ExitStack
from dataclasses import replace

import pytest
from report_records import LATER, NIGHT, fill, made, report, run
from support import case, poolfuzz, start

from poolfuzz.findings.cause import Cause
from poolfuzz.findings.review.known import load_known
from poolfuzz.findings.storage.merging import merge_stores
from poolfuzz.findings.storage.store import Store

POOL = case([1, 1, 4, 4], ("max_pool2d", {"kernel_size": 2}))
TOMORROW = "2999-01-01"


def found(key, *, cause=None, state="new", **more):
    given = {"observed": "digest", "first_seen": NIGHT, "updated": "2001-01-01"}
    own = made(key, "torch", "values", POOL, is_fixed=state == "fixed", **given | more)
    return Cause(cause or key.upper(), (own,), "torch", "torch", state) if own.minimized else own


@pytest.fixture
def known(tmp_path):
    return tmp_path / "known.toml"


@pytest.fixture
def store(tmp_path):
    return fill(tmp_path / "store", *map(found, "abc"))


def triage(store, *words):
    done = poolfuzz("triage", *words, "--store", store)
    assert done.returncode == 0, done.stderr


def entries(known):
    causes = load_known(known).causes.values()
    return {each.id: (cause.id, *cause.words) for cause in causes for each in cause.findings}


def states(store):
    """The cause and the state of each finding, in the order of their ids."""
    with Store(store) as opened:
        causes, pending = opened.causes(), opened.pending()
    listed = {each.id: (c.id, c.state_of(each)) for c in causes for each in c.findings}
    return dict(sorted((listed | {each.id: ("", "pending") for each in pending}).items()))


def replayed(store, *keys, state=None):
    """As a later run leaves these findings."""
    with Store(store) as opened:
        for key in keys:
            cause = opened.cause(key).with_findings(opened.get(key).with_history(updated=TOMORROW))
            opened.put(replace(cause, state=state, updated=TOMORROW) if state else cause)
    return store


def merged(folder, *stores):
    with Store(folder, create=True) as target:
        for store in stores:
            with Store(store) as source:
                merge_stores(target, source)
    return folder


def test_mark_all_accepts_every_red_cause_and_no_other(store, known):
    others = found("b", state="regressed"), found("c", state="fixed")
    fill(store, *others, found("d", minimized=False))
    triage(store, "mark", "--all", "--known", known)
    assert set(entries(known)) == {"a", "b"}
    assert [state for _, state in states(store).values()] == ["known", "known", "fixed", "pending"]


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
        triage(fill(tmp_path / op, found("a", ops=(op,))), "mark", "A", "--known", known)
    assert load_known(known).faults[0].finding.ops == ["max_pool1d", "max_pool2d"]


def test_a_stale_store_does_not_undo_a_merge_in_the_file(store, known, tmp_path):
    stale = shutil.copytree(store, tmp_path / "stale")
    triage(store, "merge", "A", "B", "--known", known)
    triage(stale, "mark", "B", "--known", known, "--note", "both")
    assert entries(known) == dict.fromkeys("ab", ("A", "both", "", ""))


def test_marks_at_once_from_different_stores_lose_nothing(known, tmp_path):
    # A long file takes long enough to rewrite that the marks overlap.
    known.write_text('[[exclusion]]\nbackend = "none"\nops = "pad"\n' * 1000)
    stores = {key: fill(tmp_path / key, found(key)) for key in "abcd"}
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
    fill(store, found("d"))
    shard = shutil.copytree(store, tmp_path / "shard")
    triage(store, "split", "b")
    triage(store, "merge", "C", "D", "--known", known)
    replayed(shard, *"abcd")
    assert states(merged(tmp_path / "all", *(store, shard)[::order])) == states(store)


@pytest.mark.parametrize("order", [1, -1])
def test_a_regression_in_one_shard_outlasts_a_shard_that_ran_another_backend(tmp_path, order):
    base = fill(tmp_path / "base", *(found(key, cause="A", state="known") for key in "ab"))
    shards = [shutil.copytree(base, tmp_path / name) for name in ("red", "calm")]
    replayed(shards[0], "a", state="regressed")
    replayed(shards[1], "b", state="known")
    both = states(merged(tmp_path / "all", base, *shards[::order]))
    assert both == dict.fromkeys("ab", ("A", "regressed"))


def test_a_cause_is_fixed_by_a_merge_once_every_shard_has_fixed_its_own_finding(tmp_path):
    def shard(cured):
        times = {key: TOMORROW if key == cured else NIGHT for key in "ab"}
        parts = (found(key, cause="A", state="known", updated=times[key]) for key in "ab")
        mended = found(cured, cause="A", state="fixed", updated=TOMORROW)
        return fill(tmp_path / cured, *parts, mended)

    for cured, expected in (("a", "known"), ("b", "fixed")):
        with Store(merged(tmp_path / "all", shard(cured))) as opened:
            assert opened.cause("A").state == expected


def test_a_stale_store_marks_the_cause_that_the_file_has_merged_its_own_into(
    store, known, tmp_path
):
    triage(store, "merge", "A", "B", "--known", known)
    triage(fill(tmp_path / "stale", found("z", cause="B")), "mark", "B", "--known", known)
    assert {key: said[0] for key, said in entries(known).items()} == dict.fromkeys("abz", "A")
    triage(store, "merge", "C", "A", "--known", known)
    assert load_known(known).formerly == {"A": "C", "B": "C"}


@pytest.mark.parametrize(
    ("earlier", "expected"), [("known", "known"), ("fixed", "regressed"), ("new", "new")]
)
def test_what_is_new_to_an_unrelated_store_keeps_its_past(tmp_path, earlier, expected):
    old = fill(tmp_path / "old", found("a", state=earlier))
    unrelated = fill(tmp_path / "unrelated", found("a", updated=TOMORROW))
    assert states(merged(tmp_path / "all", old, unrelated)) == {"a": ("A", expected)}


@pytest.mark.parametrize("order", [1, -1])
def test_after_a_merge_of_unrelated_stores_ids_lead_on_and_discoveries_stay(tmp_path, order):
    finder = fill(tmp_path / "found", run("torch"), found("a"), found("b"))
    with Store(finder) as opened:
        opened.retire("FORMER", "A")
    listed = {"is_imported": True, "state": "known", "first_seen": LATER, "updated": TOMORROW}
    imported = [found("a", cause="X", **listed), found("b", **listed), found("c", **listed)]
    imported.append(found("d", cause="B", **listed | {"first_seen": "2001-01-01"}))
    both = merged(tmp_path / "all", *(finder, fill(tmp_path / "listed", *imported))[::order])
    with Store(both) as opened:
        assert [opened.cause(key).id for key in ("FORMER", "A", "X", "B", "C")] == [*"XXXBC"]
    assert "2030-01-02: 2 causes" in report(both, "html")
