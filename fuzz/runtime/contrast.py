"""A target against another build of it: only what the other gets right can fail."""

from dataclasses import replace

from poolfuzz.cases.plan import Plan
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.runtime.verdict import PASS, Trial, Verdict
from poolfuzz.oracles.checks import Mismatch
from poolfuzz.oracles.several import Inputs


def runner_for(target: Target, *, cold: bool = False) -> Runner:
    return Contrast(target, target.against) if target.against else Runner(target, cold=cold)


class Contrast(Runner):
    def __init__(self, target: Target, against: Target) -> None:
        super().__init__(target)
        self.other = Runner(against)

    def close(self) -> None:
        self.other.close()
        super().close()

    def start(self) -> None:
        self.other.start()
        self._make_way(self.other)
        super().start()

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

    def _own(self, verdicts: list[Verdict], trial: Trial) -> list[Verdict]:
        """The verdicts, with a pass for each failure that the other build shares."""
        shared: dict[bytes, Verdict | None] = {}
        kept = []
        for verdict in verdicts:
            if case := verdict.case:
                arrays = (tensor.values for tensor in case.tensors())
                key = b"|".join(b"" if array is None else array.tobytes() for array in arrays)
                if key not in shared:
                    shared[key] = self._unless_other_passes(replace(trial, case=case))
                verdict = shared[key] or verdict
            kept.append(verdict)
        return kept

    def _unless_other_passes(self, trial: Trial) -> Verdict | None:
        self._make_way(self)
        theirs = self.other.attempt(trial)
        self._make_way(self.other)
        if {verdict.status for verdict in theirs} == {"pass"}:
            return None
        return next((each for each in theirs if each.status == "unsupported"), PASS)

    def _make_way(self, runner: Runner) -> None:
        if self.target.is_accelerator:
            runner.worker.stop()

    def _is_unsupported(self, plan: Plan, mismatch: Mismatch) -> bool:
        """To lose what the other build can do is a failure."""
        return False
