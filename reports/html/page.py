"""The report as one HTML page that needs no network."""

import base64
import hashlib
from importlib.resources import files
from io import StringIO
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from poolfuzz import __version__
from poolfuzz.backends import registry
from poolfuzz.backends.traits import Tracker
from poolfuzz.findings import text
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.identity import PRIORITIES
from poolfuzz.findings.workaround import workaround
from poolfuzz.reports import coverage, lines, wording
from poolfuzz.reports.bug import issue_form
from poolfuzz.reports.entries import entries
from poolfuzz.reports.escaping import web_link
from poolfuzz.reports.excerpt import laid_out
from poolfuzz.reports.explanations import explanations
from poolfuzz.reports.html import charts
from poolfuzz.reports.html.picture import CELL, picture
from poolfuzz.reports.html.trend import trend
from poolfuzz.reports.night import Night
from poolfuzz.reports.status import STATUSES, place

# How many causes are in view at first. The others wait as text, which costs a browser little.
FEWEST_SHOWN, MOST_SHOWN = 15, 100


def _shown(value: Any) -> Any:
    """Takes control characters out of what a template prints. Autoescaping handles markup."""
    return text.inert(value) if type(value) is str else value


def _asset(name: str) -> str:
    return (files("poolfuzz.reports") / "templates" / name).read_text(encoding="utf-8")


def _tracker(cause: Cause) -> Tracker | None:
    """Returns where the cause is to be reported, or None if it is fixed or that is not known."""
    return None if cause.state == "fixed" else registry.tracker_for(cause.root, cause.owner)


def _view(**filters: str) -> str:
    """Returns a link to the list of causes with these filters, in the form that page.js reads."""
    return "#" + urlencode({**{k: text.inert(v) for k, v in filters.items()}, "at": "causes"})


def _link(key: str) -> str:
    """Returns the link to a cause or a finding. An unusual id is passed as a quoted parameter."""
    is_plain = key.isascii() and key.isalnum()
    return f"#{key}" if is_plain else "#" + urlencode({"id": text.inert(key)})


def page(night: Night) -> str:
    """Returns the whole page, with its style and script inside it."""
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
        percent=wording.percent,
        reliability=wording.reliability,
        why_unreduced=wording.why_unreduced,
        place=lambda finding: place(finding.backend, finding.device),
        versions=text.versions,
        laid_out=laid_out,
        explanations=explanations,
        web_link=web_link,
        picture=picture,
        span=wording.span,
        link=_link,
        share=lines.share,
        by_function=lines.by_function,
    )
    environment.globals.update(
        script_of=night.script,
        workaround_of=workaround,
        tracker_of=_tracker,
        issue_form=issue_form,
        view=_view,
        untried=coverage.untried,
        place=place,
        cell_height=CELL,
        hiding_heading=wording.HIDING_HEADING,
        hiding_meaning=wording.HIDING_MEANING,
        not_reproduced=wording.NOT_REPRODUCED,
    )
    script = _asset("page.js")
    listed = list(entries(night))
    parts = environment.get_template("page.html").generate(
        night=night,
        version=__version__,
        statuses=STATUSES,
        priorities=PRIORITIES,
        owners=sorted({cause.owner for cause in night.causes}),
        entries=listed,
        dropped_ids=[text.inert(key) for key, successor in night.aliases.items() if not successor],
        shown=min(max(len(night.news), FEWEST_SHOWN), MOST_SHOWN),
        places=sorted({*night.findings["place"], *night.latest["place"]}),
        checks=sorted(set(night.findings["check"])),
        grid=coverage.grid(night, listed),
        reached=coverage.reached(night),
        trend=trend(night.causes, night.history),
        gaps=coverage.gaps(night),
        watched=lines.totals(night.history),
        charts=charts,
        style=Markup(_asset("page.css")),
        script=Markup(script),
        # The page's policy lets this script run and no other, should escaping ever fail.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    # `join` would first list millions of small pieces, which take several times the page's size.
    with StringIO() as written:
        written.writelines(parts)
        return written.getvalue()
