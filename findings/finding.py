"""A finding is one sighting of a cause: one backend, one smallest case."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Literal, Self, get_args

from poolfuzz.cases.common_features import LARGE, SIZES
from poolfuzz.cases.features import Features, features
from poolfuzz.cases.model import Case
from poolfuzz.cases.operators import OPERATORS
from poolfuzz.cases.parse import parse
from poolfuzz.cases.plan import Plan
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
    reproduced: bool = True  # if not, the case is as it was seen, and has not failed again
    is_changed: bool = False  # its case now fails in another way, so it explains nothing
    cause: str = ""  # if empty, it is the first finding of its cause: see cause_id
    root: str = ""  # the backend at fault, which this one may build on; empty until it is known
    owner: str = ""  # the distribution whose tracker should get the report
    detail: str = ""  # one line: what was expected, and what came
    excerpt: dict[str, Any] = field(default_factory=dict)  # see Mismatch.excerpt
    diagnostics: str = ""  # the whole error, or a crash's output and the IR that went in
    error: str = ""  # what tells its error or crash from others
    observed: str = ""  # a digest of its wrong result, if that is the same every time
    earlier: tuple[Case, ...] = ()  # the calls that must come first, in the same process
    versions: dict[str, str] = field(default_factory=dict)
    platform: str = ""  # the worker's Python and operating system
    python: str = ""  # the worker's interpreter, which names its environment
    code: str = ""  # of an unsteady fault: a digest of the code with which it last failed
    failures: int = 1
    runs: int = 1
    hits: int = 1  # how many drawn failures it has explained, over all campaigns
    found_after_seconds: float = 0.0  # of search, in the campaign that found it
    first_seen: str = ""  # ISO times in UTC
    last_seen: str = ""  # when it last failed
    updated: str = ""  # when a campaign last set its state
    judged: str = ""  # when a person last marked, merged or split its cause
    others: dict[str, str] = field(default_factory=dict)  # backend: "pass", "fail: <check>", ...
    note: str = ""
    link: str = ""
    verdict: str = ""  # one of cause.VERDICTS, once a person has given it
    is_listed: bool = False  # in a known-fault file
    is_imported: bool = False  # it came into the store from such a file, and was no discovery

    @property
    def op(self) -> str:
        return main_op(self.case)

    @property
    def failure_rate(self) -> float:
        return self.failures / self.runs

    @property
    def repeats(self) -> int:
        """How often to try the case before taking it to pass."""
        if self.failures == self.runs:
            return 1
        return min(300, 20 * self.runs // max(self.failures, 1))

    @property
    def is_unsteady(self) -> bool:
        """Whether its case may pass by luck: it crashes, is flaky, or reads stray memory."""
        # Without a root it is from before results had digests, and nothing is known of that.
        has_stray_result = self.check in identity.WRONG_RESULT and self.root and not self.observed
        return self.check == "crash" or self.failures < self.runs or bool(has_stray_result)

    def is_same_result(self, other: "Finding") -> bool:
        """Whether two accounts of it have one wrong result. An unknown one is no difference."""
        return self.observed == other.observed or not (self.observed and other.observed)

    @property
    def essential(self) -> list[str]:
        return essential(self.case, self.signature)

    @cached_property
    def features(self) -> Features:
        return features(Plan(self.case))

    @property
    def is_sure(self) -> bool:
        """Whether its case is known to fail in a fresh worker."""
        return self.minimized and self.reproduced

    @property
    def is_reduced(self) -> bool:
        """Whether the signature says what the fault needs."""
        return self.is_sure and not self.earlier

    @property
    def title(self) -> str:
        said = identity.title(self.case, self.check, self.signature if self.minimized else ())
        if not self.reproduced:
            return f"{said} (not reproduced)"
        return f"{said} after an earlier call" if self.earlier else said

    @property
    def priority(self) -> identity.Priority:
        return identity.priority(self.case, self.check, self.features)

    @property
    def kind(self) -> str:
        return identity.kind(self.case, self.check, self.signature, self.error)

    @property
    def cause_id(self) -> str:
        if self.cause or not self.minimized:
            return self.cause
        if not self.kind:
            return identity.digest("cause", self.id)
        # An error that ordinary use meets is news, even if odd input was known to raise it.
        where = (self.backend, self.device.partition(":")[0])
        return identity.digest("cause", *where, self.kind, str(self.priority == "high"))

    @property
    def owner_name(self) -> str:
        """Before there were causes, only the first of the versions named the owner."""
        return self.owner or next(iter(self.versions), self.backend)

    def in_cause_of(self, other: "Finding") -> "Finding":
        root = other.root or other.backend
        return replace(self, cause=other.cause_id, root=root, owner=other.owner_name)

    def at_root(self) -> "Finding":
        """The same failure on the backend that is at fault, where it was seen too."""
        if self.root in ("", self.backend):
            return self
        others = {**self.others, self.backend: f"fail: {self.check}"}
        others.pop(self.root, None)
        return replace(self, backend=self.root, cause=self.cause_id, others=others)

    def family_id(self, *kind: str) -> str:
        """An id for all failures of this kind in the operator's family, whatever their features."""
        family = OPERATORS[self.op].family
        return identity.finding_id(self.backend, self.device, family, self.check, kind)

    def fits(self, check: str, features: Features) -> bool:
        """Whether a failure has all that this fault needs. It may still have another cause."""
        return (
            self.is_reduced
            and (features.issuperset(self.signature) or self._fits_but_for_shape(features))
            and identity.may_explain(self.check, check, features)
            and any(f"with {op}" in features for op in (self.op, *self.ops))
        )

    def _fits_but_for_shape(self, features: Features) -> bool:
        """If even its smallest case is large, which of the dimensions are is an accident."""
        if LARGE.words not in features or SIZES.isdisjoint(self.signature):
            return False
        rest = set(self.signature) - SIZES
        return rest <= features and not identity.is_wide(rest) and LARGE.words in self.features

    def to_json(self) -> dict[str, Any]:
        data = {each.name: getattr(self, each.name) for each in fields(self)}
        names = ("op", "title", "essential", "failure_rate", "priority")
        derived = {name: getattr(self, name) for name in names} | {"cause": self.cause_id}
        cases = {"case": self.case.to_json(), "earlier": [call.to_json() for call in self.earlier]}
        return {**data, **derived, **cases, "signature": list(self.signature)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        given = {each.name: data[each.name] for each in fields(cls) if each.name in data}
        if given.get("state", "new") not in get_args(State):
            raise ValueError("its state is none that a finding can have")
        if _is_known_by_time_alone(data):
            given["state"] = "new"
        cases = {"case": parse(data["case"]), "earlier": tuple(map(parse, data.get("earlier", ())))}
        return cls(**{**given, **cases, "signature": tuple(data["signature"])})


def _is_known_by_time_alone(data: dict[str, Any]) -> bool:
    """Releases that wrote no `judged` called a finding known once a second run had seen it."""
    was_marked = any(data.get(name) for name in ("is_listed", "note", "link", "verdict"))
    return data.get("state") == "known" and "judged" not in data and not was_marked
