"""What release 0980cbe documented and wrote keeps working. samples/0980cbe came from its runs."""

import inspect
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from support import ROOT, poolfuzz
from typer.main import get_command

from poolfuzz import cases, oracles, strategies
from poolfuzz.backends import Backend
from poolfuzz.findings.storage.store import FILE_NAME
from poolfuzz.fuzz.cli.app import app
from poolfuzz.reports import frames

SAMPLES = ROOT / "tests" / "samples" / "0980cbe"
MARKED, FORMERLY, PENDING = "aacb7be669", "983805419e", "b7a793b668"
WORKER = "--python --device --preload --timeout"
OPTIONS = {
    "run": "--backend --op --time --cases --seed --dtype --transform --jobs --minimize-time"
    f" --known --scheduler --store --json {WORKER}",
    "replay": f"--backend --store --json {WORKER}",
    "minimize": f"--backend --minimize-time --keep --store --json {WORKER}",
    "repro": f"--backend --pytest --markdown --store {WORKER}",
    "report": "--format --out --store",
    "merge": "--store",
    "bisect": "--backend --json",
    "doctor": "--backend --python --device --preload --json",
    "triage": "--backend --store --json",
    "triage list": "--backend --store --json",
    "triage show": "--store --json",
    "triage mark": "--known --note --link --device --version --store",
    "triage compare": f"--backend --store {WORKER}",
}


@pytest.fixture
def store(tmp_path):
    (tmp_path / "store").mkdir()
    shutil.copy(SAMPLES / FILE_NAME, tmp_path / "store")
    return tmp_path / "store"


@pytest.mark.parametrize("name", OPTIONS)
def test_every_released_option_is_still_taken(name):
    command = get_command(app)
    for word in name.split():
        command = command.commands[word]
    assert set(OPTIONS[name].split()) <= {flag for each in command.params for flag in each.opts}


def test_the_released_case_reads_and_writes_as_it_did():
    case = cases.load(SAMPLES / "case.json")
    assert case.to_json()["format"] == 1
    assert cases.parse(case.to_json()) == case
    (step,), tensor = case.steps, case.input
    assert (step.op, step.args["ceil_mode"], case.transforms) == ("avg_pool2d", True, ())
    assert (tensor.shape, tensor.dtype, tensor.offset) == ((1, 1, 1, 4), "float32", 0)
    right = tensor.array().reshape(1, 1, 1, 2, 2).mean(-1).astype("float32")
    np.testing.assert_allclose(oracles.reference(case)[0], right)
    oracles.assert_matches(case, right)
    assert oracles.compare(case, right + 1).check == "values"


@settings(max_examples=10)
@given(strategies.cases(ops="max_pool*", dtypes=["float32"], layouts=False, hostile_values=False))
def test_the_released_strategy_takes_its_arguments(case):
    assert case.steps[0].op.startswith("max_pool")
    assert np.isfinite(case.input.array()).all()


def test_the_released_names_are_there():
    assert all(
        issubclass(each, Exception) for each in (cases.BadInput, cases.Invalid, cases.Undefined)
    )
    assert {"name", "prelude", "packages", "ops"} <= set(inspect.signature(Backend).parameters)


def test_the_released_store_is_read_without_being_changed(store):
    before = (store / FILE_NAME).read_bytes()
    listed = frames.findings_frame(store).set_index("id")
    assert listed.loc[MARKED, ["note", "link"]].tolist() == [
        "One too many.",
        "https://example.org/1",
    ]
    assert not listed.loc[PENDING, "minimized"]
    assert len(frames.runs_frame(store)) == 3
    assert len(frames.operators_frame(store)) > 0 < len(frames.features_frame(store))
    assert listed.loc[MARKED, ["owner", "priority"]].tolist() == ["torch", "high"]
    assert poolfuzz("triage", "show", FORMERLY, "--store", store, "--json").json["id"] == MARKED
    assert (store / FILE_NAME).read_bytes() == before


def test_a_run_carries_the_released_store_and_known_file_on(store):
    narrow = ("--backend", "torch", "--op", "avg_pool2d", "--transform", "none", "--cases", 2)
    more = ("--known", SAMPLES / "known.toml", "--store", store, "--seed", 1, "--jobs", 1, "--json")
    done = poolfuzz("run", *narrow, *more, plant="ceil,divisor")
    by_state = {cause["state"]: cause for cause in done.json["causes"]}
    assert (by_state["known"]["findings"], by_state["known"]["note"]) == ([MARKED], "One too many.")
    assert "divisor_override" in by_state["new"]["title"]
    assert poolfuzz("triage", "show", FORMERLY, "--store", store, "--json").json["id"] == MARKED
    assert poolfuzz("triage", "show", PENDING, "--store", store, "--json").json["minimized"]
