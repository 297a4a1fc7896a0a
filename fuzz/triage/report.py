"""What a lane tells its campaign after each order."""

from dataclasses import dataclass, field

from poolfuzz.findings.finding import Finding
from poolfuzz.findings.run import Tally
from poolfuzz.fuzz.runtime.verdict import Verdict
from poolfuzz.fuzz.triage.triage import Conclusions


@dataclass
class Report:
    tally: Tally = field(default_factory=Tally)
    position: int = 0  # of the next program
    conclusions: Conclusions = field(default_factory=Conclusions)
    pending: dict[str, Finding | None] = field(default_factory=dict)
    backlog: int = 0
    stored: dict[str, Verdict] = field(default_factory=dict)
    foreign: dict[str, str] = field(default_factory=dict)
    shares: int = 1
    is_first: bool = False  # of this lane in this process: it knows of no earlier failure
    problem: str = ""  # the lane cannot go on
    is_missing: bool = False  # the problem is that the backend is not installed
    has_nothing_to_draw: bool = False
