"""Runs experiments on a failure, the cheapest first, until `match` names its cause or it is new."""

from collections import deque
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.errors import Undefined
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.table import OPERATORS
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.identity import WRONG_RESULT
from poolfuzz.fuzz.reduce.cure import cures
from poolfuzz.fuzz.reduce.fault import Fault
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.verdict import Trial, Verdict, first_failure
from poolfuzz.fuzz.triage import recheck
from poolfuzz.fuzz.triage.bases import Bases
from poolfuzz.fuzz.triage.code_digest import code_digest
from poolfuzz.fuzz.triage.failure import Failure, minimal_finding, unreproduced_finding
from poolfuzz.fuzz.triage.knowledge import Knowledge
from poolfuzz.fuzz.triage.match import (
    adds_nothing,
    have_different_repairs,
    is_wide,
    lookalikes,
    match,
    new_cause_id,
)
from poolfuzz.fuzz.triage.repairing import gather_evidence, repaired_program, without_repairs
from poolfuzz.fuzz.triage.report import Conclusions

MOST_SHADOWED = 20  # programs that wait for the search; the oldest make way
T = TypeVar("T")
Work = Generator[None, None, T]  # yields after each run


class Examiner:
    def __init__(
        self,
        runner: Runner,
        defer: Callable[[Failure], object] = id,
        knowledge: Knowledge | None = None,
    ) -> None:
        """`defer` takes the further failures that experiments turn up."""
        self.runner, self._defer = runner, defer
        self.knowledge = knowledge or Knowledge(runner)
        self.conclusions = Conclusions()
        self.current: Failure | None = None  # as far as it has been reduced
        self.bases = Bases(runner, self._examiner_of_base)
        # Programs that failed of a known cause, with that cause taken out: another may be left.
        self.shadowed: deque[Case] = deque(maxlen=MOST_SHADOWED)
        self.reopened: list[Failure] = []  # of stored findings' own cases, to be examined anew
        self._set_aside: set[str] = set()  # the findings whose cases do not fail alike here
        # A repair may cure a large case by the way. Each pair here is a finding's id, and the first
        # repair of a failure that was then minimized to that finding.
        self._further_repairs: set[tuple[str, str | None]] = set()
        self._turn = 0

    def _examiner_of_base(self, runner: Runner) -> "Examiner":
        made = Examiner(runner, knowledge=self.knowledge)
        if runner.target.is_at_home:  # or else it has another release than the store's
            made.conclusions = self.conclusions
        return made

    @property
    def known(self) -> list[Finding]:
        """The backend's own recorded findings, but for those that have been seen not to stand."""
        own = self.knowledge.recorded(self.runner.target.name)
        return [each for each in own if each.id not in self._set_aside]

    def _candidates(self) -> list[Finding]:
        target = self.runner.target
        found = self.knowledge.candidates(each.name for each in (target, *target.ancestors))
        return [each for each in found if each.id not in self._set_aside]

    def examine(self, first: Failure, *, keep: bool = False) -> Work[Finding | None]:
        """Gives the finding that explains the failure, unless it did not recur.

        A failure of a known cause takes a few runs. Any other is minimized, and becomes a finding
        in `conclusions`. With `keep`, a minimized one does so even if it adds nothing to its cause.
        """
        failure: Failure | None = first
        repair = None
        while failure:
            self.current, seen = failure, failure.seen
            repair = repair if seen.minimized else seen.evidence.repair
            passes_without = [key for key, passed in failure.cured.items() if passed]
            is_diagnosed = seen.evidence.kernel is not None
            finding = match(seen, self._candidates(), passes_without)
            if seen.minimized and not is_diagnosed:
                evidence = yield from gather_evidence(self.runner, seen)
                failure = replace(failure, seen=replace(seen, evidence=evidence))
            elif finding and self._needs_proof(finding, seen):
                yield from self._prove(finding, first)
            elif seen.minimized:
                finding = yield from self._settle(seen, finding, first, keep=keep)
                self._further_repairs.add((finding.id, repair))
                return self.credit(finding, first)
            elif finding:
                finding = self.credit(finding, first)
                if len(seen.case.steps) < len(first.case.steps):
                    yield from self._test_the_rest(first, finding)
                return finding
            elif not is_diagnosed:
                failure = yield from self._isolate(failure)
            elif like := self._untried_trigger(failure):
                failure = yield from self._take_out_trigger(failure, like)
            else:
                failure = yield from self._minimize(failure)
        return None

    def credit(self, finding: Finding, failure: Failure) -> Finding:
        """Counts a failure as the finding's, and leaves its repaired program to the search."""
        op = _operator_in(failure.case, finding)
        self.conclusions.hits.append((finding.id, op))
        if op not in finding.ops:
            finding = finding.with_history(ops=(*finding.ops, op))
            self.knowledge.add(finding, self.knowledge.cause_of(finding))
        if failure.key:
            self.conclusions.became[failure.key] = finding.id
        if program := repaired_program(self.runner.backend, failure.case, finding):
            self.shadowed.append(program)
        return finding

    def _test_the_rest(self, failure: Failure, finding: Finding) -> Work[None]:
        """Only one call has been explained. Runs the whole program with that fault taken out."""
        runner = self.runner
        program = repaired_program(runner.backend, failure.case, finding)
        if program is None:
            cured = cures(runner.backend, Plan(failure.case), failure.seen.features, finding)
            program = cured[0].case if cured else None
        if program:
            with suppress(Undefined):
                if other := first_failure(runner.attempt(Trial(program, searching=True))):
                    self._defer(Failure.of(runner, other, failure.found_after, other.earlier))
            yield

    def is_proven(self, finding: Finding) -> bool:
        """Whether this run has found or replayed it on this backend. No other explains anything."""
        is_own = finding.backend == self.runner.target.name and self.knowledge.is_recorded(finding)
        return is_own and finding.id not in self.knowledge.unproven

    def _needs_proof(self, finding: Finding, seen: Finding) -> bool:
        """Of the catalogue's findings, one that has just been found anew needs none."""
        is_found_anew = finding.id == seen.id and not self.knowledge.is_recorded(finding)
        return not (self.is_proven(finding) or is_found_anew)

    def replay_stored(self, findings: list[Finding]) -> None:
        """Learns whether they still fail. One that is not fully understood is `reopened`."""
        unsteady = {each.id for each in findings if self.knowledge.has_unsteady_cause(each)}
        results = recheck.recheck(self.runner, findings, unsteady)
        self.conclusions.rechecked |= results
        for finding in findings:
            found = results[finding.id]
            self.knowledge.unproven.discard(finding.id)
            is_still_fixed = finding.history.is_fixed and not found.verdict.case
            is_untestable = found.verdict.status == "unsupported"
            if found.is_changed or found.is_cured or is_still_fixed or is_untestable:
                self._set_aside.add(finding.id)
            if found.verdict.case and (found.is_changed or not finding.is_sure):
                failure = Failure.of(self.runner, found.verdict, earlier=finding.earlier)
                self.reopened.append(
                    failure if finding.minimized else replace(failure, key=finding.id)
                )

    def _prove(self, finding: Finding, first: Failure) -> Work[None]:
        """Replays a finding's case. The catalogue's or a base's is adopted if it fails alike."""
        knowledge, is_own = self.knowledge, finding.backend == self.runner.target.name
        if is_own and knowledge.is_recorded(finding):
            self.runner.worker.stop()  # what the failure has left in it must not vouch for this
            self.replay_stored([finding])
            yield
            return
        # Unless this run has seen the base fail, it may have been mended, and must be asked.
        is_current = knowledge.is_recorded(finding) and finding.id not in knowledge.unproven
        cause = knowledge.cause_of(finding)
        self._set_aside.add(finding.id)
        adopted = recheck.seen_here(self.runner, finding)
        yield
        if adopted is None:
            return
        evidence = yield from gather_evidence(self.runner, adopted, finding.evidence.repair or "")
        adopted = replace(adopted, evidence=evidence)
        if is_own or is_current:
            self._conclude(cause, adopted, first)
        else:
            yield from self._settle(adopted, None, first, keep=False)

    def _isolate(self, failure: Failure) -> Work[Failure | None]:
        """Finds the one call that fails alone, and the narrowest repair with which it passes."""
        fault = Fault(self.runner, failure.verdict)
        if failure.check != "hang":  # each attempt would cost a timeout
            yield from fault.isolate()
        if fault.silent:
            self._defer(Failure.of(self.runner, fault.silent, failure.found_after))
        verdict = fault.best
        assert verdict.case
        if verdict.case.is_repaired:
            verdict = self.runner.replay(without_repairs(verdict.case))
            yield
            if not verdict.case:  # the fault is in the repair's own calls, which are no case
                return None
        seen = Failure.of(self.runner, verdict).seen
        evidence = yield from gather_evidence(self.runner, seen)
        return replace(failure, verdict=verdict, seen=replace(seen, evidence=evidence))

    def _untried_trigger(self, failure: Failure) -> Finding | None:
        """The next finding that the failure looks like, and that its repair does not rule out."""
        seen = failure.seen
        for finding in lookalikes(seen, self._candidates()):
            is_excused = (finding.id, seen.evidence.repair) in self._further_repairs
            is_ruled_out = have_different_repairs(seen, finding) and not is_excused
            if not (finding.id in failure.cured or is_wide(finding) or is_ruled_out):
                return finding
        return None

    def _take_out_trigger(self, failure: Failure, finding: Finding) -> Work[Failure]:
        """What still fails without the finding's trigger is a failure of its own."""
        runner, verdicts = self.runner, list[Verdict]()
        options = cures(runner.backend, Plan(failure.case), failure.seen.features, finding)
        self._turn += 1  # where few can be afforded, each part of the trigger has its turn
        start = self._turn % max(len(options), 1)
        timeout = runner.short_timeout(3) if finding.check == "hang" else None
        for cured in (options[start:] + options[:start])[: runner.target.budget.cures]:
            with suppress(Undefined):
                fresh = runner.remembers(finding.case) or self._may_be_confused(cured)
                trial = Trial(cured.case, fresh=fresh, timeout=timeout, searching=True)
                verdicts += runner.attempt(trial)
            yield
        is_cured = any(verdict.status == "pass" for verdict in verdicts)
        failure = replace(failure, cured={**failure.cured, finding.id: is_cured})
        if other := first_failure(verdicts):
            left = Failure.of(runner, other, failure.found_after, other.earlier)
            if not is_cured:
                return replace(left, key=failure.key, cured=failure.cured, id=failure.id)
            self._defer(left)
        return failure

    def _may_be_confused(self, cured: Plan) -> bool:
        """Whether a cache is known to take such a case for the similar one that has just failed."""
        cached = (f for f in self.known if f.earlier or self.runner.remembers(f.case))
        families = {OPERATORS[finding.op].family for finding in cached}
        return any(operator.family in families for operator in cured.operators)

    def _minimize(self, failure: Failure) -> Work[Failure | None]:
        """Stops early at a case that has come to look like a further known finding."""
        original, fault = failure.verdict, Fault(self.runner, failure.verdict, failure.earlier)
        trial = fault.confirm()
        for _ in fault.minimize(trial) if trial else ():
            if trial and not trial.earlier and fault.best is not failure.verdict:
                smaller = Failure.of(self.runner, fault.best).seen
                seen = replace(smaller, evidence=failure.seen.evidence)
                self.current = failure = replace(failure, verdict=fault.best, seen=seen)
                if self._untried_trigger(failure):
                    return failure
            yield
        if fault.silent:
            self._defer(Failure.of(self.runner, fault.silent, failure.found_after))
        if minimal := fault.minimal:
            found = minimal_finding(self.runner, minimal)
            return replace(failure, verdict=minimal.verdict, seen=found)
        self.conclusions.unexplained.append(original)
        if original.check not in WRONG_RESULT:  # any case may be the one on which a worker is lost
            return None
        return replace(failure, verdict=original, seen=unreproduced_finding(self.runner, original))

    def _settle(
        self, seen: Finding, matched: Finding | None, first: Failure, *, keep: bool
    ) -> Work[Finding]:
        """Gives the finding that stands for a minimized failure: the matched one, or itself.

        As a finding of its own, it belongs to a base that fails alike, or else to the cause of
        the matched one, or else to a new cause.
        """
        if matched and matched.id == seen.id:
            if self.knowledge.is_recorded(matched):
                return matched
            return self._conclude(self.knowledge.cause_of(matched), seen, first)
        if matched and adds_nothing(seen, matched) and not keep:
            return matched
        of_matched = self.knowledge.cause_of(matched) if matched else None
        cause = (yield from self.bases.cause_of(seen, first.found_after)) or of_matched
        if cause is None:
            key = new_cause_id(seen, {self.knowledge.cause_of(f).id for f in self._candidates()})
            cause = Cause(key, (seen,), seen.backend, self.runner.backend.owner)
            self.conclusions.coined.add(key)
        return self._conclude(cause, seen, first)

    def _conclude(self, cause: Cause, seen: Finding, first: Failure) -> Finding:
        """Makes a minimized failure a finding of the cause."""
        finding = replace(seen, found_after_seconds=first.found_after).with_history(hits=0)
        self.knowledge.add(finding, cause)
        if self.knowledge.has_unsteady_cause(finding):  # so that a later run can tell a fix
            finding = finding.with_history(code=code_digest(self.runner))
        self._set_aside.discard(finding.id)
        self.conclusions.found.append(replace(cause, findings=(finding,)))
        return finding


def _operator_in(case: Case, finding: Finding) -> str:
    """The case's operator that has the fault: one of the finding's own, or else a sibling."""
    own = [OPERATORS[step.op] for step in case.steps]
    if listed := [op.name for op in own if op.name in finding.ops]:
        return listed[0]
    has_windows = bool(OPERATORS[finding.op].rank)
    alike = [op for op in own if bool(op.rank) == has_windows and not op.is_write] or own
    return alike[0].name if len(alike) == 1 else finding.op
