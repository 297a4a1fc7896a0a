"""Is a cause's `location` the function that its real fix changes? See docs/performance.md.

Each fix's first case is triaged on the installed torchax, with no catalogue, as `poolfuzz replay`
would. The fixes are only read, to tell which functions they change.
"""

import ast
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

from poolfuzz.benchmarks.fixes import Edit, Fix, StaleFix, load_fixes, patched_files
from poolfuzz.benchmarks.grouping import BACKEND, FIXES, installed_package
from poolfuzz.cases import parse
from poolfuzz.findings.review.known import Known
from poolfuzz.fuzz.check.causes import Explainer
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.target import Target

Function = tuple[str, str]  # its file, from the package's folder, and its name


def _edited_functions(package: Path, edit: Edit) -> Iterator[Function]:
    """Yields the top-level function in which an edit lies, if any, counting its decorators."""
    text = (package / edit.file).read_text()
    line = text[: text.index(edit.find)].count("\n") + 1
    for node in ast.parse(text).body:
        if isinstance(node, ast.FunctionDef):
            first = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            only_precedes = line == first and edit.replace is None
            if first <= line <= (node.end_lineno or 0) and not only_precedes:
                yield f"{package.name}/{edit.file}", node.name


def changed_functions(package: Path, fix: Fix) -> set[Function]:
    """Returns the functions that a fix changes. Raises StaleFix if it no longer applies."""
    patched_files(package, fix)
    return {function for edit in fix.edits for function in _edited_functions(package, edit)}


def function_of(location: str | None) -> Function | None:
    place = re.match(r"(\S+):\d+ in (\w+)", location or "")
    return (place[1], place[2]) if place else None


def _location(runner: Runner, fix: Fix) -> str | None:
    """Returns the location of the cause of the fix's first case, in a store of its own."""
    first, *_ = next(iter(fix.listed.values()))
    verdict = runner.replay(parse(json.loads(first)))
    if not verdict.case:
        raise StaleFix(f"the first case of {fix.name} does not fail")
    with Explainer.opened(runner, None, Known()) as explainer:
        explanation = explainer.explain(verdict)
    return explanation.cause.location if explanation else None


def measure() -> None:
    """Prints each fix's location, and for how many that is a function which the fix changes."""
    print(f"Locations on {BACKEND}, against the function that each fix changes.", flush=True)
    fixes, package = load_fixes(FIXES), installed_package()
    right = 0
    with patch.dict(os.environ, POOLFUZZ_CATALOGUE="off"), Runner(Target(BACKEND)) as runner:
        for fix in fixes:
            try:
                changed, location = changed_functions(package, fix), _location(runner, fix)
            except StaleFix as error:
                raise SystemExit(f"{FIXES}: {error}") from None
            line = f"  {fix.name:31}{location or 'unknown'}"
            if function_of(location) in changed:
                right += 1
            else:
                names = ", ".join(sorted(name for _, name in changed)) or "no function"
                line += f"  MISSED: the fix changes {names}"
            print(line, flush=True)
    print(f"  {right} of {len(fixes)} are right\n")
