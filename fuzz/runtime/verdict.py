"""What a worker is asked to try, and what comes of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Literal

from poolfuzz.cases.model.case import Case
from poolfuzz.findings.identity import WRONG_RESULT, digest
from poolfuzz.findings.text import PASSES_ELSEWHERE
from poolfuzz.oracles.checks import Mismatch, Output

FATAL = ("crash", "hang")


@dataclass(frozen=True)
class Trial:
    """What a worker is asked to run: the `earlier` calls, and then the case to judge."""

    case: Case
    earlier: tuple[Case, ...] = ()
    fresh: bool = False  # in a worker that has run nothing else; earlier calls imply it
    repeats: int = 1
    timeout: float | None = None
    searching: bool = False  # it may take shortcuts, and skips inputs that no program would make
    scrambles_memory: bool = False  # so that a read of unwritten memory differs for each input


@dataclass(frozen=True)
class Verdict:
    """What came of running a case on one input.

    "unsupported" means that the backend cannot run this case, and "unavailable" that it runs none.
    For those, `reason` says why. A failure has a `mismatch` and a `case`.
    """

    status: Literal["pass", "fail", "unsupported", "unavailable"]
    mismatch: Mismatch | None = None
    case: Case | None = None  # of a failure: pinned, with the values that failed
    reason: str = ""
    error: str = ""  # what tells this error or crash from others, if anything does
    is_refusal: bool = False  # unsupported by the backend's own word, and not for a limit of ours
    # What a failure returned. It may be large, so it is kept only where builds are compared.
    outputs: Sequence[Output] = field(default=(), compare=False, repr=False)
    is_stand_in: bool = False  # it passed, but not in the setting in which it was seen to fail
    # The calls that its worker had made before, in case the failure needs one of them.
    earlier: tuple[Case, ...] = field(default=(), compare=False, repr=False)
    fell_back: bool = field(default=False, compare=False)  # the backend handed it to the CPU

    @property
    def check(self) -> str | None:
        """The name of the check that failed, such as "values" or "crash", if one did."""
        return self.mismatch.check if self.mismatch else None

    @property
    def observed(self) -> str:
        """A digest of the wrong result. Empty if there is none, or it looks like stray memory."""
        if self.mismatch is None or self.check not in (*WRONG_RESULT, "dtype", "aliasing"):
            return ""
        if not (excerpt := self.mismatch.excerpt):
            return digest(self.mismatch.detail)
        seen = enumerate(zip(excerpt["observed"], excerpt["wrong"]), excerpt["start"])
        wrong = {at: float(value) for at, (value, is_wrong) in seen if is_wrong}
        if any(0 < abs(value) < 1e-20 or 1e10 < abs(value) < inf for value in wrong.values()):
            return ""
        return digest(*(f"{at}: {value:.3g}" for at, value in wrong.items()))

    @property
    def brief(self) -> str:
        """A few words for a table's cell, such as "pass" or "fail: values"."""
        if self.is_stand_in:
            return PASSES_ELSEWHERE
        return f"fail: {self.check}" if self.check else self.status

    def __str__(self) -> str:
        detail = self.mismatch or self.reason
        return f"{self.status}: {detail}" if detail else self.status


PASS = Verdict("pass")


def first_failure(verdicts: Sequence[Verdict]) -> Verdict | None:
    return next((verdict for verdict in verdicts if verdict.status == "fail"), None)
