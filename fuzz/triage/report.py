"""What a lane tells its campaign after each order."""

from dataclasses import dataclass, field

from poolfuzz.cases.model.case import Case
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.run import Tally
from poolfuzz.findings.support import Capability
from poolfuzz.findings.waiting import Waiting
from poolfuzz.fuzz.runtime.verdict import Verdict
from poolfuzz.fuzz.triage.recheck import Rechecked


@dataclass
class Conclusions:
    """What has been settled since the campaign last asked."""

    # Each new finding, alone in its cause. A base's come before those that inherit them.
    found: list[Cause] = field(default_factory=list)
    coined: set[str] = field(default_factory=set)  # the ids of those causes that nobody had named
    rechecked: dict[str, Rechecked] = field(default_factory=dict)  # by a stored finding's id
    hits: list[tuple[str, str]] = field(default_factory=list)  # a finding's id, and an operator
    became: dict[str, str] = field(default_factory=dict)  # provisional id: finding's id
    unexplained: list[Verdict] = field(default_factory=list)  # failures that did not recur

    def drain(self) -> "Conclusions":
        taken = Conclusions(**vars(self))
        vars(self).update(vars(Conclusions()))
        return taken


@dataclass
class Report:
    tally: Tally = field(default_factory=Tally)
    position: int = 0  # of the next program
    conclusions: Conclusions = field(default_factory=Conclusions)
    pending: dict[str, Finding | None] = field(default_factory=dict)  # None if it is unchanged
    queued: dict[str, Waiting] = field(default_factory=dict)  # since the last report
    settled: set[str] = field(default_factory=set)  # those that have left the queue
    is_minimizing: bool = False
    has_work: bool = False  # if only on failures that look like known ones
    has_rechecked: bool = False  # whether this order ended on such work
    cross_checks: dict[str, str] = field(default_factory=dict)
    passed_calls: list[Case] = field(default_factory=list)  # each of a kind that has passed
    lacking: set[Capability] = field(default_factory=set)  # of the programs that were unsupported
    losses: dict[str, Finding | None] = field(default_factory=dict)  # by the rechecks witness
    shares: int = 1
    is_first: bool = False  # of this lane in this process: it knows of no earlier failure
    is_lazy: bool = False  # it has had a first look, and is not yet ready for all programs
    problem: str = ""  # the lane cannot go on
    is_missing: bool = False  # the problem is that the backend is not installed
    has_nothing_to_draw: bool = False
