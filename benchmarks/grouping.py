"""Does triage give one cause to the failures that one real fix cures? See docs/performance.md.

A campaign with no catalogue groups the known failures of torchax, and those that it finds itself.
Each fix is then applied alone to a copy of torchax, to see which of those failures it cures.
"""

import json
import os
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from unittest.mock import patch

from poolfuzz.benchmarks.fixes import Fix, StaleFix, copy_of, load_fixes, patched_files
from poolfuzz.benchmarks.pairs import Pair, score
from poolfuzz.cases import Case, parse
from poolfuzz.cases.features.signature import main_op
from poolfuzz.findings.evidence import Evidence
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.review.catalogue import PATH as CATALOGUE
from poolfuzz.findings.storage.store import Store
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.target import Target

BACKEND = PACKAGE = "torchax"
FIXES = Path(__file__).with_name("torchax_fixes.toml")
CAMPAIGN = ("run", "--seed=1", "--time=100s", "--minimize-time=20m", "--jobs=1")


def _listed_cases(fixes: Sequence[Fix]) -> dict[str, Case]:
    """Returns the distinct valid cases of the fixes and of the catalogue, by made-up ids."""
    faults = tomllib.loads(CATALOGUE.read_text())["fault"]
    texts = [case for fix in fixes for cases in fix.listed.values() for case in cases]
    texts += [f["case"] for f in faults if f["backend"] == BACKEND and "invalid" not in f["when"]]
    return {f"case-{at}": case for at, case in enumerate(dict.fromkeys(_parsed(texts)))}


def _parsed(texts: Iterable[str]) -> list[Case]:
    return [parse(json.loads(text)) for text in texts]


def _fill(folder: Path, cases: Mapping[str, Case]) -> None:
    """Makes a store with only these cases, as pending findings, and runs the campaign on it."""
    with Store(folder, create=True) as store:
        for key, case in cases.items():
            evidence = Evidence(main_op(case))
            store.put_pending(Finding(key, BACKEND, "values", case, (), evidence, minimized=False))
    # The store will hold only what they are minimized to.
    (folder / "cases.json").write_text(json.dumps({k: case.to_json() for k, case in cases.items()}))
    command = [sys.executable, "-m", "poolfuzz", *CAMPAIGN, f"--backend={BACKEND}", "--store=."]
    environment = os.environ | {"POOLFUZZ_CATALOGUE": "off"}  # it holds the answers
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if not done.stdout:
        raise SystemExit(f"poolfuzz ended with status {done.returncode}:\n{done.stderr[-2000:]}")


def _causes_by_case(folder: Path) -> dict[Case, str]:
    """Returns the cause's id for each finding's case, and for each case given to `_fill`."""
    with Store(folder, read_only=True) as store:
        causes, successors = store.causes(), store.aliases()
    cause_ids = {finding.id: cause.id for cause in causes for finding in cause.findings}
    by_case = {finding.case: cause.id for cause in causes for finding in cause.findings}
    for key, case in json.loads((folder / "cases.json").read_text()).items():
        if successors.get(key) in cause_ids:
            by_case[parse(case)] = cause_ids[successors[key]]
    return by_case


def installed_package() -> Path:
    locate = f"import importlib.util; print(importlib.util.find_spec({PACKAGE!r}).origin)"
    command = [Target(BACKEND).interpreter, "-I", "-c", locate]
    return Path(subprocess.check_output(command, text=True).strip()).parent


def _passing(package: Path, fix: Fix | None, cases: Iterable[Case]) -> set[Case]:
    """Returns the cases that pass on a copy of the package, with the fix if there is one."""
    with (
        copy_of(package, fix) as copy,
        patch.dict(os.environ, PYTHONPATH=str(copy.folder)),
        Runner(Target(BACKEND, preload=str(copy.guard))) as runner,
    ):
        return {case for case in set(cases) if runner.replay(case).status == "pass"}


def _cures(fixes: Sequence[Fix], cases: Sequence[Case]) -> dict[Case, set[str]]:
    """Returns the fixes with which each case passes. One that passes with none is left out.

    Raises StaleFix unless each fix cures its listed cases, and its plain ones pass either way.
    """
    package = installed_package()
    listed = {fix.name: _parsed(chain(*fix.listed.values())) for fix in fixes}
    plain = {fix.name: _parsed(fix.plain) for fix in fixes}
    samples = [case for fix in fixes for case in (*listed[fix.name], *plain[fix.name])]
    unpatched = _passing(package, None, [*cases, *samples])
    cures: dict[Case, set[str]] = {case: set() for case in cases if case not in unpatched}
    for fix in fixes:
        examples = [*listed[fix.name], *plain[fix.name]]
        patched = _passing(package, fix, [*cures, *examples])
        only_plain_passed = unpatched.intersection(examples) == set(plain[fix.name])
        if not (only_plain_passed and patched.issuperset(examples)):
            raise StaleFix(f"{fix.name} must cure its listed cases, and leave its plain ones right")
        for case in patched.intersection(cures):
            cures[case].add(fix.name)
    return cures


def _print_score(by_case: Mapping[Case, str], cures: Mapping[Case, set[str]]) -> None:
    """Prints precision and recall over the cases in `cures`, and each pair that is wrong."""
    causes = {case.dumps(): by_case[case] for case in cures}
    fixes = {case.dumps(): names for case, names in cures.items()}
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
    print(f"  {len(causes)} sightings in {len(set(causes.values()))} causes; a fix cures {cured}")
    print_ratio("precision", result.precision, result.wrongly_joined, "pairs in one cause")
    print_ratio("recall", result.recall, result.wrongly_split, "pairs that one fix cures")
    print_pairs("one cause, but two bugs", result.wrongly_joined)
    print_pairs("one bug, but two causes", result.wrongly_split)


def measure(store: Path | None) -> None:
    """Prints how well failures are grouped into causes.

    The campaign's store is kept in the folder `store`, if given. One that exists is only read.
    """
    print(f"Pairs of failures on {BACKEND}: in one cause, against cured by one fix.", flush=True)
    fixes, package = load_fixes(FIXES), installed_package()
    try:
        for fix in fixes:
            patched_files(package, fix)  # a stale fix is refused before the campaign
        with tempfile.TemporaryDirectory() as temporary:
            folder = (store or Path(temporary, "store")).absolute()
            if not folder.exists():
                _fill(folder, _listed_cases(fixes))
            by_case = _causes_by_case(folder)
        cures = _cures(fixes, list(by_case))
    except StaleFix as error:
        raise SystemExit(f"{FIXES}: {error}") from None
    _print_score(by_case, cures)
    print()
