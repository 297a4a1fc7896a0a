"""The shipped catalogue's ids work with no store, and change no state."""

import subprocess
import sys
import tomllib
from dataclasses import replace

import pytest
from report_records import fill, found
from support import ROOT, poolfuzz

from poolfuzz.findings.review import catalogue as shipped
from poolfuzz.findings.review.catalogue import PATH, catalogue
from poolfuzz.findings.review.known import load_known
from poolfuzz.findings.review.marking import mark_known
from poolfuzz.fuzz.cli.options import case_or_finding


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("POOLFUZZ_CATALOGUE", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def listed():
    return next(cause for cause in catalogue().causes.values() if cause.backends == ["torch"])


def test_it_is_package_data_at_the_path_where_it_is_looked_for():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    assert str(PATH.resolve().relative_to(ROOT.resolve())) in settings["package-data"]["poolfuzz"]


def test_it_can_be_turned_off(listed, monkeypatch):
    monkeypatch.setenv("POOLFUZZ_CATALOGUE", "off")
    assert catalogue().causes == {}
    assert poolfuzz("triage", "show", listed.id).returncode == 2


def test_commands_take_its_ids_and_make_no_store(listed, tmp_path):
    for key in (listed.id, listed.lead.id):
        shown = poolfuzz("triage", "show", key).stdout
        assert shown.startswith(f"cause {listed.id}  in the catalogue  ")
        assert listed.words.note in shown and f"known {listed.lead.id}" not in shown
    printed = poolfuzz("triage", "show", listed.id, "--json").json
    assert (printed["state"], printed["in_catalogue"]) == (None, True)
    assert f"cause `{listed.id}`" in poolfuzz("repro", listed.id, "--markdown").stdout
    assert listed.lead.id in poolfuzz("triage", "compare", listed.id, "--backend", "jax").stdout
    assert list(tmp_path.iterdir()) == []


def test_a_former_id_leads_to_the_cause_and_the_store_comes_first(tmp_path, monkeypatch):
    cause = found("a", root="torch", note="listed")
    mark_known(tmp_path / "known.toml", [cause], absorbed={"former": cause.id})
    monkeypatch.setattr(shipped, "_shipped", lambda: load_known(tmp_path / "known.toml"))
    wanted = case_or_finding("former", tmp_path)
    assert (wanted.cause.id, wanted.cause.state) == (cause.id, "new")
    assert (wanted.finding.backend, wanted.cause.finding("a").backend) == ("torch", "xla")
    fill(tmp_path, replace(cause, state="regressed"))
    for key in ("former", cause.id, "a"):
        assert case_or_finding(key, tmp_path).cause.state == "regressed"


def test_it_is_not_loaded_for_an_id_that_the_store_has(tmp_path):
    check = (
        "import pathlib, sys; from poolfuzz.fuzz.cli.options import case_or_finding as named;"
        "named('aaaa', pathlib.Path());"
        "sys.exit('poolfuzz.findings.review.catalogue' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", check], cwd=fill(tmp_path, found()), check=True)
