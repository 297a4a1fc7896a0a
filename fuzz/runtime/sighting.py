"""Where a stored finding was seen, so that it runs there again and a pass means that it is fixed.

A store may come from someone else, so it is never obeyed as to what to execute: of the
interpreters that it names, only those that `setup` built here are started. No preload,
checkout or kernel is loaded unless the user gives it again.
"""

import re
from collections.abc import Mapping
from dataclasses import replace

from poolfuzz.findings import text
from poolfuzz.findings.finding import Finding
from poolfuzz.fuzz.runtime.places import environments_folder, shown_path
from poolfuzz.fuzz.runtime.target import Target

_BUILT_BY_SETUP = re.compile(r"/poolfuzz/environments/(\w[\w.+-]*)/bin/python$")


def _own_environment(finding: Finding) -> str | None:
    """This machine's interpreter for the stack that the finding was seen in, if it has one."""
    if not (stack := _BUILT_BY_SETUP.search(finding.python)):
        return None
    python = (environments_folder() / stack[1]).resolve() / "bin" / "python"
    return str(python) if python.exists() else None


def where_seen(finding: Finding, asked: Target) -> Target:
    """Returns the target of the finding's backend and environment. What was `asked` comes first."""
    target = asked.on(finding.backend)
    if asked.python:
        return target
    return replace(target, python=_own_environment(finding))


def ancestor_named(target: Target, name: str) -> Target | None:
    """Returns `target` or its ancestor with that backend's name, or None if there is none."""
    return next((each for each in (target, *target.ancestors) if each.name == name), None)


def what_is_missing(finding: Finding, asked: Target, versions: Mapping[str, str]) -> str:
    """Returns why a pass says nothing of the finding, with the way out; or "" if it does.

    `versions` are those that the worker has loaded. To give `--python` or `--preload` is to ask
    for another setting in that respect.
    """
    reasons = []
    if finding.preload and not asked.preload:
        reasons.append(
            f"it was seen with --preload {finding.preload}; give that, or an empty file for none"
        )
    if finding.source and not (asked.source or asked.python):
        reasons.append(f"it was seen with --source {finding.source}; give that, or --python")
    if asked.python:
        return "; ".join(reasons)
    if finding.python:
        is_there = finding.python == shown_path(where_seen(finding, asked).interpreter)
        if not (is_there or _own_environment(finding)):
            reasons.append(f"it was seen with --python {finding.python}; give that, or another")
    # Without a record of the environment, the releases are all that there is to go by.
    elif older := {n: v for n, v in finding.versions.items() if versions.get(n, v) != v}:
        reasons.append(f"it was seen on {text.versions(older)}; choose a release with --python")
    return "; ".join(reasons)
