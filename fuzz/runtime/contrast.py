"""A target against another build of it: a failure that the other build shares does not count."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import replace

from poolfuzz.cases.features.signature import main_op
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.table import OPERATORS
from poolfuzz.fuzz.runtime.likeness import gives_another_result, is_silent, is_worse
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.running.supervisor import REMEMBERED_CALLS
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.runtime.verdict import PASS, Trial, Verdict
from poolfuzz.oracles.inputs import Inputs

LONGEST_HISTORY = 512
# The runs of a case that show whether a failure is steady, and those that look for a rare one.
# A large case gets fewer, in proportion to its elements.
STEADY_RUNS, RUNS_IN_A_ROUND, ROUNDS = 10, 200, 10
FEWEST_RUNS, MOST_WORK = 3, 2**20
TRUSTED_STREAK = 3  # rechecks that a difference must pass in a row, before a reduction trusts it

Difference = tuple[str, str, frozenset[str]]  # the operator, and each build's outcomes


def runner_for(target: Target, *, lazy: bool = False) -> Runner:
    """Returns a plain runner, or a `Contrast` if the target is compared with another build."""
    return Contrast(target, target.against) if target.against else Runner(target, lazy=lazy)


def _repeated(trial: Trial, runs: int) -> Trial:
    """Returns the trial with up to `runs` repeats, as far as its size allows."""
    affordable = max(FEWEST_RUNS, MOST_WORK // max(Plan(trial.case).work, 1))
    return replace(trial, repeats=max(trial.repeats, min(runs, affordable)))


def _families(case: Case) -> set[str]:
    return {OPERATORS[step.op].family for step in case.steps}


def _is_steady(failures: Sequence[Verdict]) -> bool:
    """Whether all these runs of one case went wrong in one way."""
    if not any(map(is_silent, failures)):
        return True
    first, *rest = failures
    return all(map(is_silent, failures)) and not any(
        gives_another_result(each, first) or gives_another_result(first, each) for each in rest
    )


class Contrast(Runner):
    """A runner that gives a pass for each failure that is not this build's own.

    On a change, a failure is its own if the base passes, or steadily fails in a way that is less
    bad: see `is_worse`. On a base, it is its own only if the change passes. Below, `ours` are this
    build's verdicts, and `theirs` are the other build's.
    """

    believes_refusals = False  # to lose what the other build can do is a failure

    def __init__(self, target: Target, against: Target) -> None:
        super().__init__(target, keeps_outputs=True)
        self.other = Runner(against, keeps_outputs=True)
        if target.kernel and not against.kernel:  # it never claimed to do all that PyTorch does
            self.believes_refusals = True
        self._history: deque[Case] = deque(maxlen=LONGEST_HISTORY)  # of this build's worker
        self._confirmed: set[Difference] = set()  # in the search
        self._streaks: Counter[Difference] = Counter()  # of passed rechecks

    def close(self) -> None:
        self.other.close()
        super().close()

    def start(self) -> None:
        self.other.start()
        self._release_device(self.other)
        super().start()

    def note_calls(self, cases: Sequence[Case]) -> None:
        if self.is_fresh:
            self._history.clear()
        self._history.extend(cases)
        super().note_calls(cases)

    def run(
        self,
        plan: Plan,
        inputs: Inputs | None = None,
        *,
        searching: bool = False,
        timeout: float | None = None,
    ) -> list[Verdict]:
        verdicts = super().run(plan, inputs, searching=searching, timeout=timeout)
        trial = Trial(plan.case, searching=searching, timeout=timeout)
        return self._excusing_shared(verdicts, trial, self._confirmed)

    def attempt(self, trial: Trial, inputs: Inputs | None = None) -> list[Verdict]:
        verdicts = super().attempt(trial, inputs)
        is_one_input = inputs is None or len(inputs) == 1
        trial = replace(trial, repeats=trial.repeats if is_one_input else 1)
        # A reduction meets one difference at every step. Its result is measured in a fresh worker,
        # where nothing is taken on trust.
        trusted = {each for each, streak in self._streaks.items() if streak >= TRUSTED_STREAK}
        is_decisive = trial.fresh or trial.earlier
        return self._excusing_shared(verdicts, trial, set() if is_decisive else trusted)

    def on_both(self, trial: Trial) -> tuple[Verdict, Verdict]:
        """This build's verdict on a pinned trial and the other's, with nothing excused."""
        return super().attempt(trial)[0], self._on_other(trial)[0]

    def _excusing_shared(
        self, verdicts: list[Verdict], trial: Trial, confirmed: set[Difference]
    ) -> list[Verdict]:
        """Returns the verdicts, with each failure that the other build shares excused.

        Inputs with the same values are judged once. After a failure of this build's own, the list
        ends where a further input would cost the other build a new worker.
        """
        if not any(verdict.case for verdict in verdicts):
            return verdicts
        history = tuple(self._history)[:-1]
        excuses: dict[bytes, Verdict | None] = {}
        kept = []
        for verdict in verdicts:
            if case := verdict.case:
                arrays = (tensor.values for tensor in case.tensors())
                key = b"|".join(b"" if array is None else array.tobytes() for array in arrays)
                if key not in excuses:
                    if None in excuses.values() and self.other.worker.pid is None:
                        break
                    excuses[key] = self._excuse(
                        verdict, replace(trial, case=case), history, confirmed
                    )
                verdict = excuses[key] or verdict
            kept.append(verdict)
        return kept

    def _excuse(
        self, failure: Verdict, trial: Trial, history: Sequence[Case], confirmed: set[Difference]
    ) -> Verdict | None:
        """Returns the verdict that replaces a shared failure, or None if it is this build's own.

        A recheck costs two new workers, so a difference that is in `confirmed` gets none, and one
        that holds up is added. A failure of the search is rechecked before it becomes a finding.
        """
        theirs = self._on_other(trial)
        difference = (main_op(trial.case), failure.brief, frozenset(t.brief for t in theirs))
        if self._differs([failure], theirs):
            if difference in confirmed:
                return None
            if self._holds_up(trial, failure, theirs, history):
                confirmed.add(difference)
                self._streaks[difference] += 1
                return None
            self._streaks[difference] = 0
        return next((verdict for verdict in theirs if verdict.status == "unsupported"), PASS)

    def _differs(self, ours: Sequence[Verdict], theirs: Sequence[Verdict]) -> bool:
        """Whether these runs of one case show a failure that is this build's own."""
        failures = [each for each in theirs if each.status != "pass"]
        if not failures:
            return bool(theirs)
        if self.target.is_base or not _is_steady(failures):
            return False
        return all(is_worse(each, failures[0]) for each in ours if each.case)

    def _holds_up(
        self, trial: Trial, seen: Verdict, theirs: list[Verdict], history: Sequence[Case]
    ) -> bool:
        """Whether a difference between the builds is more than luck.

        Two workers of one build differ too: a fault may be flaky, read stray memory, or need the
        calls that only this worker has made. The other build gets the chance to show each.
        """
        if seen.check == "hang":  # each recheck would cost a timeout; minimization confirms it
            return True
        warm = _repeated(replace(trial, fresh=False, searching=False), STEADY_RUNS)
        if is_silent(seen) and not all(each.case for each in super().attempt(warm)):
            theirs = [*theirs, *self._until_it_fails(warm)]  # it is flaky
            if not self._differs([seen], theirs):
                return False
        afresh = replace(warm, fresh=True)
        again = self._on_other(replace(afresh, scrambles_memory=True))
        if not self._differs([seen], [*theirs, *again]):
            return False
        ours = super().attempt(afresh)
        if all(each.case for each in ours):
            return self._differs([seen, *ours], again)
        return self._differs([seen, *ours], self._after(history, afresh))

    def _until_it_fails(self, trial: Trial) -> list[Verdict]:
        """The other build's verdicts on the last of several rounds of runs."""
        for _ in range(ROUNDS):
            theirs = self._on_other(_repeated(trial, RUNS_IN_A_ROUND))
            if any(each.status != "pass" for each in theirs):
                break
        return theirs

    def _after(self, history: Sequence[Case], trial: Trial) -> list[Verdict]:
        """The other build's verdicts on many runs, after the calls that can have left a trace."""
        family, recent = _families(trial.case), len(history) - REMEMBERED_CALLS
        calls = [c for at, c in enumerate(history) if at >= recent or family & _families(c)]
        if trial.earlier:  # then they were all that the worker had run
            calls = list(trial.earlier)
        return self._on_other(_repeated(replace(trial, earlier=tuple(calls)), RUNS_IN_A_ROUND))

    def _on_other(self, trial: Trial) -> list[Verdict]:
        self._release_device(self)
        theirs = self.other.attempt(trial)
        self._release_device(self.other)
        return theirs

    def _release_device(self, runner: Runner) -> None:
        """Stops a runner's worker if it holds an accelerator, which the other one needs."""
        if self.target.is_accelerator:
            runner.worker.stop()
