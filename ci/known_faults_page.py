"""Prints docs/known-faults.md from ci/known.toml. A test keeps the two in step."""

from pathlib import Path

from poolfuzz.backends.registry import BUILT_IN
from poolfuzz.findings.known import load_known

INTRODUCTION = """\
# Known faults

These stand on the CPU in the versions of `constraints.txt`. `ci/known.toml` holds the minimal
cases, and `python ci/known_faults_page.py > docs/known-faults.md` writes this page from it. After a
`poolfuzz run --known ci/known.toml`, `poolfuzz repro ID` prints a script for any of them.
"""


def page() -> str:
    faults = load_known(Path(__file__).with_name("known.toml")).faults
    lines = [INTRODUCTION]
    for backend in BUILT_IN:
        own = [fault.finding for fault in faults if fault.finding.backend == backend]
        if own:
            lines += [f"## {backend}\n", "| Id | Fault |", "| --- | --- |"]
            own.sort(key=lambda finding: finding.title)
            lines += [*(f"| `{finding.id}` | {finding.title} |" for finding in own), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    print(page(), end="")
