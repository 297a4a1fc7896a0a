"""The record of a campaign."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self

from poolfuzz.findings.finding import Finding
from poolfuzz.findings.identity import Priority
from poolfuzz.findings.lines import Lines

Ranges = dict[str, list[int]]  # by name: the least and the most, which may be past 64 bits
AXES = ("depth", "height", "width")
SIZES = ("batch", "channels", *AXES, "elements", "dimensions", "steps")
ARGUMENT = "argument "  # starts the name of any range that is not one of SIZES


@dataclass
class Tally:
    """What one backend did in one campaign."""

    status: str = "ran"  # or "unavailable", or "missing" from a merge
    reason: str = ""  # why it was unavailable, or broke down
    is_excused: bool = False  # nobody named it, and it is not installed or has nothing to run
    versions: dict[str, str] = field(default_factory=dict)
    programs: int = 0
    comparisons: int = 0
    valid_programs: int = 0  # those compared that were valid: raising is always right for the rest
    unsupported: int = 0  # programs
    fallback: int = 0  # programs that the backend handed to the CPU
    excluded: int = 0  # programs left out by the known-fault file
    too_large: int = 0  # programs left out since the backend would take too long over them
    shadowed: int = 0  # programs that failed as a known cause would, or were steered around one
    avoided: int = 0  # those of them that were not run at all
    waiting: int = 0  # failures in the store's queue, which look like a known or pending one
    unchecked: int = 0  # those for which the queue had no room
    unchecked_unmarked: int = 0  # those of them that no marked cause fits
    unexplained: int = 0  # failures that their case did not reproduce in a fresh worker
    unexplained_losses: int = 0  # the crashes and hangs among them
    unexplained_errors: int = 0  # the others among them, except for wrong results
    last_unexplained: str = ""
    harness_errors: int = 0  # cases dropped for a fault in poolfuzz itself
    harness_error: str = ""  # the traceback of the last one
    seconds: float = 0.0  # of wall time spent searching
    host_cpu_seconds: float = 0.0  # of the search, outside the worker
    framework_cpu_seconds: float = 0.0
    ops: dict[str, dict[str, int]] = field(default_factory=dict)  # op: outcome: calls with it
    features: dict[str, int] = field(default_factory=dict)  # feature: programs compared
    ranges: Ranges = field(default_factory=dict)  # of the valid calls that were compared
    invalid_ranges: Ranges = field(default_factory=dict)
    families: list[str] = field(default_factory=list)  # of the operators that it was to search
    lines: Lines | None = None  # of its pooling code, if that is Python and is watched

    @property
    def masked_share(self) -> float:
        """The share of the search in which a known cause could have hidden another."""
        return self.shadowed / max(self.programs + self.avoided, 1)

    def add(self, other: "Tally") -> None:
        """Adds a later tally to this one. Counts are summed, and the later texts replace these."""
        for each in fields(self):
            if each.type in (int, float):
                setattr(self, each.name, getattr(self, each.name) + getattr(other, each.name))
        for op, counts in other.ops.items():
            _add(self.ops.setdefault(op, {}), counts)
        _add(self.features, other.features)
        unite(self.ranges, other.ranges)
        unite(self.invalid_ranges, other.invalid_ranges)
        self.families = other.families or self.families
        self.last_unexplained = other.last_unexplained or self.last_unexplained
        self.harness_error = other.harness_error or self.harness_error
        self.versions = other.versions or self.versions
        if other.lines:
            self.add_lines(other.lines)

    def add_lines(self, lines: Lines) -> None:
        self.lines = self.lines.then(lines) if self.lines else lines

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        tally = cls(**data)
        if data.get("lines") is not None:
            tally.lines = Lines.from_json(data["lines"])
        return tally


def _add(totals: dict[str, int], counts: dict[str, int]) -> None:
    for key, count in counts.items():
        totals[key] = totals.get(key, 0) + count


def widen(ranges: Ranges, name: str, number: int) -> None:
    """Extends the range `name`, in place, to include the number."""
    if (ends := ranges.get(name)) is None:
        ranges[name] = [number, number]
    elif number < ends[0]:
        ends[0] = number
    elif number > ends[1]:
        ends[1] = number


def unite(ranges: Ranges, other: Ranges) -> None:
    """Extends `ranges`, in place, to include all of `other`."""
    for name, ends in other.items():
        for end in ends:
            widen(ranges, name, end)


@dataclass
class Run:
    """One campaign, as the store keeps it."""

    id: str
    started: str  # ISO time in UTC
    seed: int
    device: str = "cpu"
    seconds: float = 0.0  # of search
    finished: bool = False  # false while it runs, and if it was interrupted or killed
    backends: dict[str, Tally] = field(default_factory=dict)
    exclusions: list[str] = field(default_factory=list)  # one line each
    fail_on: Priority = "low"  # the lowest priority that makes its status wrong
    notices: list[str] = field(default_factory=list)  # what a reader should know, one line each
    problems: list[str] = field(default_factory=list)  # why the harness could not do its job
    fixed: list[str] | None = None  # the ids of its backends' findings that were fixed at its end

    def answers_for(self, backend: str) -> bool:
        """Returns whether the backend's findings count for this run's status.

        They do even if the backend failed to start, unless it is excused.
        """
        return backend in self.backends and not self.backends[backend].is_excused

    def covers(self, finding: Finding) -> bool:
        """Returns whether the finding is on this run's device, and a backend it answers for."""
        return finding.device == self.device and self.answers_for(finding.backend)

    @property
    def comparisons(self) -> int:
        return sum(tally.comparisons for tally in self.backends.values())

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        backends = {name: Tally.from_json(tally) for name, tally in data["backends"].items()}
        return cls(**{**data, "backends": backends})
