"""What people have said of a cause: a note, a link and a resolution."""

from collections.abc import Iterable
from typing import NamedTuple


class Words(NamedTuple):
    """Each field is empty if nothing was said. `verdict` is the resolution, such as "reported"."""

    note: str = ""
    link: str = ""
    verdict: str = ""

    def over(self, older: "Words") -> "Words":
        """Returns these words, with each empty field filled from `older`."""
        return Words(*(new or old for new, old in zip(self, older)))


def joined(parts: Iterable[Words]) -> Words:
    """Returns the words for merged causes. The first link and the first resolution stand.

    Every note is kept, and so is every further link, at the end of the note.
    """
    note = link = resolution = ""
    for part in parts:
        link, resolution = link or part.link, resolution or part.verdict
        further_link = f"Also {part.link}" if part.link not in ("", link) else ""
        for text in (part.note, further_link):
            if note in text:  # it is empty, or an earlier merge has already taken it in
                note = text
            elif text not in note:
                note = f"{note}\n{text}"
    return Words(note, link, resolution)
