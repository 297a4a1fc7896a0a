"""Turns one backend's failures into findings: explains each by a known fault, or minimizes it."""

from collections import Counter, deque
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from poolfuzz.cases.errors import Undefined
from poolfuzz.cases.features import Features
from poolfuzz.cases.operators import OPERATORS
from poolfuzz.findings.finding import Finding
from poolfuzz.fuzz.reduce.cure import cures
from poolfuzz.fuzz.reduce.fault import Fault
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.verdict import Trial, Verdict, first_failure
from poolfuzz.fuzz.triage.explain import Covered, Cure, New, Reduce, explain
from poolfuzz.fuzz.triage.failure import Failure, finding_from, minimal_finding

MOST_ALIKE = 4  # failures that wait for minimization and look the same
MOST_TO_RECHECK = 40  # failures that fit a known fault and wait to be tried without it
MOST_SIGHTINGS = 2000


@dataclass
class Conclusions:
    """What triage has settled since it was last asked."""

    findings: list[Finding] = field(default_factory=list)
    hits: list[tuple[str, str]] = field(default_factory=list)  # a finding's id, and an operator
    became: dict[str, str] = field(default_factory=dict)  # provisional id: finding's id
    unexplained: list[Verdict] = field(default_factory=list)  # failures that did not recur


class Triage:
    def __init__(self, runner: Runner, campaign: str = "") -> None:
        self.runner, self.campaign = runner, campaign
        self.known: dict[str, Finding] = {}
        self.conclusions = Conclusions()
        self._waiting: dict[str, list[Failure]] = {}
        self._to_recheck: deque[Failure] = deque(maxlen=MOST_TO_RECHECK)
        self._served: Counter[str] = Counter()
        self._current: Failure | None = None
        self._work: Iterator[object] | None = None
        self._reported: dict[str, Failure] = {}
        self._stuck: list[Failure] = []  # those on which poolfuzz itself failed
        self._turn = 0
        # When each kind of failure first came: the one that is minimized is the smallest instead.
        self._sightings: dict[tuple[str, Features], float] = {}

    @property
    def backlog(self) -> int:
        return sum(map(len, self._waiting.values())) + len(self._to_recheck) + bool(self._work)

    @property
    def is_minimizing(self) -> bool:
        return bool(self._work or self._waiting)

    @property
    def is_urgent(self) -> bool:
        """Until a hang is understood, every case like it costs a whole timeout.

        On a compiler so does each step towards understanding it, which would starve the search.
        """
        if not self.runner.target.pace.tells_hangs_early:
            return False
        failures = [self._current, *(group[0] for group in self._waiting.values())]
        return any(failure and failure.verdict.check == "hang" for failure in failures)

    def _needs_reducing(self, failure: Failure) -> bool:
        return isinstance(explain(failure, self.known.values()), Reduce)

    def add(self, failure: Failure) -> None:
        is_resumed = bool(failure.key)
        if not is_resumed:
            # Look-alikes of another night may have another cause, so they get another id.
            innermost = [transform.name for transform in failure.case.transforms[-1:]]
            found = finding_from(self.runner, failure.verdict)
            looks = (self.campaign, found.error, OPERATORS[found.op].role, *innermost)
            failure = replace(failure, key=found.family_id(*looks))
            if not self._needs_reducing(failure):
                self._to_recheck.append(failure)
                return
            if len(self._sightings) < MOST_SIGHTINGS:
                self._sightings.setdefault((failure.check, failure.features), failure.found_after)
        group = self._waiting.setdefault(failure.key, [])
        group.append(failure)
        group.sort(key=lambda each: (len(each.features), each.plan.work))
        del group[MOST_ALIKE:]

    def pending(self) -> dict[str, Finding | None]:
        """A stand-in for each group of failures that no known fault fits; None if unchanged."""
        groups = [[self._current] if self._current else [], *self._waiting.values(), self._stuck]
        chosen: dict[str, Failure] = {}
        for failure in (failure for group in groups for failure in group):
            if self._needs_reducing(failure):
                chosen.setdefault(failure.key, failure)
        before, self._reported = self._reported, chosen
        return {
            key: None if before.get(key) is failure else self._stand_in(failure)
            for key, failure in chosen.items()
        }

    def _stand_in(self, failure: Failure) -> Finding:
        made = finding_from(self.runner, failure.verdict)
        return replace(
            made, id=failure.key, minimized=False, found_after_seconds=failure.found_after
        )

    def step(self) -> None:
        """Does about one run's worth of the most useful work."""
        if self._work is None:
            self._current = self._next()
            self._work = self._examine(self._current)
        try:
            if next(self._work, None) is None:
                self._work = self._current = None
        except Exception:
            self._stuck += (
                [self._current] if self._current and len(self._stuck) < MOST_TO_RECHECK else []
            )
            self._work = self._current = None
            raise

    def _next(self) -> Failure:
        if not self._waiting:
            return self._to_recheck.pop()

        def priority(key: str) -> tuple[bool, float]:
            # Silent wrong results matter most, and they may explain errors too.
            check = self._waiting[key][0].check
            can_wait = (check == "hang") != self.runner.target.pace.tells_hangs_early
            return can_wait, self._served[key] + 2.5 * check.endswith("valid")

        key = min(self._waiting, key=priority)
        failure = self._waiting[key].pop(0)
        self._served[key] += 1
        if not self._waiting[key]:
            del self._waiting[key]
        return failure

    def _examine(self, first: Failure) -> Iterator[bool]:
        """Runs the experiments that `explain` asks for, until it has an answer."""
        failure: Failure | None = first
        while failure:
            match explain(failure, self.known.values()):
                case Cure(finding):
                    failure = yield from self._cure(failure, finding)
                case Reduce():
                    failure = yield from self._reduce(failure)
                case Covered(finding):
                    return self._credit(finding, first)
                case New(finding):
                    return self._announce(finding, first)

    def _cure(self, failure: Failure, finding: Finding) -> Generator[bool, None, Failure]:
        """What still fails without the finding's trigger is a failure of its own."""
        runner, verdicts = self.runner, list[Verdict]()
        options = cures(runner.backend, failure.plan, failure.features, finding)
        self._turn += 1  # where few can be afforded, each part of the trigger has its turn
        start = self._turn % max(len(options), 1)
        timeout = runner.short_timeout(3) if finding.check == "hang" else None
        for cured in (options[start:] + options[:start])[: runner.target.pace.cures]:
            with suppress(Undefined):
                verdicts += runner.attempt(Trial(cured.case, timeout=timeout, searching=True))
            yield True
        is_cured = any(verdict.status == "pass" for verdict in verdicts)
        failure = replace(failure, cured={**failure.cured, finding.id: is_cured})
        if other := first_failure(verdicts):
            if not is_cured:
                return replace(failure, verdict=other, earlier=runner.earlier)
            self.add(Failure(other, failure.found_after, earlier=runner.earlier))
        return failure

    def _reduce(self, failure: Failure) -> Generator[bool, None, Failure | None]:
        """Stops early at a case for which there is a cheaper experiment."""
        fault = Fault(self.runner, failure.verdict, failure.earlier)
        trial = fault.confirm()
        for _ in fault.minimize(trial) if trial else ():
            if trial and not trial.earlier and fault.best is not failure.verdict:
                self._current = failure = replace(failure, verdict=fault.best)
                if not self._needs_reducing(failure):
                    return failure
            yield True
        if fault.silent:
            self.add(Failure(fault.silent, failure.found_after))
        if (minimal := fault.minimal) is None:
            self.conclusions.unexplained.append(failure.verdict)
            return None
        return replace(
            failure, verdict=minimal.verdict, minimal=minimal_finding(self.runner, minimal)
        )

    def _announce(self, finding: Finding, failure: Failure) -> None:
        earlier = [when for kind, when in self._sightings.items() if finding.fits(*kind)]
        finding.found_after_seconds, finding.hits = min([failure.found_after, *earlier]), 0
        self.known[finding.id] = finding
        self.conclusions.findings.append(finding)
        self._credit(finding, failure)
        if finding.fits(failure.check, failure.features):  # it may hold a second fault
            self._to_recheck.append(failure)

    def _credit(self, finding: Finding, failure: Failure) -> None:
        op = _operator_at_fault(finding, failure)
        finding.ops = sorted({*finding.ops, op})
        self.conclusions.hits.append((finding.id, op))
        self.conclusions.became[failure.key] = finding.id


def _operator_at_fault(finding: Finding, failure: Failure) -> str:
    """One of the finding's own, or else the sibling that the reducer has turned into it."""
    own = [OPERATORS[step.op] for step in failure.case.steps]
    if listed := [op.name for op in own if op.name in (finding.op, *finding.ops)]:
        return listed[0]
    has_windows = bool(OPERATORS[finding.op].rank)
    alike = [op for op in own if bool(op.rank) == has_windows and op.role != "write"] or own
    return alike[0].name if len(alike) == 1 else finding.op
