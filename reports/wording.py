"""Counts, times and long texts, as every report writes them."""

from collections.abc import Sequence
from datetime import datetime

from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.reports.status import joined, places

NOT_REPRODUCED = "It was seen once, as shown below, and the same case did not fail again."
# The column of the table of backends that the frames call `shadow`.
HIDING_HEADING = "Could hide more"
HIDING_MEANING = (
    f"“{HIDING_HEADING}” is the share of programs in which a known cause could have hidden another."
)


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def number(value: int) -> str:
    """Writes an integer exactly. One within 2 of a large power of two is written like 2^63-1."""
    power = (abs(value) + 2).bit_length() - 1
    rest = abs(value) - 2**power
    if power < 31 or abs(rest) > 2:
        return f"{value:,}"
    sign, rest = ("-", -rest) if value < 0 else ("", rest)
    return f"{sign}2^{power}{rest:+}" if rest else f"{sign}2^{power}"


def span(numbers: Sequence[int]) -> str:
    """Writes the range of the numbers, such as "1 to 9", or "4" if they are all the same."""
    ends = dict.fromkeys((min(numbers), max(numbers))) if numbers else {}
    return " to ".join(map(number, ends))


def duration(seconds: float) -> str:
    """Writes a time in at most two units, such as "4.5 s" or "2 h 5 min"."""
    if seconds < 60:
        return f"{seconds:.3g} s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    parts = {"h": hours, "min": minutes} if hours else {"min": minutes, "s": rest}
    return " ".join(f"{count} {unit}" for unit, count in parts.items() if count)


def percent(share: float) -> str:
    """Writes a share as a percentage, and never rounds it to 0% or 100%."""
    if 0 < share < 0.01:
        return "under 1%"
    return "over 99%" if 0.99 < share < 1 else f"{share:.0%}"


def moment(time: datetime | str) -> str:
    try:
        return f"{datetime.fromisoformat(str(time)):%Y-%m-%d %H:%M} UTC"
    except ValueError:  # NaT, or a finding that was never stamped
        return "unknown"


def reliability(finding: Finding) -> str:
    """Says how often the finding's case failed, such as "3 of 10 runs (flaky)"."""
    if not finding.reproduced:
        return "once (not reproduced)"
    flaky = " (flaky)" if 0 < finding.failures < finding.runs else ""
    return f"{finding.failures} of {counted(finding.runs, 'run')}{flaky}"


def why_unreduced(finding: Finding) -> str:
    """Returns why the finding's essential features are unknown, or an empty text if known."""
    if not finding.minimized:
        return "the case is not minimized yet"
    if not finding.reproduced:
        return "a case that does not fail again cannot be minimized"
    if finding.earlier:
        return f"it fails only after {counted(len(finding.earlier), 'earlier call')} in one process"
    return ""


def spread(cause: Cause, night_started: str) -> str:
    """Says on which backends a cause was seen, and which findings the last night added."""
    phrase = f"on {', '.join(places(cause.findings))}"
    if len(cause.findings) > 1:
        phrase = f"{counted(len(cause.findings), 'finding')} {phrase}"
    if recent := joined(cause, night_started):
        phrase += f"; {len(recent):,} joined in the last run, on {', '.join(places(recent))}"
    return phrase


def blame(finding: Finding) -> str:
    """Says how other backends fare on the case, such as "also fails on jax; right on torch".

    Returns an empty text if none of them was compared.
    """
    others = finding.history.others
    failing = [name for name, verdict in others.items() if verdict.startswith("fail")]
    right = [name for name, verdict in others.items() if verdict == "pass"]
    if not failing and not right:
        return ""
    phrase = f"also fails on {', '.join(failing)}" if failing else "only here"
    named = ", ".join(right) if len(right) <= 3 else f"{len(right)} others"
    return f"{phrase}; right on {named}" if right else phrase


def gist(text: str) -> str:
    """Returns a message's first and last line as one line. In a traceback those say the most."""
    lines = text.strip().splitlines()
    return clipped(" ... ".join([*lines[:1], *lines[1:][-1:]]), 400)


def clipped(text: str, most: int) -> str:
    """Cuts the middle out of a text of over `most` characters, and says how much is missing.

    Both ends stay, because an error's cause stands at one, and a crash's last output at the other.
    """
    if len(text) <= most:
        return text
    kept = most // 2
    return f"{text[:kept]} [... {len(text) - 2 * kept:,} characters left out ...] {text[-kept:]}"
