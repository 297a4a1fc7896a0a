"""What came of one call on one backend."""

from dataclasses import dataclass, replace
from typing import Literal

from poolfuzz.cases.model.case import Case
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.fuzz.check.gaps import Gap

# From the worst to the best, which is how a frame sorts them. A call is "unavailable" if its
# backend did not start, "unsupported" if it was not tested at all, and "incomplete" if it is right
# as far as it was tested.
CallStatus = Literal["fail", "unavailable", "unsupported", "incomplete", "pass"]


@dataclass(frozen=True)
class Outcome:
    """The verdict on one call on one backend, with what the user is told about it."""

    status: CallStatus
    reason: str = ""  # what was wrong or not tested; for a pass, anything else worth knowing
    way_out: str = ""  # how to get it tested
    case: Case | None = None  # that failed, without the script's values
    finding: Finding | None = None
    cause: Cause | None = None  # of that finding
    workaround: str | None = None

    @classmethod
    def untested(cls, gap: Gap) -> "Outcome":
        return cls("unsupported", gap.reason, gap.way_out)

    @property
    def gap(self) -> Gap | None:
        """What went untested, if anything.

        A backend that did not start is a problem of the whole check, and not a gap of each call.
        """
        is_open = self.status in ("incomplete", "unsupported")
        return Gap(self.reason, self.way_out) if is_open else None

    @property
    def was_compared(self) -> bool:
        return self.status in ("pass", "fail", "incomplete")

    def but_for(self, gap: Gap | None) -> "Outcome":
        """Returns "incomplete" if this is a pass and there is a gap, and otherwise itself."""
        if gap and self.status == "pass":
            return Outcome("incomplete", gap.reason, gap.way_out)
        return self


def joined(first: Outcome, second: Outcome) -> Outcome:
    """The outcome of a call that was tried in two ways, such as forward and backward.

    It is wrong if either is, and right only if both are.
    """
    for outcome in (first, second):
        if outcome.status == "fail":
            return outcome
    for outcome in (first, second):
        if outcome.gap:
            is_partial = first.was_compared or second.was_compared
            return replace(outcome, status="incomplete") if is_partial else outcome
    return first if first.reason else second
