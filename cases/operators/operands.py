"""The types of the parameters through which a step takes a second tensor."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, repeat, zip_longest
from typing import Any

from poolfuzz.cases.model.case import Name, Step, Tensor
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.model.errors import BadInput, Undefined, quoted, require
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.operators.feature import Feature
from poolfuzz.cases.operators.operator import OUT
from poolfuzz.cases.operators.parameters import Args, Given, Parameter, TensorParameter
from poolfuzz.cases.operators.pools import MISMATCHED
from poolfuzz.cases.reading.plain import scalar, value_name

VIA = "via"  # the argument that names another kind of tensor, which has kernels of its given
_NUMBER_WORDS = ("nan", "inf", "+inf", "-inf", "infinity", "-infinity")


def is_number(value: Any) -> bool:
    return isinstance(value, int | float)


def abilities_for(step: Step) -> set[str]:
    """Returns the step's arguments that a backend must list among its abilities to run it."""
    return {name for name in (OUT, VIA) if step.args.get(name)}


@dataclass(frozen=True, kw_only=True, eq=False)
class Operand(TensorParameter):
    """A tensor that is broadcast or, with `takes_number`, a number in its place."""

    takes_number: bool = True

    def read(self, data: Any, dtype: str) -> Any:
        is_word = isinstance(data, str) and data.lower() in _NUMBER_WORDS
        is_tensor = isinstance(data, str | dict) and not is_word
        return super().read(data, dtype) if is_tensor or not self.takes_number else scalar(data)

    def features_as(self, name: str) -> tuple[Feature[Given], ...]:
        return (Feature("tensor operand", lambda given: isinstance(given.value, Tensor | Name)),)

    def plainer(self, value: Any, rank: int) -> Iterator[Any]:
        if self.takes_number and not is_number(value):
            yield 2

    def renumbered(self, value: Any, old: int, new: int) -> Any:
        return value if is_number(value) else super().renumbered(value, old, new)

    def can_spoil(self, value: Any) -> bool:
        return isinstance(value, Tensor)


def broadcast(
    name: str,
    destination: Callable[[Shape, Args], Shape] = lambda shape, args: shape,
    *,
    takes_number: bool = True,
) -> Operand:
    """Returns the type of the parameter `name`, which is broadcast to a destination.

    `destination` gives that shape from the input's shape and the step's arguments.
    """

    def fitting(shape: Shape, rank: int, args: Args) -> Shape:
        """Returns the destination's shape, with the operand's rank and its sizes of 1 kept."""
        whole, old = destination(shape, args), args.get(name)
        if not isinstance(old, Tensor):
            return whole
        pairs = zip(reversed(old.shape), reversed(whole))
        return tuple(reversed([1 if given == 1 else size for given, size in pairs]))

    return Operand(shape=fitting, takes_number=takes_number)


def check_dtype(operand: Tensor, dtype: str) -> None:
    if operand.dtype != dtype:
        raise Undefined(f"the reference does not convert {operand.dtype} to {dtype}")


def check_number(value: float, dtype: str) -> None:
    """Raises Undefined if a tensor of `dtype` cannot hold the number."""
    limits = DTYPES[dtype]
    is_fraction = isinstance(value, float) and not limits.is_float
    if is_fraction or not limits.lowest <= value <= limits.highest:
        raise Undefined(f"{value} does not fit {dtype}")


def broadcast_together(*shapes: Shape) -> Shape:
    """Returns the shape to which all of `shapes` are broadcast. Raises Invalid if there is none."""
    sizes = []
    for aligned in zip_longest(*map(reversed, shapes), fillvalue=1):
        others = set(aligned) - {1}
        require(len(others) < 2, MISMATCHED)
        sizes.append(max(others, default=1))
    return tuple(reversed(sizes))


def broadcastable(shape: Shape, other: Shape) -> Shape:
    """Returns `shape`, with the size of `other` wherever the two could not be broadcast."""
    pairs = zip(reversed(shape), chain(reversed(other), repeat(1)))
    return tuple(reversed([own if 1 in (own, size) else size for own, size in pairs]))


def check_broadcast(operand: Tensor, shape: Shape, dtype: str) -> None:
    """Raises Invalid if `operand` does not broadcast to `shape`.

    Raises Undefined if it has a higher rank, or is not of `dtype`.
    """
    if len(operand.shape) > len(shape):
        raise Undefined("some writes drop an operand's leading dimensions, and others refuse them")
    pairs = zip(reversed(operand.shape), reversed(shape))
    require(all(given in (1, size) for given, size in pairs), "operand does not broadcast")
    check_dtype(operand, dtype)


class Destination(Parameter):
    """The name of a tensor that takes the result."""

    def read(self, data: Any, dtype: str) -> Any:
        if not isinstance(data, str):
            raise BadInput(f'expected a name, such as that of one of "inputs", got {quoted(data)}')
        return Name(value_name(data))

    def can_spoil(self, value: Any) -> bool:
        return False
