"""A store's report, in any of the formats."""

import csv
import json
from collections.abc import Callable, Sequence

from poolfuzz.cases.model.errors import BadInput, quoted, suggestion
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.storage.store import Store
from poolfuzz.reports.escaping import spreadsheet_cell
from poolfuzz.reports.html.page import page
from poolfuzz.reports.junit import junit
from poolfuzz.reports.night import Night
from poolfuzz.reports.summary import summary


def _csv(night: Night) -> str:
    """Returns the frame of findings as CSV. A shape or a list of features is a JSON array."""
    frame = night.findings.drop(columns="place")
    for name in ("shape", "features"):
        frame[name] = [json.dumps(cell, ensure_ascii=False) for cell in frame[name]]
    safe = frame.map(lambda cell: spreadsheet_cell(cell) if isinstance(cell, str) else cell)
    # Quoted, so that a spreadsheet which splits at semicolons finds no formula after one either.
    return safe.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")


FORMATS = {"html": page, "md": summary, "csv": _csv, "junit": junit}


def render(
    store: Store,
    format: str,
    script: Callable[[Finding], str],
    *,
    problems: Sequence[str] = (),
) -> str:
    """Returns the store's report as text, to be saved as UTF-8.

    `script` gives a finding's reproducer. `problems` are what went wrong outside the store, and
    make the night incomplete. Raises BadInput if `format` is not one of FORMATS.
    """
    if format not in FORMATS:
        raise BadInput(f"unknown report format {quoted(format)}; {suggestion(format, FORMATS)}")
    return FORMATS[format](Night(store, script, problems))
