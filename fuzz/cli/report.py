"""`poolfuzz report`: the store as a page, a summary, a spreadsheet or test results."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from poolfuzz.backends import registry
from poolfuzz.cases.files import write_atomically
from poolfuzz.cases.model.errors import BadInput, Undefined
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.storage.store import Store, StoreError
from poolfuzz.fuzz.cli.options import DEFAULT_STORE, Repeated, StoreDir, option, show


class Format(StrEnum):
    html = "html"
    md = "md"
    csv = "csv"
    junit = "junit"


_BY_SUFFIX = {".md": Format.md, ".csv": Format.csv, ".xml": Format.junit}


def report(
    format: Annotated[
        Format | None, typer.Option(help="Write this format. By default --out decides, or html.")
    ] = None,
    out: Annotated[Path | None, option("PATH", "Write to this file, or print for -.")] = None,
    store: StoreDir = DEFAULT_STORE,
    problem: Annotated[
        Repeated, option("TEXT", "Add what went wrong outside the store, so that it is no pass.")
    ] = None,
) -> None:
    """Write a report of the store.

    Without --out, HTML goes to report.html in the store, and the other formats are printed.

    \b
    Examples:
      poolfuzz report
      poolfuzz report --format junit --out results.xml
    """
    from poolfuzz.reports.render import render

    if format is None:
        format = _BY_SUFFIX.get(out.suffix, Format.html) if out else Format.html
    with Store(store, read_only=True) as opened:
        text = render(opened, format.value, _script, problems=problem or [])
    if out is None and format is Format.html:
        out = store / "report.html"
    if out is None or str(out) == "-":
        print(text, end="")
        return
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(out, text)
    except OSError as error:
        raise StoreError(f"{out}: cannot be written: {error.strerror}") from None
    show(str(out))


def _script(finding: Finding) -> str:
    """Returns the finding's reproducer, or a comment if its backend is a plug-in that is absent."""
    from poolfuzz.fuzz.triage.repro import reproducer_of

    try:
        return reproducer_of(finding)
    except (BadInput, registry.Unavailable, Undefined):
        return "# No script: this finding's backend is not installed here.\n"
