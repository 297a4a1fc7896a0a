"""Prints docs/known-faults.md from ci/known.toml. A test keeps the two in step."""

from collections import Counter
from pathlib import Path

from poolfuzz.findings.cause import Cause, ranked
from poolfuzz.findings.review.known import load_known
from poolfuzz.findings.workaround import workaround

INTRODUCTION = """\
# The catalogue of faults

The [catalogue](findings.md#the-catalogue), `ci/known.toml`, holds the faults that poolfuzz has
found. This page lists its {high} `high` causes; it also has {medium} `medium` and {low} `low` ones.
For a script that shows one, run `poolfuzz repro ID`. For the source of its workaround, run
`poolfuzz triage show ID`. Neither needs a store.

They were found on the CPU, with the releases that `backends/stacks.toml` pins. The notes are
model-labelled, and each was checked with a plain script.
`python ci/known_faults_page.py > docs/known-faults.md` writes this page.
"""
HEAD = "| Id | Cause | Seen on | What is wrong | Workaround |\n| --- | --- | --- | --- | --- |"


def _row(cause: Cause) -> str:
    note = cause.words.note.removeprefix("Model-labelled: ").replace("\nModel-labelled: ", " ")
    if cause.words.link:
        note += f" [Upstream]({cause.words.link})"
    way_out = workaround(cause)
    backends = ", ".join(cause.backends)
    cells = (f"`{cause.id}`", cause.title, backends, note, way_out.summary if way_out else "")
    return f"| {' | '.join(map(_cell, cells))} |"


def _cell(text: str) -> str:
    return " ".join(text.replace("|", "\\|").splitlines())


def page() -> str:
    """Returns the page, which has a table of the `high` causes for each owner."""
    causes = ranked(load_known(Path(__file__).with_name("known.toml")).causes.values())
    counts = Counter(cause.priority for cause in causes)
    lines = [INTRODUCTION.format(high=counts["high"], medium=counts["medium"], low=counts["low"])]
    high = [cause for cause in causes if cause.priority == "high"]
    for owner in sorted({cause.owner for cause in high}):
        lines += [f"## {owner}\n", HEAD]
        lines += [*(_row(cause) for cause in high if cause.owner == owner), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    print(page(), end="")
