"""Puts parts of findings into words, and makes untrusted text safe for a terminal."""

import re

from poolfuzz.findings.finding import Finding

PASSES_ELSEWHERE = "pass in another setting"  # without the finding's --python or --preload
_CONTROL = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]"
    r"|[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def inert(text: str) -> str:
    """Returns the text without control sequences. Line breaks and tabs stay."""
    return _CONTROL.sub("", text)


def versions(installed: dict[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in installed.items())


def others(finding: Finding, root: str) -> str:
    """Says what other backends do with the finding's case, as in "right on jax; also fails on xla".

    `root` is the backend at fault, if that is known.
    """
    phrases = {
        "pass": "right on",
        PASSES_ELSEWHERE: "passes in another setting on",
        f"fail: {finding.check}": "also fails on",
        "fail": "fails in another way on",
        "unsupported": "unsupported on",
    }
    groups: dict[str, list[str]] = {key: [] for key in phrases}
    for backend, verdict in finding.history.others.items():
        if (backend, verdict) == (root, "pass"):  # the release underneath is at fault
            verdict = PASSES_ELSEWHERE
        key = verdict if verdict in phrases else verdict.partition(":")[0]
        if key in groups:
            groups[key].append(backend)
    return "; ".join(f"{phrases[key]} {', '.join(names)}" for key, names in groups.items() if names)
