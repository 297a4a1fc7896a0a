"""Counts, times and long texts, as every report writes them."""

from collections.abc import Sequence
from datetime import datetime

from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.reports.status import joined, places

NOT_REPRODUCED = "It was seen once, as shown below, and the same case did not fail again."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def number(value: int) -> str:
    """Exactly. One at the edge of 32 or more bits is easier to know as a power."""
    power = (abs(value) + 2).bit_length() - 1
    rest = abs(value) - 2**power
    if power < 31 or abs(rest) > 2:
        return f"{value:,}"
    sign, rest = ("-", -rest) if value < 0 else ("", rest)
    return f"{sign}2^{power}{rest:+}" if rest else f"{sign}2^{power}"


def span(numbers: Sequence[int]) -> str:
    ends = dict.fromkeys((min(numbers), max(numbers))) if numbers else {}
    return " to ".join(map(number, ends))


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.3g} s"
    minutes, rest = divmod(round(seconds), 60)
    parts = (
        {"min": minutes, "s": rest} if minutes < 60 else {"h": minutes // 60, "min": minutes % 60}
    )
    return " ".join(f"{count} {unit}" for unit, count in parts.items() if count)


def percent(share: float) -> str:
    """Neither a little nor nearly all is rounded away."""
    if 0 < share < 0.01:
        return "under 1%"
    return "over 99%" if 0.99 < share < 1 else f"{share:.0%}"


def moment(time: datetime | str) -> str:
    try:
        return f"{datetime.fromisoformat(str(time)):%Y-%m-%d %H:%M} UTC"
    except ValueError:  # NaT, or a finding that was never stamped
        return "unknown"


def reliability(finding: Finding) -> str:
    if not finding.reproduced:
        return "once (not reproduced)"
    flaky = " (flaky)" if 0 < finding.failures < finding.runs else ""
    return f"{finding.failures} of {counted(finding.runs, 'run')}{flaky}"


def why_unreduced(finding: Finding) -> str:
    """Why nothing can be said of what the fault needs; empty if something can."""
    if not finding.minimized:
        return "the case is not minimized yet"
    if not finding.reproduced:
        return "a case that does not fail again cannot be minimized"
    if finding.earlier:
        return f"it fails only after {counted(len(finding.earlier), 'earlier call')} in one process"
    return ""


def spread(cause: Cause, night_started: str) -> str:
    """Where a cause was seen, and how much of that is recent."""
    said = f"on {', '.join(places(cause.findings))}"
    if len(cause.findings) > 1:
        said = f"{counted(len(cause.findings), 'finding')} {said}"
    if recent := joined(cause, night_started):
        said += f"; {len(recent):,} joined in the last run, on {', '.join(places(recent))}"
    return said


def blame(finding: Finding) -> str:
    """Whose fault it is, in a few words. Who shares it matters most, so that comes first."""
    others = finding.history.others
    failing = [name for name, verdict in others.items() if verdict.startswith("fail")]
    right = [name for name, verdict in others.items() if verdict == "pass"]
    if not failing and not right:
        return ""
    said = f"also fails on {', '.join(failing)}" if failing else "only here"
    named = ", ".join(right) if len(right) <= 3 else f"{len(right)} others"
    return f"{said}; right on {named}" if right else said


def gist(text: str) -> str:
    """A message on one line. Of a traceback, the first and last lines say the most."""
    lines = text.strip().splitlines()
    return clipped(" ... ".join([*lines[:1], *lines[1:][-1:]]), 400)


def clipped(text: str, most: int) -> str:
    """Both ends stay: an error's cause stands at one, and a crash's last words at the other."""
    if len(text) <= most:
        return text
    kept = most // 2
    return f"{text[:kept]} [... {len(text) - 2 * kept:,} characters left out ...] {text[-kept:]}"
