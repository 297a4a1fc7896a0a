"""Runs cases on one backend and gives verdicts."""

import re
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import ceil
from typing import Any, NamedTuple, Self

import numpy as np

from poolfuzz.backends.registry import Unavailable
from poolfuzz.backends.source.program import Program, program
from poolfuzz.cases.families import HEALTH_CHECKS
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.dtypes import DTYPES, Array
from poolfuzz.cases.model.errors import Undefined
from poolfuzz.cases.operators.operands import VIA
from poolfuzz.cases.operators.operator import OUT
from poolfuzz.cases.plans.build import plainest
from poolfuzz.cases.plans.cost import compiled_work
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.transforms import variants
from poolfuzz.fuzz.runtime.errors import crash_key, environment_fault, error_key
from poolfuzz.fuzz.runtime.process import Lost, NotInstalled, WorkerProcess
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.runtime.verdict import PASS, Trial, Verdict, first_failure
from poolfuzz.oracles.checks import Mismatch, Observation, Output
from poolfuzz.oracles.expectation import Oracle
from poolfuzz.oracles.several import Expectations, Inputs
from poolfuzz.strategies.circumstances import with_second_sizes
from poolfuzz.strategies.value_sets import further_value_sets

MOST_GROWTH_BYTES = 150 * 2**20
MOST_GROWTH_BYTES_ON_ACCELERATOR = 2**31
REMEMBERED_CALLS = 8
QUICKLY_COMPILED_WORK = 2**11
LARGE_CASE_SECONDS = 15
ON_SAMPLE = "on the script's own values"

Sample = Sequence[Array | None]  # flat values for a case's first tensors, in any dtype


class BrokenEnvironment(Unavailable):
    """A case failed for want of a module, a compiler or disk space. That is no verdict on it."""


def _ran_out(verdict: Verdict) -> bool:
    """Of time or of memory."""
    is_out_of_memory = verdict.check == "crash" and "ran out of memory" in str(verdict.mismatch)
    return verdict.check == "hang" or is_out_of_memory


@dataclass
class Usage:
    """Running totals over all that one runner's workers have done."""

    framework_seconds: float = 0.0  # of CPU time
    reached: deque[Any] = field(default_factory=lambda: deque(maxlen=256))  # from `Hooks.watch`


class Reply(NamedTuple):
    """What a worker made of one program."""

    observations: list[Observation]  # for each input, up to the first error
    fell_back: bool
    origin: tuple[str, ...]  # of that error


class Runner:
    def __init__(self, target: Target, *, lazy: bool = False, keeps_outputs: bool = False) -> None:
        """With `keeps_outputs`, the verdict on a failure holds what the backend returned."""
        self.target, self.backend = target, target.backend
        self.worker = WorkerProcess(target, lazy=lazy)
        self.usage = Usage()
        self.usual_seconds = 0.0  # about the longest that a recent program took
        self._keeps_outputs = keeps_outputs
        self._calls: deque[Case] = deque(maxlen=REMEMBERED_CALLS)
        self._lacking: dict[tuple[Any, ...], bool] = {}
        self._served = self._settled_memory = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.worker.close()

    def start(self) -> None:
        """Shows that the target works, before anything is blamed on it. Raises Unavailable."""
        self._restart()

    def _restart(self) -> None:
        """Starts a fresh worker, which must pass a plain case. Raises Unavailable."""
        self._served = self._settled_memory = 0
        self._calls.clear()
        problems = []
        self.worker.start()
        ops = [op for op in HEALTH_CHECKS if op in self.backend.ops] or self.backend.ops[:4]
        dtype = "float32" if "float32" in self.backend.dtypes else self.backend.dtypes[0]
        for op in ops:
            if self.worker.pid is None:
                self.worker.start()
            timeout = max(self.target.timeout, self.target.budget.least_start_seconds)
            try:
                verdict = self._try_plain(plainest(op, dtype), timeout)
            except BrokenEnvironment as error:
                raise NotInstalled(str(error)) from None
            if verdict.status == "pass":
                return
            problems.append(f"{op}: {verdict.mismatch}")
        raise Unavailable(f"no plain case passes ({problems[0]})")

    @property
    def is_fresh(self) -> bool:
        """Whether the next case will be its worker's first."""
        return self.worker.pid is None or not self._calls

    def remembers(self, case: Case) -> bool:
        """Whether the case is about a cache that other cases in the worker may have filled."""
        starts_anew = self.backend.has_dynamic_shapes or self.backend.exports_dynamic
        return bool(case.earlier) and not starts_anew

    def ensure_started(self) -> None:
        if self.worker.pid is None:
            self._restart()

    def note_calls(self, cases: Sequence[Case]) -> None:
        self._calls.extend(cases)

    def run(
        self,
        plan: Plan,
        inputs: Sequence[Sequence[Array | None]] | None = None,
        *,
        searching: bool = False,
        timeout: float | None = None,
    ) -> list[Verdict]:
        """A verdict for each input that was run. After an error, no further one is."""
        return self._run(plan, inputs, Trial(plan.case, searching=searching, timeout=timeout))

    def _run(self, plan: Plan, inputs: Inputs | None, trial: Trial) -> list[Verdict]:
        searching, timeout = trial.searching, trial.timeout
        if reason := self.backend.cannot_run(plan):
            return [Verdict("unsupported", reason=reason)]
        inputs = inputs or [[tensor.values for tensor in plan.tensors]]
        expected = Expectations(Oracle(plan), inputs, searching=searching)
        if expected.has_bad_indices and not self._checks_values():
            return [Verdict("unsupported", reason=f"{self.backend.name} does not check indices")]
        if not expected.given:
            return []
        self.ensure_started()
        # No stored case can say that a step was repaired.
        earlier = tuple(call for call in self._calls if not call.is_repaired)
        self.note_calls([plan.case])
        # A compiler may unroll a large case element by element, which is slow and yet legal.
        is_compiled = searching and self.backend.compiles
        may_be_slow = is_compiled and compiled_work(plan) > QUICKLY_COMPILED_WORK
        if may_be_slow and not timeout:
            timeout = min(self.target.timeout, max(LARGE_CASE_SECONDS, 10 * self.usual_seconds))
        timeout = timeout or self.target.timeout
        verdicts = self._exchange(expected, replace(trial, timeout=timeout), earlier)
        if may_be_slow and _ran_out(verdicts[-1]):
            return [Verdict("unsupported", reason=f"too large: {verdicts[-1].mismatch}")]
        fell_back, last = verdicts[-1].fell_back, verdicts[-1].mismatch
        # A kernel that misreads its indices, or takes bad ones, may have written out of bounds.
        is_exposed = plan.constants or not plan.abilities.isdisjoint((OUT, VIA))
        may_be_harmed = expected.is_risky or (is_exposed and last and last.check != "rejects-valid")
        if may_be_harmed and not self.target.is_accelerator:  # there, only a spoiled one goes
            self.worker.stop()
        self.recycle_if_grown()
        if last and last.check == "rejects-valid" and self._is_unsupported(plan, last):
            is_refusal = not self._is_own_limit(last)
            verdicts = [
                Verdict(
                    "unsupported", reason=last.detail, is_refusal=is_refusal, fell_back=fell_back
                )
            ]
        return verdicts

    def attempt(
        self, trial: Trial, inputs: Sequence[Sequence[Array | None]] | None = None
    ) -> list[Verdict]:
        """Verdicts on a pinned trial's last call, with its own values or else with `inputs`."""
        if trial.fresh or trial.earlier:
            self.worker.stop()
        for call in trial.earlier:
            with suppress(Undefined):
                self._run(Plan(call), None, Trial(call, scrambles_memory=trial.scrambles_memory))
        plan = Plan(trial.case)
        given = list(inputs or [[tensor.values for tensor in plan.tensors]])
        repeated = given * ceil(trial.repeats / len(given))
        return self._run(plan, repeated, trial)

    def says_it_lacks(self, case: Case) -> str:
        """The backend's own words, if it says that it lacks the case."""
        with suppress(Undefined):
            plan = Plan(self.backend.adapt(case))
            if not self.backend.cannot_run(plan) and (verdicts := self.run(plan)):
                return verdicts[0].reason if verdicts[0].status == "unsupported" else ""
        return ""

    def short_timeout(self, margin: float = 1) -> float:
        """Enough to tell that a case which is known to hang still does."""
        if not self.target.budget.tells_hangs_early:
            return self.target.timeout
        return margin * min(self.target.timeout, max(1.0, 10 * self.usual_seconds))

    def _checks_values(self) -> bool:
        return self.backend.traits.has_values and self.backend.traits.knows_rules

    def replay(
        self, wanted: Trial | Case, *, varied: bool = False, samples: Sequence[Sample] = ()
    ) -> Verdict:
        """Any case, in each of its variants: the first failure, or else pass if any variant ran.

        If `varied`, a case without values is also run on other kinds than the default pattern.
        Each variant that passes is then run on `samples`, whose failure has ON_SAMPLE for its
        reason. Their values are in that verdict, and nowhere in `earlier`.
        """
        trial = wanted if isinstance(wanted, Trial) else Trial(wanted)
        trial = replace(trial, earlier=tuple(map(self.backend.adapt, trial.earlier)))
        case, verdicts = self.backend.adapt(trial.case), []
        try:
            options = variants(case)
        except Undefined as error:
            return Verdict("unsupported", reason=str(error))
        if self.backend.has_dynamic_shapes and case.dynamic is None:
            options = [replace(option, dynamic=d) for d in (False, True) for option in options]
        if self.backend.exports_dynamic and case.dynamic:
            options += [longer for option in options for longer in with_second_sizes(option)]
        for option in dict.fromkeys(map(self.backend.adapt, options)):
            if self.remembers(option) and not self.is_fresh:
                self.worker.stop()
            try:
                found = self.attempt(replace(trial, case=option))
            except Undefined as error:
                found = [Verdict("unsupported", reason=str(error))]
            if self.remembers(option) and first_failure(found):
                self.worker.stop()  # what it has left in the cache would fail later cases
            if failure := first_failure(found):
                return failure
            may_vary = varied and found[0] == PASS and self.backend.traits.has_values
            if may_vary and (failure := self._on_further_value_sets(replace(trial, case=option))):
                return failure
            if found[0] == PASS and self.backend.traits.has_values:
                on_samples = self._on_samples(replace(trial, case=option), samples)
                if on_samples != PASS:
                    return on_samples
            verdicts.append(found[0])
        if PASS not in verdicts:
            return verdicts[0]
        return replace(PASS, fell_back=any(verdict.fell_back for verdict in verdicts))

    def _on_further_value_sets(self, trial: Trial) -> Verdict | None:
        """The first failure, with the kind of values as its reason."""
        for words, values in further_value_sets(Plan(trial.case)):
            # As in a search, values for which PyTorch promises nothing are left out.
            if failure := first_failure(self.attempt(replace(trial, searching=True), [values])):
                return replace(failure, reason=f"on {words}")
        return None

    def _on_samples(self, trial: Trial, samples: Sequence[Sample]) -> Verdict:
        """The first verdict that is no pass. The transforms' operands keep their own values."""
        tensors = list(trial.case.tensors())
        for sample in samples:
            values = [tensor.values for tensor in tensors]
            for slot, (tensor, given) in enumerate(zip(tensors, sample)):
                if given is not None:
                    values[slot] = given.astype(DTYPES[tensor.dtype].wide)
            try:
                verdicts = self.attempt(replace(trial, fresh=False), [values])
            except Undefined:
                return Verdict("unsupported", reason=ON_SAMPLE)
            if (verdict := first_failure(verdicts) or verdicts[0]) != PASS:
                return replace(verdict, reason=ON_SAMPLE)
        return PASS

    def _try_plain(self, case: Case, timeout: float) -> Verdict:
        plan = Plan(case)
        expected = Expectations(Oracle(plan), [[None] * len(plan.tensors)], searching=False)
        return self._exchange(expected, Trial(case, timeout=timeout, searching=True))[0]

    def _exchange(
        self, expected: Expectations, trial: Trial, earlier: tuple[Case, ...] = ()
    ) -> list[Verdict]:
        plan = expected.oracle.plan
        try:
            reply = self.observe(
                program(self.backend, plan),
                expected.storages,
                trial.timeout or self.target.timeout,
                may_hurry=trial.searching,
                scrambles_memory=trial.scrambles_memory,
            )
        except Lost as lost:
            # Which input it was is for triage to find out; mostly it is the program.
            mismatch = Mismatch(
                lost.check, f"the worker {lost.cause}", diagnostics=lost.diagnostics
            )
            key = crash_key(lost.cause, lost.diagnostics) if lost.check == "crash" else ""
            case = plan.case.with_values(expected.given[0])
            return [Verdict("fail", mismatch, case, error=key, earlier=earlier)]
        passed = Verdict("pass", earlier=earlier, fell_back=reply.fell_back)
        verdicts = []
        mismatches = expected.judge(reply.observations, self.worker.device)
        is_repaired = plan.case.is_repaired  # then no layout is promised
        for found, values, seen in zip(mismatches, expected.given, reply.observations):
            if found is None or (is_repaired and found.check == "layout"):
                verdicts.append(passed)
                continue
            failed = replace(
                passed,
                status="fail",
                mismatch=found,
                case=plan.case.with_values(values),
                error=error_key(*reply.origin) if found.check == "rejects-valid" else "",
                outputs=seen.outputs if self._keeps_outputs else (),
            )
            verdicts.append(failed)
        return verdicts

    def observe(
        self,
        made: Program,
        storages: list[list[Array]],
        timeout: float,
        *,
        may_hurry: bool,
        scrambles_memory: bool = False,
    ) -> Reply:
        """Runs a program on each input. Raises Lost, and BrokenEnvironment."""
        with np.errstate(all="ignore"):
            inputs = [[p.array(s).tobytes() for p, s in made.paired(each)] for each in storages]
        request = {
            "source": made.source,
            "parameters": [(p.dtype, p.carrier, p.shape) for p in made.parameters],
            "inputs": inputs,
            "kept": [at for at, p in enumerate(made.parameters) if not p.is_written],
            "may_hurry": may_hurry,
            "scrambles": scrambles_memory,
        }
        started = time.monotonic()
        try:
            reply = self._decoded(self.worker.ask(request, timeout))
        except Lost:
            self.worker.stop()
            raise
        self.usual_seconds = max(self.usual_seconds * 0.9, time.monotonic() - started)
        return reply

    def _decoded(self, reply: dict[str, Any]) -> Reply:
        try:
            self.usage.framework_seconds += reply["cpu"]
            if reply["reached"]:
                self.usage.reached.append(reply["reached"])
            if reply["spoiled"]:
                self.worker.stop()
            last = reply["runs"][-1]
            self._require_sound_environment([*last.get("causes", ()), last.get("crash", "")])
            if "crash" in last:
                diagnostics = f"{last['crash']}\n\n{self.worker.diagnostics()}"
                raise Lost("crash", "saw its compiler die", diagnostics)
            observations = [self._observation(run) for run in reply["runs"]]
            return Reply(observations, bool(reply["fell_back"]), last.get("origin", ()))
        except (KeyError, IndexError, TypeError, ValueError):
            raise Lost("crash", "answered with garbage") from None

    def _require_sound_environment(self, errors: Sequence[str]) -> None:
        """Such an error would count against a valid case, and in favour of an invalid one."""
        if fault := environment_fault(errors, self.backend.owner.replace("-", "_")):
            said = (f"its environment is broken: {fault}", self.target.advice)
            raise BrokenEnvironment("; ".join(filter(None, said)))

    def _observation(self, run: dict[str, Any]) -> Observation:
        outputs = []
        for (shape, dtype, device, strides, offset), packed in run["outputs"]:
            values = packed and np.frombuffer(packed[2], packed[0]).reshape(packed[1])
            if values is not None and values.shape != shape:
                shape = values.shape  # it reported one shape, and delivered another
            strides = strides if self.backend.layouts == "strides" else None
            outputs.append(Output(shape, dtype, values, device, strides, offset))
        return Observation(outputs, run.get("error"), next(iter(run.get("overwritten", ())), None))

    def _is_unsupported(self, plan: Plan, mismatch: Mismatch) -> bool:
        """Whether the backend says that it lacks something, and of the plainest form too."""
        if self._is_own_limit(mismatch):
            return True
        if not self.backend.says_it_lacks(mismatch.diagnostics):
            return False
        names = tuple(transform.name for transform in plan.case.transforms)
        stages = (stage for call in (plan, *plan.earlier) for stage in call.stages)
        return any(self._lacks(stage.step.op, stage.source.dtype, names) for stage in stages)

    def _is_own_limit(self, mismatch: Mismatch) -> bool:
        limits = self.backend.traits.own_limits
        return bool(limits and re.search(limits, mismatch.diagnostics))

    def _lacks(self, op: str, dtype: str, transforms: tuple[str, ...]) -> bool:
        if len(transforms) > 1 and any(self._lacks(op, dtype, (name,)) for name in transforms):
            return True
        if (key := (op, dtype, transforms)) not in self._lacking:
            self._lacking[key] = False
            with suppress(Undefined):
                case = self.backend.adapt(plainest(*key))
                self.ensure_started()
                found = self._try_plain(case, self.target.timeout).mismatch
                if found and found.check == "rejects-valid":
                    self._lacking[key] = self.backend.says_it_lacks(found.diagnostics)
        return self._lacking[key]

    def recycle_if_grown(self) -> None:
        """Compilation caches grow with every program."""
        self._served += 1
        if self._served % self.target.budget.programs_per_memory_check == 0:
            memory = self.worker.memory()
            self._settled_memory = self._settled_memory or memory
            is_dear = self.target.is_accelerator
            most = MOST_GROWTH_BYTES_ON_ACCELERATOR if is_dear else MOST_GROWTH_BYTES
            if memory > self._settled_memory + most:
                self.worker.stop()
