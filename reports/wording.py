"""Counts, times and long texts, as every report writes them."""

from datetime import datetime

from poolfuzz.findings.finding import Finding


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.3g} s"
    return f"{seconds / 60:.3g} min" if seconds < 7200 else f"{seconds / 3600:.3g} h"


def moment(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M} UTC" if time == time else "unknown"  # NaT equals nothing


def reliability(finding: Finding) -> str:
    flaky = " (flaky)" if 0 < finding.failures < finding.runs else ""
    return f"{finding.failures} of {counted(finding.runs, 'run')}{flaky}"


def clipped(text: str, most: int) -> str:
    """Both ends stay: an error's cause stands at one, and a crash's last words at the other."""
    if len(text) <= most:
        return text
    kept = most // 2
    return f"{text[:kept]} [... {len(text) - 2 * kept:,} characters left out ...] {text[-kept:]}"
