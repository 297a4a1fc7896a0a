"""Does triage give one cause to the findings that one real fix cures? See docs/performance.md.

It uses only the command line and a store in format 2, so any release since 5fb5a2d can be measured.
"""

import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fixes import (  # type: ignore[import-not-found]
    Copy,
    Fix,
    StaleFix,
    copy_of,
    load_fixes,
    patched_files,
)
from pairs import Pair, score  # type: ignore[import-not-found]

BACKEND = PACKAGE = "torchax"
FIXES = Path(__file__).with_name("torchax_fixes.toml")
LISTED = Path(__file__).parent.parent / "ci" / "known.toml"
CAMPAIGN = ("--seed=1", "--time=100s", "--minimize-time=20m", "--jobs=1")


@dataclass(frozen=True)
class Poolfuzz:
    """The command line of one version, on one store."""

    source: Path | None  # a folder that holds the package `poolfuzz`, if not the installed one
    scratch: Path  # the working directory, which holds the fixes' cases
    store: Path

    def run(self, *arguments: str, copy: Copy | None = None) -> str:
        """Returns a command's output. Its workers load `copy` in place of the installed package."""
        command = [sys.executable, "-m", "poolfuzz", *arguments]
        if copy:
            command.append(f"--preload={copy.guard}")
        paths = (copy.folder if copy else None, self.source, os.environ.get("PYTHONPATH"))
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(str(p) for p in paths if p)}
        environment["POOLFUZZ_CATALOGUE"] = "off"  # it holds the answers
        done = subprocess.run(
            command, cwd=self.scratch, env=environment, capture_output=True, text=True
        )
        is_verdict = done.returncode in (1, 3) and done.stdout  # a traceback has that status too
        if done.returncode and not is_verdict:
            raise SystemExit(
                f"poolfuzz {arguments[0]} ended with status {done.returncode}:\n"
                + done.stderr[-2000:]
            )
        return done.stdout

    def json(self, *arguments: str, copy: Copy | None = None) -> Any:
        return json.loads(self.run(*arguments, f"--backend={BACKEND}", "--json", copy=copy))

    def verdicts(self, cases: Sequence[str], copy: Copy) -> dict[str, str]:
        """The verdict on each case, which is a file or the id of a stored finding."""
        results = self.json("replay", *cases, f"--store={self.store}", copy=copy)["results"]
        return {result["case"]: result["verdict"] for result in results}


def _installed_package(poolfuzz: Poolfuzz) -> Path:
    python = poolfuzz.json("doctor")["backends"][BACKEND]["python"]
    locate = f"import importlib.util; print(importlib.util.find_spec({PACKAGE!r}).origin)"
    return Path(subprocess.check_output([python, "-I", "-c", locate], text=True).strip()).parent


def _write_cases(fix: Fix, folder: Path) -> tuple[list[str], list[str]]:
    """Writes the fix's listed cases and its plain ones, and returns the files' names."""
    listed = {
        f"listed-{cause}-{n}.json": case
        for cause, cases in fix.listed.items()
        for n, case in enumerate(cases, 1)
    }
    plain = {f"plain-{fix.name}-{n}.json": case for n, case in enumerate(fix.plain, 1)}
    for name, case in (listed | plain).items():
        (folder / name).write_text(case)
    return list(listed), list(plain)


def _expect(wanted: str, cases: Sequence[str], verdicts: Mapping[str, str], where: str) -> None:
    for case in cases:
        if verdicts[case] != wanted:
            raise StaleFix(f"{case} must {wanted} {where}, but its verdict is {verdicts[case]}")


def _failing_unpatched(
    poolfuzz: Poolfuzz, package: Path, fixes: Sequence[Fix], findings: Sequence[str]
) -> list[str]:
    """The findings that fail on a copy without a fix. Only those can be cured by one."""
    listed, plain = [], []
    for fix in fixes:
        its_listed, its_plain = _write_cases(fix, poolfuzz.scratch)
        listed += its_listed
        plain += its_plain
    with copy_of(package, None) as copy:
        verdicts = poolfuzz.verdicts([*plain, *listed, *findings], copy)
    _expect("fail", listed, verdicts, "without a fix")
    _expect("pass", plain, verdicts, "without a fix")
    return [finding for finding in findings if verdicts[finding] == "fail"]


def _cured(poolfuzz: Poolfuzz, package: Path, fix: Fix, findings: Sequence[str]) -> list[str]:
    """The findings that pass with the fix. One that only fails in another way is not cured."""
    listed, plain = _write_cases(fix, poolfuzz.scratch)
    with copy_of(package, fix) as copy:
        verdicts = poolfuzz.verdicts([*plain, *listed, *findings], copy)
    _expect("pass", [*listed, *plain], verdicts, f"with the fix {fix.name}")
    return [finding for finding in findings if verdicts[finding] == "pass"]


def _print_score(
    causes: Mapping[str, str], cures: Mapping[str, set[str]], titles: Mapping[str, str]
) -> None:
    def print_ratio(name: str, ratio: float | None, wrong: Sequence[Pair], of: str) -> None:
        figure = "undefined" if ratio is None else f"{ratio:.2f}"
        print(f"  {name} {figure}: {len(result.joined)} of {len(result.joined) + len(wrong)} {of}")

    def print_pairs(heading: str, pairs: Sequence[Pair]) -> None:
        for pair in pairs:
            print(f"  {heading}:")
            for finding in pair:
                fixes = ", ".join(sorted(cures[finding])) or "no fix"
                print(f"    {finding} in {causes[finding]} ({fixes}): {titles[finding]}")

    result = score(causes, cures)
    counts = [len(fixes) for fixes in cures.values()]
    several = sum(count > 1 for count in counts)
    print(
        f"  cured by one fix: {counts.count(1)}; by several: {several}; by none: {counts.count(0)}"
    )
    print_ratio("precision", result.precision, result.wrongly_joined, "pairs in one cause")
    print_ratio("recall", result.recall, result.wrongly_split, "pairs that one fix cures")
    in_one_cause = sum(causes[first] == causes[second] for first, second in result.undecided)
    print(f"  left out, since no fix cures either: {len(result.undecided)} pairs,", end=" ")
    print(f"{in_one_cause} of them in one cause")
    print_pairs("one cause, but two bugs", result.wrongly_joined)
    print_pairs("one bug, but two causes", result.wrongly_split)


def _listed_cases(fixes: Sequence[Fix]) -> dict[str, Any]:
    """The distinct valid cases of the fixes and of the catalogue, by an id of the measure's own."""
    faults = tomllib.loads(LISTED.read_text())["fault"]
    texts = [case for fix in fixes for cases in fix.listed.values() for case in cases]
    texts += [f["case"] for f in faults if f["backend"] == BACKEND and "invalid" not in f["when"]]
    distinct = {json.dumps(json.loads(text), sort_keys=True) for text in texts}
    return {f"case-{at}": json.loads(text) for at, text in enumerate(sorted(distinct))}


def _seed(store: Path, cases: Mapping[str, Any]) -> None:
    """Makes a store that has only these cases, as failures that no run has examined yet."""
    store.mkdir(parents=True)
    with closing(sqlite3.connect(store / "store.sqlite")) as db, db:
        for table in ("findings", "runs", "queue", "witnesses"):
            db.execute(f"CREATE TABLE {table} (id TEXT PRIMARY KEY, data TEXT NOT NULL)")
        db.execute("CREATE TABLE aliases (id TEXT PRIMARY KEY, target TEXT NOT NULL)")
        db.execute("PRAGMA user_version = 2")
        for key, case in cases.items():
            pending = {"id": key, "backend": BACKEND, "check": "values", "case": case}
            pending |= {"signature": [], "minimized": False}
            db.execute("INSERT INTO findings VALUES (?, ?)", (key, json.dumps(pending)))


def _sightings(poolfuzz: Poolfuzz, cases: Mapping[str, Any]) -> tuple[dict[str, str], ...]:
    """The cause and the title of each listed case, by its file, and of each other finding."""
    stored = poolfuzz.json("triage", f"--store={poolfuzz.store}")
    causes = {finding: cause["id"] for cause in stored["causes"] for finding in cause["findings"]}
    titles = {finding["id"]: finding["title"] for finding in stored["findings"]}
    print(f"  {len(causes)} findings in {len(stored['causes'])} causes,", end=" ")
    print(f"and {len(titles) - len(causes)} pending")
    with closing(sqlite3.connect(poolfuzz.store / "store.sqlite")) as db:
        became = dict(db.execute("SELECT id, target FROM aliases"))
    for key, case in cases.items():
        if became.get(key) in causes:
            (poolfuzz.scratch / (file := f"{key}.json")).write_text(json.dumps(case))
            causes[file], titles[file] = causes[became[key]], json.dumps(case["steps"])
    for finding in stored["findings"]:
        if finding["case"] in cases.values():  # or else it would pair with itself
            causes.pop(finding["id"], None)
    return causes, titles


def _measure(poolfuzz: Poolfuzz) -> None:
    package, fixes = _installed_package(poolfuzz), load_fixes(FIXES)
    for fix in fixes:
        patched_files(package, fix)  # a stale fix is refused before the campaigns, and not after

    cases = _listed_cases(fixes)
    if not poolfuzz.store.exists():
        _seed(poolfuzz.store, cases)
        poolfuzz.json("run", *CAMPAIGN, f"--store={poolfuzz.store}")
    causes, titles = _sightings(poolfuzz, cases)
    failing = _failing_unpatched(poolfuzz, package, fixes, list(causes))
    print(f"  {len(failing)} sightings; {len(causes) - len(failing)} more do not fail again")

    cures: dict[str, set[str]] = {finding: set() for finding in failing}
    for fix in fixes:
        cured = _cured(poolfuzz, package, fix, failing)
        for finding in cured:
            cures[finding].add(fix.name)
        found = f"findings: {len(cured)}, in causes: {len({causes[finding] for finding in cured})}"
        print(f"  {fix.name:30} {found}; listed as {' '.join(fix.listed)}", flush=True)
    _print_score(causes, cures, titles)
    print()


def measure(source: Path | None, store: Path | None) -> None:
    """Prints how well the installed poolfuzz, or that in the folder `source`, groups its findings.

    A `store` that exists is only read. Otherwise a campaign fills it, or a temporary one.
    """
    print(f"Pairs of findings on {BACKEND}: in one cause, against cured by one fix.", flush=True)
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        try:
            _measure(Poolfuzz(source, scratch, store.absolute() if store else scratch / "store"))
        except StaleFix as error:
            raise SystemExit(f"{FIXES}: {error}") from None
