"""Counts what a search has run. It is called for every program, so it must stay cheap."""

from collections.abc import Collection, Iterator, Sequence
from functools import cache
from typing import Literal

from poolfuzz.cases.features.extract import SPECIAL_VALUES, VALUE_FEATURES, Features
from poolfuzz.cases.operators.keys import Key, parse_key
from poolfuzz.cases.operators.operator import Operator
from poolfuzz.cases.operators.parameters import Integer, as_tuple
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.findings.identity import WRONG_RESULT
from poolfuzz.findings.run import ARGUMENT, AXES, Tally, widen
from poolfuzz.fuzz.runtime.verdict import FATAL, Verdict

Outcome = Literal["pass", "fail", "unsupported", "refused"]


def outcome_of(plan: Plan, verdicts: Sequence[Verdict]) -> Outcome:
    """Sums up the verdicts on one program.

    An invalid call that passed is "refused". That is right, but does not show that the operator
    works.
    """
    statuses = {verdict.status for verdict in verdicts}
    if "fail" in statuses:
        return "fail"
    if "pass" not in statuses:
        return "unsupported"
    return "refused" if plan.trace.invalid else "pass"


def count_call(tally: Tally, plan: Plan, verdicts: Sequence[Verdict]) -> None:
    """Counts the comparisons, operators and ranges of a program, a mutation or an invalid call."""
    if not verdicts:
        return
    tally.comparisons += sum(verdict.status != "unsupported" for verdict in verdicts)
    outcome = outcome_of(plan, verdicts)
    reached = plan.case.steps[: len(plan.stages) + 1]  # nothing runs after an invalid step
    for op in {step.op for step in reached}:
        counts = tally.ops.setdefault(op, {})
        counts[outcome] = counts.get(outcome, 0) + 1
    if outcome != "unsupported":
        ranges = tally.invalid_ranges if plan.trace.invalid else tally.ranges
        for name, number in (*_sizes(plan), *_arguments(plan)):
            widen(ranges, name, number)


def count_program(
    tally: Tally,
    plan: Plan,
    features: Features,
    verdicts: Sequence[Verdict],
    patterns: Collection[str],
) -> None:
    """Counts a drawn program and its features, which `count_call` does not.

    `patterns` name the values of its inputs.
    """
    tally.programs += 1
    if not verdicts:
        return
    if outcome_of(plan, verdicts) == "unsupported":
        tally.unsupported += 1
        return
    tally.valid_programs += not plan.trace.invalid
    value_features = set(patterns).intersection(VALUE_FEATURES) if len(verdicts) > 1 else set()
    if not value_features.isdisjoint(SPECIAL_VALUES):
        value_features.add("special values")
    for feature in features | value_features:
        tally.features[feature] = tally.features.get(feature, 0) + 1


def count_unexplained(tally: Tally, verdict: Verdict) -> None:
    """Counts a failure that did not come again when its case was run alone."""
    assert verdict.case and verdict.mismatch
    tally.unexplained += 1
    tally.unexplained_losses += verdict.check in FATAL
    tally.unexplained_errors += verdict.check not in (*FATAL, *WRONG_RESULT)
    ops = ", ".join(step.op for step in verdict.case.steps)
    tally.last_unexplained = f"{ops}: {verdict.mismatch}\n{verdict.mismatch.diagnostics[-2000:]}"


def _sizes(plan: Plan) -> Iterator[tuple[str, int]]:
    """Yields the name and the value of each size whose range is reported."""
    shape = plan.case.input.shape
    yield "elements", plan.case.input.layout.size
    yield "dimensions", len(shape)
    yield "steps", len(plan.case.steps)
    for stage in plan.stages:
        if stage.axes:
            yield from zip(("channels", "batch"), reversed(stage.planes))
            yield from zip(reversed(AXES), (axis.size for axis in reversed(stage.axes)))


@cache
def _numeric(operator: Operator) -> list[tuple[str, str, bool]]:
    """Returns each parameter that holds integers, its range's name, and whether it is a key."""
    return [
        (name, ARGUMENT + name, isinstance(parameter, Key))
        for name, parameter in operator.parameters.items()
        if isinstance(parameter, Integer | Key)
    ]


def _arguments(plan: Plan) -> Iterator[tuple[str, int]]:
    """Yields each integer among the arguments of the steps that ran, with its range's name."""
    for step, operator in zip(plan.case.steps[: len(plan.stages) + 1], plan.operators):
        for name, label, is_key in _numeric(operator):
            if (value := step.args.get(name)) is not None:
                for item in _key_items(value) if is_key else as_tuple(value):
                    if isinstance(item, int):
                        yield label, item


def _key_items(key: str) -> Iterator[object]:
    for item in parse_key(key):
        yield from (item.start, item.stop, item.step) if isinstance(item, slice) else (item,)
