"""The types of parameters. The parser, source writer, minimizer and spoiler walk these.

`PerAxis` is in per_axis.py, and `Key` in keys.py.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

from poolfuzz.cases.model import limits
from poolfuzz.cases.model.case import Name, Tensor
from poolfuzz.cases.model.errors import BadInput, quoted, suggestion
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.model.resize import resized
from poolfuzz.cases.operators.feature import Feature
from poolfuzz.cases.reading.plain import flag, integer, one_or_many, scalar, text, value_name
from poolfuzz.cases.reading.tensors import read_tensor

T = TypeVar("T")
Args = Mapping[str, Any]
REQUIRED: Any = type("Required", (), {"__repr__": lambda self: "REQUIRED"})()
BIT_WIDTHS = (7, 8, 15, 16, 31, 32)  # past which a signed or an unsigned integer wraps
LARGE, HUGE = 16, 2**14
LARGE_ARGUMENTS = ("large stride", "large dilation", "large padding", "large divisor")


class Chance(Protocol):
    def between(self, low: int, high: int) -> int: ...
    def pick(self, options: Sequence[T]) -> T: ...
    def chance(self, probability: float) -> bool: ...


class Given(NamedTuple):
    """An argument in its place."""

    value: Any  # as spelled; None if it is left out
    args: Args  # all of the step's
    rank: int  # the operator's
    shape: Shape | None  # of the step's input; None unless the step is known to be valid


def each(value: Any) -> tuple[Any, ...]:
    """The items of an argument that may be a tuple, one item or None."""
    return value if isinstance(value, tuple) else () if value is None else (value,)


def literal(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if value is None or isinstance(value, int | float):
        return repr(value)
    raise TypeError(f"{type(value).__name__} cannot be written as source")


def smaller(number: int, least: int = 1) -> list[int]:
    """Boldest first. Each step down is half the last, so a threshold is found by bisection."""
    steps = [least, least + 1]
    # What wraps an integer does not go wrong at every number past some threshold.
    for edge in (2**bits for bits in BIT_WIDTHS if 2**bits < number):
        steps += [edge, edge + 1, edge + number % 64]
    steps += [number // 2, number * 3 // 4]
    if number > 16:
        steps += [number - (number >> shift) for shift in range(3, number.bit_length())]
    return [n for n in dict.fromkeys([*steps, number - 1]) if least <= n < number]


def magnitude_features(largest: Callable[[Given], int]) -> tuple[Feature[Given], ...]:
    """They start short of 16 and 32 bits, so that all the cases of one wrap are on one side."""
    sizes = ("large window", "large plane", "huge plane", "many elements")
    return (
        Feature(
            "huge argument",
            lambda given: largest(given) >= HUGE,
            prerequisites=(*LARGE_ARGUMENTS, *sizes),
            is_unusual=True,
        ),
        Feature(
            "argument past 2^30",
            lambda given: largest(given) > 2**30,
            implies=("huge argument",),
            is_unusual=True,
        ),
    )


def outsized(numbers: Sequence[int], shape: Shape | None) -> int:
    """The largest magnitude, unless an input of this shape has as many elements."""
    largest = max(map(abs, numbers), default=0)
    return largest if shape is None or largest > math.prod(shape) else 0


def large(words: str, **traits: Any) -> Feature[Given]:
    """One of LARGE_ARGUMENTS. Which numbers an invalid step has is an accident."""
    return Feature(
        words,
        lambda given: given.shape and any(abs(n) > LARGE for n in each(given.value)),
        **traits,
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class Parameter:
    default: Any = REQUIRED
    usual: Any = None  # the value that the minimizer prefers to any other but the default
    features: tuple[Feature[Given], ...] = ()  # besides those of its type
    hint: str = ""  # ends the message that says it is missing

    @property
    def is_required(self) -> bool:
        return self.default is REQUIRED

    def read(self, data: Any, dtype: str) -> Any:
        """The value that JSON data stands for. `dtype` is the input's."""
        raise NotImplementedError

    def source(self, value: Any) -> str:
        return literal(value)

    def features_as(self, name: str) -> tuple[Feature[Given], ...]:
        return self.features

    def plainer(self, value: Any, rank: int) -> Iterator[Any]:
        """Values that are more usual, or spelled more plainly, and leave the sizes alone."""
        if self.usual is not None and value not in (self.usual, None):
            yield self.usual

    def smaller(self, value: Any, shape: Shape) -> Iterator[Any]:
        return iter(())

    def numbers(self, value: Any) -> list[int]:
        """The integers in the value."""
        return []

    def with_number(self, value: Any, at: int, number: int) -> Any:
        """The value with another integer in place of `numbers(value)[at]`."""
        raise NotImplementedError

    def renumbered(self, value: Any, old: int, new: int) -> Any:
        """The value for an input whose size `old` has become `new`."""
        return value

    def without_dimension(self, value: Any, dim: int, rank: int) -> Any:
        """The value for an input that has lost one of its `rank` dimensions."""
        return value

    def can_spoil(self, value: Any) -> bool:
        return value is not None

    def spoiled(self, dice: Chance, given: Given, beyond: int) -> Any:
        """A value that may well break a rule. `beyond` is past the input's rank and sizes."""
        bad, value = dice.pick((beyond, 0, -1, beyond, -beyond - 1)), given.value
        if not isinstance(value, tuple) or not value:
            return bad
        if dice.chance(0.25):
            return dice.pick(((*value, value[-1]), value[:-1] or value * 4))
        at = dice.between(0, len(value) - 1)
        return (*value[:at], bad, *value[at + 1 :])


@dataclass(frozen=True, kw_only=True, eq=False)
class Integer(Parameter):
    least: int = 0  # the minimizer stops here: an invalid case must not break a second rule
    avoids_zero: bool = False  # 1 is plainer than 0
    is_size: bool = True  # or a position: it is not huge for a tensor that is as large

    def read(self, data: Any, dtype: str) -> Any:
        return integer(data)

    def features_as(self, name: str) -> tuple[Feature[Given], ...]:
        return (*self.features, *magnitude_features(self._largest))

    def _largest(self, given: Given) -> int:
        return outsized(self.numbers(given.value), given.shape if self.is_size else None)

    def numbers(self, value: Any) -> list[int]:
        return [item for item in each(value) if item is not None]

    def with_number(self, value: Any, at: int, number: int) -> Any:
        if not isinstance(value, tuple):
            return number
        at = [place for place, item in enumerate(value) if item is not None][at]
        return (*value[:at], number, *value[at + 1 :])

    def smaller(self, value: Any, shape: Shape) -> Iterator[Any]:
        if isinstance(value, tuple):
            if len(value) > 1 and len(set(value)) == 1:
                yield from ((n,) * len(value) for n in self.smaller(value[0], shape))
            for at, item in enumerate(value):
                yield from ((*value[:at], n, *value[at + 1 :]) for n in self.smaller(item, shape))
        elif value == 0 and self.avoids_zero:
            yield 1
        elif isinstance(value, int):
            yield from (
                self._less_negative(value, shape) if value < 0 else smaller(value, self.least)
            )

    def _less_negative(self, value: int, shape: Shape) -> list[int]:
        mirrored = [min(-value, limits.INTEGER)] * (value < -LARGE)
        return mirrored + [-n for n in smaller(-value, 0)]

    def renumbered(self, value: Any, old: int, new: int) -> Any:
        if isinstance(value, tuple):
            return tuple(self.renumbered(item, old, new) for item in value)
        if isinstance(value, int) and abs(value) == old:
            return new if value > 0 else -new
        return value


class Integers(Integer):
    """A sequence of any length, or one integer for a sequence of one."""

    def read(self, data: Any, dtype: str) -> Any:
        return one_or_many(integer)(data)


_NEGATIVE_DIMENSION = Feature[Given](
    "negative dimension",
    lambda given: given.shape is not None and any(dim < 0 for dim in each(given.value)),
)


class Dimension(Integer):
    def features_as(self, name: str) -> tuple[Feature[Given], ...]:
        return (*super().features_as(name), _NEGATIVE_DIMENSION)

    def _less_negative(self, value: int, shape: Shape) -> list[int]:
        return [value + len(shape)] if value >= -LARGE else super()._less_negative(value, shape)

    def renumbered(self, value: Any, old: int, new: int) -> Any:
        return value

    def without_dimension(self, value: Any, dim: int, rank: int) -> Any:
        return value % rank - (value % rank > dim) if isinstance(value, int) else value


class Dimensions(Dimension, Integers):
    """One dimension or several."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Flag(Parameter):
    default: bool = False
    is_feature: bool = True

    def read(self, data: Any, dtype: str) -> Any:
        return flag(data)

    def features_as(self, name: str) -> tuple[Feature[Given], ...]:
        words, other = f"{name}=False" if self.default else name, not self.default
        return (Feature(words, lambda given: given.value == other),) if self.is_feature else ()

    def can_spoil(self, value: Any) -> bool:
        return False


@dataclass(frozen=True, kw_only=True, eq=False)
class Choice(Parameter):
    """One of a few strings. Each but the default is a feature, such as `mode=reflect`."""

    options: tuple[str, ...]  # plainest first

    def read(self, data: Any, dtype: str) -> Any:
        if text(data) not in self.options:
            raise BadInput(f"unknown choice {quoted(data)}; {suggestion(data, self.options)}")
        return data

    def source(self, value: Any) -> str:
        return f'"{self.options[self.options.index(value)]}"'  # never the case's own text

    def features_as(self, name: str) -> tuple[Feature[Given], ...]:
        def chosen(option: str) -> Feature[Given]:
            return Feature(f"{name}={option}", lambda given: given.value == option)

        return (*self.features, *(chosen(one) for one in self.options if one != self.default))

    def plainer(self, value: Any, rank: int) -> Iterator[Any]:
        return iter(self.options[: self.options.index(value)])

    def spoiled(self, dice: Chance, given: Given, beyond: int) -> Any:
        return dice.pick(self.options)


class Scalar(Parameter):
    def read(self, data: Any, dtype: str) -> Any:
        return scalar(data)


def misshapen(dice: Chance, tensor: Tensor) -> Tensor:
    sizes = list(tensor.shape)
    change = dice.pick(("smaller", "larger", "empty", "higher rank", "lower rank"))
    if change == "higher rank" or not sizes:
        sizes = [1] * dice.between(1, 2) + sizes
    elif change == "lower rank":
        sizes = sizes[dice.between(1, 2) :]
    else:
        dim = dice.between(0, len(sizes) - 1)
        sizes[dim] = {"smaller": sizes[dim] // 2, "larger": sizes[dim] + 1, "empty": 0}[change]
    return Tensor(tuple(sizes), tensor.dtype)


_SIZES = Integers(least=1)


@dataclass(frozen=True, kw_only=True, eq=False)
class TensorParameter(Parameter):
    """A `Tensor`, or the `Name` of one. In source it is a variable, which the program binds."""

    # The shape that fits an input's shape, the operator's rank and the arguments before it.
    shape: Callable[[Shape, int, Args], Shape]
    dtype: str | None = None  # None: the input's
    is_implied: bool = False  # its values, if not given, follow from the rest of the case

    def read(self, data: Any, dtype: str) -> Any:
        if isinstance(data, str):
            return Name(value_name(data))
        return read_tensor(data, self.dtype or dtype)

    def smaller(self, value: Any, shape: Shape) -> Iterator[Any]:
        if isinstance(value, Tensor):
            yield from (resized(value, sizes) for sizes in _SIZES.smaller(value.shape, shape))

    def renumbered(self, value: Any, old: int, new: int) -> Any:
        if isinstance(value, Name):
            return value
        return resized(value, _SIZES.renumbered(value.shape, old, new))

    def spoiled(self, dice: Chance, given: Given, beyond: int) -> Any:
        return misshapen(dice, given.value)
