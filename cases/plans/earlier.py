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
from poolfuzz.cases.model.layout import Layout, Shape, channels_last_dim_order, dense_strides
from poolfuzz.cases.model.resize import resized
from poolfuzz.cases.operators.feature import Feature
from poolfuzz.cases.operators.parameters import Flag, Integer, Scalar
from poolfuzz.cases.plans.build import in_dtype
from poolfuzz.cases.plans.refit import refit
from poolfuzz.cases.reading import plain as read
from poolfuzz.cases.table import OPERATORS

MOST_CALLS = 4  # torch.compile gives up on a function after eight versions of it
LAYOUTS: dict[str, Callable[[Shape], Shape]] = {
    "row-major": dense_strides,
    "channels-last": lambda shape: dense_strides(
        shape, channels_last_dim_order(len(shape), min(1, len(shape) - 1)) if shape else None
    ),
    "column-major": lambda shape: dense_strides(shape, reversed(range(len(shape)))),
    "stepped": lambda shape: tuple(2 * stride for stride in dense_strides(shape)),
}


def varying_arguments(case: Case) -> dict[str, int]:
    """Maps each argument that can vary to the position of the last step that has it.

    An argument can vary if it may differ between calls of one function, with the same source.
    Those of a module with weights cannot, since it is built before the function.
    """
    return {
        name: position
        for position, step in enumerate(case.steps)
        if not (OPERATORS[step.op].is_module and OPERATORS[step.op].weight)
        for name, parameter in OPERATORS[step.op].parameters.items()
        if isinstance(parameter, Integer | Flag | Scalar) and name != "return_indices"
        if not isinstance(step.args.get(name), str)
    }


def varied_step(case: Case, name: str) -> int:
    """Returns the position of the last step whose argument `name` can vary. Raises Undefined."""
    if (position := varying_arguments(case).get(name)) is None:
        raise Undefined(f"no step has an argument {name} that could vary")
    return position


def passed_value(step: Step, name: str) -> Any:
    """Returns the argument to pass to the program, which is its default if the step has none.

    Raises Undefined if that is None, and the call may not accept an explicit None.
    """
    parameter = OPERATORS[step.op].parameters[name]
    value = step.args.get(name, parameter.default)
    if value is None and type(parameter) not in (Integer, Scalar):
        raise Undefined(f"not every call takes None for {name}")
    if isinstance(value, str):
        raise Undefined(f"only numbers are passed for {name}")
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
        passed_value(step, change.of)  # raises if it cannot be passed
    return case.with_step(position, changed)


def _size(case: Case, change: Change) -> Case:
    """Changes one size of the input, and of each further input of that rank that has it too."""
    shape = case.input.shape
    if not -len(shape) <= change.of < len(shape) or shape[change.of] + change.to < 1:
        raise Undefined("the input has no such size to change")
    dim = change.of % len(shape)
    changed = {}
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
    """Returns the ability that a backend needs for an earlier call with a change of this kind."""
    return f"second call after a change of {kind}"


def earlier_calls(case: Case) -> list[Case]:
    """Returns each earlier call of a pinned case, as a case of its own without values.

    Raises Undefined if a change does not fit the case.
    """
    if not case.earlier:
        return []
    if any(transform.name != "backward" for transform in case.transforms):
        raise Undefined("a second call is made plainly, or under autograd")
    alone = replace(case, earlier=()).without_values()
    calls = [refit(CHANGES[change.kind](alone, change)) for change in case.earlier]
    if any(call.inputs.keys() != case.inputs.keys() for call in calls):
        raise Undefined("each of several calls must be valid, and use every input")
    return calls


def _read_argument(data: Mapping[str, Any], case: Case) -> Change:
    name = read.field(data, "of", read.text)
    if name not in (varying := varying_arguments(case)):
        raise BadInput(f"of: {quoted(name)} cannot vary here; {suggestion(name, varying)}")
    parameter = OPERATORS[case.steps[varying[name]].op].parameters[name]
    reader = partial(parameter.read, dtype=case.input.dtype)
    if "to" not in data and parameter.is_required:
        raise BadInput('"to" is missing')
    return Change("argument", read.field(data, "to", reader, parameter.default), name)


def _read_change(data: Any, case: Case) -> Change:
    data = read.fields(data, ("change",), ("of", "to", "by"))
    match kind := read.field(data, "change", lambda value: read.named(value, "change", CHANGES)):
        case "argument":
            return _read_argument(read.fields(data, ("change", "of"), ("to",)), case)
        case "size":
            read.fields(data, ("change", "by"), ("of",))
            by = read.field(data, "by", read.integer)
            return Change(kind, by, read.field(data, "of", read.integer, -1))
        case "offset":
            read.fields(data, ("change", "to"), ("of",))
            input_name = partial(read.named, what="input", choices=case.named_inputs)
            name = read.field(data, "of", input_name, INPUT)
            return Change(kind, read.field(data, "to", read.natural), name)
        case "layout" | "dtype":
            read.fields(data, ("change", "to"), ())
            layout_name = partial(read.named, what="layout", choices=LAYOUTS)
            reader = read.dtype_name if kind == "dtype" else layout_name
            return Change(kind, read.field(data, "to", reader))
    read.fields(data, ("change",), ())
    return Change(kind)


def read_changes(data: Any, case: Case) -> tuple[Change, ...]:
    """Reads the JSON list "earlier" of `case`. Raises BadInput."""
    return read.items(data, lambda item: _read_change(item, case), MOST_CALLS)


SECOND_CALL = "second call"
_OF_ARGUMENTS = {
    feature.words
    for operator in OPERATORS.values()
    for _, features in operator.argument_features
    for feature in features
}


def _after_another(kind: str) -> Feature[Change]:
    words = f"earlier call with another {kind}"
    return Feature(words, lambda change: change.kind == kind, implies=(SECOND_CALL,))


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
