"""How findings make causes, and what people can say of them."""

import pytest
from report_records import fill, made
from support import FAULTS, ROOT, case, poolfuzz

from poolfuzz.cases import load
from poolfuzz.cases.features.extract import features
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.transforms import variants
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.identity import priority
from poolfuzz.findings.review.known import load_known
from poolfuzz.findings.run import Run
from poolfuzz.findings.storage.merging import merge_stores
from poolfuzz.findings.storage.store import Queued, Store

POOL = case([1, 1, 4, 4], ("max_pool2d", {"kernel_size": 2}))


def found(key, *signature, backend="torch", check="values", case=POOL, state="new", cause=None):
    own = made(key, backend, check, case, signature, is_fixed=state == "fixed")
    return Cause(cause or key.upper(), (own,), "torch", "torch", state)


@pytest.mark.parametrize(
    ("name", "check", "expected"),
    [
        ("grad-of-max-pool", "rejects-valid", "high"),
        ("backward-indices-layout", "values", "high"),
        ("one-tuple-kernel", "rejects-valid", "high"),
        ("one-tuple-kernel-no-stride", "rejects-valid", "high"),
        ("static-shape-unbatched-3d", "shape", "high"),
        ("full-slice-with-ellipsis", "device", "high"),
        ("dilated-max-gradient", "gradient", "high"),
        ("divisor-under-ceil-mode", "values", "high"),
        ("nan-in-window", "values", "medium"),
        ("nan-in-window", "rejects-valid", "low"),
        ("kernel-wider-than-input", "crash", "medium"),
        ("dilated-max-gradient", "layout", "low"),
    ],
)
def test_priority_follows_how_ordinary_the_call_is(name, check, expected):
    pinned = variants(load(FAULTS / f"{name}.json"))[0]
    assert priority(pinned, check, features(Plan(pinned))) == expected


def test_causes_are_ranked_and_a_pending_finding_has_none(tmp_path):
    records = [
        found("low", "invalid", check="accepts-invalid"),
        found("medium", "special values", case=load(FAULTS / "nan-in-window.json")),
        found("error", check="rejects-valid"),
        found("silent", "ceil_mode"),
        found("gone", state="fixed"),
        made("pending", "torch", "values", POOL, minimized=False),
    ]
    with Store(fill(tmp_path, *records)) as store:
        assert [c.lead.id for c in store.causes()] == ["silent", "error", "medium", "low", "gone"]
        assert ([each.id for each in store.pending()], store.cause("pending")) == (
            ["pending"],
            None,
        )


def test_an_inherited_cause_is_filed_against_the_base():
    cause = found("a", backend="xla")
    assert (cause.lead.backend, cause.owner, cause.backends) == ("torch", "torch", ["xla"])


def test_people_merge_split_and_judge_causes_and_the_file_remembers(tmp_path):
    known = tmp_path / "known.toml"
    with Store(tmp_path, create=True) as store:
        for key in "abc":
            store.put(found(key))

    def triage(*words):
        return poolfuzz("triage", *words, "--known", known, "--store", tmp_path)

    def listed():
        causes = load_known(known).causes.values()
        return sorted(("".join(f.id for f in c.findings), c.words.verdict) for c in causes)

    triage("mark", "B", "--verdict", "wontfix")
    assert listed() == [("b", "won't fix")]
    triage("merge", "A", "b", "C")
    assert listed() == [("abc", "won't fix")]
    assert load_known(known).formerly == {"B": "A", "C": "A"}
    with Store(tmp_path) as store:
        assert (store.cause("B").id, store.cause("B").state) == ("A", "known")
    triage("split", "b")
    assert listed() == [("ac", "won't fix"), ("b", "")]
    refused = triage("split", "b")
    assert (refused.returncode, "nothing to split" in refused.stderr) == (2, True)
    assert "it is one of: reported" in triage("mark", "A", "--verdict", "meh").stderr


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_merge_keeps_a_finding_that_was_found_again_under_a_retired_id(tmp_path, order):
    with Store(tmp_path / "0", create=True) as old, Store(tmp_path / "1", create=True) as new:
        old.put(found("wide", state="fixed"))
        old.retire("narrow", "wide")
        new.put(found("narrow"))
        with Store(tmp_path / "all", create=True) as merged:
            for position in order:
                merge_stores(merged, (old, new)[position])
            assert (merged.get("narrow").id, merged.get("wide").id) == ("narrow", "wide")


def test_a_merge_keeps_what_waits_and_drops_what_a_shard_has_settled(tmp_path):
    entry = Queued("settled", "night 1", "torch", "cpu", POOL)
    with Store(tmp_path / "all", create=True) as merged:
        merged.put_run(Run("night 1", "2030-01-01", 1))
        merged.enqueue(entry)
        with Store(tmp_path / "0", create=True) as busy, Store(tmp_path / "1", create=True) as idle:
            for shard in (busy, idle):
                merge_stores(shard, merged)
            busy.dequeue(entry.id)
            busy.put_run(Run("night 2", "2030-01-02", 2))
            busy.enqueue(entry._replace(id="waits", run="night 2"))
            for shard in (busy, idle):
                merge_stores(merged, shard)
        assert [(each.id, each.case) for each in merged.queue()] == [("waits", POOL)]


def test_a_merge_of_stores_follows_a_merge_of_causes(tmp_path):
    with Store(tmp_path / "0", create=True) as mine, Store(tmp_path / "1", create=True) as theirs:
        mine.put(kept := found("a"))
        mine.put(found("b"))
        theirs.put(found("c", cause="B", backend="xla"))
        mine.put(kept.absorbing(mine.cause("B")))
        merge_stores(mine, theirs)
        assert [(cause.id, len(cause.findings)) for cause in mine.causes()] == [("A", 3)]


def test_the_shipped_list_is_short_to_read_and_explains_what_matters():
    known = load_known(ROOT / "ci" / "known.toml")
    faults = known.faults
    assert [f.finding.id for f in faults if len(f.finding.case.dumps()) > 1000] == []
    assert [f.finding.id for f in faults if f.scope.versions] == []
    important = [c for c in known.causes.values() if c.priority != "low"]
    assert [c.id for c in important if not c.words.note.startswith("Model-labelled: ")] == []
