"""Runs experiments on a failure, the cheapest first, until `match` names its cause or it is new."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.errors import Undefined
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.table import OPERATORS
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.identity import WRONG_RESULT
from poolfuzz.findings.location import Location
from poolfuzz.fuzz.reduce.cure import cures
from poolfuzz.fuzz.reduce.fault import Fault
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.verdict import Trial, Verdict, first_failure
from poolfuzz.fuzz.triage import match, recheck
from poolfuzz.fuzz.triage.bases import Bases, blame_preload
from poolfuzz.fuzz.triage.code_digest import code_digest
from poolfuzz.fuzz.triage.failure import Failure, Work, minimal_finding, unreproduced_finding
from poolfuzz.fuzz.triage.knowledge import Knowledge
from poolfuzz.fuzz.triage.locating import locate
from poolfuzz.fuzz.triage.repairing import gather_evidence, repaired_program, without_repairs
from poolfuzz.fuzz.triage.report import Conclusions

MOST_REPAIRED_PROGRAMS = 20  # that wait for the search; the oldest are dropped


class Examiner:
    """Finds the causes of one backend's failures, and gathers the results in `conclusions`.

    Experiments may turn up further failures, which are passed to `defer`. A finding's "trigger" is
    its set of essential features.
    """

    def __init__(
        self,
        runner: Runner,
        defer: Callable[[Failure], object] = lambda failure: None,
        knowledge: Knowledge | None = None,
    ) -> None:
        self.runner, self._defer = runner, defer
        self.knowledge = knowledge or Knowledge(runner)
        self.conclusions = Conclusions()
        self.current: Failure | None = None  # the failure being examined, as reduced so far
        self.bases = Bases(runner, self._examiner_of_base)
        # Programs that failed of a known cause, now repaired. They may show a masked fault.
        self.repaired_programs: deque[Case] = deque(maxlen=MOST_REPAIRED_PROGRAMS)
        self.reopened: list[Failure] = []  # of stored findings' own cases, to be examined anew
        self.cured: list[Finding] = []  # stored findings that have just met the rule for a fix
        self._set_aside: set[str] = set()  # the findings whose cases do not fail alike here
        # A large case may pass with another repair than its finding's, by accident. Each pair is a
        # finding's id and such a repair, which then no longer rules that finding out.
        self._further_repairs: set[tuple[str, str | None]] = set()
        self._turn = 0

    def _examiner_of_base(self, runner: Runner) -> "Examiner":
        examiner = Examiner(runner, knowledge=self.knowledge)
        if (
            runner.target.is_in_own_environment
        ):  # a base of another release must not write to the store
            examiner.conclusions = self.conclusions
        return examiner

    def close(self) -> None:
        """Stops its worker and those of its bases."""
        self.bases.close()
        self.runner.close()

    @property
    def known(self) -> list[Finding]:
        """The backend's recorded findings, except those whose cases no longer fail alike."""
        recorded = self.knowledge.recorded(self.runner.target.name)
        return [each for each in recorded if each.id not in self._set_aside]

    def _candidates(self) -> list[Finding]:
        candidates = self.knowledge.candidates(self.runner.target)
        return [each for each in candidates if each.id not in self._set_aside]

    def cause_if_alike(self, finding: Finding, found_after: float) -> Work[Cause | None]:
        """Returns the cause here of a dependent backend's finding, if its case fails alike here."""
        verdict = self.runner.replay(recheck.fresh_trial(finding))
        yield
        here = None
        if recheck.fails_like(finding, verdict):
            failure = Failure.of(self.runner, verdict, found_after, finding.earlier)
            here = yield from self._explain(failure)
        if self.runner.target.is_accelerator:  # the dependent backend needs it back
            self.runner.worker.stop()
        return self.knowledge.cause_of(here) if here and here.reproduced else None

    def examine(self, first: Failure, *, keep: bool = False) -> Work[Finding | None]:
        """Returns the finding that explains a failure, as `_explain` does, and has it located."""
        finding = yield from self._explain(first, keep=keep)
        if finding and finding.location is None:
            finding = self.locate(finding, self.knowledge.cause_of(finding), may_bisect=False)
        return finding

    def locate(self, finding: Finding, cause: Cause, *, may_bisect: bool) -> Finding:
        """Returns a recorded finding with its location, which also goes into `conclusions`."""
        self.conclusions.located[finding.id] = Location()  # so it is not tried again if this raises
        location = locate(self.runner, finding, cause, may_bisect=may_bisect)
        self.conclusions.located[finding.id] = location
        finding = replace(finding, location=location)
        self.knowledge.add(finding, cause)
        return finding

    def _explain(self, first: Failure, *, keep: bool = False) -> Work[Finding | None]:
        """Returns the finding that explains a failure, or None if the failure does not recur.

        Each round asks `match`, and then runs the cheapest experiment that is left: isolate the
        call and try repairs, take out the trigger of each similar finding, and last minimize. So a
        failure of a known cause takes a few runs. Any other becomes a finding in `conclusions`.
        With `keep`, a minimized one does so even if it adds nothing to its cause.
        """
        failure: Failure | None = first
        early_repair = None
        ruled_out: set[str] = set()  # findings of a base that passes this failure
        while failure:
            self.current = failure
            seen = failure.seen
            if not seen.minimized:
                early_repair = seen.evidence.repair
            passes_without = [key for key, passed in failure.cured.items() if passed]
            is_diagnosed = seen.evidence.kernel is not None
            candidates = [each for each in self._candidates() if each.id not in ruled_out]
            finding = match.match(seen, candidates, passes_without)
            if seen.minimized and not is_diagnosed:
                evidence = yield from gather_evidence(self.runner, seen)
                failure = replace(failure, seen=replace(seen, evidence=evidence))
            elif finding and self._is_not_inherited(seen, finding):
                ruled_out.add(finding.id)
                yield
            elif finding and self._needs_proof(finding, seen):
                yield from self._prove(finding, first)
            elif seen.minimized:
                finding = yield from self._settle(seen, finding, first, keep=keep)
                self._further_repairs.add((finding.id, early_repair))
                return self.credit(finding, first)
            elif finding:
                finding = self.credit(finding, first)
                if len(seen.case.steps) < len(first.case.steps):
                    yield from self._test_the_rest(first, finding)
                return finding
            elif not is_diagnosed:
                failure = yield from self._isolate(failure)
            elif lookalike := self._untried_trigger(failure):
                failure = yield from self._take_out_trigger(failure, lookalike)
            else:
                failure = yield from self._minimize(failure)
        return None

    def _is_not_inherited(self, seen: Finding, finding: Finding) -> bool:
        return self.bases.tell_apart(seen, finding, self.knowledge.cause_of(finding))

    def credit(self, finding: Finding, failure: Failure) -> Finding:
        """Counts a failure as a hit of the finding, and leaves its repaired program for the search.

        Returns the finding, whose operators now include that of the failure.
        """
        op = match.operator_at_fault(failure.case, finding)
        self.conclusions.hits.append((finding.id, op))
        if op not in finding.ops:
            finding = finding.with_history(ops=(*finding.ops, op))
            self.knowledge.add(finding, self.knowledge.cause_of(finding))
        if failure.key:
            self.conclusions.became[failure.key] = finding.id
        if program := repaired_program(self.runner.backend, failure.case, finding):
            self.repaired_programs.append(program)
        return finding

    def _test_the_rest(self, failure: Failure, finding: Finding) -> Work[None]:
        """Runs a whole program without the fault of its one explained call. Defers any failure."""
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
        """Returns whether this run has found or replayed the finding on this backend.

        Only such a finding may explain a failure, since any other may have been fixed.
        """
        is_own = finding.backend == self.runner.target.name and self.knowledge.is_recorded(finding)
        return is_own and finding.id not in self.knowledge.unproven

    def _needs_proof(self, finding: Finding, seen: Finding) -> bool:
        """Returns whether to replay the matched finding. Finding a catalogued one anew is proof."""
        is_found_anew = finding.id == seen.id and not self.knowledge.is_recorded(finding)
        return not (self.is_proven(finding) or is_found_anew)

    def replay_stored(self, findings: list[Finding]) -> None:
        """Replays recorded findings, and sets aside those that can no longer explain a failure.

        One that fails in another way, or was never minimized or reproduced, goes to `reopened`.
        """
        unsteady = {each.id for each in findings if self.knowledge.has_unsteady_cause(each)}
        results = recheck.recheck(self.runner, findings, unsteady)
        self.conclusions.rechecked |= results
        for finding in findings:
            result = results[finding.id]
            self.knowledge.unproven.discard(finding.id)
            is_still_fixed = finding.history.is_fixed and not result.verdict.case
            is_untestable = result.verdict.status == "unsupported"
            if result.is_changed or result.is_cured or is_still_fixed or is_untestable:
                self._set_aside.add(finding.id)
            if result.is_cured and finding.minimized:
                self.cured.append(finding)
            if result.verdict.case and (result.is_changed or not finding.is_sure):
                failure = Failure.of(self.runner, result.verdict, earlier=finding.earlier)
                if not finding.minimized:  # a pending finding keeps its provisional id
                    failure = replace(failure, key=finding.id)
                self.reopened.append(failure)

    def _prove(self, finding: Finding, first: Failure) -> Work[None]:
        """Replays a matched finding's case, after which the finding is proven or set aside.

        If it is the catalogue's or a base's and fails alike here, it becomes this backend's too.
        """
        is_own = finding.backend == self.runner.target.name
        is_recorded = self.knowledge.is_recorded(finding)
        if is_own and is_recorded:
            self.runner.worker.stop()  # state that the failure left behind could make it fail
            self.replay_stored([finding])
            yield
            return
        # Unless this run has seen the base fail, it may have been mended, and must be asked.
        is_current = is_recorded and finding.id not in self.knowledge.unproven
        cause = self.knowledge.cause_of(finding)
        self._set_aside.add(finding.id)
        adopted = recheck.seen_here(self.runner, finding)
        yield
        if adopted is None:
            return
        evidence = yield from gather_evidence(self.runner, adopted, [finding.evidence.repair])
        adopted = replace(adopted, evidence=evidence)
        if is_own or is_current:
            self._conclude(cause, adopted, first)
        else:
            yield from self._settle(adopted, None, first, keep=False)

    def _isolate(self, failure: Failure) -> Work[Failure | None]:
        """Returns the failure cut down to a call that fails alone, if any, and with its evidence.

        Returns None if the case fails only with the repairs that it had.
        """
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
        """Returns the next lookalike whose trigger is worth taking out of the failure, or None."""
        seen = failure.seen
        for finding in match.lookalikes(seen, self._candidates()):
            is_excused = (finding.id, seen.evidence.repair) in self._further_repairs
            is_ruled_out = match.have_different_repairs(seen, finding) and not is_excused
            if not (finding.id in failure.cured or match.is_wide(finding) or is_ruled_out):
                return finding
        return None

    def _take_out_trigger(self, failure: Failure, finding: Finding) -> Work[Failure]:
        """Runs variants that lack the finding's trigger, and notes in `cured` if any passes.

        If none passes, a failing variant is returned in place of the failure. If one passes, a
        failing variant has another cause and is deferred.
        """
        runner = self.runner
        verdicts: list[Verdict] = []
        options = cures(runner.backend, Plan(failure.case), failure.seen.features, finding)
        self._turn += 1  # the budget may allow few variants, so start at another each time
        start = self._turn % max(len(options), 1)
        timeout = runner.short_timeout(3) if finding.check == "hang" else None
        for variant in (options[start:] + options[:start])[: runner.target.budget.cures]:
            with suppress(Undefined):
                fresh = runner.remembers(finding.case) or self._may_be_confused(variant)
                trial = Trial(variant.case, fresh=fresh, timeout=timeout, searching=True)
                verdicts += runner.attempt(trial)
            yield
        is_cured = any(verdict.status == "pass" for verdict in verdicts)
        failure = replace(failure, cured={**failure.cured, finding.id: is_cured})
        if other := first_failure(verdicts):
            remaining = Failure.of(runner, other, failure.found_after, other.earlier)
            if not is_cured:
                return replace(remaining, key=failure.key, cured=failure.cured, id=failure.id)
            self._defer(remaining)
        return failure

    def _may_be_confused(self, variant: Plan) -> bool:
        """Returns whether a known cache fault could mistake the variant for the failed case."""
        cached = (f for f in self.known if f.earlier or self.runner.remembers(f.case))
        families = {OPERATORS[finding.op].family for finding in cached}
        return any(operator.family in families for operator in variant.operators)

    def _minimize(self, failure: Failure) -> Work[Failure | None]:
        """Returns the minimized failure, or a partly reduced one once it has a new lookalike.

        A failure that does not recur is noted as unexplained. A wrong result is then returned as
        not reproduced, and anything else gives None.
        """
        original = failure.verdict
        fault = Fault(self.runner, original, failure.earlier)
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
            finding = minimal_finding(self.runner, minimal)
            return replace(failure, verdict=minimal.verdict, seen=finding)
        self.conclusions.unexplained.append(original)
        if original.check not in WRONG_RESULT:  # any case may be the one on which a worker is lost
            return None
        return replace(failure, verdict=original, seen=unreproduced_finding(self.runner, original))

    def _settle(
        self, seen: Finding, matched: Finding | None, first: Failure, *, keep: bool
    ) -> Work[Finding]:
        """Returns the finding for a minimized failure: `matched` if it suffices, or a new one.

        A new finding joins the cause on a base that fails alike, or else the cause of `matched`, or
        else gets a new cause. `first` is the failure as it was before any reduction.
        """
        if matched and matched.id == seen.id:
            if self.knowledge.is_recorded(matched):
                return matched
            return self._conclude(self.knowledge.cause_of(matched), seen, first)
        if matched and match.adds_nothing(seen, matched) and not keep:
            return matched
        of_matched = self.knowledge.cause_of(matched) if matched else None
        seen, preload = yield from blame_preload(self.runner, seen)
        if preload and of_matched and of_matched.owner != preload:  # it only looks like that one
            of_matched = None
        cause = (yield from self.bases.cause_of(seen, first.found_after)) or of_matched
        if cause is None:
            unmatched = {self.knowledge.cause_of(each).id for each in self._candidates()}
            key = match.new_cause_id(seen, unmatched)
            cause = Cause(key, (seen,), seen.backend, preload or self.runner.backend.owner)
            self.conclusions.coined.add(key)
        return self._conclude(cause, seen, first)

    def _conclude(self, cause: Cause, seen: Finding, first: Failure) -> Finding:
        """Records a minimized failure as a finding of the cause, and returns that finding."""
        finding = replace(seen, found_after_seconds=first.found_after).with_history(hits=0)
        self.knowledge.add(finding, cause)
        if self.knowledge.has_unsteady_cause(finding):  # so that a later run can tell a fix
            finding = finding.with_history(code=code_digest(self.runner))
        self._set_aside.discard(finding.id)
        self.conclusions.found.append(replace(cause, findings=(finding,)))
        return finding
