"""What a lane tells its campaign after each order."""

from dataclasses import dataclass, field

from poolfuzz.cases.model import Case
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.run import Tally
from poolfuzz.findings.support import Kind
from poolfuzz.findings.waiting import Waiting
from poolfuzz.fuzz.runtime.verdict import Verdict
from poolfuzz.fuzz.triage.examiner import Conclusions


@dataclass(frozen=True)
class Rechecked:
    """What came of replaying a stored finding."""

    verdict: Verdict
    is_changed: bool = False  # its case fails in another way
    is_cured: bool = False  # it has passed all that a fix must; a bare pass says less
    lucky_passes: int = 0  # fresh workers in which it passed, before one in which it failed
    code: str = ""  # see Finding.code


@dataclass
class Report:
    tally: Tally = field(default_factory=Tally)
    position: int = 0  # of the next program
    conclusions: Conclusions = field(default_factory=Conclusions)
    pending: dict[str, Finding | None] = field(default_factory=dict)
    queued: dict[str, Waiting] = field(default_factory=dict)  # since the last report
    settled: set[str] = field(default_factory=set)  # those that have left the queue
    is_minimizing: bool = False
    has_work: bool = False  # if only on failures that look like known ones
    has_rechecked: bool = False  # whether this order ended on such work
    stored: dict[str, Rechecked] = field(default_factory=dict)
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
