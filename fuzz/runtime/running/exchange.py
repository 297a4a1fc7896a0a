"""One exchange with a worker: a program goes out, and its outputs come back to be judged."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from poolfuzz.backends.registry import Unavailable
from poolfuzz.backends.source.program import Program, program
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.dtypes import Array
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.fuzz.runtime.deadline import OutOfTime, tell_of_long_call
from poolfuzz.fuzz.runtime.errors import crash_key, environment_fault, error_key
from poolfuzz.fuzz.runtime.process import Lost, WorkerProcess
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.runtime.verdict import Trial, Verdict
from poolfuzz.oracles.checks import Mismatch, Observation, Output
from poolfuzz.oracles.expectation import Oracle
from poolfuzz.oracles.inputs import Expectations


class BrokenEnvironment(Unavailable):
    """A case failed for want of a module, a compiler or disk space. That is no verdict on it."""


def require_sound_environment(target: Target, errors: Sequence[str]) -> None:
    """Raises BrokenEnvironment if an error is the machine's and not the backend's.

    Such an error would count against a valid case, and in favour of an invalid one.
    """
    if fault := environment_fault(errors, target.backend.owners_module):
        raise BrokenEnvironment(target.with_advice(f"its environment is broken: {fault}"))


@dataclass
class Usage:
    """Running totals over all that one runner's workers have done."""

    framework_seconds: float = 0.0  # of CPU time
    last_seconds: float = 0.0  # of wall time, for the latest program on all its inputs
    usual_seconds: float = 0.0  # about the longest that a recent program took
    reached: deque[Any] = field(default_factory=lambda: deque(maxlen=256))  # from `Hooks.watch`


class Reply(NamedTuple):
    """What a worker made of one program."""

    observations: list[Observation]  # for each input, up to the first error
    fell_back: bool  # the backend handed the work to the CPU
    origin: tuple[str, ...]  # that error's type, message and frame


class Exchange:
    """Sends programs to a worker that is already serving, and judges what it returns."""

    def __init__(self, target: Target, worker: WorkerProcess, *, keeps_outputs: bool) -> None:
        self._target, self._worker = target, worker
        self._keeps_outputs = keeps_outputs
        self.usage = Usage()

    def run_plain(self, case: Case, timeout: float) -> Verdict:
        """Returns the verdict on a case with the default values."""
        plan = Plan(case)
        expected = Expectations(Oracle(plan), [[None] * len(plan.tensors)], searching=False)
        return self.run(expected, Trial(case, timeout=timeout, searching=True))[0]

    def run(
        self, expected: Expectations, trial: Trial, earlier: tuple[Case, ...] = ()
    ) -> list[Verdict]:
        """Runs the program of `expected`, and returns a verdict for each input up to an error.

        A crash or a hang gives a single failure. `trial` gives only the timeout and the mode.
        `earlier` is not run, but noted in the verdicts. Raises BrokenEnvironment.
        """
        plan = expected.oracle.plan
        try:
            reply = self.observe(
                program(self._target.backend, plan),
                expected.storages,
                trial.timeout or self._target.timeout,
                may_hurry=trial.searching,
                scrambles_memory=trial.scrambles_memory,
                if_long=partial(tell_of_long_call, plan.case),
            )
        except OutOfTime as error:
            error.case = plan.case
            raise
        except Lost as lost:
            # Which input it was is for triage to find out; mostly it is the program.
            loss = Mismatch(lost.check, f"the worker {lost.cause}", diagnostics=lost.diagnostics)
            key = crash_key(lost.cause, lost.diagnostics) if lost.check == "crash" else ""
            case = plan.case.with_values(expected.given[0])
            return [Verdict("fail", loss, case, error=key, earlier=earlier)]
        passed = Verdict("pass", earlier=earlier, fell_back=reply.fell_back)
        verdicts = []
        mismatches = expected.judge(reply.observations, self._worker.device)
        is_repaired = plan.case.is_repaired  # then no layout is promised
        for mismatch, values, seen in zip(mismatches, expected.given, reply.observations):
            if mismatch is None or (is_repaired and mismatch.check == "layout"):
                verdicts.append(passed)
                continue
            failed = replace(
                passed,
                status="fail",
                mismatch=mismatch,
                case=plan.case.with_values(values),
                error=error_key(*reply.origin) if mismatch.check == "rejects-valid" else "",
                outputs=seen.outputs if self._keeps_outputs else (),
            )
            verdicts.append(failed)
        return verdicts

    def observe(
        self,
        code: Program,
        storages: list[list[Array]],
        timeout: float,
        *,
        may_hurry: bool,
        scrambles_memory: bool = False,
        if_long: Callable[[], None] | None = None,
    ) -> Reply:
        """Runs a program on each list of storages, and returns what it did, without judging it.

        With `may_hurry`, the worker may take the search's shortcuts. Raises Lost, with the worker
        stopped, if it crashes or hangs, and raises BrokenEnvironment and OutOfTime.
        """
        with np.errstate(all="ignore"):
            inputs = [[p.array(s).tobytes() for p, s in code.paired(each)] for each in storages]
        request = {
            "source": code.source,
            "parameters": [(p.dtype, p.carrier, p.shape) for p in code.parameters],
            "inputs": inputs,
            "kept": [at for at, p in enumerate(code.parameters) if not p.is_written],
            "may_hurry": may_hurry,
            "scrambles": scrambles_memory,
        }
        started = time.monotonic()
        try:
            reply = self._decoded(self._worker.ask(request, timeout, if_long))
        except Lost:
            self._worker.stop()
            raise
        self.usage.last_seconds = time.monotonic() - started
        self.usage.usual_seconds = max(self.usage.usual_seconds * 0.9, self.usage.last_seconds)
        return reply

    def _decoded(self, reply: dict[str, Any]) -> Reply:
        """Reads a worker's message, and notes its costs. A malformed one counts as a crash."""
        try:
            self.usage.framework_seconds += reply["cpu"]
            if reply["reached"]:
                self.usage.reached.append(reply["reached"])
            if reply["spoiled"]:
                self._worker.stop()
            last = reply["runs"][-1]
            require_sound_environment(
                self._target, [*last.get("causes", ()), last.get("crash", "")]
            )
            if "crash" in last:
                diagnostics = f"{last['crash']}\n\n{self._worker.diagnostics()}"
                raise Lost("crash", "saw its compiler die", diagnostics)
            observations = [self._observation(run) for run in reply["runs"]]
            return Reply(observations, bool(reply["fell_back"]), last.get("origin", ()))
        except (KeyError, IndexError, TypeError, ValueError):
            raise Lost("crash", "answered with garbage") from None

    def _observation(self, run: dict[str, Any]) -> Observation:
        outputs = []
        for (shape, dtype, device, strides, offset), packed in run["outputs"]:
            values = None
            if packed:
                carrier, delivered_shape, data = packed
                values = np.frombuffer(data, carrier).reshape(delivered_shape)
                shape = values.shape  # if it reported another, what it delivered counts
            strides = strides if self._target.backend.layouts == "strides" else None
            outputs.append(Output(shape, dtype, values, device, strides, offset))
        return Observation(outputs, run.get("error"), next(iter(run.get("overwritten", ())), None))
