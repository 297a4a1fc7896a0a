"""A target against another build of it: a failure that the other build shares does not count."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from poolfuzz.cases.features.signature import main_op
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.table import OPERATORS
from poolfuzz.fuzz.runtime.likeness import gives_another_result, is_silent, is_worse
from poolfuzz.fuzz.runtime.runner import REMEMBERED_CALLS, Runner
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.runtime.verdict import PASS, Trial, Verdict
from poolfuzz.oracles.checks import Mismatch
from poolfuzz.oracles.several import Inputs

LONGEST_HISTORY = 512
# The runs of a case that show whether a failure is steady, and those that look for a rare one.
# A large case gets fewer, in proportion to its elements.
STEADY_RUNS, RUNS_IN_A_ROUND, ROUNDS = 10, 200, 10
FEWEST_RUNS, MOST_WORK = 3, 2**20

Kind = tuple[str, str, frozenset[str]]  # of a difference: the operator, and each build's outcomes


def runner_for(target: Target, *, lazy: bool = False) -> Runner:
    return Contrast(target, target.against) if target.against else Runner(target, lazy=lazy)


def _repeated(trial: Trial, runs: int) -> Trial:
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
    """Gives a pass for each failure that is not this build's own.

    On a change, a failure is its own if the base passes, or steadily fails in a way that is less
    bad: see `is_worse`. On a base, it is its own only if the change passes.
    """

    def __init__(self, target: Target, against: Target) -> None:
        super().__init__(target, keeps_outputs=True)
        self.other = Runner(against, keeps_outputs=True)
        self._history: deque[Case] = deque(maxlen=LONGEST_HISTORY)  # of this build's worker
        self._confirmed: set[Kind] = set()  # in the search

    def close(self) -> None:
        self.other.close()
        super().close()

    def start(self) -> None:
        self.other.start()
        self._make_way(self.other)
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
        return self._own(verdicts, trial, self._confirmed)

    def attempt(self, trial: Trial, inputs: Inputs | None = None) -> list[Verdict]:
        verdicts = super().attempt(trial, inputs)
        is_one_input = inputs is None or len(inputs) == 1
        trial = replace(trial, repeats=trial.repeats if is_one_input else 1)
        return self._own(verdicts, trial, confirmed=set())

    def on_both(self, trial: Trial) -> tuple[Verdict, Verdict]:
        """This build's verdict on a pinned trial and the other's, with nothing excused."""
        return super().attempt(trial)[0], self._on_other(trial)[0]

    def _own(self, verdicts: list[Verdict], trial: Trial, confirmed: set[Kind]) -> list[Verdict]:
        """The verdicts, with a pass for each failure that the other build shares.

        A second look costs two new workers, so a kind of difference that is `confirmed` gets none.
        Each failure of the search is attempted again, with a look, before it becomes a finding.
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
                    pinned = replace(trial, case=case)
                    theirs = self._on_other(pinned)
                    kind = (main_op(case), verdict.brief, frozenset(t.brief for t in theirs))
                    is_own = self._differs([verdict], theirs) and (
                        kind in confirmed or self._holds_up(pinned, verdict, theirs, history)
                    )
                    if is_own:
                        confirmed.add(kind)
                    lacked = (each for each in theirs if each.status == "unsupported")
                    excuses[key] = None if is_own else next(lacked, PASS)
                verdict = excuses[key] or verdict
            kept.append(verdict)
        return kept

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
        if seen.check == "hang":  # each look would cost a timeout; minimization confirms it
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
        self._make_way(self)
        theirs = self.other.attempt(trial)
        self._make_way(self.other)
        return theirs

    def _make_way(self, runner: Runner) -> None:
        if self.target.is_accelerator:
            runner.worker.stop()

    def _is_unsupported(self, plan: Plan, mismatch: Mismatch) -> bool:
        """To lose what the other build can do is a failure."""
        return False
