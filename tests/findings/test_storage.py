"""The store and the known-fault file, and the samples that every later version must open."""

import json
import runpy
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from report_records import made
from support import ROOT, case

from poolfuzz.cases import BadInput
from poolfuzz.cases.features.extract import FEATURES
from poolfuzz.cases.files import loads
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.evidence import Evidence
from poolfuzz.findings.review.known import load_known
from poolfuzz.findings.review.marking import mark_known
from poolfuzz.findings.run import Run
from poolfuzz.findings.scope import version_range
from poolfuzz.findings.storage.merging import merge_stores
from poolfuzz.findings.storage.store import FILE_NAME, Store, StoreError
from poolfuzz.findings.words import Words

SAMPLES = ROOT / "tests" / "samples" / "format-1"
FINDING = made(
    "0123456789",
    "xla",
    "values",
    case([1, 2], ("max_pool1d", {"kernel_size": 2}), values=["nan", 1]),
    ("NaN",),
    ops=("max_pool1d",),
    updated="2030-01-01",
)
CAUSE = Cause("abcdef0123", (FINDING,), "xla", "torch-xla")


def with_only(key, *findings):
    return replace(CAUSE, id=key, findings=findings)


def test_the_sample_store_opens_whole(tmp_path):
    shutil.copy(SAMPLES / FILE_NAME, tmp_path)
    with Store(tmp_path, create=True) as store:
        (cause,), (run,) = store.causes(), store.runs()
    (finding,) = cause.findings
    assert finding.title == "lp_pool2d gives wrong values when norm_type=inf"
    assert (cause.state, cause.words.note, cause.root) == ("known", "A sample.", "torch")
    assert finding.history.others == {"jax": "pass"}
    assert (run.seed, run.backends["torch"].programs) == (1, 60)


def test_the_sample_known_fault_file_opens_whole():
    known = load_known(SAMPLES / "known.toml")
    assert known.faults[0].finding.signature == ("norm_type other than 2", "norm_type=inf")
    assert known.faults[0].scope.covers("torch", "cpu", {"torch": "2.9.0+cpu"})
    assert known.exclusions[0].describe("xla") == "xla: float64, NaN (by design)"


def test_a_finding_moves_and_the_cause_that_it_leaves_empty_leads_on(tmp_path):
    a, b, c = (replace(FINDING, id=key) for key in "abc")
    with Store(tmp_path, create=True) as store:
        store.put(with_only("A", a))
        store.put(with_only("B", b, c))
        store.put(with_only("A", b))
        assert (store.cause("A").findings, store.cause("B").findings) == ((a, b), (c,))
        store.retire("c", "a")
        assert [store.cause(key).id for key in ("B", "c")] == ["A", "A"]
        store.put(with_only("Z", a, b))
        assert [cause.id for cause in store.causes()] == ["Z"]
        assert store.aliases() == {"A": "Z", "B": "Z", "c": "a"}


def test_only_what_has_changed_is_written_or_parsed_again(tmp_path):
    with Store(tmp_path, create=True) as writer, Store(tmp_path) as reader:
        writer.put(CAUSE)
        writer.put(other := with_only("other", replace(FINDING, id="b")))
        before, revision = reader.causes(), reader.revision()
        writer.put(CAUSE)
        assert reader.revision() == revision
        writer.put(other.with_findings(other.lead.with_history(hits=0)))
        after = reader.causes()
        assert reader.revision() != revision
        assert (after[0] is before[0], after[1].hits) == (True, 0)


def test_the_file_keeps_evidence_also_from_a_store_that_has_none(tmp_path):
    evidence = Evidence("max_pool2d", "max_pool", "batched")
    mark_known(tmp_path / "known.toml", [CAUSE.with_findings(replace(FINDING, evidence=evidence))])
    mark_known(tmp_path / "known.toml", [CAUSE])
    assert load_known(tmp_path / "known.toml").faults[0].finding.evidence == evidence


def test_a_backend_gets_only_the_listed_findings_that_hold_on_it(tmp_path):
    mark_known(path := tmp_path / "known.toml", [CAUSE], ["cuda"])
    mark_known(path, [with_only(CAUSE.id, replace(FINDING, id="b", backend="jax"))])
    known = load_known(path)
    (cause,) = known.on("xla", "cuda:1", {})
    assert [(each.id, each.device) for each in cause.findings] == [(FINDING.id, "cuda:1")]
    assert (cause.state, known.on("xla", "cpu", {})) == ("known", [])
    assert known.causes[CAUSE.id].backends == ["jax", "xla"]


def test_a_newer_store_is_refused_and_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as db:
        db.execute("PRAGMA user_version = 4")
    before = (tmp_path / FILE_NAME).read_bytes()
    with pytest.raises(BadInput, match="store format 4 is newer"):
        Store(tmp_path, create=True)
    assert (tmp_path / FILE_NAME).read_bytes() == before


def test_a_disk_that_fills_up_is_named_and_loses_nothing_stored(tmp_path):
    with Store(tmp_path, create=True) as store:
        store.put(CAUSE)
        store._db.execute("PRAGMA max_page_count = 1")  # SQLite rounds up to the present size
        with pytest.raises(StoreError, match="the disk is full"):
            store.put(CAUSE.with_findings(replace(FINDING, id="large", diagnostics="x" * 10**5)))
    with Store(tmp_path) as store:
        assert [finding.id for finding in store.findings()] == [FINDING.id]


def test_a_file_that_is_no_store_is_named(tmp_path):
    (tmp_path / FILE_NAME).write_text("not a database, but long enough to be taken for one" * 9)
    with pytest.raises(StoreError, match="file is not a database"):
        Store(tmp_path)


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_in_a_merge_the_later_account_stands_whatever_the_order(tmp_path, order):
    with Store(tmp_path / "0", create=True) as idle, Store(tmp_path / "1", create=True) as active:
        for store in (idle, active):
            store.put(CAUSE)
            store.put_pending(replace(FINDING, id="pending", minimized=False))
        fixed = FINDING.with_history(is_fixed=True, updated="2030-01-02")
        active.put(replace(CAUSE, findings=(fixed,), state="fixed"))
        active.retire("pending", FINDING.id)
        active.put_run(Run("a", "2030-01-02", 1))
        with Store(tmp_path / "all", create=True) as merged:
            for position in order * 2:
                merge_stores(merged, (idle, active)[position])
            assert (merged.findings(), merged.cause(CAUSE.id).state) == ([fixed], "fixed")
            assert (merged.get("pending").id, len(merged.runs())) == (FINDING.id, 1)


def test_marking_keeps_comments_and_limits_an_entry(tmp_path):
    path = tmp_path / "known.toml"
    path.write_text("# Reviewed weekly.\nformat = 1\n")
    mark_known(
        path,
        [replace(CAUSE, words=Words(note='It\'s "odd"\n[x]'))],
        ["cuda"],
        {"torch_xla": version_range("<2.10")},
    )
    mark_known(path, [replace(CAUSE, words=Words(link="https://example.org/1"))])
    (fault,) = load_known(path).faults
    assert path.read_text().startswith("# Reviewed weekly.")
    assert load_known(path).causes[fault.cause].words[:2] == (
        'It\'s "odd"\n[x]',
        "https://example.org/1",
    )
    assert fault.finding.case == FINDING.case
    assert fault.scope.covers("xla", "cuda:1", {"torch-xla": "2.9.0"})
    assert not fault.scope.covers("xla", "cpu", {"torch-xla": "2.9.0"})
    assert not fault.scope.covers("xla", "cuda", {"torch-xla": "2.10.0"})


@pytest.mark.parametrize("text", ["format = 1\r\n", "fault = []\n", "# no line break"])
def test_marking_writes_through_a_link_and_keeps_the_mode(tmp_path, text):
    real, link = tmp_path / "real.toml", tmp_path / "link.toml"
    real.write_text(text, newline="")
    real.chmod(0o664)
    link.symlink_to(real)
    mark_known(link, [CAUSE], [], {"torch": version_range("<2.10")})
    assert [fault.finding.id for fault in load_known(real).faults] == [FINDING.id]
    assert real.stat().st_mode & 0o777 == 0o664


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_known_fault_file_as_windows_saves_it_is_the_same(tmp_path, encoding):
    text = (SAMPLES / "known.toml").read_text().replace('"float64"', '"torch.float64"')
    (tmp_path / "known.toml").write_text(text, encoding, newline="\r\n")
    assert load_known(tmp_path / "known.toml") == load_known(SAMPLES / "known.toml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("format = 4", "format 4 is newer"),
        ("[[fault]\n", "not TOML: .*line 1"),
        ("[[faults]]\n", 'did you mean "fault"'),
        (
            '[[exclusion]]\nbackend = "xla"\ndtypes = ["float65"]',
            r"exclusion\[0\].dtypes\[0\]: unknown dtype",
        ),
        ('[[exclusion]]\nbackend = "xla"', "an exclusion needs one of"),
        ('[exclusion]\nbackend = "xla"', "needs double brackets"),
        ('[[exclusion]]\nbackend = "xla"\nfeatures = "with veiw"', 'did you mean "view"'),
        ('[[exclusion]]\nbackend = "xla"\nops = "*"\nversions.torch = 2.10', "needs quotes"),
        ('[[exclusion]]\nbackend = "xla"\nops = "*"\ndevices = ["cpuu"]', 'did you mean "cpu"'),
        pytest.param("format = " + "9" * 5000, "not TOML", id="digits"),
    ],
)
def test_a_bad_known_fault_file_names_the_place(tmp_path, text, message):
    (tmp_path / "known.toml").write_text(text)
    with pytest.raises(BadInput, match=f"known.toml: .*{message}"):
        load_known(tmp_path / "known.toml")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("format = 1\r\n\tnote = oops\r\n", ["note = oops", "       ^"]),
        ('a = 1\nnote = "\x1b[2J"', ['note = "\\x1b[2J"', "        ^"]),
        ("a = [1,\n\n", ["a = [1,", "       ^"]),
    ],
)
def test_a_toml_syntax_error_shows_its_line(tmp_path, text, shown):
    (tmp_path / "known.toml").write_text(text, newline="")
    with pytest.raises(BadInput) as raised:
        load_known(tmp_path / "known.toml")
    assert str(raised.value).split("\n  ")[1:] == shown


@pytest.mark.parametrize("before", ["\n", '"a": [' + "1, " * 10**4 + "1], "], ids=["short", "long"])
def test_a_json_syntax_error_shows_the_part_of_its_line_that_matters(before):
    with pytest.raises(BadInput) as raised:
        loads("{" + before + '"b": True}')
    _, line, mark = str(raised.value).split("\n")
    assert (line[mark.index("^") :], len(line) < 80) == ("True}", True)


@pytest.mark.parametrize(
    ("limit", "said"),
    [
        ('versions = {pytorch = "==2.9.0"}', 'no package "pytorch"; did you mean "torch"?'),
        ('versions = {torch = "<2"}', "torch is 2.9.0, not <2"),
        ('devices = ["gpu"]', 'the device is cpu, not "gpu"'),
    ],
)
def test_no_entry_is_turned_off_in_silence(tmp_path, limit, said):
    mark_known(path := tmp_path / "known.toml", [CAUSE])
    exclusion = '[[exclusion]]\nbackend = "x*"\nops = "pad"'
    for_another = f'{exclusion}\ndevices = "cuda"'
    path.write_text("\n".join([path.read_text(), limit, exclusion, limit, for_another]))
    notices = load_known(path).notices("xla", "cpu", {"torch": "2.9.0"})
    assert [said in notice for notice in notices] == [True, True]


def test_a_killed_runs_store_is_read_without_being_changed(tmp_path):
    with Store(tmp_path / "live", create=True) as store:
        store.put(CAUSE)
        store._db.execute("PRAGMA cache_size = 1")  # so that the write reaches the file
        with store.transaction():
            store.put(CAUSE.with_findings(replace(FINDING, id="half", diagnostics="x" * 10**6)))
            killed = shutil.copytree(tmp_path / "live", tmp_path / "killed")
    before = {file: file.read_bytes() for file in killed.iterdir()}
    with Store(killed, read_only=True) as store:
        assert [finding.id for finding in store.findings()] == [FINDING.id]
    assert len(before) == 2 and {file: file.read_bytes() for file in killed.iterdir()} == before


def test_the_page_of_known_faults_is_made_from_the_shipped_list():
    made = runpy.run_path(str(ROOT / "ci" / "known_faults_page.py"))["page"]()
    assert made == (ROOT / "docs" / "known-faults.md").read_text()
    assert "max_pool2d gradient is wrong when dilation > 1" in made


def test_a_pending_finding_that_a_shard_dropped_is_gone_after_the_merge(tmp_path):
    with (
        Store(tmp_path / "all", create=True) as merged,
        Store(tmp_path / "0", create=True) as shard,
    ):
        merged.put_pending(replace(FINDING, minimized=False))
        merge_stores(shard, merged)
        shard.retire(FINDING.id, None)
        merge_stores(merged, shard)
        assert merged.findings() == []


def test_a_known_fault_file_can_name_every_feature_that_a_finding_can_have(tmp_path):
    file = tmp_path / "known.toml"
    file.write_text(f'[[exclusion]]\nbackend = "*"\nfeatures = {json.dumps(list(FEATURES))}\n')
    assert load_known(file).exclusions[0].features == tuple(FEATURES)
