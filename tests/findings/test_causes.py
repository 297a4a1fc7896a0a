"""How findings make causes, and what people can say of them."""

from dataclasses import replace

import pytest
from support import FAULTS, ROOT, case, poolfuzz

from poolfuzz.cases import load
from poolfuzz.cases.features import features
from poolfuzz.cases.plan import Plan
from poolfuzz.cases.transforms import variants
from poolfuzz.findings.cause import causes_of
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.identity import priority
from poolfuzz.findings.known import load_known
from poolfuzz.findings.run import Run
from poolfuzz.findings.store import Queued, Store

POOL = case([1, 1, 4, 4], ("max_pool2d", {"kernel_size": 2}))


def finding(key, *signature, backend="torch", check="values", **more):
    return Finding(key, backend, check, POOL, signature, root="torch", owner="torch", **more)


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
    made = variants(load(FAULTS / f"{name}.json"))[0]
    assert priority(made, check, features(Plan(made))) == expected


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        (("new", "known"), "known"),
        (("known", "regressed"), "regressed"),
        (("fixed", "known"), "known"),
        (("fixed", "fixed"), "fixed"),
    ],
)
def test_a_causes_state_comes_from_its_findings(states, expected):
    (cause,) = causes_of(finding(str(at), cause="c", state=s) for at, s in enumerate(states))
    assert cause.state == expected


def test_causes_are_ranked_and_a_pending_finding_has_none():
    found = [
        finding("low", "invalid", check="accepts-invalid"),
        replace(finding("medium", "special values"), case=load(FAULTS / "nan-in-window.json")),
        finding("error", check="rejects-valid"),
        finding("silent", "ceil_mode"),
        finding("gone", state="fixed"),
        finding("pending", minimized=False),
    ]
    assert [c.lead.id for c in causes_of(found)] == ["silent", "error", "medium", "low", "gone"]


def test_an_inherited_cause_is_filed_against_the_base():
    (cause,) = causes_of([finding("a", backend="xla", cause="c")])
    assert (cause.lead.backend, cause.owner, cause.backends) == ("torch", "torch", ["xla"])


def test_people_merge_split_and_judge_causes_and_the_file_remembers(tmp_path):
    known = tmp_path / "known.toml"
    with Store(tmp_path, create=True) as store:
        for key in "abc":
            store.put(finding(key, cause=key.upper()))

    def triage(*words):
        return poolfuzz("triage", *words, "--known", known, "--store", tmp_path)

    def listed():
        causes = causes_of(fault.finding for fault in load_known(known).faults)
        return sorted(("".join(f.id for f in c.findings), c.verdict) for c in causes)

    triage("mark", "B", "--verdict", "wontfix")
    assert listed() == [("b", "won't fix")]
    triage("merge", "A", "b", "C")
    assert listed() == [("abc", "won't fix")]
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
        old.put(finding("wide", state="fixed"))
        old.retire("narrow", "wide")
        new.put(finding("narrow"))
        with Store(tmp_path / "all", create=True) as merged:
            for position in order:
                merged.merge((old, new)[position])
            assert (merged.get("narrow").id, merged.get("wide").id) == ("narrow", "wide")


def test_a_merge_keeps_what_waits_and_drops_what_a_shard_has_settled(tmp_path):
    entry = Queued("settled", "night 1", "torch", "cpu", POOL)
    with Store(tmp_path / "all", create=True) as merged:
        merged.put_run(Run("night 1", "2030-01-01", 1))
        merged.enqueue(entry)
        with Store(tmp_path / "0", create=True) as busy, Store(tmp_path / "1", create=True) as idle:
            for shard in (busy, idle):
                shard.merge(merged)
            busy.dequeue(entry.id)
            busy.put_run(Run("night 2", "2030-01-02", 2))
            busy.enqueue(entry._replace(id="waits", run="night 2"))
            for shard in (busy, idle):
                merged.merge(shard)
        assert [(each.id, each.case) for each in merged.queue()] == [("waits", POOL)]


def test_a_merge_of_stores_follows_a_merge_of_causes(tmp_path):
    with Store(tmp_path / "0", create=True) as mine, Store(tmp_path / "1", create=True) as theirs:
        mine.put(kept := finding("a", cause="A"))
        mine.put(finding("b", cause="B"))
        theirs.put(replace(finding("c", cause="B"), backend="xla"))
        mine.absorb("B", kept)
        mine.merge(theirs)
        assert [(cause.id, len(cause.findings)) for cause in mine.causes()] == [("A", 3)]


def test_the_shipped_list_is_short_to_read_and_explains_what_matters():
    faults = load_known(ROOT / "ci" / "known.toml").faults
    assert [f.finding.id for f in faults if len(f.finding.case.dumps()) > 1000] == []
    assert [f.finding.id for f in faults if f.scope.versions] == []
    important = [c for c in causes_of(f.finding for f in faults) if c.priority != "low"]
    assert [c.id for c in important if not c.note.startswith("Model-labelled: ")] == []
