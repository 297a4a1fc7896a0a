"""A store as pandas frames, for notebooks and the reports. docs/reports.md lists the columns."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import pandas as pd

from poolfuzz.cases.features.extract import CATALOGUE
from poolfuzz.cases.table import OPERATORS
from poolfuzz.findings import text
from poolfuzz.findings.cause import Cause, news_first
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.run import ARGUMENT, Run, Tally
from poolfuzz.findings.storage.store import Store
from poolfuzz.findings.words import Words
from poolfuzz.reports.lines import totals
from poolfuzz.reports.nights import nights
from poolfuzz.reports.reach import barely_tested
from poolfuzz.reports.status import causeless_status, presumed_owner, trouble

__all__ = [
    "causes_frame",
    "features_frame",
    "findings_frame",
    "lines_frame",
    "operators_frame",
    "ranges_frame",
    "runs_frame",
]

OUTCOMES = ("pass", "fail", "unsupported", "refused")
_TIME = "time"
_CAUSE: dict[str, Any] = {
    **dict.fromkeys(("id", "title", "owner", "version", "priority", "state", "status"), str),
    "reproduced": bool,
    **dict.fromkeys(("findings", "backends", "ops"), object),
    **dict.fromkeys(("check", "detail", "verdict", "note", "link"), str),
    "hits": int,
    **dict.fromkeys(("first_seen", "last_seen"), _TIME),
    **dict.fromkeys(("operator", "repair"), str),
}
_FINDING: dict[str, Any] = {
    **dict.fromkeys(("id", "status", "state", "backend", "device", "op", "ops", "check"), str),
    **dict.fromkeys(("title", "essential", "detail", "others", "note", "link", "versions"), str),
    "minimized": bool,
    **dict.fromkeys(("failures", "runs", "hits"), int),
    **dict.fromkeys(("failure_rate", "found_after_seconds"), float),
    **dict.fromkeys(("first_seen", "last_seen", "updated"), _TIME),
    "case": str,
    # Additions go last, since a spreadsheet's formulas know the CSV's columns by position.
    **dict.fromkeys(("cause", "priority", "owner"), str),
    "reproduced": bool,
    **dict.fromkeys(("verdict", "operator", "repair"), str),
}
_KEY: dict[str, Any] = {"run": str, "started": _TIME, "backend": str, "device": str, "latest": bool}
_COUNTS = {each.name: each.type for each in fields(Tally) if each.type in (int, float)}
_RUN: dict[str, Any] = {
    **_KEY,
    "seed": object,  # it may not fit in 64 bits
    "finished": bool,
    **dict.fromkeys(("status", "trouble", "versions"), str),
    **_COUNTS,
    "run_seconds": float,
    **dict.fromkeys(("exclusions", "problems", "notices"), object),
    "shadow": float,
    "night": int,
    "barely_tested": str,
    **dict.fromkeys(("lines", "lines_reached"), int),
}
_OPERATOR: dict[str, Any] = {**_KEY, "family": str, "op": str, **dict.fromkeys(OUTCOMES, int)}
_FEATURE: dict[str, Any] = {**_KEY, "feature": str, "programs": int}
_RANGE: dict[str, Any] = {
    **_KEY,
    **{"kind": str, "name": str, "valid": bool},
    **dict.fromkeys(("least", "most"), object),  # they may not fit in 64 bits
}
_LINE: dict[str, Any] = {
    **dict.fromkeys(("backend", "device", "versions", "file", "function"), str),
    **{"line": int, "text": str},
}
_GROUPS = {"view": "views", "write": "in-place writes", "consumer": "consumers"}


def causes_frame(store_dir: str | Path) -> pd.DataFrame:
    """A row for each cause, the most important first."""
    with Store(store_dir) as store:
        return _frame(map(_cause_row, store.causes()), _CAUSE)


def findings_frame(store_dir: str | Path) -> pd.DataFrame:
    """A row for each finding, cause by cause as the reports list them, and then the pending."""
    with Store(store_dir) as store:
        return tabulate_findings(*as_listed(store.causes(), store.pending()))


def runs_frame(store_dir: str | Path) -> pd.DataFrame:
    """A row for each run and backend, oldest first. `latest` marks the last night."""
    with Store(store_dir) as store:
        return tabulate_runs(store.runs())


def operators_frame(store_dir: str | Path) -> pd.DataFrame:
    """Calls by their outcome, for each run, backend and operator."""
    with Store(store_dir) as store:
        return tabulate_operators(store.runs())


def features_frame(store_dir: str | Path) -> pd.DataFrame:
    """Programs compared, for each run, backend and feature of the catalogue."""
    with Store(store_dir) as store:
        return tabulate_features(store.runs())


def ranges_frame(store_dir: str | Path) -> pd.DataFrame:
    """The least and the most of each size and argument, for each run and backend."""
    with Store(store_dir) as store:
        return tabulate_ranges(store.runs())


def lines_frame(store_dir: str | Path) -> pd.DataFrame:
    """A row for each line of a backend's pooling code that no run on that code has reached."""
    with Store(store_dir) as store:
        rows = (
            dict(zip(_LINE, (each.backend, each.device, text.versions(each.versions), *line)))
            for each in totals(store.runs())
            for line in each.lines.missed()
        )
        return _frame(rows, _LINE)


def family(op: str) -> str:
    """The heading under which an operator is listed."""
    operator = OPERATORS.get(op)
    return _GROUPS.get(operator.role, operator.family) if operator else "other"


def as_listed(
    causes: Iterable[Cause], causeless: Iterable[Finding]
) -> tuple[list[Cause], list[Finding]]:
    """Ranked causes, and the findings that have none, in the order of every report."""
    ordered = sorted(causeless, key=lambda each: (each.history.is_fixed, each.backend, each.id))
    return news_first(causes), ordered


def _cause_row(cause: Cause) -> dict[str, Any]:
    written = {
        **cause.words._asdict(),
        "repair": cause.repair or "",
        "status": cause.state,
        "findings": [finding.id for finding in cause.findings],
        "check": cause.lead.check,
        "detail": cause.lead.detail,
        "first_seen": min(filter(None, (each.first_seen for each in cause.findings)), default=""),
        "last_seen": max(each.history.last_seen for each in cause.findings),
    }
    return {name: written[name] if name in written else getattr(cause, name) for name in _CAUSE}


def tabulate_findings(causes: Iterable[Cause], causeless: Iterable[Finding]) -> pd.DataFrame:
    rows = [_finding_row(finding, cause) for cause in causes for finding in cause.findings]
    rows += [_finding_row(finding, None) for finding in causeless]
    return _frame(rows, _FINDING)


def _from_its_cause(finding: Finding, cause: Cause | None) -> dict[str, str]:
    if cause:
        state = cause.state_of(finding)
        facts = {"cause": cause.id, "owner": cause.owner, "state": state, "status": state}
        return facts | cause.words._asdict()
    return {
        "cause": "",
        "owner": presumed_owner(finding),
        "state": "fixed" if finding.history.is_fixed else "new",
        "status": causeless_status(finding),
        **Words()._asdict(),
    }


def _finding_row(finding: Finding, cause: Cause | None) -> dict[str, Any]:
    written = {
        **_from_its_cause(finding, cause),
        **{name: getattr(finding.history, name) for name in ("hits", "last_seen", "updated")},
        "operator": finding.evidence.operator,
        "repair": finding.evidence.repair or "",
        "ops": " ".join(finding.ops),
        "essential": ", ".join(finding.essential) if finding.minimized else "",
        "others": text.others(finding, cause.root if cause else ""),
        "versions": text.versions(finding.versions),
        "case": finding.case.dumps(),
    }
    return {name: written[name] if name in written else getattr(finding, name) for name in _FINDING}


def tabulate_runs(runs: Sequence[Run]) -> pd.DataFrame:
    numbers = {run.id: number for number, night in enumerate(nights(runs)) for run in night}
    rows = (
        {
            **key,
            **{name: getattr(tally, name) for name in ("status", "shadow", *_COUNTS)},
            "seed": run.seed,
            "finished": run.finished,
            "trouble": trouble(run, tally),
            "versions": text.versions(tally.versions),
            "run_seconds": run.seconds,
            "night": numbers[run.id],
            "barely_tested": barely_tested(tally),
            "lines": tally.lines.total if tally.lines else 0,
            "lines_reached": tally.lines.reached if tally.lines else 0,
            **{name: getattr(run, name) for name in ("exclusions", "problems", "notices")},
        }
        for key, run, tally in _tallies(runs)
    )
    return _frame(rows, _RUN)


def tabulate_operators(runs: Sequence[Run], *, only_latest: bool = False) -> pd.DataFrame:
    rows = (
        {**key, "family": family(op), "op": op}
        | {outcome: tally.ops.get(op, {}).get(outcome, 0) for outcome in OUTCOMES}
        for key, _, tally in _tallies(runs)
        if key["latest"] or not only_latest
        for op in {**OPERATORS, **tally.ops}
    )
    return _frame(rows, _OPERATOR)


def tabulate_features(runs: Sequence[Run], *, only_latest: bool = False) -> pd.DataFrame:
    rows = (
        {**key, "feature": feature, "programs": tally.features.get(feature, 0)}
        for key, _, tally in _tallies(runs)
        if key["latest"] or not only_latest
        for feature in dict.fromkeys((*CATALOGUE, *tally.features))
        if feature in CATALOGUE or not feature.startswith(("with ", "invalid: "))
    )
    return _frame(rows, _FEATURE)


def tabulate_ranges(runs: Sequence[Run], *, only_latest: bool = False) -> pd.DataFrame:
    rows = (
        {**key, "kind": "argument" if name.startswith(ARGUMENT) else "size"}
        | {"name": name.removeprefix(ARGUMENT), "valid": valid, "least": least, "most": most}
        for key, _, tally in _tallies(runs)
        if key["latest"] or not only_latest
        for valid, ranges in ((True, tally.ranges), (False, tally.invalid_ranges))
        for name, (least, most) in ranges.items()
    )
    return _frame(rows, _RANGE)


def _tallies(runs: Sequence[Run]) -> Iterator[tuple[dict[str, Any], Run, Tally]]:
    """`runs` are oldest first. Each shard of a night is a run, so each backend has its own last."""
    latest = {(backend, run.device): run for run in runs for backend in run.backends}
    # A run that died before it had a backend must still show, until another run follows it.
    latest |= {("", run.device): run for run in runs}
    for run in runs:
        for backend, tally in (run.backends or {"": Tally(status="unavailable")}).items():
            key = {"run": run.id, "started": run.started, "backend": backend, "device": run.device}
            yield {**key, "latest": latest[backend, run.device] is run}, run, tally


def _frame(rows: Iterable[dict[str, Any]], types: dict[str, Any]) -> pd.DataFrame:
    """Typed even when empty. Text is made inert here, once, for every format."""
    listed, columns = list(rows), {}
    for name, kind in types.items():
        values = [row[name] for row in listed]
        if kind is _TIME:
            written = pd.Series(values, dtype=object)
            columns[name] = pd.to_datetime(written, utc=True, format="ISO8601", errors="coerce")
        else:
            columns[name] = pd.Series(list(map(_inert, values)), dtype=kind)
    return pd.DataFrame(columns)


def _inert(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_inert, value))
    return text.inert(value) if isinstance(value, str) else value
