"""What people have said of a cause: a note, a link and a verdict."""

from collections.abc import Iterable
from typing import NamedTuple


class Words(NamedTuple):
    note: str = ""
    link: str = ""
    verdict: str = ""

    def over(self, older: "Words") -> "Words":
        """These words of a cause, with the older ones only where these say nothing."""
        return Words(*(new or old for new, old in zip(self, older)))


def joined(parts: Iterable[Words]) -> Words:
    """The words of causes that have become one. The first link and the first verdict stand.

    Every note is kept, and so is every further link, at the end of the note.
    """
    note = link = verdict = ""
    for part in parts:
        link, verdict = link or part.link, verdict or part.verdict
        further_link = f"Also {part.link}" if part.link not in ("", link) else ""
        for text in (part.note, further_link):
            if note in text:  # it is empty, or an earlier merge has already taken it in
                note = text
            elif text not in note:
                note = f"{note}\n{text}"
    return Words(note, link, verdict)
