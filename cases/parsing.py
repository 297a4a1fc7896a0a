"""Reads a case from JSON data. Every refusal names the place and the cause."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any

from poolfuzz.cases.model import limits
from poolfuzz.cases.model.case import FORMAT, Case, Step, Tensor, Transform
from poolfuzz.cases.model.errors import BadInput, Undefined, quoted, suggestion
from poolfuzz.cases.operators.operator import Operator
from poolfuzz.cases.operators.parameters import each
from poolfuzz.cases.plans.earlier import earlier_calls, read_changes
from poolfuzz.cases.plans.modes import read_modes
from poolfuzz.cases.plans.trace import trace
from poolfuzz.cases.plans.transforms import TAKES_COTANGENT, TRANSFORMS, variants
from poolfuzz.cases.reading.plain import (
    at,
    bare,
    check_format,
    field,
    fields,
    flag,
    integer,
    items,
    named,
    natural,
    one_or_many,
    text,
    value_name,
)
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
_STEP_HINTS = {
    name: 'arguments go inside "args"' for op in OPERATORS.values() for name in op.defaults
}


def parse(data: Any) -> Case:
    """The case that `data`, as `json.load` gives it, describes."""
    check_format(data, FORMAT)
    hints = {"case": "this looks like --json output; save only that key's value"}
    optional = ("format", "inputs", "transforms", "dynamic", "results", "modes", "earlier")
    data = fields(data, ("input", "steps"), optional, hints)
    first = field(data, "input", lambda value: read_tensor(value, "float32", ("buffer",)))
    steps = field(
        data, "steps", lambda v: items(v, lambda s: read_step(s, first.dtype), limits.STEPS)
    )
    if not steps:
        raise BadInput("steps: a case needs at least one")
    transforms = field(data, "transforms", lambda value: _transforms(value, first.dtype), ())
    inputs = field(data, "inputs", lambda value: _inputs(value, first.dtype), {})
    case = Case(first, steps, transforms, field(data, "dynamic", flag), inputs)
    case = replace(
        case,
        results=field(data, "results", lambda value: items(value, value_name, limits.STEPS), ()),
        modes=field(data, "modes", read_modes, ()),
        earlier=field(data, "earlier", lambda value: read_changes(value, case), ()),
    )
    with suppress(Undefined):
        trace(case)
        plainest, *_ = variants(case)
        with at("earlier"):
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
    return {value_name(name): field(data, name, further) for name in data}


def _operator(value: Any) -> tuple[Operator, dict[str, Any]]:
    """The operator, and the arguments that its name implies."""
    if "(" in text(value):
        raise BadInput(f'give only the name, and the arguments in "args"; got {quoted(value)}')
    name, implied = bare(value), {}
    if name.endswith("d_with_indices"):
        name, implied = name.removesuffix("_with_indices"), {"return_indices": True}
    for spelling in (name, f"_{name}", name.replace("_backward", "_with_indices_backward")):
        if spelling in OPERATORS:
            return OPERATORS[spelling], implied
    raise BadInput(f"unknown operator {quoted(value)}; {suggestion(name, OPERATORS)}")


def read_step(data: Any, dtype: str) -> Step:
    data = fields(data, ("op",), ("args", "take", "on", "as"), _STEP_HINTS)
    operator, implied = field(data, "op", _operator)
    with at("args"):
        given = data.get("args", {})
        if not isinstance(given, Mapping):
            names = ", ".join(operator.defaults) or "none"
            raise BadInput(f"expected an object of named arguments ({names}), got {quoted(given)}")
        args = _arguments(operator, {**implied, **given}, dtype)
    take, on = field(data, "take", natural, 0), field(data, "on", value_name)
    return Step(operator.name, args, take, on, each(field(data, "as", one_or_many(value_name))))


def _arguments(operator: Operator, given: Mapping[str, Any], dtype: str) -> dict[str, Any]:
    parameters, spelled = operator.parameters, dict[str, Any]()
    for key, value in given.items():
        name = key if key in parameters else _ARGUMENT_ALIASES.get(key, "")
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
            with at(name):
                args[name] = parameter.read(spelled[name], dtype)
    return args


def _transforms(data: Any, dtype: str) -> tuple[Transform, ...]:
    found = items(data, lambda item: _transform(item, dtype), limits.TRANSFORM_DEPTH)
    for outer, inner in pairwise(found):
        if inner.name == "backward" and outer.name != "backward":
            raise BadInput(f'autograd cannot run inside {outer.name}; use "vjp" for "backward"')
    return found


def _transform(data: Any, dtype: str) -> Transform:
    data = {"name": data} if isinstance(data, str) else data
    data = fields(data, ("name",), ("in_dims", "size", "tangents", "cotangent"))
    name = field(data, "name", lambda value: named(value, "transform", TRANSFORMS))
    own = {"vmap": ("in_dims", "size"), "jvp": ("tangents",)}.get(name, ())
    fields(data, ("name",), ("cotangent",) if name in TAKES_COTANGENT else own)

    def operand(value: Any) -> Tensor:
        if (tensor := read_tensor(value, dtype)).dtype != dtype:
            raise BadInput(f"its dtype must be the input's, {dtype}")
        return tensor

    operands = field(data, "tangents", lambda value: items(value, operand, 16))
    if "cotangent" in data:
        operands = (field(data, "cotangent", operand),)
    in_dims = field(data, "in_dims", one_or_many(integer, holes=True))
    if not (size := field(data, "size", natural, 2)):
        raise BadInput("size must be 1 or more")
    return Transform(name, operands, (in_dims,) if isinstance(in_dims, int) else in_dims, size)
