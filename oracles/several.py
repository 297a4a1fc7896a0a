"""The expectations for all inputs of one program, and their judging."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from poolfuzz.cases.dtypes import DTYPES, Array
from poolfuzz.cases.errors import Invalid, Undefined
from poolfuzz.cases.family import Flow, Stage
from poolfuzz.cases.layout import Layout
from poolfuzz.cases.model import INPUT
from poolfuzz.cases.operands import abilities_for
from poolfuzz.cases.plan import Plan
from poolfuzz.cases.trace import entering
from poolfuzz.cases.values import stored
from poolfuzz.oracles.checks import Mismatch, Observation, judge
from poolfuzz.oracles.expectation import Expectation, Oracle
from poolfuzz.oracles.steps import evaluate
from poolfuzz.oracles.tolerance import Value

Inputs = Sequence[Sequence[Array | None]]  # for each input, the values of each of its tensors


class Expectations:
    """While `searching`, inputs that no real program makes are left out, instead of refused."""

    def __init__(self, oracle: Oracle, inputs: Inputs, *, searching: bool) -> None:
        self.oracle = oracle
        self.given: list[Sequence[Array | None]] = []
        self._each: list[Expectation] = []
        self.has_bad_indices = self.is_risky = False
        for values in inputs:
            try:
                expected = oracle.expect(values)
            except Undefined:
                if not searching:
                    raise
                continue
            self.has_bad_indices |= bool(expected.invalid and not oracle.plan.trace.invalid)
            if expected.searchable or not searching:
                self.given.append(values)
                self._each.append(expected)
                self.is_risky |= not expected.searchable

    @property
    def storages(self) -> list[list[Array]]:
        return [expected.all_storages for expected in self._each]

    @property
    def outputs(self) -> int:
        """How many tensors a run returns."""
        return self._each[0].outputs

    def judge(self, observations: Sequence[Observation], device: str) -> list[Mismatch | None]:
        pairs = zip(self._each, observations)
        return [judge(self.oracle, expected, observed, device) for expected, observed in pairs]


def can_stack(plan: Plan) -> bool:
    """Whether each step would treat a further leading dimension as so many separate inputs."""
    case = plan.case
    is_plain = len(plan.tensors) == 1 and case.is_chain and not (case.transforms or case.earlier)
    return is_plain and not plan.trace.invalid and all(map(_keeps_apart, plan.stages))


def _keeps_apart(stage: Stage) -> bool:
    if not all(flow.layout.size for flow in (stage.source, *stage.results)):
        return False
    if stage.operator.role == "pool":
        return not abilities_for(stage.step)
    return stage.operator.role == "view" and stage.source.dtype == stage.result.dtype


def _stacked(flow: Flow, count: int) -> Flow:
    shape, strides, offset = flow.layout
    layout = Layout((count, *shape), (flow.storage, *strides), offset)
    return flow._replace(layout=layout, storage=count * flow.storage)


class Stacked(Expectations):
    """One pass of the reference for all inputs. It can only pass them: a doubt is judged anew."""

    def __init__(self, oracle: Oracle, inputs: Inputs) -> None:
        self.oracle, self.given = oracle, list(inputs)
        self.has_bad_indices = self.is_risky = False
        plan, count = oracle.plan, len(inputs)
        stages = [
            replace(
                stage,
                source=_stacked(stage.source, count),
                results=tuple(_stacked(flow, count) for flow in stage.results),
            )
            for stage in plan.stages
        ]
        first = _stacked(entering(plan.case.input), count)
        values = np.concatenate([given[0] for given in inputs], axis=None)
        storage = stored(values, first.layout, DTYPES[first.dtype])
        self._rows = storage.reshape(count, -1)
        with np.errstate(all="ignore"):
            self.results = evaluate(stages, {INPUT: storage}, [{}] * len(stages)).results

    @property
    def storages(self) -> list[list[Array]]:
        return [[row] for row in self._rows]

    @property
    def outputs(self) -> int:
        return len(self.results)

    @cached_property
    def _each(self) -> list[Expectation]:  # type: ignore[override]
        return [self.oracle.expect(values) for values in self.given]

    def judge(self, observations: Sequence[Observation], device: str) -> list[Mismatch | None]:
        with np.errstate(all="ignore"):
            if self._has_right_form(observations, device) and self._has_right_values(observations):
                return [None] * len(observations)
        return super().judge(observations, device)

    def _has_right_form(self, observations: Sequence[Observation], device: str) -> bool:
        """Shapes, dtypes, devices and layouts, which are the same for every input."""
        forms = {
            (tuple((*out[:2], None, *out[3:]) for out in each.outputs), *each[1:])
            for each in observations
        }
        first = observations[0]
        if len(observations) != len(self.given) or len(forms) > 1 or first.error is not None:
            return False
        shapes = Expectation([], [], [Value(result.data[0]) for result in self.results])
        blank = first._replace(outputs=[out._replace(values=None) for out in first.outputs])
        return judge(self.oracle, shapes, blank, device) is None

    def _has_right_values(self, observations: Sequence[Observation]) -> bool:
        for position, (result, name) in enumerate(zip(self.results, self.oracle.dtypes)):
            arrays = [each.outputs[position].values for each in observations]
            if any(array is None for array in arrays):
                return False
            seen = np.array(arrays, DTYPES[name].wide)
            if not result.accepts(seen).all():
                return False
            if self.oracle.only_copies and DTYPES[name].is_float and self._has_stray_zero(seen):
                return False
        return True

    def _has_stray_zero(self, seen: Array) -> bool:
        """Whether a result has a zero of a sign that no zero of its input has."""
        for zero in np.array([0.0, -0.0]).view(np.int64):
            in_result = (seen.reshape(len(seen), -1).view(np.int64) == zero).any(1)
            if (in_result & ~(self._rows.view(np.int64) == zero).any(1)).any():
                return True
        return False


def expect_all(oracle: Oracle, inputs: Inputs, *, searching: bool) -> Expectations:
    has_values = all(given[0] is not None and given[0].ndim for given in inputs)
    if searching and len(inputs) > 1 and has_values and can_stack(oracle.plan):
        with suppress(Undefined, Invalid):
            return Stacked(oracle, inputs)
    return Expectations(oracle, inputs, searching=searching)
