"""What a lane tells its campaign after each order."""

from dataclasses import dataclass, field

from poolfuzz.cases.model import Case
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.run import Tally
from poolfuzz.findings.support import Kind
from poolfuzz.fuzz.runtime.verdict import Verdict
from poolfuzz.fuzz.triage.examiner import Conclusions


@dataclass
class Report:
    tally: Tally = field(default_factory=Tally)
    position: int = 0  # of the next program
    conclusions: Conclusions = field(default_factory=Conclusions)
    pending: dict[str, Finding | None] = field(default_factory=dict)
    queued: dict[str, Case] = field(default_factory=dict)  # since the last report
    settled: set[str] = field(default_factory=set)  # those that have left the queue
    is_minimizing: bool = False
    has_work: bool = False  # if only on failures that look like known ones
    has_rechecked: bool = False  # whether this order ended on such work
    stored: dict[str, Verdict] = field(default_factory=dict)
    changed: set[str] = field(default_factory=set)  # the stored ones that fail in another way
    foreign: dict[str, str] = field(default_factory=dict)
    witnesses: list[Case] = field(default_factory=list)  # each of a kind that has passed
    lacking: set[Kind] = field(default_factory=set)  # of the programs that were unsupported
    losses: dict[str, Finding | None] = field(default_factory=dict)  # by the doubted witness
    shares: int = 1
    platform: str = ""
    python: str = ""
    preload: str | None = None  # "" if there is none, and None if that is not told
    is_first: bool = False  # of this lane in this process: it knows of no earlier failure
    is_cold: bool = False  # it has had a first look, and is not yet ready for all programs
    problem: str = ""  # the lane cannot go on
    is_missing: bool = False  # the problem is that the backend is not installed
    has_nothing_to_draw: bool = False
