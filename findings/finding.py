"""A finding is one sighting of a cause: one backend, one smallest case."""

from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

from poolfuzz.cases.features.common import LARGE_TENSOR, SIZES
from poolfuzz.cases.features.extract import Features, features
from poolfuzz.cases.features.signature import essential, main_op
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.parsing import parse
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.table import OPERATORS
from poolfuzz.findings import identity
from poolfuzz.findings.evidence import Evidence
from poolfuzz.findings.location import Location


@dataclass(frozen=True)
class History:
    """What runs have seen of a finding since it was made. Times are ISO, in UTC."""

    hits: int = 1  # how many drawn failures it has explained, over all campaigns
    ops: tuple[str, ...] = ()  # the operators of those failures
    others: dict[str, str] = field(default_factory=dict)  # backend: "pass", "fail: <check>", ...
    last_seen: str = ""  # when it last failed
    updated: str = ""  # when a run last replayed or found it
    is_fixed: bool = False  # its case passes
    is_changed: bool = False  # its case now fails in another way, so it explains nothing
    code: str = ""  # of an unsteady fault: a digest of the code with which it last failed

    @property
    def is_refuted(self) -> bool:
        """Whether the case no longer fails as the finding says, so that it explains nothing."""
        return self.is_fixed or self.is_changed


@dataclass(frozen=True)
class Finding:
    """One case that fails on one backend, with how, where and when it failed.

    Its state, its owner and what people have said of it belong to its `Cause`.
    """

    id: str
    backend: str
    check: str
    case: Case  # pinned, so that it replays exactly
    signature: tuple[str, ...]  # the essential features
    evidence: Evidence
    device: str = "cpu"
    earlier: tuple[Case, ...] = ()  # the calls that must come first, in the same process
    minimized: bool = True  # if not, it is pending: it has a provisional id, and no cause
    reproduced: bool = True  # if not, the case is as it was seen, and has not failed again

    # How it failed.
    detail: str = ""  # one line: what was expected, and what came
    excerpt: dict[str, Any] = field(default_factory=dict)  # see Mismatch.excerpt
    diagnostics: str = ""  # the whole error, or a crash's output and the IR that went in
    error: str = ""  # what tells its error or crash from others
    observed: str = ""  # a digest of its wrong result, if that is the same every time
    failures: int = 1  # how many of `runs` failed, when its reliability was measured
    runs: int = 1
    location: Location | None = None  # in the code of its cause's owner; None until it is sought

    # Where and when.
    versions: dict[str, str] = field(default_factory=dict)
    platform: str = ""  # the worker's Python and operating system
    python: str = ""  # the worker's interpreter, which names its environment
    preload: str = ""  # the --preload file
    source: str = ""  # the --source folder
    function: dict[str, Any] = field(default_factory=dict)  # of --kernel; see Kernel.to_json
    found_after_seconds: float = 0.0  # of search, in the campaign that found it
    first_seen: str = ""
    is_imported: bool = False  # it came into the store from a known-fault file: no discovery

    history: History = field(default_factory=History)

    def with_history(self, **changes: Any) -> Self:
        return replace(self, history=replace(self.history, **changes))

    @property
    def op(self) -> str:
        return main_op(self.case)

    @property
    def ops(self) -> list[str]:
        """The operators that have shown this fault."""
        return sorted({self.op, *self.history.ops})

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
        has_stray_result = self.check in identity.WRONG_RESULT and not self.observed
        return self.check == "crash" or self.failures < self.runs or has_stray_result

    def is_same_result(self, other: "Finding") -> bool:
        """Returns whether the two have the same wrong result. True if either has none recorded."""
        return self.observed == other.observed or not (self.observed and other.observed)

    @property
    def essential(self) -> list[str]:
        """Its essential features, as they are shown to people."""
        return essential(self.case, self.signature)

    @cached_property
    def features(self) -> Features:
        """All the features of its case, whether the fault needs them or not."""
        return features(Plan(self.case))

    @property
    def is_only_listed(self) -> bool:
        """Whether a known-fault file is all that tells of it, so that nothing was counted."""
        return self.is_imported and not self.history.last_seen

    @property
    def is_sure(self) -> bool:
        """Whether it is minimized, and its case is known to fail in a fresh worker."""
        return self.minimized and self.reproduced

    @property
    def is_reduced(self) -> bool:
        """Whether the signature says what the fault needs."""
        return self.is_sure and not self.earlier

    @property
    def title(self) -> str:
        title = identity.title(self.case, self.check, self.signature if self.minimized else ())
        if not self.reproduced:
            return f"{title} (not reproduced)"
        return f"{title} after an earlier call" if self.earlier else title

    @property
    def priority(self) -> identity.Priority:
        return identity.priority(self.case, self.check, self.features)

    def fits(self, check: str, features: Features) -> bool:
        """Returns whether a failure of `check` with these features has all that this fault needs.

        It must also call one of the finding's operators. It may still have another cause.
        """
        return (
            self.is_reduced
            and (features.issuperset(self.signature) or self._fits_but_for_shape(features))
            and identity.may_explain(self.check, check, features)
            and not self.calls.isdisjoint(features)
        )

    @cached_property
    def calls(self) -> Features:
        """The features, such as "with max_pool2d", of the operators that can show this fault.

        Those are its own operators and their module forms, and for a fault of a derivative also
        their backward operators.
        """
        functions = {OPERATORS[op].forward.name for op in self.ops}
        of_gradient = "derivative" in self.signature
        return frozenset(
            f"with {name}"
            for name, operator in OPERATORS.items()
            if operator.forward.name in functions
            if name in self.ops or of_gradient or not operator.is_backward
        )

    def _fits_but_for_shape(self, features: Features) -> bool:
        """Returns whether a large failure has all that this large finding needs, apart from sizes.

        If even the smallest failing case is large, it is an accident which of its dimensions are.
        """
        if LARGE_TENSOR.words not in features or SIZES.isdisjoint(self.signature):
            return False
        rest = set(self.signature) - SIZES
        return (
            rest <= features and not identity.is_wide(rest) and LARGE_TENSOR.words in self.features
        )

    def to_record(self) -> dict[str, Any]:
        """Returns the finding as the store keeps it. `from_record` reads that back."""
        return {each.name: getattr(self, each.name) for each in fields(self)} | {
            "case": self.case.to_json(),
            "earlier": [call.to_json() for call in self.earlier],
            "signature": list(self.signature),
            "evidence": asdict(self.evidence),
            "location": asdict(self.location) if self.location else None,
            "history": asdict(self.history),
        }

    @classmethod
    def from_record(cls, data: dict[str, Any]) -> Self:
        given = {each.name: data[each.name] for each in fields(cls) if each.name in data}
        history = data["history"] | {"ops": tuple(data["history"]["ops"])}
        parts: dict[str, Any] = {
            "case": parse(data["case"]),
            "earlier": tuple(map(parse, data["earlier"])),
            "signature": tuple(data["signature"]),
            "evidence": Evidence(**data["evidence"]),
            "location": Location(**data["location"]) if data.get("location") else None,
            "history": History(**history),
        }
        return cls(**given | parts)

    def to_json(self) -> dict[str, Any]:
        """Returns what `--json` prints for a pending finding. `Cause.findings_json` adds to it."""
        record = self.to_record()
        nested: dict[str, Any] = record.pop("history") | record.pop("evidence")
        names = ("op", "ops", "title", "essential", "failure_rate", "priority")
        derived = {name: getattr(self, name) for name in names}
        location = self.location or Location()
        derived |= {"location": location.summary, "traceback": location.traceback}
        return record | nested | derived | {"state": "new", "cause": ""}
