"""Where in its owner's code a fault lies. fuzz/triage/locating.py finds that out."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Location:
    """What the experiments have shown. It is all empty if they were run and showed nothing.

    Files are named from their package's folder, as in `torchax/ops/jaten.py`, so that a location
    can be published.
    """

    place: str = ""  # "FILE:LINE in FUNCTION", or "FILE:LINE" of native code
    stage: str = ""  # the part of a compiler or runtime without which the case passes
    traceback: str = ""  # of an error
    is_partial: bool = False  # a bisection waits, or a line may have moved, so seek it again

    @property
    def summary(self) -> str | None:
        """The place and the stage on one line, or None if neither is known."""
        return "; ".join(filter(None, (self.place, self.stage))) or None
