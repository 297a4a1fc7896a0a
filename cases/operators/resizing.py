"""The axes of an interpolation, and the types of its arguments."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import floor, log10
from typing import Any, NamedTuple

from poolfuzz.cases.model import limits
from poolfuzz.cases.model.errors import BadInput, quoted
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.operators.feature import Feature
from poolfuzz.cases.operators.parameters import (
    Chance,
    Choice,
    Flag,
    Given,
    Integers,
    Parameter,
    literal,
    smaller,
)
from poolfuzz.cases.reading.plain import one_or_many, scalar

LINEAR_MODES = ("linear", "bilinear", "trilinear")  # for one, two and three axes
_PLAIN_FACTORS = (1, 2, 0.5, 1.5, 3, 0.75, 1.25, 2.5, 2.25)  # plainest first


class Resized(NamedTuple):
    """One axis, which goes from `size` elements to `output`."""

    size: int
    output: int
    factor: float | None = None  # the one that places the samples, if the sizes do not

    @property
    def is_rounded(self) -> bool:
        """Whether its factor places the samples elsewhere than the ratio of its sizes would."""
        return self.factor is not None and self.size * self.factor != self.output

    def step(self, *, align_corners: bool = False) -> float:
        """Returns the distance between two samples."""
        if align_corners:
            return (self.size - 1) / (self.output - 1) if self.output > 1 else 0.0
        return 1 / self.factor if self.factor else self.size / self.output


def _as_source(value: Any) -> str:
    """Writes a number or a tuple. `nn.Upsample` takes no list of factors."""
    if not isinstance(value, tuple):
        return literal(value)
    items = ", ".join(map(literal, value))
    return f"({items},)" if len(value) == 1 else f"({items})"


def _without_axis(value: Any, dim: int) -> Any:
    """Drops the item for the dimension `dim`.

    If that is the batch or the channels, the first axis becomes the channels and loses its item.
    """
    at = max(dim - 2, 0)
    return value[:at] + value[at + 1 :] if isinstance(value, tuple) else value


def _as_one_number(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple) and len(set(value)) == 1:
        yield value[0]


def _one_axis_changed(
    value: Any, shape: Shape, options: Callable[[Any, int], list[Any]]
) -> Iterator[tuple[Any, ...]]:
    """Yields the value in full, with each of `options(item, input size)` for each axis in turn."""
    sizes = shape[2:]
    items = value if isinstance(value, tuple) else (value,) * len(sizes)
    for at, (item, size) in enumerate(zip(items, sizes)):
        yield from ((*items[:at], new, *items[at + 1 :]) for new in options(item, size))


def _plainer_counts(count: int, size: int) -> list[int]:
    """Returns smaller output sizes, and then twice the input's, which is the plainest ratio."""
    if count < 1:
        return [0] if count else []
    is_whole_growth = size > 0 and count > size and count % size == 0
    return smaller(count) + ([2 * size] if size > 1 and not is_whole_growth else [])


class Sizes(Integers):
    """The output's size: one number for all axes, or one for each."""

    def source(self, value: Any) -> str:
        return _as_source(value)

    def plainer(self, value: Any, rank: int) -> Iterator[Any]:
        return _as_one_number(value)

    def smaller(self, value: Any, shape: Shape) -> Iterator[Any]:
        if value is not None:
            yield from () if isinstance(value, tuple) else smaller(value)
            yield from _one_axis_changed(value, shape, _plainer_counts)

    def renumbered(self, value: Any, old: int, new: int) -> Any:
        """Keeps a whole ratio: if the input goes from 6 to 2, 12 becomes 4, and 3 becomes 1."""
        if isinstance(value, tuple):
            return tuple(self.renumbered(item, old, new) for item in value)
        if not value or not old or (value % old and old % value):
            return value
        return max(value * new // old, 1) if value > 0 else value

    def without_dimension(self, value: Any, dim: int, rank: int) -> Any:
        return _without_axis(value, dim)

    def can_spoil(self, value: Any) -> bool:
        return True  # a size beside a factor is invalid

    def spoiled(self, dice: Chance, given: Given, beyond: int) -> Any:
        if given.value is None:
            return beyond
        return None if dice.chance(0.2) else super().spoiled(dice, given, beyond)


def _factor(data: Any) -> float:
    if not abs(number := scalar(data)) <= limits.INTEGER:  # NaN too
        raise BadInput(f"expected a finite factor below 2^63, got {quoted(data)}")
    return number


def _plainer_factors(factor: float, size: int = 0) -> list[float]:
    """Returns the plain factors that come before this one, and then it with fewer digits."""
    if factor in _PLAIN_FACTORS:
        return list(_PLAIN_FACTORS[: _PLAIN_FACTORS.index(factor)])
    if factor <= 0:
        return [-1] if factor not in (0, -1) else []
    whole = smaller(int(factor), 4) if factor == int(factor) else []
    first_digit = -floor(log10(factor))
    shorter = [scalar(round(factor, first_digit + more)) for more in range(4)]
    return [new for new in dict.fromkeys([*_PLAIN_FACTORS, *whole, *shorter]) if new != factor]


class Factors(Parameter):
    """What the sizes are multiplied by: one number for all axes, or one for each."""

    def read(self, data: Any, dtype: str) -> Any:
        return one_or_many(_factor)(data)

    def source(self, value: Any) -> str:
        return _as_source(value)

    def plainer(self, value: Any, rank: int) -> Iterator[Any]:
        return _as_one_number(value)

    def smaller(self, value: Any, shape: Shape) -> Iterator[Any]:
        if value is not None:
            yield from () if isinstance(value, tuple) else _plainer_factors(value)
            yield from _one_axis_changed(value, shape, _plainer_factors)

    def without_dimension(self, value: Any, dim: int, rank: int) -> Any:
        return _without_axis(value, dim)

    def can_spoil(self, value: Any) -> bool:
        return True  # a factor beside a size is invalid

    def spoiled(self, dice: Chance, given: Given, beyond: int) -> Any:
        value = given.value
        if value is None:
            return 2
        bad = dice.pick((1 / (2 * beyond), 0, -1))  # the first leaves less than one element
        if not isinstance(value, tuple):
            return dice.pick((bad, (value,) * 4))
        return dice.pick(((bad, *value[1:]), (*value, 2), value[:-1]))


class Mode(Choice):
    """The mode. Its features are the stage's, since no rule's check depends on the kernel."""

    def features_as(self, name: str) -> tuple[Feature[Given], ...]:
        return ()

    def without_dimension(self, value: Any, dim: int, rank: int) -> Any:
        if value in LINEAR_MODES[1:]:
            return LINEAR_MODES[LINEAR_MODES.index(value) - 1]
        return value


@dataclass(frozen=True, kw_only=True, eq=False)
class Option(Flag):
    """A flag that only some calls may be given, so that giving it can spoil a step."""

    default: Any = None

    def can_spoil(self, value: Any) -> bool:
        return not value

    def spoiled(self, dice: Chance, given: Given, beyond: int) -> Any:
        return True
