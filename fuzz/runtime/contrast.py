"""A target against another build of it: a failure that the other build shares does not count."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from poolfuzz.cases.model import Case
from poolfuzz.cases.operators import OPERATORS
from poolfuzz.cases.plan import Plan
from poolfuzz.fuzz.runtime.likeness import gives_another_result, is_silent, is_worse
from poolfuzz.fuzz.runtime.runner import REMEMBERED_CALLS, Runner
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.runtime.verdict import PASS, Trial, Verdict
from poolfuzz.oracles.checks import Mismatch
from poolfuzz.oracles.several import Inputs

LONGEST_HISTORY = 512
# The runs of a case that show whether a failure is steady, and those that look for a rare one.
# A large case gets fewer, in proportion to its elements.
STEADY_RUNS, RARE_RUNS, FEWEST_RUNS = 10, 2000, 3
MOST_WORK = 2**20


def runner_for(target: Target, *, cold: bool = False) -> Runner:
    return Contrast(target, target.against) if target.against else Runner(target, cold=cold)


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
        super().__init__(target)
        self.other = Runner(against)
        self.keeps_outputs = self.other.keeps_outputs = True
        self._history: deque[Case] = deque(maxlen=LONGEST_HISTORY)  # of this build's worker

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
        return self._own(verdicts, Trial(plan.case, searching=searching, timeout=timeout))

    def attempt(self, trial: Trial, inputs: Inputs | None = None) -> list[Verdict]:
        verdicts = super().attempt(trial, inputs)
        is_one_input = inputs is None or len(inputs) == 1
        return self._own(verdicts, replace(trial, repeats=trial.repeats if is_one_input else 1))

    def on_both(self, trial: Trial) -> tuple[Verdict, Verdict]:
        """This build's verdict on a pinned trial and the other's, with nothing excused."""
        return super().attempt(trial)[0], self._on_other(trial)[0]

    def _own(self, verdicts: list[Verdict], trial: Trial) -> list[Verdict]:
        """The verdicts, with a pass for each failure that the other build shares."""
        if not any(verdict.case for verdict in verdicts):
            return verdicts
        earlier, history = self.earlier, tuple(self._history)[:-1]
        excuses: dict[bytes, Verdict | None] = {}
        kept, is_confirmed = [], False
        for verdict in verdicts:
            if case := verdict.case:
                arrays = (tensor.values for tensor in case.tensors())
                key = b"|".join(b"" if array is None else array.tobytes() for array in arrays)
                if key not in excuses:
                    pinned = replace(trial, case=case)
                    theirs = self._on_other(pinned)
                    # A second look costs two new workers, so a program's further inputs get none.
                    is_own = self._differs([verdict], theirs) and (
                        is_confirmed or self._holds_up(pinned, verdict, theirs, history)
                    )
                    is_confirmed |= is_own
                    lacked = (each for each in theirs if each.status == "unsupported")
                    excuses[key] = None if is_own else next(lacked, PASS)
                verdict = excuses[key] or verdict
            kept.append(verdict)
        self.earlier = earlier  # callers want the calls before the program, and not our reruns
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
        afresh = _repeated(replace(trial, fresh=True, searching=False), STEADY_RUNS)
        again = self._on_other(afresh, scrambles_memory=True)
        if not self._differs([seen], [*theirs, *again]):
            return False
        ours = super().attempt(afresh)
        if all(each.case for each in ours):
            return self._differs([seen, *ours], again)
        return self._differs([seen, *ours], self._provoked(afresh, history))

    def _provoked(self, trial: Trial, history: Sequence[Case]) -> list[Verdict]:
        """The other build's verdicts on many runs, after the calls that can have left a trace."""
        family, recent = _families(trial.case), len(history) - REMEMBERED_CALLS
        calls = [c for at, c in enumerate(history) if at >= recent or family & _families(c)]
        if trial.earlier:  # then they were all that the worker had run
            calls = list(trial.earlier)
        return self._on_other(_repeated(replace(trial, earlier=tuple(calls)), RARE_RUNS))

    def _on_other(self, trial: Trial, *, scrambles_memory: bool = False) -> list[Verdict]:
        self._make_way(self)
        self.other.scrambles_memory = scrambles_memory
        theirs = self.other.attempt(trial)
        self._make_way(self.other)
        return theirs

    def _make_way(self, runner: Runner) -> None:
        if self.target.is_accelerator:
            runner.worker.stop()

    def _is_unsupported(self, plan: Plan, mismatch: Mismatch) -> bool:
        """To lose what the other build can do is a failure."""
        return False
