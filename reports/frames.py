"""A store as pandas frames, for notebooks and the reports. docs/reports.md lists the columns.

Each frame has a schema: a dict from a column's name to its type, in the order of the columns. A
column with a natural order is an ordered categorical in which the most urgent value sorts first. It
has all its categories even if no row uses them, so that `priority <= "medium"` works on any store,
and frames of several stores can be concatenated.
"""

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
from poolfuzz.findings.identity import PRIORITIES
from poolfuzz.findings.location import Location
from poolfuzz.findings.run import ARGUMENT, Run, Tally
from poolfuzz.findings.storage.store import Store
from poolfuzz.findings.words import Words
from poolfuzz.reports.lines import totals
from poolfuzz.reports.nights import nights
from poolfuzz.reports.reach import barely_tested
from poolfuzz.reports.status import STATUSES, causeless_status, presumed_owner, trouble

__all__ = [
    "causes_frame",
    "features_frame",
    "findings_frame",
    "lines_frame",
    "operators_frame",
    "ranges_frame",
    "runs_frame",
]

Row = dict[str, Any]
Schema = dict[str, Any]  # by column: a Python type, a CategoricalDtype, or _TIME
# What one backend did in one run. The row holds the columns of _KEY, which say whose it is.
RunTally = tuple[Row, Run, Tally]

OUTCOMES = ("pass", "fail", "unsupported", "refused")
STATE = pd.CategoricalDtype([name for name in STATUSES if name != "pending"], ordered=True)
_STATUS = pd.CategoricalDtype(list(STATUSES), ordered=True)
_PRIORITY = pd.CategoricalDtype(list(PRIORITIES), ordered=True)
_RUN_STATUS = pd.CategoricalDtype(["missing", "unavailable", "ran"], ordered=True)
_TIME = "time"
_CASE: Schema = {"dtype": str, "shape": object, "features": object}
_CAUSE: Schema = {
    **dict.fromkeys(("id", "title", "owner", "version"), str),
    **{"priority": _PRIORITY, "state": STATE, "status": STATE, "reproduced": bool},
    **dict.fromkeys(("findings", "backends", "ops"), object),
    **dict.fromkeys(("check", "detail", "verdict", "note", "link"), str),
    "hits": int,
    **dict.fromkeys(("first_seen", "last_seen"), _TIME),
    **dict.fromkeys(("operator", "repair"), str),
    **_CASE,
    "location": str,
}
_FINDING: Schema = {
    **{"id": str, "status": _STATUS, "state": STATE},
    **dict.fromkeys(("backend", "device", "op", "ops", "check"), str),
    **dict.fromkeys(("title", "essential", "detail", "others", "note", "link", "versions"), str),
    "minimized": bool,
    **dict.fromkeys(("failures", "runs", "hits"), int),
    **dict.fromkeys(("failure_rate", "found_after_seconds"), float),
    **dict.fromkeys(("first_seen", "last_seen", "updated"), _TIME),
    "case": str,
    # Additions go last, since a spreadsheet's formulas know the CSV's columns by position.
    **{"cause": str, "priority": _PRIORITY, "owner": str, "reproduced": bool},
    **dict.fromkeys(("verdict", "operator", "repair"), str),
    **_CASE,
    "location": str,
}
_KEY: Schema = {"run": str, "started": _TIME, "backend": str, "device": str, "latest": bool}
_COUNTS = {each.name: each.type for each in fields(Tally) if each.type in (int, float)}
_RUN: Schema = {
    **_KEY,
    "seed": object,  # it may not fit in 64 bits
    **{"finished": bool, "status": _RUN_STATUS, "trouble": str, "versions": str},
    **_COUNTS,
    "run_seconds": float,
    **dict.fromkeys(("exclusions", "problems", "notices"), object),
    "shadow": float,
    "night": int,
    "barely_tested": str,
    **dict.fromkeys(("lines", "lines_reached"), int),
}
_OPERATOR: Schema = {**_KEY, "family": str, "op": str, **dict.fromkeys(OUTCOMES, int)}
_FEATURE: Schema = {**_KEY, "feature": str, "programs": int}
# The ends of a range are Python integers, since they may not fit in 64 bits.
_RANGE: Schema = {**_KEY, "kind": str, "name": str, "valid": bool, "least": object, "most": object}
_LINE: Schema = {
    **dict.fromkeys(("backend", "device", "versions", "file", "function"), str),
    **{"line": int, "text": str},
}
# Pools and layers are listed by family. The other roles have many families of one operator each.
_GROUPS = {
    "rearrangement": "rearrangements",
    "view": "views",
    "write": "in-place writes",
    "consumer": "consumers",
}


def causes_frame(store_dir: str | Path) -> pd.DataFrame:
    """Returns a row for each cause, the most important first.

    `dtype`, `shape` and `features` describe the case of the cause's lead finding.
    """
    with Store(store_dir) as store:
        return _frame(map(_cause_row, store.causes()), _CAUSE)


def findings_frame(store_dir: str | Path) -> pd.DataFrame:
    """Returns a row for each finding, cause by cause as in a report, and the pending last.

    `dtype` and `shape` are those of its case's input, and `features` lists all that its case has.
    """
    with Store(store_dir) as store:
        return tabulate_findings(*as_listed(store.causes(), store.pending()))


def runs_frame(store_dir: str | Path) -> pd.DataFrame:
    """Returns a row for each run and backend, oldest first. `latest` marks a backend's last."""
    return tabulate_runs(_stored_runs(store_dir))


def operators_frame(store_dir: str | Path) -> pd.DataFrame:
    """Returns the number of calls with each outcome, for each run, backend and operator."""
    return tabulate_operators(tallies(_stored_runs(store_dir)))


def features_frame(store_dir: str | Path) -> pd.DataFrame:
    """Returns the number of programs compared, for each run, backend and feature."""
    return tabulate_features(tallies(_stored_runs(store_dir)))


def ranges_frame(store_dir: str | Path) -> pd.DataFrame:
    """Returns the least and the most of each size and argument, for each run and backend."""
    return tabulate_ranges(tallies(_stored_runs(store_dir)))


def lines_frame(store_dir: str | Path) -> pd.DataFrame:
    """A row for each line of a backend's pooling code that no run on that code has reached."""
    rows = []
    for total in totals(_stored_runs(store_dir)):
        code = (total.backend, total.device, text.versions(total.versions))
        rows += [dict(zip(_LINE, (*code, *line))) for line in total.lines.missed()]
    return _frame(rows, _LINE)


def _stored_runs(store_dir: str | Path) -> list[Run]:
    with Store(store_dir) as store:
        return store.runs()


def family(op: str) -> str:
    """Returns the heading under which reports list an operator, such as "max_pool" or "views"."""
    operator = OPERATORS.get(op)
    return _GROUPS.get(operator.role, operator.family) if operator else "other"


def as_listed(
    causes: Iterable[Cause], causeless: Iterable[Finding]
) -> tuple[list[Cause], list[Finding]]:
    """Sorts ranked causes, and the findings that have no cause, as every report lists them."""
    ordered = sorted(causeless, key=lambda each: (each.history.is_fixed, each.backend, each.id))
    return news_first(causes), ordered


def _case_columns(finding: Finding) -> Row:
    """Describes the finding's case. The shape is a tuple, so that rows can be grouped by it."""
    tensor = finding.case.input
    return {"dtype": tensor.dtype, "shape": tensor.shape, "features": sorted(finding.features)}


def _cause_row(cause: Cause) -> Row:
    """Returns the cause's row. A column that is not computed here is its attribute of that name."""
    computed = {
        **_case_columns(cause.lead),
        **cause.words._asdict(),
        "repair": cause.repair or "",
        "location": cause.location or "",
        "status": cause.state,
        "findings": [finding.id for finding in cause.findings],
        "check": cause.lead.check,
        "detail": cause.lead.detail,
        "first_seen": min(filter(None, (each.first_seen for each in cause.findings)), default=""),
        "last_seen": max(each.history.last_seen for each in cause.findings),
    }
    return computed | {name: getattr(cause, name) for name in _CAUSE if name not in computed}


def tabulate_findings(causes: Iterable[Cause], causeless: Iterable[Finding]) -> pd.DataFrame:
    rows = [_finding_row(finding, cause) for cause in causes for finding in cause.findings]
    rows += [_finding_row(finding, None) for finding in causeless]
    return _frame(rows, _FINDING)


def _from_its_cause(finding: Finding, cause: Cause | None) -> dict[str, str]:
    """Returns the columns that a finding takes from its cause, or defaults if it has none."""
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


def _finding_row(finding: Finding, cause: Cause | None) -> Row:
    """Returns the finding's row. A column that is not computed here is its attribute."""
    computed = {
        **_case_columns(finding),
        **_from_its_cause(finding, cause),
        **{name: getattr(finding.history, name) for name in ("hits", "last_seen", "updated")},
        "operator": finding.evidence.operator,
        "repair": finding.evidence.repair or "",
        "location": (finding.location or Location()).summary or "",
        "ops": " ".join(finding.ops),
        "essential": ", ".join(finding.essential) if finding.minimized else "",
        "others": text.others(finding, cause.root if cause else ""),
        "versions": text.versions(finding.versions),
        "case": finding.case.dumps(),
    }
    return computed | {name: getattr(finding, name) for name in _FINDING if name not in computed}


def tabulate_runs(runs: Sequence[Run]) -> pd.DataFrame:
    numbers = {run.id: number for number, night in enumerate(nights(runs)) for run in night}
    rows = (
        {
            **key,
            **{name: getattr(tally, name) for name in ("status", *_COUNTS)},
            "shadow": tally.masked_share,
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
        for key, run, tally in tallies(runs)
    )
    return _frame(rows, _RUN)


def tabulate_operators(run_tallies: Iterable[RunTally]) -> pd.DataFrame:
    """Returns the operators' frame. An operator that was never called has a row of zeros."""
    rows = []
    for key, _, tally in run_tallies:
        for op in {**OPERATORS, **tally.ops}:
            calls = {outcome: tally.ops.get(op, {}).get(outcome, 0) for outcome in OUTCOMES}
            rows.append({**key, "family": family(op), "op": op, **calls})
    return _frame(rows, _OPERATOR)


def tabulate_features(run_tallies: Iterable[RunTally]) -> pd.DataFrame:
    """Returns the features' frame, without those that only name an operator or a broken rule."""
    rows = []
    for key, _, tally in run_tallies:
        for feature in dict.fromkeys((*CATALOGUE, *tally.features)):
            if feature in CATALOGUE or not feature.startswith(("with ", "invalid: ")):
                rows.append({**key, "feature": feature, "programs": tally.features.get(feature, 0)})
    return _frame(rows, _FEATURE)


def tabulate_ranges(run_tallies: Iterable[RunTally]) -> pd.DataFrame:
    rows = []
    for key, _, tally in run_tallies:
        for valid, ranges in ((True, tally.ranges), (False, tally.invalid_ranges)):
            for name, (least, most) in ranges.items():
                row = {**key, "name": name.removeprefix(ARGUMENT), "least": least, "most": most}
                kind = "argument" if name.startswith(ARGUMENT) else "size"
                rows.append({**row, "kind": kind, "valid": valid})
    return _frame(rows, _RANGE)


def tallies(runs: Sequence[Run]) -> Iterator[RunTally]:
    """Yields what each backend did in each of `runs`, which are oldest first.

    Each shard of a night is a run of its own, so `latest` marks each backend's last run, and not
    the last run of all.
    """
    latest = {(backend, run.device): run for run in runs for backend in run.backends}
    # A run that died before it had a backend must still show, until another run follows it.
    latest |= {("", run.device): run for run in runs}
    for run in runs:
        for backend, tally in (run.backends or {"": Tally(status="unavailable")}).items():
            key = {"run": run.id, "started": run.started, "backend": backend, "device": run.device}
            yield {**key, "latest": latest[backend, run.device] is run}, run, tally


def _frame(rows: Iterable[Row], schema: Schema) -> pd.DataFrame:
    """Returns a frame with the schema's columns and types, even if there are no rows.

    Control characters are taken out of all text here, once, for every format of report.
    """
    listed = list(rows)
    columns = {name: _column([row[name] for row in listed], schema[name]) for name in schema}
    return pd.DataFrame(columns)


def _column(values: list[Any], dtype: Any) -> "pd.Series[Any]":
    if dtype is _TIME:
        texts = pd.Series(values, dtype=object)
        return pd.to_datetime(texts, utc=True, format="ISO8601", errors="coerce")
    values = _inert(values)
    if isinstance(dtype, pd.CategoricalDtype):
        # A later release may store another value. It sorts last, where pandas would make it NaN.
        unknown = sorted(set(values).difference(dtype.categories))
        dtype = pd.CategoricalDtype([*dtype.categories, *unknown], ordered=True)
    return pd.Series(values, dtype=dtype)


def _inert(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_inert, value))
    return text.inert(value) if isinstance(value, str) else value
