"""A finding, and the record of a campaign."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any, Literal, Self, get_args

from poolfuzz.cases.features import Features
from poolfuzz.cases.model import Case
from poolfuzz.cases.operators import OPERATORS
from poolfuzz.cases.parse import parse
from poolfuzz.cases.signature import essential, main_op
from poolfuzz.findings import identity

State = Literal["new", "known", "fixed", "regressed"]
ALARMING = ("new", "regressed")


@dataclass
class Finding:
    id: str
    backend: str
    check: str
    case: Case  # pinned, so that it replays exactly
    signature: tuple[str, ...]  # the essential features
    ops: list[str] = field(default_factory=list)  # the operators that have shown this fault
    device: str = "cpu"
    preload: str = ""  # the --preload file with which it was found
    state: State = "new"
    minimized: bool = True  # if not, the id is provisional and the next run finishes the job
    detail: str = ""  # one line: what was expected, and what came
    excerpt: dict[str, Any] = field(default_factory=dict)  # see Mismatch.excerpt
    diagnostics: str = ""  # the whole error, or a crash's output and the IR that went in
    error: str = ""  # what tells its error or crash from others
    earlier: tuple[Case, ...] = ()  # the calls that must come first, in the same process
    versions: dict[str, str] = field(default_factory=dict)
    failures: int = 1
    runs: int = 1
    hits: int = 1  # how many drawn failures it has explained, over all campaigns
    found_after_seconds: float = 0.0  # of search, in the campaign that found it
    first_seen: str = ""  # ISO times in UTC
    last_seen: str = ""  # when it last failed
    updated: str = ""  # when a campaign last set its state
    others: dict[str, str] = field(default_factory=dict)  # backend: "pass", "fail: <check>", ...
    note: str = ""
    link: str = ""

    @property
    def op(self) -> str:
        return main_op(self.case)

    @property
    def failure_rate(self) -> float:
        return self.failures / self.runs

    @property
    def repeats(self) -> int:
        """How often to try the case before taking it to pass."""
        return (
            1 if self.failures == self.runs else min(300, 20 * self.runs // max(self.failures, 1))
        )

    @property
    def essential(self) -> list[str]:
        return essential(self.case, self.signature)

    @property
    def title(self) -> str:
        said = identity.title(self.case, self.check, self.signature if self.minimized else ())
        return f"{said} after an earlier call" if self.earlier else said

    def family_id(self, *kind: str) -> str:
        """An id for all failures of this kind in the operator's family, whatever their features."""
        family = OPERATORS[self.op].family
        return identity.finding_id(self.backend, self.device, family, self.check, kind)

    def fits(self, check: str, features: Features) -> bool:
        """Whether a failure has all that this fault needs. It may still have another cause."""
        return (
            self.minimized
            and not self.earlier
            and features.issuperset(self.signature)
            and identity.may_explain(self.check, check, features)
            and any(f"with {op}" in features for op in (self.op, *self.ops))
        )

    def to_json(self) -> dict[str, Any]:
        data = {each.name: getattr(self, each.name) for each in fields(self)}
        derived = {n: getattr(self, n) for n in ("op", "title", "essential", "failure_rate")}
        cases = {"case": self.case.to_json(), "earlier": [call.to_json() for call in self.earlier]}
        return {**data, **derived, **cases, "signature": list(self.signature)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        given = {each.name: data[each.name] for each in fields(cls) if each.name in data}
        if given.get("state", "new") not in get_args(State):
            raise ValueError("its state is none that a finding can have")
        cases = {"case": parse(data["case"]), "earlier": tuple(map(parse, data.get("earlier", ())))}
        return cls(**{**given, **cases, "signature": tuple(data["signature"])})


@dataclass
class Tally:
    """What one backend did in one campaign."""

    status: str = "ran"  # or "unavailable"
    reason: str = ""  # why it was unavailable, or broke down
    versions: dict[str, str] = field(default_factory=dict)
    programs: int = 0
    comparisons: int = 0
    valid_programs: int = 0  # those compared that were valid: raising is always right for the rest
    unsupported: int = 0  # programs
    fallback: int = 0  # programs that the backend handed to the CPU
    excluded: int = 0  # programs left out by the known-fault file
    unexplained: int = 0  # failures that their case did not reproduce in a fresh worker
    unexplained_losses: int = 0  # the crashes and hangs among them
    last_unexplained: str = ""
    harness_errors: int = 0  # cases dropped for a fault in poolfuzz itself
    harness_error: str = ""  # the traceback of the last one
    seconds: float = 0.0  # of wall time spent searching
    host_cpu_seconds: float = 0.0  # of the search, outside the worker
    framework_cpu_seconds: float = 0.0
    ops: dict[str, dict[str, int]] = field(
        default_factory=dict
    )  # op: pass|fail|unsupported: programs
    features: dict[str, int] = field(default_factory=dict)  # feature: programs compared

    def add(self, other: "Tally") -> None:
        for each in fields(self):
            if each.type in (int, float):
                setattr(self, each.name, getattr(self, each.name) + getattr(other, each.name))
        for op, counts in other.ops.items():
            _add(self.ops.setdefault(op, {}), counts)
        _add(self.features, other.features)
        self.last_unexplained = other.last_unexplained or self.last_unexplained
        self.harness_error = other.harness_error or self.harness_error
        self.versions = other.versions or self.versions


def _add(totals: dict[str, int], counts: dict[str, int]) -> None:
    for key, count in counts.items():
        totals[key] = totals.get(key, 0) + count


@dataclass
class Run:
    id: str
    started: str  # ISO time in UTC
    seed: int
    device: str = "cpu"
    seconds: float = 0.0  # of search
    finished: bool = False  # false while it runs, and if it was interrupted or killed
    backends: dict[str, Tally] = field(default_factory=dict)
    exclusions: list[str] = field(default_factory=list)  # one line each
    problems: list[str] = field(default_factory=list)  # why the harness could not do its job

    @property
    def comparisons(self) -> int:
        return sum(tally.comparisons for tally in self.backends.values())

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        backends = {name: Tally(**tally) for name, tally in data["backends"].items()}
        return cls(**{**data, "backends": backends})
