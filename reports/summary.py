"""The report in Markdown, for a CI job's summary."""

from collections.abc import Iterator

from poolfuzz.findings import text
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.reports.coverage import reached
from poolfuzz.reports.escaping import code, fenced, folded, linked, prose, table
from poolfuzz.reports.night import BARELY_TESTED, Night, Row
from poolfuzz.reports.status import place
from poolfuzz.reports.wording import (
    clipped,
    counted,
    duration,
    gist,
    moment,
    percent,
    reliability,
    span,
)

# GitHub drops a summary of more than 1 MiB. Each part has its own share, so none crowds another.
SHARE = (
    120_000  # bytes: for each of the five lists, the backends, the overview and what is left out
)
WITH_SCRIPT = 20  # new and regressed causes
UNFOLDED = 10  # causes that were known before
COUNTS = (
    *("programs", "comparisons", "unsupported", "fallback", "excluded"),
    *("unexplained", "waiting", "unchecked"),
)
_MARKS = {"good": "✅", "doubtful": "⚠️", "bad": "❌"}


def summary(night: Night) -> str:
    parts = [
        f"# {_MARKS[night.mood]} poolfuzz: {night.headline}",
        night.assessment.statement,
        _overview(night),
        _news(night),
        _known(night, [cause for cause in night.causes if cause.state == "known"]),
        _pending(night.pending),
        _folded_causes(night, "fixed", [each for each in night.causes if each.state == "fixed"]),
        _backends(night),
        _left_out(night),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _within(room: int, items: Iterator[str], count: int) -> str:
    """As many whole items as fit, and a line that owns up to the rest."""
    kept: list[str] = []
    for item in items:
        room -= len(item.encode()) + 1
        if room < 0:
            kept.append(f"\n{count - len(kept):,} more did not fit; the HTML report has them all.")
            break
        kept.append(item)
    return "\n".join(kept)


def _short(words: str) -> str:
    return clipped(words, 400)


def _overview(night: Night) -> str:
    counts = [f"{n:,} {name}" for name, n in night.counts.items() if n and name != "pending"]
    lines = []
    for subject, kind, reason in night.shortfalls():
        bullet = "-" if kind == BARELY_TESTED else "- ⚠️"  # the sign is for what makes the status 3
        lines.append(f"{bullet} **{prose(_short(subject))}** {kind}: {code(gist(reason))}")
    lines += [f"- {prose(_short(line))}" for line in (*night.caveats(), *night.notices)]
    said = night.effort + (f" Causes: {', '.join(counts)}." if counts else "")
    return f"{said}\n\n{_within(SHARE, iter(lines), len(lines))}".strip()


def _news(night: Night) -> str:
    if not night.news:
        return ""
    items = (
        _cause(night, cause) + (_script(night.script(cause.lead)) if n < WITH_SCRIPT else "")
        for n, cause in enumerate(night.news)
    )
    count = len(night.news)
    return f"## New and regressed causes ({count:,})\n\n{_within(SHARE, items, count)}"


def _known(night: Night, causes: list[Cause]) -> str:
    if not causes:
        return ""
    top, rest = causes[:UNFOLDED], _folded_causes(night, "more known", causes[UNFOLDED:])
    listed = _within(SHARE, (_cause(night, cause) for cause in top), len(top))
    return f"## Known causes ({len(causes):,})\n\n{listed}\n\n{rest}".strip()


def _folded_causes(night: Night, kind: str, causes: list[Cause]) -> str:
    listed = _within(SHARE, (_cause(night, cause) for cause in causes), len(causes))
    return folded(counted(len(causes), f"{kind} cause"), listed) if causes else ""


def _cause(night: Night, cause: Cause) -> str:
    lead, rank = cause.lead, f"{cause.priority}, {cause.state}"
    lines = [f"- {rank}: **{prose(_short(cause.heading))}** {code(_short(cause.id))}"]
    facts = [night.spread(cause)]
    if cause.is_alarming() or not cause.reproduced:
        lines.append(code(_short(lead.detail)))
        facts += [f"fails {reliability(lead)}", text.others(lead, cause.root)]
    lines.append(prose(_short("; ".join(filter(None, facts)))))
    said = ": ".join(filter(None, (cause.words.verdict, cause.words.note)))
    lines.append(f"{prose(_short(said))} {linked(cause.words.link[:2000])}".strip())
    return "<br>".join(filter(None, lines))


def _script(script: str) -> str:
    if len(script) >= 4000:
        return ""
    fold = folded("Script", fenced(script, "python"))
    return "\n" + "".join(f"  {line}\n" for line in fold.split("\n"))


def _pending(findings: list[Finding]) -> str:
    if not findings:
        return ""
    items = (
        f"- {prose(_short(f'{place(each.backend, each.device)}: {each.title}'))}"
        f" {code(_short(each.id))}<br>{code(_short(each.detail))}"
        for each in findings
    )
    heading = f"{counted(len(findings), 'pending finding')}, with no cause until the next run"
    return folded(heading, _within(SHARE, items, len(findings)))


def _backends(night: Night) -> str:
    if not night.backends:
        return ""
    numbers = map(str.capitalize, (*COUNTS, "shadow"))
    head = ["Backend", "Result", *numbers, "Search", "Started", "Versions"]
    body = [
        [
            _short(row["place"]),
            _result(row),
            *(f"{row[name]:,}" for name in COUNTS),
            percent(row["shadow"]),
            duration(row["seconds"]),
            moment(row["started"]),
            _short(row["versions"]),
        ]
        for row in night.backends
    ]
    lines = table(head, body).split("\n")
    return f"## Backends\n\n{_within(SHARE, iter(lines), len(lines))}"


def _result(row: Row) -> str:
    said = []
    if row["alarms"]:
        to_read = f"{counted(row['alarms'], 'cause')} to read"
        said.append(f"❌ {to_read}" if row["wrong"] else to_read)
    if row["pending"]:
        said.append(f"{row['pending']:,} pending")
    elif row["is_unsettled"]:
        said.append("failures unsettled")
    if row["trouble"]:
        said.append("⚠️ not fully tested")
    if row["barely_tested"]:
        said.append(BARELY_TESTED)
    if row["excuse"]:
        said.append("not run")
    return ", ".join(said) or ("from an earlier night" if row["is_older"] else "✅ nothing new")


def _left_out(night: Night) -> str:
    parts = []
    if lines := [f"- {prose(_short(line))}" for line in night.exclusions]:
        listed = _within(SHARE // 2, iter(lines), len(lines))
        parts.append(f"Left out by the known-fault file:\n\n{listed}")
    if missed := night.unexercised():
        listed = ", ".join(map(code, missed))
        parts.append(folded(f"{counted(len(missed), 'feature')} not exercised", listed))
    if body := [[_short(r.name), span(r.valid), span(r.invalid)] for r in reached(night)]:
        lines = table(["Size or argument", "In valid calls", "In invalid calls"], body).split("\n")
        parts.append(folded("Ranges reached", _within(SHARE // 4, iter(lines), len(lines))))
    return "\n\n".join(parts)
