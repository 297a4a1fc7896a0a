"""Calls that come before a case's own, and differ from it in one thing.

Only that thing is written down, so they shrink along with the case. Caches, plans and recompilation
go wrong between calls that are alike.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from poolfuzz.cases.model.case import INPUT, Case, Change, Step
from poolfuzz.cases.model.errors import BadInput, Undefined, quoted, suggestion
from poolfuzz.cases.model.layout import Layout, Shape, channels_last_order, dense_strides
from poolfuzz.cases.model.resize import resized
from poolfuzz.cases.operators.feature import Feature
from poolfuzz.cases.operators.parameters import Flag, Integer, Parameter, Scalar
from poolfuzz.cases.plans.build import in_dtype
from poolfuzz.cases.plans.refit import refit
from poolfuzz.cases.reading.plain import (
    dtype_name,
    field,
    fields,
    integer,
    items,
    named,
    natural,
    text,
)
from poolfuzz.cases.table import OPERATORS

MOST_CALLS = 4  # torch.compile gives up on a function after eight versions of it
LAYOUTS: dict[str, Callable[[Shape], Shape]] = {
    "row-major": dense_strides,
    "channels-last": lambda shape: dense_strides(
        shape, channels_last_order(len(shape), min(1, len(shape) - 1)) if shape else None
    ),
    "column-major": lambda shape: dense_strides(shape, reversed(range(len(shape)))),
    "stepped": lambda shape: tuple(2 * stride for stride in dense_strides(shape)),
}


def can_vary(name: str, parameter: Parameter) -> bool:
    """Whether one function can be handed several values of it, and keep its form."""
    return isinstance(parameter, Integer | Flag | Scalar) and name != "return_indices"


def varied_step(case: Case, name: str) -> int:
    """The position of the last step that takes such an argument."""
    for position, step in reversed(list(enumerate(case.steps))):
        parameter = OPERATORS[step.op].parameters.get(name)
        if parameter and can_vary(name, parameter):
            return position
    raise Undefined(f"no step has an argument {name} that could vary")


def passed_value(step: Step, name: str) -> Any:
    """The argument as a caller would hand it over, even where the step leaves it out."""
    parameter = OPERATORS[step.op].parameters[name]
    value = step.args.get(name, parameter.default)
    if value is None and type(parameter) not in (Integer, Scalar):
        raise Undefined(f"not every call takes None for {name}")
    return value


def _argument(case: Case, change: Change) -> Case:
    position = varied_step(case, change.of)
    parameter = OPERATORS[case.steps[position].op].parameters[change.of]
    if change.to is not None:
        # Once a step is dropped, the name may be that of another operator's argument.
        try:
            parameter.read(change.to, case.input.dtype)
        except BadInput as error:
            raise Undefined(f"{change.of} cannot take the earlier call's value") from error
    changed = case.steps[position].with_args(**{change.of: change.to})
    for step in (case.steps[position], changed):
        passed_value(step, change.of)
    return case.with_step(position, changed)


def _size(case: Case, change: Change) -> Case:
    """Further inputs that are as long in that dimension go along."""
    shape = case.input.shape
    if not -len(shape) <= change.of < len(shape) or shape[change.of] + change.to < 1:
        raise Undefined("the input has no such size to change")
    dim, changed = change.of % len(shape), {}
    for name, tensor in case.named_inputs.items():
        sizes = list(tensor.shape)
        if len(sizes) == len(shape) and sizes[dim] == shape[dim]:
            sizes[dim] += change.to
            changed[name] = resized(tensor, tuple(sizes))
    return case.with_inputs(changed)


def _layout(case: Case, change: Change) -> Case:
    shape = case.input.shape
    return replace(case, input=case.input.laid_out(Layout(shape, LAYOUTS[change.to](shape))))


def _offset(case: Case, change: Change) -> Case:
    if (tensor := case.named_inputs.get(change.of)) is None:
        raise Undefined(f"no input is named {change.of}")
    return case.with_inputs({change.of: replace(tensor, offset=change.to)})


CHANGES: dict[str, Callable[[Case, Change], Case]] = {
    "values": lambda case, change: case,
    "argument": _argument,
    "size": _size,
    "layout": _layout,
    "offset": _offset,
    "dtype": lambda case, change: in_dtype(case, change.to),
}


def ability_for(kind: str) -> str:
    return f"second call after a change of {kind}"


def earlier_calls(case: Case) -> list[Case]:
    """Each as a case without values. Raises Undefined if a change does not fit the pinned case."""
    if not case.earlier:
        return []
    if any(transform.name != "backward" for transform in case.transforms):
        raise Undefined("a second call is made plainly, or under autograd")
    alone = replace(case, earlier=()).map_tensors(lambda tensor: replace(tensor, values=None))
    calls = [refit(CHANGES[change.kind](alone, change)) for change in case.earlier]
    if any(call.inputs.keys() != case.inputs.keys() for call in calls):
        raise Undefined("each of several calls must be valid, and use every input")
    return calls


def _read_argument(data: Mapping[str, Any], case: Case) -> Change:
    name = field(data, "of", text)
    parameters = {
        key: parameter
        for step in case.steps
        for key, parameter in OPERATORS[step.op].parameters.items()
        if can_vary(key, parameter)
    }
    if name not in parameters:
        raise BadInput(f"of: {quoted(name)} cannot vary here; {suggestion(name, parameters)}")
    read = partial(parameters[name].read, dtype=case.input.dtype)
    if "to" not in data and parameters[name].is_required:
        raise BadInput('"to" is missing')
    return Change("argument", field(data, "to", read, parameters[name].default), name)


def _read_change(data: Any, case: Case) -> Change:
    data = fields(data, ("change",), ("of", "to", "by"))
    match kind := field(data, "change", lambda value: named(value, "change", CHANGES)):
        case "argument":
            return _read_argument(fields(data, ("change", "of"), ("to",)), case)
        case "size":
            fields(data, ("change", "by"), ("of",))
            return Change(kind, field(data, "by", integer), field(data, "of", integer, -1))
        case "offset":
            fields(data, ("change", "to"), ("of",))
            name = field(data, "of", lambda v: named(v, "input", case.named_inputs), INPUT)
            return Change(kind, field(data, "to", natural), name)
        case "layout" | "dtype":
            fields(data, ("change", "to"), ())
            read = dtype_name if kind == "dtype" else lambda v: named(v, "layout", LAYOUTS)
            return Change(kind, field(data, "to", read))
    fields(data, ("change",), ())
    return Change(kind)


def read_changes(data: Any, case: Case) -> tuple[Change, ...]:
    return items(data, lambda item: _read_change(item, case), MOST_CALLS)


SECOND_CALL = "second call"
_OF_ARGUMENTS = {
    feature.words
    for operator in OPERATORS.values()
    for _, features in operator.argument_features
    for feature in features
}


def _after_another(kind: str) -> Feature[Change]:
    return Feature(
        f"earlier call with another {kind}",
        lambda change: change.kind == kind,
        implies=(SECOND_CALL,),
    )


def _after_another_argument(name: str) -> Feature[Change]:
    return Feature(
        f"earlier call with another {name} argument",
        lambda change: (change.kind, change.of) == ("argument", name),
        implies=(SECOND_CALL, "earlier call with another argument"),
        # The argument's own features say only which of the two calls had which value.
        prerequisites=tuple(_OF_ARGUMENTS & {name, f"{name}=False"}),
        is_listed=False,
    )


OF_CHANGE: tuple[Feature[Change], ...] = (
    Feature(SECOND_CALL, lambda change: True),
    *(_after_another(kind) for kind in CHANGES if kind != "values"),
    *map(_after_another_argument, sorted({n for op in OPERATORS.values() for n in op.parameters})),
)
