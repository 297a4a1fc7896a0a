"""The report in Markdown, for a CI job's summary.

Each section's function returns an empty text if it has nothing to show.
"""

from poolfuzz.findings import text
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.reports.coverage import reached
from poolfuzz.reports.escaping import code, fenced, folded, linked, prose, table
from poolfuzz.reports.explanations import explanations
from poolfuzz.reports.frames import Row
from poolfuzz.reports.night import BARELY_TESTED, Night
from poolfuzz.reports.status import place
from poolfuzz.reports.wording import (
    HIDING_HEADING,
    HIDING_MEANING,
    clipped,
    counted,
    duration,
    gist,
    moment,
    percent,
    reliability,
    span,
)

# GitHub drops a summary of more than 1 MiB. So that no part crowds out another, these bytes go to
# each of the five lists, the backends, the overview and what is left out.
SHARE = 120_000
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


def _within(room: int, items: list[str]) -> str:
    """Joins as many whole items as fit in `room` bytes, and says how many are left out."""
    for shown, item in enumerate(items):
        room -= len(item.encode()) + 1
        if room < 0:
            rest = f"\n{len(items) - shown:,} more did not fit; the HTML report has them all."
            return "\n".join([*items[:shown], rest])
    return "\n".join(items)


def _short(words: str) -> str:
    return clipped(words, 400)


def _overview(night: Night) -> str:
    counts = [f"{n:,} {name}" for name, n in night.counts.items() if n and name != "pending"]
    lines = []
    for subject, label, reason in night.shortfalls():
        bullet = "-" if label == BARELY_TESTED else "- ⚠️"  # the sign is for what makes the status 3
        lines.append(f"{bullet} **{prose(_short(subject))}** {label}: {code(gist(reason))}")
    lines += [f"- {prose(_short(line))}" for line in (*night.caveats(), *night.notices)]
    opening = f"{night.effort} Causes: {', '.join(counts)}." if counts else night.effort
    return f"{opening}\n\n{_within(SHARE, lines)}".strip()


def _news(night: Night) -> str:
    if not night.news:
        return ""
    items = [_cause(night, cause) for cause in night.news]
    for position, cause in enumerate(night.news[:WITH_SCRIPT]):
        items[position] += _script(night.script(cause.lead))
    return f"## New and regressed causes ({len(items):,})\n\n{_within(SHARE, items)}"


def _known(night: Night, causes: list[Cause]) -> str:
    if not causes:
        return ""
    listed = _within(SHARE, [_cause(night, cause) for cause in causes[:UNFOLDED]])
    rest = _folded_causes(night, "more known", causes[UNFOLDED:])
    return f"## Known causes ({len(causes):,})\n\n{listed}\n\n{rest}".strip()


def _folded_causes(night: Night, label: str, causes: list[Cause]) -> str:
    listed = _within(SHARE, [_cause(night, cause) for cause in causes])
    return folded(counted(len(causes), f"{label} cause"), listed) if causes else ""


def _cause(night: Night, cause: Cause) -> str:
    """Returns a cause as one list item. Only news and unreproduced causes show their evidence."""
    lead, rank = cause.lead, f"{cause.priority}, {cause.state}"
    lines = [f"- {rank}: **{prose(_short(cause.heading))}** {code(_short(cause.id))}"]
    facts = [night.spread(cause)]
    if cause.is_alarming() or not cause.reproduced:
        lines += [code(_short(lead.detail)), prose(_short(" ".join(explanations(lead))))]
        facts += [f"fails {reliability(lead)}", text.others(lead, cause.root)]
    lines.append(prose(_short("; ".join(filter(None, facts)))))
    remarks = ": ".join(filter(None, (cause.words.verdict, cause.words.note)))
    lines.append(f"{prose(_short(remarks))} {linked(cause.words.link[:2000])}".strip())
    return "<br>".join(filter(None, lines))


def _script(script: str) -> str:
    """Returns a reproducer, folded and indented under its list item, unless it is too long."""
    if len(script) >= 4000:
        return ""
    fold = folded("Script", fenced(script, "python"))
    return "\n" + "".join(f"  {line}\n" for line in fold.split("\n"))


def _pending(findings: list[Finding]) -> str:
    if not findings:
        return ""
    items = []
    for finding in findings:
        title = prose(_short(f"{place(finding.backend, finding.device)}: {finding.title}"))
        items.append(f"- {title} {code(_short(finding.id))}<br>{code(_short(finding.detail))}")
    heading = f"{counted(len(findings), 'pending finding')}, with no cause until the next run"
    return folded(heading, _within(SHARE, items))


def _backends(night: Night) -> str:
    if not night.backends:
        return ""
    numbers = map(str.capitalize, COUNTS)
    head = ["Backend", "Result", *numbers, HIDING_HEADING, "Search", "Started", "Versions"]
    body = []
    for row in night.backends:
        counts = [f"{row[name]:,}" for name in COUNTS]
        run = [percent(row["shadow"]), duration(row["seconds"]), moment(row["started"])]
        body.append([_short(row["place"]), _result(row), *counts, *run, _short(row["versions"])])
    lines = table(head, body).split("\n")
    return f"## Backends\n\n{_within(SHARE, lines)}\n\n{HIDING_MEANING}"


def _result(row: Row) -> str:
    """Returns the cell that sums up a backend's last run, such as "2 causes to read, 1 pending"."""
    phrases = []
    if row["alarms"]:
        to_read = f"{counted(row['alarms'], 'cause')} to read"
        phrases.append(f"❌ {to_read}" if row["wrong"] else to_read)
    if row["pending"]:
        phrases.append(f"{row['pending']:,} pending")
    elif row["is_unsettled"]:
        phrases.append("failures unsettled")
    if row["trouble"]:
        phrases.append("⚠️ not fully tested")
    if row["barely_tested"]:
        phrases.append(BARELY_TESTED)
    if row["excuse"]:
        phrases.append("not run")
    return ", ".join(phrases) or ("from an earlier night" if row["is_older"] else "✅ nothing new")


def _left_out(night: Night) -> str:
    """Returns the limits of the search: its exclusions, missed features and ranges."""
    parts = []
    if lines := [f"- {prose(_short(line))}" for line in night.exclusions]:
        parts.append(f"Left out by the known-fault file:\n\n{_within(SHARE // 2, lines)}")
    if missed := night.unexercised:
        listed = ", ".join(map(code, missed))
        parts.append(folded(f"{counted(len(missed), 'feature')} not exercised", listed))
    if body := [[_short(r.name), span(r.valid), span(r.invalid)] for r in reached(night)]:
        lines = table(["Size or argument", "In valid calls", "In invalid calls"], body).split("\n")
        parts.append(folded("Ranges reached", _within(SHARE // 4, lines)))
    return "\n\n".join(parts)
