"""What a lane tells its campaign after each task."""

from dataclasses import dataclass, field

from poolfuzz.cases.model.case import Case
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.location import Location
from poolfuzz.findings.run import Tally
from poolfuzz.findings.support import Capability
from poolfuzz.findings.waiting import Waiting
from poolfuzz.fuzz.runtime.verdict import Verdict
from poolfuzz.fuzz.triage.recheck import Rechecked


@dataclass
class Conclusions:
    """What the examiner has settled since the lane's last report."""

    # Each new finding, alone in its cause. A base's come before those that inherit them.
    found: list[Cause] = field(default_factory=list)
    coined: set[str] = field(default_factory=set)  # the ids of those causes that the lane made up
    rechecked: dict[str, Rechecked] = field(default_factory=dict)  # by a stored finding's id
    located: dict[str, Location] = field(default_factory=dict)  # by a finding's id
    hits: list[tuple[str, str]] = field(default_factory=list)  # a finding's id, and an operator
    became: dict[str, str] = field(default_factory=dict)  # provisional id: finding's id
    unexplained: list[Verdict] = field(default_factory=list)  # failures that did not recur

    def drain(self) -> "Conclusions":
        """Returns the contents, and empties this object in place, since examiners share it."""
        taken = Conclusions(**vars(self))
        vars(self).update(vars(Conclusions()))
        return taken


@dataclass
class Report:
    """The result of one task. It is pickled, to pass from the lane's process to the campaign."""

    tally: Tally = field(default_factory=Tally)
    position: int = 0  # of the next program
    conclusions: Conclusions = field(default_factory=Conclusions)
    pending: dict[str, Finding | None] = field(default_factory=dict)  # None if it is unchanged
    queued: dict[str, Waiting] = field(default_factory=dict)  # since the last report
    settled: set[str] = field(default_factory=set)  # those that have left the queue
    is_minimizing: bool = False  # it has failures left that may have a new cause
    has_work: bool = False  # it has any failures left, if only ones that look known
    worked_on_lookalike: bool = False  # its latest triage was of a failure that looked known
    # By the id of another backend's finding: the verdict on its case here, in brief.
    cross_checks: dict[str, str] = field(default_factory=dict)
    passed_calls: list[Case] = field(default_factory=list)  # one for each capability that passed
    lacking: set[Capability] = field(default_factory=set)  # of the programs that were unsupported
    # By the id of each passed call that was rechecked: a finding if its support is lost.
    losses: dict[str, Finding | None] = field(default_factory=dict)
    shares: int = 1  # the backend's weight when the campaign divides its time
    is_first: bool = False  # the lane has just started in this process, with an empty backlog
    is_lazy: bool = False  # it has had a first look, and is not yet ready for all programs
    problem: str = ""  # the lane cannot go on
    is_missing: bool = False  # the problem is that the backend is not installed
    has_nothing_to_draw: bool = False
