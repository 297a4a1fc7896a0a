"""Turns one backend's failures into findings: explains each by a known fault, or minimizes it."""

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from poolfuzz.cases.errors import Undefined
from poolfuzz.cases.features import Features, features
from poolfuzz.cases.operators import OPERATORS
from poolfuzz.cases.plan import Plan
from poolfuzz.cases.signature import main_op, signature
from poolfuzz.findings import identity
from poolfuzz.findings.finding import Finding
from poolfuzz.fuzz.reduce.cure import cures
from poolfuzz.fuzz.reduce.minimizer import RUNS, Minimizer, error_kind, measure, short_timeout
from poolfuzz.fuzz.runtime.runner import Runner, Verdict, first_failure

MOST_ALIKE = 4  # failures that wait for minimization and look the same
MOST_TO_RECHECK = 40  # failures that fit a known fault and wait to be tried without it
MOST_SIGHTINGS = 2000


@dataclass
class Failure:
    verdict: Verdict
    found_after: float
    key: str = ""  # the provisional id, which failures that look alike share
    features: Features = frozenset()
    size: int = 0


@dataclass
class Conclusions:
    """What triage has settled since it was last asked."""

    findings: list[Finding] = field(default_factory=list)
    hits: list[tuple[str, str]] = field(default_factory=list)  # a finding's id, and an operator
    became: dict[str, str] = field(default_factory=dict)  # provisional id: finding's id
    unexplained: list[Verdict] = field(default_factory=list)  # failures that did not recur


def finding_from(runner: Runner, verdict: Verdict, signature: tuple[str, ...] = ()) -> Finding:
    case, mismatch = verdict.case, verdict.mismatch
    assert case and mismatch
    name, device, op = runner.backend.name, runner.launch.device, main_op(case)
    return Finding(
        identity.finding_id(name, device, op, mismatch.check, signature),
        name,
        mismatch.check,
        case,
        signature,
        ops=[op],
        device=device,
        preload=runner.launch.preload or "",
        detail=mismatch.detail,
        excerpt=mismatch.excerpt,
        diagnostics=mismatch.diagnostics,
        versions=runner.worker.versions,
    )


def conclude(minimizer: Minimizer) -> Finding | None:
    """The finding for a finished minimization, unless its case has stopped failing."""
    runner, case = minimizer.runner, minimizer.result()
    runner.worker.stop()
    verdict, failures, runs = measure(runner, replace(minimizer.best, case=case))
    if minimizer.repeats > 1 and failures in (0, runs):  # ten runs say little of a flaky failure
        verdict, more, extra = measure(runner, replace(minimizer.best, case=case), 4 * RUNS)
        failures, runs = failures + more, runs + extra
    if verdict is None:
        return None
    found = finding_from(runner, verdict, signature(case, minimizer.needed))
    return replace(found, failures=failures, runs=runs)


def confirm(runner: Runner, failure: Verdict) -> tuple[Verdict | None, float]:
    """The failure again, if it comes again, and how often."""
    verdict, failures, runs = measure(runner, failure, 1 if failure.check == "hang" else 2)
    if failures < runs or (not runner.backend.compiles and failure.check != "hang"):
        verdict, failures, runs = measure(runner, failure, 3 * RUNS if failures < runs else RUNS)
    return verdict, failures / runs


def minimizers(
    runner: Runner, failure: Verdict, rate: float, *, strict: bool = False
) -> Iterator[Minimizer]:
    """To try in turn, until one's result fails in a fresh worker too.

    A compiler's cache can make one attempt answer for another. In the second, none shares a worker.
    """
    for isolated in (False, True):
        yield Minimizer(runner, failure, rate=rate, strict=strict, isolated=isolated)


class Triage:
    def __init__(self, runner: Runner, campaign: str = "") -> None:
        self.runner, self.campaign = runner, campaign
        self.known: dict[str, Finding] = {}
        self.conclusions = Conclusions()
        self._waiting: dict[str, list[Failure]] = {}
        self._to_recheck: deque[Failure] = deque(maxlen=MOST_TO_RECHECK)
        self._served: dict[str, int] = {}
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
        if self.runner.backend.compiles:
            return False
        failures = [self._current, *(group[0] for group in self._waiting.values())]
        return any(failure and failure.verdict.check == "hang" for failure in failures)

    def fitting(self, check: str, has: Features) -> Finding | None:
        found = [finding for finding in self.known.values() if finding.fits(check, has)]
        return max(
            found,
            key=lambda finding: (finding.check == check, len(finding.signature)),
            default=None,
        )

    def _described(self, failure: Failure) -> Failure:
        case, mismatch = failure.verdict.case, failure.verdict.mismatch
        assert case and mismatch
        plan = Plan(case)
        operator = OPERATORS[main_op(case)]
        kind = error_kind(mismatch.detail) if mismatch.check.endswith("valid") else ""
        # Look-alikes of another night may have another cause, so they get another id.
        looks = [self.campaign, kind, operator.role, *{t.name for t in case.transforms[-1:]}]
        runner = self.runner
        key = identity.finding_id(
            runner.backend.name, runner.launch.device, operator.family, mismatch.check, looks
        )
        return replace(failure, key=failure.key or key, features=features(plan), size=plan.work)

    def add(self, failure: Failure, *, resumed: bool = False) -> None:
        failure = self._described(failure)
        finding = self.fitting(failure.verdict.check or "", failure.features)
        if finding and not resumed:
            self._hit(finding, failure)
            self._to_recheck.append(failure)
            return
        if not resumed and len(self._sightings) < MOST_SIGHTINGS:
            kind = (failure.verdict.check or "", failure.features)
            self._sightings.setdefault(kind, failure.found_after)
        group = self._waiting.setdefault(failure.key, [])
        group.append(failure)
        group.sort(key=lambda each: (len(each.features), each.size))
        del group[MOST_ALIKE:]

    def pending(self) -> dict[str, Finding | None]:
        """A stand-in for each group of failures that no known fault fits; None if unchanged."""
        groups = [[self._current] if self._current else [], *self._waiting.values(), self._stuck]
        chosen: dict[str, Failure] = {}
        for failure in (failure for group in groups for failure in group):
            if not self.fitting(failure.verdict.check or "", failure.features):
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
            check = self._waiting[key][0].verdict.check or ""
            can_wait = (check == "hang") == self.runner.backend.compiles
            return can_wait, self._served.get(key, 0) + 2.5 * check.endswith("valid")

        key = min(self._waiting, key=priority)
        failure = self._waiting[key].pop(0)
        self._served[key] = self._served.get(key, 0) + 1
        if not self._waiting[key]:
            del self._waiting[key]
        return failure

    def _hit(self, finding: Finding, failure: Failure) -> None:
        assert failure.verdict.case
        own = [step.op for step in failure.verdict.case.steps]
        op = next((op for op in (finding.op, *finding.ops) if op in own), None)
        if op is None:  # a sibling, which the minimizer has turned into the finding's operator
            role = OPERATORS[finding.op].rank > 0
            alike = [
                op
                for op in own
                if (OPERATORS[op].rank > 0) == role and OPERATORS[op].role != "write"
            ] or own
            op = alike[0] if len(alike) == 1 else finding.op
            finding.ops = sorted({*finding.ops, op})
        self.conclusions.hits.append((finding.id, op))
        self.conclusions.became[failure.key] = finding.id

    def _recheck(self, failure: Failure, finding: Finding) -> Iterator[bool]:
        """If the case still fails without the known cause, that is a failure of its own."""
        assert failure.verdict.case
        options = cures(self.runner.backend, Plan(failure.verdict.case), failure.features, finding)
        if self.runner.backend.compiles and options:  # one compilation, for each cause in turn
            self._turn += 1
            options = [options[self._turn % len(options)]]
        timeout = short_timeout(self.runner, 3) if finding.check == "hang" else None
        for cured in options:
            with suppress(Undefined):
                given = [[tensor.values for tensor in cured.tensors]]
                if other := first_failure(
                    self.runner.run(cured, given, searching=True, timeout=timeout)
                ):
                    self.add(Failure(other, failure.found_after))
            yield True

    def _minimize(
        self, failure: Failure, minimizer: Minimizer
    ) -> Generator[bool, None, Finding | None]:
        for improved in minimizer.run():
            if improved:
                self._current = replace(
                    failure, verdict=minimizer.best, features=minimizer.features
                )
                if finding := self.fitting(minimizer.best.check or "", minimizer.features):
                    yield from self._recheck(self._current, finding)
                    return finding
            yield True
        if minimizer.silent:
            self.add(Failure(minimizer.silent, failure.found_after))
        if finding := conclude(minimizer):
            earlier = [when for kind, when in self._sightings.items() if finding.fits(*kind)]
            finding.found_after_seconds, finding.hits = min([failure.found_after, *earlier]), 0
            self.known.setdefault(finding.id, finding)
            self.conclusions.findings.append(finding)
        return finding

    def _examine(self, failure: Failure) -> Iterator[bool]:
        runner = self.runner
        if finding := self.fitting(failure.verdict.check or "", failure.features):
            self.conclusions.became[failure.key] = finding.id
            yield from self._recheck(failure, finding)
            return
        runner.worker.stop()  # what an earlier case left behind must not be blamed on this one
        verdict, rate = confirm(runner, failure.verdict)
        yield True
        for minimizer in minimizers(runner, verdict, rate) if verdict else ():
            if finding := (yield from self._minimize(failure, minimizer)):
                break
        if finding is None:
            self.conclusions.unexplained.append(failure.verdict)
            return
        self._hit(finding, failure)
        if finding.fits(failure.verdict.check or "", failure.features):
            self._to_recheck.append(failure)
