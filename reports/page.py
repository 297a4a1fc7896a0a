"""The report as one HTML page that needs no network."""

import base64
import hashlib
from collections.abc import Iterator
from importlib.resources import files
from io import StringIO
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from poolfuzz import __version__
from poolfuzz.findings.text import inert
from poolfuzz.reports import charts, coverage, wording
from poolfuzz.reports.escaping import web_link
from poolfuzz.reports.excerpt import laid_out
from poolfuzz.reports.frames import family
from poolfuzz.reports.night import Night, Row, rows
from poolfuzz.reports.status import PRESSING, STATUSES

# How many findings are in view at first. The others wait as text, which costs a browser little.
FEWEST_SHOWN, MOST_SHOWN = 15, 100
MOST_DIAGNOSTICS = 20_000


def _shown(value: Any) -> Any:
    """Autoescaping deals with markup, and this with control characters."""
    return inert(value) if type(value) is str else value


def _asset(name: str) -> str:
    return (files("poolfuzz.reports") / "templates" / name).read_text(encoding="utf-8")


def _ops(row: Row) -> list[str]:
    return list(dict.fromkeys([row["op"], *row["ops"].split()]))


def _cards(night: Night) -> Iterator[Row]:
    """One at a time, so that only the finished page is ever held whole."""
    for row in rows(night.findings):
        finding, ops = night.finding(row), _ops(row)
        note = "" if row["status"] in PRESSING else row["note"]
        yield {
            **row,
            "operators": "|".join(dict.fromkeys([*ops, *map(family, ops)])),
            "also_in": ", ".join(ops[1:]),
            "reliability": wording.reliability(finding),
            "aside": note or wording.blame(finding),
            "verdicts": finding.others,
            "excerpt": laid_out(finding.excerpt),
            "diagnostics": wording.clipped(finding.diagnostics.strip(), MOST_DIAGNOSTICS),
            "address": web_link(row["link"]),
            "script": night.script(row),
        }


def page(night: Night) -> str:
    environment = Environment(
        loader=PackageLoader("poolfuzz.reports"),
        autoescape=True,
        finalize=_shown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        count="{:,}".format,
        counted=wording.counted,
        duration=wording.duration,
        gist=wording.gist,
        moment=wording.moment,
        clipped=wording.clipped,
    )
    script = _asset("page.js")
    pressing = sum(night.counts[status] for status in PRESSING)
    parts = environment.get_template("page.html").generate(
        night=night,
        version=__version__,
        statuses=STATUSES,
        cards=_cards(night),
        shown=min(max(pressing, FEWEST_SHOWN), MOST_SHOWN),
        places=sorted({*night.findings["place"], *night.latest["place"]}),
        checks=sorted(set(night.findings["check"])),
        grid=coverage.grid(night),
        exercised=coverage.exercised(night),
        gaps=coverage.gaps(night),
        charts=charts,
        style=Markup(_asset("page.css")),
        script=Markup(script),
        # The page's policy lets this script run and no other, should escaping ever fail.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return _joined(parts)


def _joined(parts: Iterator[str]) -> str:
    """A list of a template's millions of small pieces would take several times the page's size."""
    with StringIO() as written:
        written.writelines(parts)
        return written.getvalue()
