"""What sets a case apart from the plainest one, in words.

A fault is described by the features that its minimal case cannot lose. Coverage and exclusions use
the same words. Each `Feature` stands with its parameter, with its family, or in common.py.
"""

from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from itertools import zip_longest
from typing import Any

from poolfuzz.cases.features import common
from poolfuzz.cases.features.operands import OF_ACTED_ON, ActedOn
from poolfuzz.cases.model.dtypes import DTYPES, Array, Dtype
from poolfuzz.cases.model.layout import Layout, dense_strides
from poolfuzz.cases.model.windows import Adaptive, Axis, Sliding
from poolfuzz.cases.operators.feature import Feature, features_of
from poolfuzz.cases.operators.operator import Operator, Stage
from poolfuzz.cases.operators.parameters import Given
from poolfuzz.cases.plans.earlier import OF_CHANGE
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.table import OPERATORS

Features = frozenset[str]


def _groups() -> Iterator[Iterable[Feature[Any]]]:
    for operator in OPERATORS.values():
        yield from (of_argument for _, of_argument in operator.argument_features)
        yield operator.features
    yield from common.GROUPS
    yield OF_ACTED_ON


FEATURES = {feature.words: feature for group in _groups() for feature in group}
# Besides these, a case has "with OPERATOR" for each step, and "invalid: RULE" if it breaks one.
CATALOGUE = tuple(words for words, feature in FEATURES.items() if feature.is_listed)
NEUTRAL = tuple(words for words, feature in FEATURES.items() if feature.is_neutral)
SPECIAL_VALUES = tuple(one.words for one in common.OF_VALUES if "special values" in one.implies)
VALUE_FEATURES = (*(one.words for one in common.OF_VALUES), common.TIES.words)
TRANSFORM_FEATURES = ("derivative", *(one.words for one in common.OF_TRANSFORMED_PLAN))
_OF_DTYPE = {name: features_of(common.OF_DTYPE, dtype) for name, dtype in DTYPES.items()}


@lru_cache(maxsize=4096)
def axis_features(axis: Axis) -> Features:
    if isinstance(axis, Sliding):
        return frozenset(features_of(common.OF_SLIDING_AXIS, axis))
    if isinstance(axis, Adaptive):
        return frozenset(features_of(common.OF_ADAPTIVE_AXIS, axis))
    return frozenset()


@lru_cache(maxsize=4096)
def layout_features(layout: Layout, axes: int = 0) -> Features:
    """Returns a layout's features. `axes`, the number of pooled dimensions, places the channels."""
    words = features_of(common.OF_LAYOUT, layout)
    if layout.size and layout.strides != dense_strides(layout.shape):
        words += features_of(common.OF_STRIDES, common.Strided(layout, axes))
    return frozenset(words)


@cache
def _left_out(operator: Operator, name: str) -> list[str]:
    """Returns the features of an omitted argument, which are the same in every step."""
    return features_of(dict(operator.argument_features)[name], Given(None, {}, operator.rank, None))


def _stage_features(stage: Stage) -> list[str]:
    operator, layout = stage.operator, stage.source.layout
    words = features_of(common.OF_STAGE, stage) + features_of(operator.features, stage)
    if operator.is_write and layout.is_contiguous:
        # The strides of unit dimensions mean nothing.
        words += features_of(common.OF_LAYOUT, layout)
    else:
        words += layout_features(layout, operator.input_axes)
    for flow in stage.operands.values():
        words += layout_features(flow.layout, operator.input_axes)
    if stage.axes:
        words += features_of(common.OF_STAGE_WITH_AXES, stage)
    for axis in stage.axes:
        words += axis_features(axis)
    return words


def program_features(plan: Plan) -> Features:
    """Returns the plan's features that do not depend on the values in its tensors."""
    case = plan.case
    words = _OF_DTYPE[case.input.dtype] + features_of(common.OF_PLAN, plan)
    if case.transforms:
        words += features_of(common.OF_TRANSFORMED_PLAN, plan)
        words += features_of(OF_ACTED_ON, ActedOn.of(plan))
    words += case.modes  # each mode's name is its feature
    for change in case.earlier:
        words += features_of(OF_CHANGE, change)
    if plan.trace.invalid:
        words += [f"invalid: {plan.trace.invalid}", *features_of(common.OF_INVALID_PLAN, plan)]
    for step, operator, stage in zip_longest(case.steps, plan.operators, plan.stages):
        words.append(f"with {step.op}")
        shape = stage.source.shape if stage else None
        for name, of_argument in operator.argument_features:
            if name in step.args:
                given = Given(step.args[name], step.args, operator.rank, shape)
                words += features_of(of_argument, given)
            else:
                words += _left_out(operator, name)
        if stage:
            words += _stage_features(stage)
    axes = max(operator.input_axes for operator in plan.operators)
    for tensor in plan.tensors:
        words += layout_features(tensor.layout, axes)
    return frozenset(words)


def dtype_features(plan: Plan) -> Features:
    """Returns the features of every dtype that a step is given, which need not be the input's."""
    return frozenset(words for stage in plan.stages for words in _OF_DTYPE[stage.source.dtype])


def value_features(values: Array, dtype: Dtype) -> list[str]:
    return features_of(common.OF_VALUES, common.Values.of(values, dtype))


def features(plan: Plan) -> Features:
    """Returns all of the plan's features: its program's, and those of the values that it gives."""
    words = features_of([common.TIES], plan)
    for tensor in plan.tensors:
        if tensor.values is not None and tensor.dtype == plan.case.input.dtype:
            words += value_features(tensor.values, DTYPES[tensor.dtype])
    return program_features(plan).union(words)
