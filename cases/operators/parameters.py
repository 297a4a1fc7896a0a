"""The types of parameters. Each knows how to read, write, simplify and spoil its arguments.

To spoil an argument is to change it so that the step is probably invalid. `PerAxis` is in
per_axis.py, `Key` in keys.py, and the types for second tensors in operands.py.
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
    """The random draws that spoiling needs. The strategies' `Dice` provides them."""

    def between(self, low: int, high: int) -> int: ...
    def pick(self, options: Sequence[T]) -> T: ...
    def chance(self, probability: float) -> bool: ...


class Given(NamedTuple):
    """An argument, with the context that its features and its spoiling may depend on."""

    value: Any  # as spelled; None if it is left out
    args: Args  # all of the step's
    rank: int  # the operator's
    shape: Shape | None  # of the step's input; None unless the step is known to be valid


def as_tuple(value: Any) -> tuple[Any, ...]:
    """Returns the items of an argument that may be a tuple, one item or None."""
    return value if isinstance(value, tuple) else () if value is None else (value,)


def literal(value: Any) -> str:
    """Returns the Python source of None, a number or a sequence of them. Raises TypeError."""
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if value is None or isinstance(value, int | float):
        return repr(value)
    raise TypeError(f"{type(value).__name__} cannot be written as source")


def smaller(number: int, least: int = 1) -> list[int]:
    """Returns numbers from `least` to below `number` for the minimizer to try, boldest first.

    They close in on `number` by halving the distance, so that repeated calls bisect to a threshold.
    """
    candidates = [least, least + 1]
    # An overflow shows only at some numbers past a power of two, which bisection would miss.
    for edge in (2**bits for bits in BIT_WIDTHS if 2**bits < number):
        candidates += [edge, edge + 1, edge + number % 64]
    candidates += [number // 2, number * 3 // 4]
    if number > 16:
        candidates += [number - (number >> shift) for shift in range(3, number.bit_length())]
    return [n for n in dict.fromkeys([*candidates, number - 1]) if least <= n < number]


def outsized(numbers: Sequence[int], shape: Shape | None) -> int:
    """Returns the largest magnitude, or 0 if an input of `shape` has at least as many elements."""
    largest = max(map(abs, numbers), default=0)
    return largest if shape is None or largest > math.prod(shape) else 0


def large(words: str, **traits: Any) -> Feature[Given]:
    """Returns the feature that an argument holds a number past `LARGE`.

    `words` is one of `LARGE_ARGUMENTS`. An invalid step never has it: its numbers are arbitrary.
    """

    def is_large(given: Given) -> bool:
        return bool(given.shape) and any(abs(n) > LARGE for n in as_tuple(given.value))

    return Feature(words, is_large, **traits)


@dataclass(frozen=True, kw_only=True, eq=False)
class Parameter:
    """The type of one parameter. Subclasses define `read`, and override what else applies."""

    default: Any = REQUIRED
    usual: Any = None  # the value that the minimizer prefers to any other but the default
    features: tuple[Feature[Given], ...] = ()  # besides those of its type
    hint: str = ""  # ends the message that says it is missing

    @property
    def is_required(self) -> bool:
        return self.default is REQUIRED

    def read(self, data: Any, dtype: str) -> Any:
        """Returns the value that JSON data stands for. `dtype` is the input's. Raises BadInput."""
        raise NotImplementedError

    def source(self, value: Any) -> str:
        """Returns the value as Python source."""
        return literal(value)

    def features_as(self, name: str) -> tuple[Feature[Given], ...]:
        """Returns the features that an argument may have if the parameter is called `name`."""
        return self.features

    def plainer(self, value: Any, rank: int) -> Iterator[Any]:
        """Yields values that are more usual, or spelled more plainly, and change no size."""
        if self.usual is not None and value not in (self.usual, None):
            yield self.usual

    def smaller(self, value: Any, shape: Shape) -> Iterator[Any]:
        """Yields smaller values for the minimizer to try on an input of `shape`."""
        return iter(())

    def numbers(self, value: Any) -> list[int]:
        """Returns the integers in the value."""
        return []

    def _largest(self, given: Given) -> int:
        """Returns the magnitude by which `_magnitude_features` judge the argument."""
        return outsized(self.numbers(given.value), given.shape)

    def _magnitude_features(self) -> tuple[Feature[Given], ...]:
        """Returns the features of a very large argument, for the types that hold integers.

        The thresholds lie below 2^15 and 2^31, so that all cases of one overflow get one feature.
        """
        sizes = ("large window", "large plane", "huge plane", "many elements")
        return (
            Feature(
                "huge argument",
                lambda given: self._largest(given) >= HUGE,
                prerequisites=(*LARGE_ARGUMENTS, *sizes),
                is_unusual=True,
            ),
            Feature(
                "argument past 2^30",
                lambda given: self._largest(given) > 2**30,
                implies=("huge argument",),
                is_unusual=True,
            ),
        )

    def with_number(self, value: Any, at: int, number: int) -> Any:
        """Returns the value with `number` in place of `numbers(value)[at]`."""
        raise NotImplementedError

    def renumbered(self, value: Any, old: int, new: int) -> Any:
        """Returns the value adapted to an input whose size `old` has become `new`."""
        return value

    def without_dimension(self, value: Any, dim: int, rank: int) -> Any:
        """Returns the value adapted to an input that has lost `dim` of its `rank` dimensions."""
        return value

    def can_spoil(self, value: Any) -> bool:
        return value is not None

    def spoiled(self, dice: Chance, given: Given, beyond: int) -> Any:
        """Returns a value that is probably invalid. `beyond` exceeds the input's rank and sizes."""
        bad = dice.pick((beyond, 0, -1, beyond, -beyond - 1))
        value = given.value
        if not isinstance(value, tuple) or not value:
            return bad
        if dice.chance(0.25):  # a wrong length
            return dice.pick(((*value, value[-1]), value[:-1] or value * 4))
        at = dice.between(0, len(value) - 1)
        return (*value[:at], bad, *value[at + 1 :])


@dataclass(frozen=True, kw_only=True, eq=False)
class Integer(Parameter):
    """An integer. Its methods also take tuples, for the subclasses that read those."""

    least: int = 0  # the minimizer stops here: an invalid case must not break a second rule
    avoids_zero: bool = False  # 1 is plainer than 0
    is_size: bool = True  # a size or position, which is huge only if it exceeds the input's size

    def read(self, data: Any, dtype: str) -> Any:
        return integer(data)

    def features_as(self, name: str) -> tuple[Feature[Given], ...]:
        return (*self.features, *self._magnitude_features())

    def _largest(self, given: Given) -> int:
        return outsized(self.numbers(given.value), given.shape if self.is_size else None)

    def numbers(self, value: Any) -> list[int]:
        return [item for item in as_tuple(value) if item is not None]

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
        elif isinstance(value, int) and value < 0:
            yield from self._less_negative(value, shape)
        elif isinstance(value, int):
            yield from smaller(value, self.least)

    def _less_negative(self, value: int, shape: Shape) -> list[int]:
        mirrored = [min(-value, limits.INTEGER)] if value < -LARGE else []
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
    lambda given: given.shape is not None and any(dim < 0 for dim in as_tuple(given.value)),
)


class Dimension(Integer):
    """The index of a dimension, which may count from the end."""

    def features_as(self, name: str) -> tuple[Feature[Given], ...]:
        return (*super().features_as(name), _NEGATIVE_DIMENSION)

    def _less_negative(self, value: int, shape: Shape) -> list[int]:
        return [value + len(shape)] if value >= -LARGE else super()._less_negative(value, shape)

    def renumbered(self, value: Any, old: int, new: int) -> Any:
        return value

    def without_dimension(self, value: Any, dim: int, rank: int) -> Any:
        if not isinstance(value, int):
            return value
        return value % rank - 1 if value % rank > dim else value % rank


class Dimensions(Dimension, Integers):
    """One dimension or several."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Flag(Parameter):
    """A boolean. With `is_feature`, the value that is not the default is a feature."""

    default: bool = False
    is_feature: bool = True

    def read(self, data: Any, dtype: str) -> Any:
        return flag(data)

    def features_as(self, name: str) -> tuple[Feature[Given], ...]:
        words = f"{name}=False" if self.default else name
        feature = Feature[Given](words, lambda given: given.value == (not self.default))
        return (feature,) if self.is_feature else ()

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
    """A number, which may be NaN or infinite."""

    def read(self, data: Any, dtype: str) -> Any:
        return scalar(data)


def misshapen(dice: Chance, tensor: Tensor) -> Tensor:
    """Returns a tensor of the same dtype, with one size or the rank changed at random."""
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
    is_differentiable: bool = True  # if it is floating; a running statistic is not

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
