"""The report in Markdown, for a CI job's summary."""

from collections.abc import Iterator

from poolfuzz.reports.escaping import code, fenced, folded, linked, prose, table
from poolfuzz.reports.night import Night, Row, rows
from poolfuzz.reports.status import PRESSING, STATUSES
from poolfuzz.reports.wording import clipped, counted, duration, gist, moment, reliability

# GitHub drops a summary of more than 1 MiB. Each part has its own share, so none crowds another.
SHARE = 120_000  # bytes: for each of the six statuses, the backends, and the rest of the overview
WITH_SCRIPT = 20  # findings of each pressing status
COUNTS = ("programs", "comparisons", "unsupported", "fallback", "excluded", "unexplained")
_MARKS = {"good": "✅", "doubtful": "⚠️", "bad": "❌"}


def summary(night: Night) -> str:
    counts = ", ".join(f"{count:,} {name}" for name, count in night.counts.items() if count)
    troubles = [
        f"- ⚠️ **{prose(_short(places))}** not fully tested: {code(gist(reason))}"
        for places, reason in night.troubles()
    ]
    parts = [
        f"# {_MARKS[night.mood]} poolfuzz: {night.headline}",
        night.effort + (f" Findings: {counts}." if counts else ""),
        _within(SHARE // 2, iter(troubles), len(troubles)),
        *(_section(night, status) for status in PRESSING),
        _backends(night),
        _left_out(night),
        *(_section(night, status) for status in STATUSES if status not in PRESSING),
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


def _short(text: str) -> str:
    return clipped(text, 400)


def _section(night: Night, status: str) -> str:
    found = rows(night.findings[night.findings["status"] == status])
    if not found:
        return ""
    scripts = WITH_SCRIPT if status in PRESSING else 0
    items = (_finding(night, row, n < scripts) for n, row in enumerate(found))
    heading, body = f"{status.capitalize()} ({len(found):,})", _within(SHARE, items, len(found))
    if status in ("untriaged", "known"):
        return folded(f"{heading}: {STATUSES[status]}", body)
    return f"## {heading}\n\n{body}"


def _finding(night: Night, row: Row, with_script: bool) -> str:
    title = prose(_short(f"{row['place']}: {row['title']}"))
    lines = [f"- **{title}** {code(_short(row['id']))}"]
    if row["status"] in PRESSING:
        facts = (row["versions"], f"fails {reliability(night.finding(row))}", row["others"])
        lines += [code(_short(row["detail"])), prose(_short("; ".join(filter(None, facts))))]
    lines.append(f"{prose(_short(row['note']))} {linked(row['link'][:2000])}".strip())
    item = "<br>".join(filter(None, lines))
    if with_script and len(script := night.script(row)) < 4000:
        fold = folded("Script", fenced(script, "python"))
        item += "\n" + "".join(f"  {line}\n" for line in fold.split("\n"))
    return item


def _backends(night: Night) -> str:
    if not night.backends:
        return ""
    head = ["Backend", "Result", *map(str.capitalize, COUNTS), "Search", "Started", "Versions"]
    body = [
        [
            _short(row["place"]),
            _result(row),
            *(f"{row[name]:,}" for name in COUNTS),
            duration(row["seconds"]),
            moment(row["started"]),
            _short(row["versions"]),
        ]
        for row in night.backends
    ]
    lines = table(head, body).split("\n")
    return f"## Backends\n\n{_within(SHARE, iter(lines), len(lines))}"


def _result(row: Row) -> str:
    said = [f"❌ {counted(row['alarms'], 'finding')} to read"] if row["alarms"] else []
    said += ["⚠️ not fully tested"] if row["trouble"] else []
    return ", ".join(said) or ("from an earlier night" if row["is_older"] else "✅ nothing new")


def _left_out(night: Night) -> str:
    parts = []
    if lines := [f"- {prose(_short(line))}" for line in night.exclusions]:
        listed = _within(SHARE // 2, iter(lines), len(lines))
        parts.append(f"Left out by the known-fault file:\n\n{listed}")
    if missed := night.unexercised():
        listed = ", ".join(map(code, missed))
        parts.append(folded(f"{counted(len(missed), 'feature')} not exercised", listed))
    return "\n\n".join(parts)
