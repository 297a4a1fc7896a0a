"""A store's report, in any of the formats."""

import csv
from collections.abc import Callable, Mapping, Sequence

from poolfuzz.cases.model.errors import BadInput, quoted, suggestion
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.storage.store import Store
from poolfuzz.reports.escaping import spreadsheet_cell
from poolfuzz.reports.filing import Tracker
from poolfuzz.reports.html.page import page
from poolfuzz.reports.junit import junit
from poolfuzz.reports.night import Night
from poolfuzz.reports.summary import summary


def _csv(night: Night) -> str:
    frame = night.findings.drop(columns="place")
    safe = frame.map(lambda cell: spreadsheet_cell(cell) if isinstance(cell, str) else cell)
    # Quoted, so that a spreadsheet which splits at semicolons finds no formula after one either.
    return safe.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")


FORMATS: dict[str, Callable[[Night], str]] = {
    "html": page,
    "md": summary,
    "csv": _csv,
    "junit": junit,
}


def render(
    store: Store,
    format: str,
    script: Callable[[Finding], str],
    *,
    problems: Sequence[str] = (),
    trackers: Mapping[str, Tracker] | None = None,
) -> str:
    """`script` gives a finding's reproducer; `trackers` are by owner. Save the result as UTF-8."""
    if format not in FORMATS:
        raise BadInput(f"unknown report format {quoted(format)}; {suggestion(format, FORMATS)}")
    return FORMATS[format](Night(store, script, problems, trackers))
