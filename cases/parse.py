"""Reads a case from JSON data. Every refusal names the place and the cause."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from typing import Any

import numpy as np

from poolfuzz.cases import limits
from poolfuzz.cases.dtypes import DTYPES, Array, Dtype
from poolfuzz.cases.errors import BadInput, Undefined, quoted, suggestion
from poolfuzz.cases.keys import format_key, parse_key
from poolfuzz.cases.layout import Shape
from poolfuzz.cases.model import FORMAT, Case, Step, Tensor, Transform
from poolfuzz.cases.operators import OPERATORS, REQUIRED, Operator
from poolfuzz.cases.trace import trace
from poolfuzz.cases.transforms import TAKES_COTANGENT, TRANSFORMS, variants

_DTYPE_ALIASES = {
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "long": "int64",
    "int": "int32",
    "bf16": "bfloat16",
    **{f"{short}{bits}": f"float{bits}" for short in ("f", "fp") for bits in (16, 32, 64)},
}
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
# What people bring along from a PyTorch script, and where it belongs in a case.
_TENSOR_HINTS = {
    "size": 'did you mean "shape"?',
    "storage_offset": 'did you mean "offset"?',
    "requires_grad": 'for a gradient, give the case "transforms": ["backward"]',
    "memory_format": 'give "strides", which for channels-last are [H*W*C, 1, W*C, C]',
    "device": "--device chooses it",
}
_TENSOR_SHAPES = {
    "indices": "the pooled one",
    "grad_output": "the pooled one",
    "_random_samples": "[batch, channels, 2 or 3]",
}
_ATEN = re.compile(r"(?:^|\.)aten(?:\.|::)([^.]+)(?:\.\w+)?$")


class _Placed(BadInput):
    def __init__(self, place: str, cause: str) -> None:
        super().__init__(f"{place.lstrip('.')}: {cause}")
        self.place, self.cause = place, cause


@contextmanager
def at(key: str | int) -> Iterator[None]:
    """Adds `key` to the place that an error names."""
    place = f"[{key}]" if isinstance(key, int) else f".{key if key.isprintable() else quoted(key)}"
    try:
        yield
    except _Placed as error:
        raise _Placed(place + error.place, error.cause) from None
    except BadInput as error:
        raise _Placed(place, str(error)) from None


def fields(
    data: Any,
    required: tuple[str, ...],
    optional: tuple[str, ...],
    hints: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """An object's fields, without those that are null. `hints` answer particular unknown keys."""
    if not isinstance(data, Mapping):
        keys = " and ".join(map(quoted, required))
        raise BadInput(f"expected an object{keys and ' with '}{keys}, got {quoted(data)}")
    hints = hints or {}
    if unknown := [key for key in data if key not in required + optional]:
        key = next((key for key in unknown if key in hints), unknown[0])
        hint = hints.get(key) or suggestion(key, required + optional)
        raise BadInput(f"unknown key {quoted(key)}; {hint}")
    for key in required:
        if data.get(key) is None:
            raise BadInput(f'"{key}" is missing')
    return {key: value for key, value in data.items() if value is not None}


def items(data: Any, read: Callable[[Any], Any], limit: int) -> tuple[Any, ...]:
    if not isinstance(data, list | tuple):
        raise BadInput(f"expected a list, got {quoted(data)}")
    limits.within(len(data), limit, "the length")
    found = []
    for position, item in enumerate(data):
        with at(position):
            found.append(read(item))
    return tuple(found)


def field(
    data: Mapping[str, Any], key: str, read: Callable[[Any], Any], default: Any = None
) -> Any:
    with at(key):
        return read(data[key]) if key in data else default


def check_format(data: Any, newest: int) -> None:
    """Runs before the keys are checked, since a newer format may have keys of its own."""
    version = field(data, "format", _size, newest) if isinstance(data, Mapping) else newest
    if version > newest:
        raise BadInput(f"format {version} is newer than this poolfuzz reads ({newest}); upgrade it")
    if version < 1:
        raise BadInput("format: formats start at 1")


def parse(data: Any) -> Case:
    """The case that `data`, as `json.load` gives it, describes."""
    check_format(data, FORMAT)
    hints = {"case": "this looks like --json output; save only that key's value"}
    data = fields(data, ("input", "steps"), ("format", "transforms", "dynamic"), hints)
    first = field(data, "input", lambda value: _tensor(value, "float32", ("buffer",)))
    steps = field(data, "steps", lambda v: items(v, lambda s: _step(s, first.dtype), limits.STEPS))
    if not steps:
        raise BadInput("steps: a case needs at least one")
    transforms = field(data, "transforms", lambda value: _transforms(value, first.dtype), ())
    case = Case(first, steps, transforms, field(data, "dynamic", _flag))
    with suppress(Undefined):
        trace(case)
        variants(case)
    return case


def _integer(value: Any) -> int:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, int) or isinstance(value, bool):
        raise BadInput(f"expected an integer, got {quoted(value)}")
    if abs(value) > limits.INTEGER:
        raise BadInput(f"the integer is past the limit of {limits.INTEGER:,}")
    return value


def _size(value: Any) -> int:
    if (size := _integer(value)) < 0:
        raise BadInput(f"expected 0 or more, got {size}")
    return size


def _number(value: Any) -> int | float:
    if isinstance(value, str) and value.lower().lstrip("+-") in ("nan", "inf", "infinity"):
        with suppress(ValueError):
            return float(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise BadInput(f'expected a number, "nan", "inf" or "-inf", got {quoted(value)}')
    if isinstance(value, int) and abs(value) >= 2**1023:
        raise BadInput("the number is too large")
    return value


def _scalar(value: Any) -> int | float:
    number = _number(value)
    return int(number) if abs(number) <= 2**53 and number == int(number) else float(number)


def _flag(value: Any) -> bool:
    if isinstance(value, int | float) and value in (0, 1):
        return bool(value)
    raise BadInput(f"expected true or false, got {quoted(value)}")


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise BadInput(f"expected a string, got {quoted(value)}")
    return str(value)


def bare(value: Any) -> str:
    """`F.max_pool2d`, `torch.ops.aten.select.int` and `torch.float32` without qualifiers."""
    aten = _ATEN.search(name := text(value).strip())
    return aten[1] if aten else name.removesuffix(".default").rpartition(".")[2]


def named(value: Any, what: str, choices: Any) -> str:
    if (name := bare(value)) not in choices:
        raise BadInput(f"unknown {what} {quoted(value)}; {suggestion(name, choices)}")
    return name


def dtype_name(value: Any) -> str:
    name = bare(value).lower()
    return named(_DTYPE_ALIASES.get(name, name), "dtype", DTYPES)


def _sizes(value: Any) -> Shape:
    return items(value, _size, limits.RANK)


def _tensor(data: Any, dtype: str, extra: tuple[str, ...] = ()) -> Tensor:
    data = fields(data, ("shape",), ("dtype", "strides", "offset", "values", *extra), _TENSOR_HINTS)
    shape, strides = field(data, "shape", _sizes), field(data, "strides", _sizes)
    if strides is not None and len(strides) != len(shape):
        raise BadInput(f"strides has {len(strides)} entries, but shape has {len(shape)}")
    dtype, offset = field(data, "dtype", dtype_name, dtype), field(data, "offset", _size, 0)
    layout = Tensor(shape, dtype, strides, offset).layout
    limits.within(math.prod(max(n, 1) for n in shape), limits.ELEMENTS, "the number of elements")
    limits.within(layout.span, limits.STORAGE, "the storage that the strides span")
    values = field(data, "values", lambda value: _values(value, shape, DTYPES[dtype]))
    return Tensor(shape, dtype, strides, offset, values, field(data, "buffer", _flag, False))


def _values(data: Any, shape: Shape, dtype: Dtype) -> Array:
    def element(value: Any) -> int | float:
        number = _number(value)
        if dtype.is_float:
            if math.isfinite(number) and abs(number) > dtype.highest * (1 + dtype.roundoff / 2):
                raise BadInput(f"{quoted(value)} does not fit {dtype.name}")
        elif not (dtype.lowest <= number <= dtype.highest and number == int(number)):
            raise BadInput(f"{quoted(value)} does not fit {dtype.name}")
        return float(number) if dtype.is_float else int(number)

    if not isinstance(data, list | tuple):
        return dtype.round(np.array(element(data), dtype.wide))
    if data and isinstance(data[0], list):  # nested, as tolist() gives it
        for size in shape[1:]:
            if not all(isinstance(row, list) and len(row) == size for row in data):
                raise BadInput(f"the nested lists do not have the shape {list(shape)}")
            data = [item for row in data for item in row]
    if len(data) != math.prod(shape):
        raise BadInput(f"{len(data)} values, but shape {list(shape)} has {math.prod(shape)}")
    if (numbers := _plain_numbers(data, dtype)) is None:
        try:
            numbers = np.array([element(item) for item in data], dtype.wide)
        except BadInput:
            numbers = np.array(items(data, element, len(data)))  # slower, but names the place
    return dtype.round(numbers).reshape(shape or (1,))


def _plain_numbers(data: Sequence[Any], dtype: Dtype) -> Array | None:
    """A long list at NumPy's speed, if no item in it needs a closer look."""
    if len(data) > 256 and set(map(type, data)) <= ({int, float} if dtype.is_float else {int}):
        with suppress(OverflowError):
            numbers = np.array(data, dtype.wide)
            if dtype.lowest <= numbers.min() and numbers.max() <= dtype.highest:
                return numbers
    return None


def _one_or_many(read: Callable[[Any], Any], *, holes: bool = False) -> Callable[[Any], Any]:
    def item(value: Any) -> Any:
        return None if holes and value is None else read(value)

    def either(value: Any) -> Any:
        if isinstance(value, str) and value.startswith(("(", "[")):
            raise BadInput(f"write a tuple as a list such as [3, 3], not as {quoted(value)}")
        return items(value, item, 64) if isinstance(value, list | tuple) else read(value)

    return either


def _key(value: Any) -> str:
    key = str(_integer(value)) if type(value) is int else value
    if not isinstance(key, str) or re.match(r"\w+\[", key):
        raise BadInput(f'expected what stands in x[...], such as ":, 0", got {quoted(value)}')
    limits.within(len(key), 1000, "the length")
    return format_key(parse_key(key))


def _reader(operator: Operator, name: str, dtype: str) -> Callable[[Any], Any]:
    if name in _TENSOR_SHAPES:
        return lambda value: _tensor(value, "int64" if name == "indices" else dtype)
    if isinstance(operator.defaults[name], bool):
        return _flag
    if name in ("norm_type", "other", "value"):
        return _scalar
    if name == "output_ratio":
        return _one_or_many(_scalar)
    if name == "key":
        return _key
    if name == "output_size":
        return _one_or_many(_integer, holes=True)
    sequences = ("kernel_size", "stride", "padding", "dilation", "dims", "shape", "split_size")
    many = (
        name in sequences
        or (name == "size" and operator.name != "unfold")
        or (name == "dim" and operator.defaults[name] is None)
    )
    return _one_or_many(_integer) if many else _integer


_STEP_HINTS = {
    name: 'arguments go inside "args"' for op in OPERATORS.values() for name in op.defaults
}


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


def _step(data: Any, dtype: str) -> Step:
    data = fields(data, ("op",), ("args", "take"), _STEP_HINTS)
    operator, implied = field(data, "op", _operator)
    with at("args"):
        given = data.get("args", {})
        if not isinstance(given, Mapping):
            names = ", ".join(operator.defaults) or "none"
            raise BadInput(f"expected an object of named arguments ({names}), got {quoted(given)}")
        args = _arguments(operator, {**implied, **given}, dtype)
    return Step(operator.name, args, field(data, "take", _size, 0))


def _arguments(operator: Operator, given: Mapping[str, Any], dtype: str) -> dict[str, Any]:
    defaults, spelled = operator.defaults, dict[str, Any]()
    for key, value in given.items():
        name = key if key in defaults else _ARGUMENT_ALIASES.get(key, "")
        if name in spelled:
            raise BadInput(f'"{name}" is given twice, under two names')
        if name not in defaults:
            hint = suggestion(key, defaults)
            raise BadInput(f"unknown argument {quoted(key)} for {operator.name}; {hint}")
        spelled[name] = value
    args: dict[str, Any] = {}
    for name, default in defaults.items():
        if name not in spelled:
            if default is REQUIRED:
                shape = _TENSOR_SHAPES.get(name)
                hint = f', a tensor whose "shape" is {shape}' if shape else ""
                raise BadInput(f'{operator.name} needs "{name}"{hint}')
        elif spelled[name] is None and default is None:
            args[name] = None
        else:
            args[name] = field(spelled, name, _reader(operator, name, dtype))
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
        if (tensor := _tensor(value, dtype)).dtype != dtype:
            raise BadInput(f"its dtype must be the input's, {dtype}")
        return tensor

    operands = field(data, "tangents", lambda value: items(value, operand, 16))
    if "cotangent" in data:
        operands = (field(data, "cotangent", operand),)
    in_dims = field(data, "in_dims", _one_or_many(_integer, holes=True))
    if not (size := field(data, "size", _size, 2)):
        raise BadInput("size must be 1 or more")
    return Transform(name, operands, (in_dims,) if isinstance(in_dims, int) else in_dims, size)
