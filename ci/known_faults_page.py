"""Prints docs/known-faults.md from ci/known.toml. A test keeps the two in step."""

from collections import Counter
from pathlib import Path

from poolfuzz.findings.cause import Cause, causes_of
from poolfuzz.findings.known import load_known

INTRODUCTION = """\
# Known faults

These are the {high} `high` causes of `ci/known.toml`, which also has {medium} `medium` and
{low} `low` ones. They stand on the CPU in the versions of `backends/stacks.toml`. The notes are
model-labelled, and each was checked with a plain script. After a run with
`--known ci/known.toml`, `poolfuzz repro ID` prints a script for any of them.
`python ci/known_faults_page.py > docs/known-faults.md` writes this page.
"""


def _row(cause: Cause) -> str:
    note = cause.note.removeprefix("Model-labelled: ").replace("|", "\\|")
    link = f" [Upstream]({cause.link})" if cause.link else ""
    return f"| `{cause.id}` | {cause.title} | {', '.join(cause.backends)} | {note}{link} |"


def page() -> str:
    faults = load_known(Path(__file__).with_name("known.toml")).faults
    causes = causes_of(fault.finding for fault in faults)
    counts = Counter(cause.priority for cause in causes)
    lines = [INTRODUCTION.format(high=counts["high"], medium=counts["medium"], low=counts["low"])]
    high = [cause for cause in causes if cause.priority == "high"]
    for owner in sorted({cause.owner for cause in high}):
        lines += [f"## {owner}\n", "| Id | Cause | Seen on | What is wrong |", "| --- " * 4 + "|"]
        lines += [*(_row(cause) for cause in high if cause.owner == owner), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    print(page(), end="")
