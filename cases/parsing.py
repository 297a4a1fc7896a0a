"""Reads a case from JSON data. Every refusal names the place and the cause."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

from poolfuzz.cases.model import limits
from poolfuzz.cases.model.case import FORMAT, INPUT, Case, Step, Tensor, Transform
from poolfuzz.cases.model.errors import BadInput, Undefined, quoted, suggestion
from poolfuzz.cases.operators.operator import Operator
from poolfuzz.cases.operators.parameters import as_tuple
from poolfuzz.cases.plans.earlier import earlier_calls, read_changes
from poolfuzz.cases.plans.modes import read_modes
from poolfuzz.cases.plans.trace import trace
from poolfuzz.cases.plans.transforms import TAKES_COTANGENT, TRANSFORMS, variants
from poolfuzz.cases.reading import plain as read
from poolfuzz.cases.reading.tensors import read_tensor
from poolfuzz.cases.table import OPERATORS

_ARGUMENT_ALIASES = {
    "split_size_or_sections": "split_size",
    "split_sizes": "split_size",
    "random_samples": "_random_samples",
    "sizes": "size",
    "shape": "size",
    "size": "shape",
    "axis": "dim",
    "keepdims": "keepdim",
}
_TRANSFORM_KEYS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(TRANSFORMS, ("wrt",)),
    **dict.fromkeys(TAKES_COTANGENT, ("wrt", "cotangent")),
    "jvp": ("wrt", "tangents"),
    "vmap": ("over", "in_dims", "size"),
}
_STEP_HINTS = {
    name: 'arguments go inside "args"' for op in OPERATORS.values() for name in op.defaults
}


def parse(data: Any) -> Case:
    """Returns the case that `data`, as `json.load` gives it, describes.

    Raises BadInput if it is malformed or past a limit. A case that PyTorch would reject, or leaves
    undefined, is accepted.
    """
    read.check_format(data, FORMAT)
    hints = {"case": "this looks like --json output; save only that key's value"}
    optional = ("format", "inputs", "transforms", "dynamic", "results", "modes", "earlier")
    field = partial(read.field, read.fields(data, ("input", "steps"), optional, hints))
    first = field("input", lambda value: read_tensor(value, "float32", ("buffer",)))
    step = partial(read_step, dtype=first.dtype)
    steps = field("steps", lambda value: read.items(value, step, limits.STEPS))
    if not steps:
        raise BadInput("steps: a case needs at least one")
    inputs = field("inputs", lambda value: _inputs(value, first.dtype), {})
    untransformed = Case(first, steps, inputs=inputs)
    transforms = field("transforms", lambda value: _transforms(value, untransformed), ())
    dynamic = field("dynamic", read.flag)
    results = field("results", lambda value: read.items(value, read.value_name, limits.STEPS), ())
    case = Case(first, steps, transforms, dynamic, inputs, results, field("modes", read_modes, ()))
    case = replace(case, earlier=field("earlier", lambda value: read_changes(value, case), ()))
    # These run only for the BadInput that they raise, about names, shapes and limits.
    with suppress(Undefined):
        trace(case)
        plainest, *_ = variants(case)
        with read.at("earlier"):
            earlier_calls(plainest)
    return case


def _inputs(data: Any, dtype: str) -> dict[str, Tensor]:
    def further(value: Any) -> Tensor:
        if (tensor := read_tensor(value, dtype, ("storage",))).dtype not in (dtype, "int64"):
            raise BadInput(f"its dtype must be the input's, {dtype}, or int64")
        if tensor.is_shared and tensor.dtype != dtype:
            raise BadInput(f"in the input's storage, its dtype must be the input's, {dtype}")
        return tensor

    if not isinstance(data, Mapping):
        raise BadInput(f"expected an object of named tensors, got {quoted(data)}")
    limits.within(len(data), limits.STEPS, "the length")
    return {read.value_name(name): read.field(data, name, further) for name in data}


def _operator(value: Any) -> tuple[Operator, dict[str, Any]]:
    """Returns the operator that a name stands for, and the arguments that the name implies."""
    if "(" in read.text(value):
        raise BadInput(f'give only the name, and the arguments in "args"; got {quoted(value)}')
    name, implied = read.bare(value), {}
    if name.endswith("d_with_indices"):
        name, implied = name.removesuffix("_with_indices"), {"return_indices": True}
    for spelling in (name, f"_{name}", name.replace("_backward", "_with_indices_backward")):
        if spelling in OPERATORS:
            return OPERATORS[spelling], implied
    raise BadInput(f"unknown operator {quoted(value)}; {suggestion(name, OPERATORS)}")


def read_step(data: Any, dtype: str) -> Step:
    """Returns the step that JSON data describes. Its tensors default to `dtype`."""
    data = read.fields(data, ("op",), ("args", "take", "on", "as"), _STEP_HINTS)
    operator, implied = read.field(data, "op", _operator)
    with read.at("args"):
        given = data.get("args", {})
        if not isinstance(given, Mapping):
            names = ", ".join(operator.defaults) or "none"
            raise BadInput(f"expected an object of named arguments ({names}), got {quoted(given)}")
        args = _arguments(operator, {**implied, **given}, dtype)
    take = read.field(data, "take", read.natural, 0)
    on = read.field(data, "on", read.value_name)
    names = read.field(data, "as", read.one_or_many(read.value_name))
    return Step(operator.name, args, take, on, as_tuple(names))


def _arguments(operator: Operator, given: Mapping[str, Any], dtype: str) -> dict[str, Any]:
    """Reads a step's arguments, and returns them under PyTorch's names and in its order."""
    parameters = operator.parameters
    spelled: dict[str, Any] = {}
    for key, value in given.items():
        name = key if key in parameters else _ARGUMENT_ALIASES.get(key, key)
        if name in spelled:
            raise BadInput(f'"{name}" is given twice, under two names')
        if name not in parameters:
            hint = suggestion(key, parameters)
            raise BadInput(f"unknown argument {quoted(key)} for {operator.name}; {hint}")
        spelled[name] = value
    args: dict[str, Any] = {}
    for name, parameter in parameters.items():
        if name not in spelled:
            if parameter.is_required:
                raise BadInput(f'{operator.name} needs "{name}"{parameter.hint}')
        elif spelled[name] is None and parameter.default is None:
            args[name] = None
        else:
            with read.at(name):
                args[name] = parameter.read(spelled[name], dtype)
    return args


def _transforms(data: Any, case: Case) -> tuple[Transform, ...]:
    transforms = read.items(data, lambda item: _transform(item, case), limits.TRANSFORM_DEPTH)
    for outer, inner in pairwise(transforms):
        if inner.name == "backward" and outer.name != "backward":
            raise BadInput(f'autograd cannot run inside {outer.name}; use "vjp" for "backward"')
    return transforms


def _acted_on(data: Any, case: Case) -> tuple[str, ...]:
    """Reads the name, or the list of names, of the inputs that a transform acts on."""
    inputs = case.named_inputs

    def one(value: Any) -> str:
        name = read.text(value)
        if name in inputs:
            if inputs[name].dtype != case.input.dtype:
                raise BadInput(f"{quoted(name)} must have the input's dtype, {case.input.dtype}")
            return name
        if any(isinstance(step.args.get(name), Tensor) for step in case.steps):
            advice = 'move it to "inputs", and give its name as the argument'
            raise BadInput(f"{quoted(name)} is a constant of a step; {advice}")
        raise BadInput(f"no input is named {quoted(name)}; {suggestion(name, inputs)}")

    names = (one(data),) if isinstance(data, str) else read.items(data, one, limits.STEPS + 1)
    if not names or len(set(names)) < len(names):
        raise BadInput("name one input or more, and each of them once")
    return names


def _transform(data: Any, case: Case) -> Transform:
    dtype = case.input.dtype
    data = {"name": data} if isinstance(data, str) else data
    data = read.fields(data, ("name",), ("wrt", "over", "in_dims", "size", "tangents", "cotangent"))
    name = read.field(data, "name", lambda value: read.named(value, "transform", TRANSFORMS))
    read.fields(data, ("name",), _TRANSFORM_KEYS[name])
    key = "over" if name == "vmap" else "wrt"
    wrt = read.field(data, key, lambda value: _acted_on(value, case), (INPUT,))

    def operand(value: Any) -> Tensor:
        if (tensor := read_tensor(value, dtype)).dtype != dtype:
            raise BadInput(f"its dtype must be the input's, {dtype}")
        return tensor

    operands = read.field(data, "tangents", lambda value: read.items(value, operand, 16))
    if "cotangent" in data:
        operands = (read.field(data, "cotangent", operand),)
    in_dims = read.field(data, "in_dims", read.one_or_many(read.integer, holes=True))
    if not (size := read.field(data, "size", read.natural, 2)):
        raise BadInput("size must be 1 or more")
    in_dims = (in_dims,) if isinstance(in_dims, int) else in_dims
    return Transform(name, operands, in_dims, size, wrt)
