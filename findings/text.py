"""Findings in words. What a backend or a file said is made inert before it reaches a terminal."""

import re

from poolfuzz.findings.finding import Finding

_CONTROL = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def inert(text: str) -> str:
    """The text without control sequences. Line breaks and tabs stay."""
    return _CONTROL.sub("", text)


def versions(found: dict[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in found.items())


def others(finding: Finding) -> str:
    """What the other backends do with the minimal case."""
    groups: dict[str, list[str]] = {}
    for backend, verdict in finding.others.items():
        groups.setdefault(verdict.partition(":")[0], []).append(backend)
    phrases = {"pass": "right on", "fail": "also fails on", "unsupported": "unsupported on"}
    return "; ".join(
        f"{say} {', '.join(groups[key])}" for key, say in phrases.items() if key in groups
    )
