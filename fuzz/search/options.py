"""What a campaign is asked to do."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from poolfuzz.findings.cause import Cause
from poolfuzz.findings.identity import Priority
from poolfuzz.findings.review.known import Known
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.strategies.space import Space


@dataclass(frozen=True)
class Options:
    """What a campaign is asked to do. The search ends with `seconds` or with `cases`."""

    targets: tuple[Target, ...]  # all on one device
    store: Path
    seed: int
    required: bool = True  # whether a backend that is not installed is a problem
    space: Space = field(default_factory=Space)
    known: Known = field(default_factory=Known)
    seconds: float | None = None  # of search
    cases: int | None = None  # programs for each backend; with it, the search is not adaptive
    minimize_seconds: float | None = None  # after the search; by default about as long again
    jobs: int | None = None  # lanes at work at one time; by default one for each core
    scheduler: str | None = None  # the address of a Dask scheduler
    fail_on: Priority = "low"
    has_deadline: bool = True  # with `seconds`; if not, all replays are done however long they take
    # Whether the caller may yet excuse a red cause, which must then not end triage early.
    may_excuse: Callable[[Cause], bool] = lambda cause: False
