"""Does triage give one cause to the failures that one real fix cures? See docs/performance.md.

A release is measured through its command line, on a store that starts in format 2. So any release
since 5fb5a2d can be. Which fix cures which case is always asked of the installed poolfuzz.
"""

import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

from fixes import (  # type: ignore[import-not-found]
    Fix,
    StaleFix,
    copy_of,
    load_fixes,
    patched_files,
)
from pairs import Pair, score  # type: ignore[import-not-found]

from poolfuzz.cases import Case, parse
from poolfuzz.findings.review.catalogue import PATH as CATALOGUE
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.target import Target

BACKEND = PACKAGE = "torchax"
FIXES = Path(__file__).with_name("torchax_fixes.toml")
CAMPAIGN = ("run", "--seed=1", "--time=100s", "--minimize-time=20m", "--jobs=1")


class Sighting(NamedTuple):
    case: Case
    cause: str


def _listed_cases(fixes: Sequence[Fix]) -> dict[str, Case]:
    """The distinct valid cases of the fixes and of the catalogue, by an id of the measure's own."""
    faults = tomllib.loads(CATALOGUE.read_text())["fault"]
    texts = [case for fix in fixes for cases in fix.listed.values() for case in cases]
    texts += [f["case"] for f in faults if f["backend"] == BACKEND and "invalid" not in f["when"]]
    return {f"case-{at}": case for at, case in enumerate(dict.fromkeys(_parsed(texts)))}


def _parsed(texts: Iterable[str]) -> list[Case]:
    return [parse(json.loads(text)) for text in texts]


def _seed(store: Path, cases: Mapping[str, Case]) -> None:
    """Makes a store that has only these cases, as failures that no run has examined yet."""
    store.mkdir(parents=True)
    (store / "cases.json").write_text(json.dumps({k: case.to_json() for k, case in cases.items()}))
    with closing(sqlite3.connect(store / "store.sqlite")) as db, db:
        for table in ("findings", "runs", "queue", "witnesses"):
            db.execute(f"CREATE TABLE {table} (id TEXT PRIMARY KEY, data TEXT NOT NULL)")
        db.execute("CREATE TABLE aliases (id TEXT PRIMARY KEY, target TEXT NOT NULL)")
        db.execute("PRAGMA user_version = 2")
        for key, case in cases.items():
            seen = {"backend": BACKEND, "check": "values", "case": case.to_json()}
            pending = {"id": key, **seen, "signature": [], "minimized": False}
            db.execute("INSERT INTO findings VALUES (?, ?)", (key, json.dumps(pending)))


def _poolfuzz(source: Path | None, store: Path, *arguments: str) -> Any:
    """The JSON of a command of the installed poolfuzz, or of that in the folder `source`."""
    command = [sys.executable, "-m", "poolfuzz", *arguments, f"--backend={BACKEND}", "--json"]
    environment = os.environ | {"POOLFUZZ_CATALOGUE": "off"}  # it holds the answers
    if source:
        environment["PYTHONPATH"] = str(source)
    done = subprocess.run(
        [*command, "--store=."], cwd=store, env=environment, capture_output=True, text=True
    )
    if not done.stdout:
        raise SystemExit(f"poolfuzz ended with status {done.returncode}:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout)


def _sightings(source: Path | None, store: Path, fixes: Sequence[Fix]) -> list[Sighting]:
    """Each listed case and each finding of a search, with the cause that the release gives it."""
    if not store.exists():
        _seed(store, _listed_cases(fixes))
        _poolfuzz(source, store, *CAMPAIGN)
    stored = _poolfuzz(source, store, "triage")
    causes = {finding: cause["id"] for cause in stored["causes"] for finding in cause["findings"]}
    with closing(sqlite3.connect(store / "store.sqlite")) as db:
        became = dict(db.execute("SELECT id, target FROM aliases"))
    listed = json.loads((store / "cases.json").read_text())
    cases = [(finding["case"], finding["id"]) for finding in stored["findings"]]
    cases += [(case, became.get(key)) for key, case in listed.items()]
    by_case = {parse(case): causes[finding] for case, finding in cases if finding in causes}
    return [Sighting(*each) for each in by_case.items()]


def _installed_package() -> Path:
    locate = f"import importlib.util; print(importlib.util.find_spec({PACKAGE!r}).origin)"
    command = [Target(BACKEND).interpreter, "-I", "-c", locate]
    return Path(subprocess.check_output(command, text=True).strip()).parent


def _passing(package: Path, fix: Fix | None, cases: Iterable[Case]) -> set[Case]:
    """Those of the cases that pass on a copy of the package, with the fix if there is one."""
    with (
        copy_of(package, fix) as copy,
        patch.dict(os.environ, PYTHONPATH=str(copy.folder)),
        Runner(Target(BACKEND, preload=str(copy.guard))) as runner,
    ):
        return {case for case in set(cases) if runner.replay(case).status == "pass"}


def _cures(fixes: Sequence[Fix], cases: Sequence[Case]) -> dict[Case, set[str]]:
    """The fixes with which each case passes. One that passes with none applied is left out."""
    package = _installed_package()
    listed = {f.name: _parsed(c for some in f.listed.values() for c in some) for f in fixes}
    plain = {fix.name: _parsed(fix.plain) for fix in fixes}
    samples = [case for fix in fixes for case in (*listed[fix.name], *plain[fix.name])]
    unpatched = _passing(package, None, [*cases, *samples])
    cures: dict[Case, set[str]] = {case: set() for case in cases if case not in unpatched}
    for fix in fixes:
        own = [*listed[fix.name], *plain[fix.name]]
        patched = _passing(package, fix, [*cures, *own])
        if unpatched.intersection(own) != set(plain[fix.name]) or not patched.issuperset(own):
            raise StaleFix(f"{fix.name} must cure its listed cases, and leave its plain ones right")
        for case in patched.intersection(cures):
            cures[case].add(fix.name)
    return cures


def _print_score(sightings: Sequence[Sighting], cures: Mapping[Case, set[str]]) -> None:
    failing = {each.case.dumps(): each for each in sightings if each.case in cures}
    causes = {key: each.cause for key, each in failing.items()}
    fixes = {key: cures[each.case] for key, each in failing.items()}
    result = score(causes, fixes)

    def print_ratio(name: str, ratio: float | None, wrong: Sequence[Pair], of: str) -> None:
        figure = "undefined" if ratio is None else f"{ratio:.2f}"
        print(f"  {name} {figure}: {len(result.joined)} of {len(result.joined) + len(wrong)} {of}")

    def print_pairs(heading: str, pairs: Sequence[Pair]) -> None:
        for pair in pairs:
            print(f"  {heading}:")
            for key in pair:
                print(f"    {causes[key]} ({', '.join(sorted(fixes[key])) or 'no fix'}): {key}")

    cured = sum(map(bool, fixes.values()))
    print(f"  {len(failing)} sightings in {len(set(causes.values()))} causes; a fix cures {cured}")
    print_ratio("precision", result.precision, result.wrongly_joined, "pairs in one cause")
    print_ratio("recall", result.recall, result.wrongly_split, "pairs that one fix cures")
    print_pairs("one cause, but two bugs", result.wrongly_joined)
    print_pairs("one bug, but two causes", result.wrongly_split)


def measure(sources: Mapping[str, Path | None], stores: Path | None) -> None:
    """Prints how well each release groups failures. `sources` has its folder, by its name.

    Each gets a store of that name in the folder `stores`. One that exists is only read.
    """
    print(f"Pairs of failures on {BACKEND}: in one cause, against cured by one fix.", flush=True)
    fixes, package = load_fixes(FIXES), _installed_package()
    try:
        for fix in fixes:
            patched_files(package, fix)  # a stale fix is refused before the campaigns
        with tempfile.TemporaryDirectory() as temporary:
            folder = (stores or Path(temporary)).absolute()
            seen = {name: _sightings(path, folder / name, fixes) for name, path in sources.items()}
        cures = _cures(fixes, [each.case for sightings in seen.values() for each in sightings])
    except StaleFix as error:
        raise SystemExit(f"{FIXES}: {error}") from None
    for name, sightings in seen.items():
        print(name)
        _print_score(sightings, cures)
    print()
