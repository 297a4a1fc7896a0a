"""Runs the experiments that `explain` asks for, on a target and on those that it builds on."""

import time
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TypeVar, cast

from poolfuzz.backends.registry import Unavailable
from poolfuzz.cases.errors import Undefined
from poolfuzz.cases.operators import OPERATORS
from poolfuzz.cases.plan import Plan
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.identity import WRONG_RESULT
from poolfuzz.fuzz.reduce.cure import cures
from poolfuzz.fuzz.reduce.fault import Fault
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.verdict import Trial, Verdict, first_failure
from poolfuzz.fuzz.triage.explain import Covered, Cure, New, Reduce, explain
from poolfuzz.fuzz.triage.failure import (
    Failure,
    afresh,
    fails_like,
    finding_from,
    minimal_finding,
    unreproduced_finding,
)

IDLE_SECONDS = 60.0  # after which a base's worker gives its memory back
T = TypeVar("T")
Work = Generator[None, None, T]  # yields after each run


@dataclass
class Conclusions:
    """What has been settled since the campaign last asked."""

    findings: list[Finding] = field(default_factory=list)  # a base's come before their heirs
    regrouped: list[Finding] = field(default_factory=list)  # stored without a cause, now with one
    hits: list[tuple[str, str]] = field(default_factory=list)  # a finding's id, and an operator
    became: dict[str, str] = field(default_factory=dict)  # provisional id: finding's id
    unexplained: list[Verdict] = field(default_factory=list)  # failures that did not recur

    def drain(self) -> "Conclusions":
        taken = Conclusions(**vars(self))
        vars(self).update(vars(Conclusions()))
        return taken


class Examiner:
    def __init__(self, runner: Runner, defer: Callable[[Failure], object] = id) -> None:
        """`defer` takes the further failures that experiments turn up."""
        self.runner, self._defer = runner, defer
        self.findings: list[Finding] = []  # that stand; like the next, shared with the bases
        self.conclusions = Conclusions()
        self.current: Failure | None = None  # as far as it has been reduced
        self._bases: dict[str, Examiner | None] = {}
        self._bases_used_at = 0.0
        self._turn = 0

    @property
    def known(self) -> list[Finding]:
        return [each for each in self.findings if each.backend == self.runner.target.name]

    def examine(self, first: Failure) -> Work[Finding | None]:
        """Gives the finding that explains the failure, unless it did not recur."""
        failure: Failure | None = first
        while failure:
            self.current = failure
            match explain(failure, self.known):
                case Cure(finding):
                    failure = yield from self._cure(failure, finding)
                case Reduce():
                    failure = yield from self._reduce(failure)
                case Covered(finding):
                    return self.credit(finding, first)
                case New(finding):
                    finding = yield from self.attribute(finding)
                    finding.found_after_seconds, finding.hits = first.found_after, 0
                    self.findings.append(finding)
                    self.conclusions.findings.append(finding)
                    return self.credit(finding, first)
        return None

    def credit(self, finding: Finding, failure: Failure) -> Finding:
        op = _operator_at_fault(finding, failure)
        finding.ops = sorted({*finding.ops, op})
        self.conclusions.hits.append((finding.id, op))
        if failure.key:
            self.conclusions.became[failure.key] = finding.id
        return finding

    def _cure(self, failure: Failure, finding: Finding) -> Work[Failure]:
        """What still fails without the finding's trigger is a failure of its own."""
        runner, verdicts = self.runner, list[Verdict]()
        options = cures(runner.backend, failure.plan, failure.features, finding)
        self._turn += 1  # where few can be afforded, each part of the trigger has its turn
        start = self._turn % max(len(options), 1)
        timeout = runner.short_timeout(3) if finding.check == "hang" else None
        for cured in (options[start:] + options[:start])[: runner.target.pace.cures]:
            with suppress(Undefined):
                fresh = runner.remembers(finding.case) or self._may_be_confused(cured)
                trial = Trial(cured.case, fresh=fresh, timeout=timeout, searching=True)
                verdicts += runner.attempt(trial)
            yield
        is_cured = any(verdict.status == "pass" for verdict in verdicts)
        failure = replace(failure, cured={**failure.cured, finding.id: is_cured})
        if other := first_failure(verdicts):
            if not is_cured:
                return replace(failure, verdict=other, earlier=runner.earlier, copy_of=None)
            self._defer(Failure(other, failure.found_after, earlier=runner.earlier))
        return failure

    def _may_be_confused(self, cured: Plan) -> bool:
        """Whether a cache is known to take such a case for the similar one that has just failed."""
        cached = (f for f in self.known if f.earlier or self.runner.remembers(f.case))
        families = {OPERATORS[finding.op].family for finding in cached}
        return any(operator.family in families for operator in cured.operators)

    def _reduce(self, failure: Failure) -> Work[Failure | None]:
        """Stops early at a case for which there is a cheaper experiment."""
        if original := failure.copy_of:
            same = finding_from(self.runner, failure.verdict, original.signature)
            same = replace(same, failures=original.failures, runs=original.runs)
            return replace(failure, minimal=same.in_cause_of(original))
        seen = failure.verdict
        fault = Fault(self.runner, seen, failure.earlier)
        trial = fault.confirm()
        for _ in fault.minimize(trial) if trial else ():
            if trial and not trial.earlier and fault.best is not failure.verdict:
                self.current = failure = replace(failure, verdict=fault.best)
                if not isinstance(explain(failure, self.known), Reduce):
                    return failure
            yield
        if fault.silent:
            self._defer(Failure(fault.silent, failure.found_after))
        if minimal := fault.minimal:
            found = minimal_finding(self.runner, minimal)
            return replace(failure, verdict=minimal.verdict, minimal=found)
        self.conclusions.unexplained.append(seen)
        if seen.check not in WRONG_RESULT:  # any case may be the one on which a worker is lost
            return None
        return replace(failure, verdict=seen, minimal=unreproduced_finding(self.runner, seen))

    def attribute(self, finding: Finding) -> Work[Finding]:
        """With its cause: that of a base which fails in the same way, or else its own."""
        if finding.root:
            return finding
        for target in self.runner.target.bases if finding.reproduced else ():
            if target.is_accelerator:
                self.runner.worker.stop()
            try:
                if target.name not in self._bases:
                    self._bases[target.name] = made = Examiner(Runner(target))
                    made.findings = self.findings
                    if target.is_at_home:  # or else it has another release than the store's
                        made.conclusions = self.conclusions
                base = self._bases[target.name]
                inherited = (yield from self._ask(base, finding)) if base else None
            except Unavailable:
                self._close_base(target.name)
                self._bases[target.name] = inherited = None
            if inherited:
                return finding.in_cause_of(inherited)
        own = replace(finding, cause="", owner=self.runner.backend.owner)
        return own.in_cause_of(own)

    def _ask(self, base: "Examiner", finding: Finding) -> Work[Finding | None]:
        verdict = base.runner.replay(afresh(finding))
        yield
        found = None
        if fails_like(finding, verdict):
            failure = Failure(verdict, finding.found_after_seconds, earlier=finding.earlier)
            found = yield from base.examine(failure)
        if base.runner.target.is_accelerator:
            base.runner.worker.stop()
        self._bases_used_at = time.monotonic()
        return found if found and found.reproduced else None

    def close_idle_bases(self) -> None:
        if time.monotonic() - self._bases_used_at > IDLE_SECONDS:
            self.close_bases()

    def close_bases(self) -> None:
        for name in [name for name, base in self._bases.items() if base]:
            self._close_base(name)

    def _close_base(self, name: str) -> None:
        if base := self._bases.pop(name, None):
            base.close_bases()
            base.runner.close()


def attributed(runner: Runner, finding: Finding) -> Finding:
    """A finding with its cause, outside a campaign."""
    examiner = Examiner(runner)
    work = examiner.attribute(finding)
    try:
        while True:
            next(work)
    except StopIteration as end:
        return cast(Finding, end.value)
    finally:
        examiner.close_bases()


def _operator_at_fault(finding: Finding, failure: Failure) -> str:
    """One of the finding's own, or else the sibling that the reducer has turned into it."""
    own = [OPERATORS[step.op] for step in failure.case.steps]
    if listed := [op.name for op in own if op.name in (finding.op, *finding.ops)]:
        return listed[0]
    has_windows = bool(OPERATORS[finding.op].rank)
    alike = [op for op in own if bool(op.rank) == has_windows and op.role != "write"] or own
    return alike[0].name if len(alike) == 1 else finding.op
