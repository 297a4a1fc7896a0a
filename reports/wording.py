"""Counts, times and long texts, as every report writes them."""

from datetime import datetime

from poolfuzz.findings.finding import Finding


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.3g} s"
    minutes, rest = divmod(round(seconds), 60)
    parts = (
        {"min": minutes, "s": rest} if minutes < 60 else {"h": minutes // 60, "min": minutes % 60}
    )
    return " ".join(f"{count} {unit}" for unit, count in parts.items() if count)


def moment(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M} UTC" if time == time else "unknown"  # NaT equals nothing


def reliability(finding: Finding) -> str:
    flaky = " (flaky)" if 0 < finding.failures < finding.runs else ""
    return f"{finding.failures} of {counted(finding.runs, 'run')}{flaky}"


def blame(finding: Finding) -> str:
    """Whose fault it is, in a few words. Who shares it matters most, so that comes first."""
    failing = [name for name, verdict in finding.others.items() if verdict.startswith("fail")]
    right = [name for name, verdict in finding.others.items() if verdict == "pass"]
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
