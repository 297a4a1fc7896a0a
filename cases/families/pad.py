"""`pad`. Negative amounts crop the input, and what is left of it is padded."""

from collections.abc import Iterator
from math import isfinite
from typing import Any

from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.model.errors import Undefined, require
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.operators.feature import Feature
from poolfuzz.cases.operators.operator import Flow, Operator, Outcome, Stage, fresh, functional
from poolfuzz.cases.operators.parameters import (
    LARGE,
    Args,
    Choice,
    Given,
    Integers,
    Scalar,
    as_tuple,
)
from poolfuzz.cases.operators.per_axis import LARGE_PADDING

MODES = ("constant", "replicate", "reflect", "circular")


def pairs(amounts: Any) -> list[tuple[int, int]]:
    """Returns the amounts before and after each padded dimension, outermost first.

    `pad` itself starts from the last dimension, so (1, 2, 3, 4) gives [(3, 4), (1, 2)].
    """
    return list(zip(as_tuple(amounts)[::2], as_tuple(amounts)[1::2]))[::-1]


def margins(stage: Stage) -> list[tuple[int, int]]:
    """Returns the amounts before and after every dimension of the input, padded or not."""
    given = pairs(stage.args["pad"])
    return [(0, 0)] * (len(stage.source.shape) - len(given)) + given


def widest(mode: str, size: int) -> float:
    """Returns the most that a mode can add to one side of a dimension of this size."""
    return {"reflect": size - 1, "circular": size}.get(mode, float("inf"))


def paddable(rank: int) -> list[int]:
    """Returns how many dimensions of an input of this rank a mode other than constant can pad."""
    return [count for count in (rank - 2, rank - 1) if 1 <= count <= 3]


def _check_defined(args: Args, source: Flow) -> None:
    """Raises Undefined if the modes disagree on the padding, or the dtype lacks its value."""
    mode, given = args["mode"], pairs(args["pad"])
    if mode != "constant" and len(given) not in paddable(len(source.shape)):
        raise Undefined(f"{mode} padding is not implemented for these dimensions")
    if mode != "constant" and 0 in source.shape[-len(given) - 1 :]:
        raise Undefined("the modes disagree on which dimensions may be empty")
    for size, (before, after) in zip(source.shape[::-1], given[::-1]):
        kept = size + min(before, 0) + min(after, 0)
        needed = 0 if mode == "constant" else 1
        if kept < needed or max(before, after) > widest(mode, kept):
            raise Undefined("the padding needs elements that a negative amount has cropped")
    dtype = DTYPES[source.dtype]
    value = args["value"] or 0
    in_range = dtype.lowest <= value <= dtype.highest
    is_special = dtype.is_float and not isfinite(value)
    is_fraction = not dtype.is_float and not isinstance(value, int)
    if is_fraction or not (in_range or is_special):
        raise Undefined(f"{value} does not fit {source.dtype}")


def _rule(operator: Operator, args: Args, source: Flow) -> Outcome:
    mode, given, shape = args["mode"], pairs(args["pad"]), list(source.shape)
    require(len(as_tuple(args["pad"])) == 2 * len(given) <= 2 * len(shape), "wrong tuple length")
    require(mode == "constant" or not args["value"], "value without constant mode")
    for dim, pair in enumerate(given, -len(given)):
        require(not shape[dim] or max(pair) <= widest(mode, shape[dim]), "pad wider than input")
        shape[dim] += sum(pair)
        require(shape[dim] >= 0, "negative size")
    _check_defined(args, source)
    # The kernel refuses to make an empty dimension, and its gradient is the opposite padding.
    is_empty = any(0 in (shape[dim], source.shape[dim]) for dim in range(-len(given), 0))
    return Outcome((fresh(tuple(shape), source.dtype),), may_raise=is_empty)


class _Amounts(Integers):
    """The `pad` argument, which the minimizer simplifies in pairs."""

    def plainer(self, value: Any, rank: int) -> Iterator[Any]:
        amounts = as_tuple(value)
        if len(amounts) > 2:
            yield from (amounts[:-2], amounts[-2:])
        if min(amounts, default=0) < 0:
            yield tuple(map(abs, amounts))
        if not any(amounts) or any(before != after for before, after in pairs(amounts)):
            yield (1,) * max(len(amounts), 2)
        if max(amounts, default=0) > LARGE:
            yield tuple(max(pair) for pair in pairs(amounts)[::-1] for _ in pair)

    def smaller(self, value: Any, shape: Shape) -> Iterator[Any]:
        amounts = as_tuple(value)
        if len(amounts) > 2:  # shrinking one pair at a time can keep its two sides equal
            for at in range(0, len(amounts), 2):
                for pair in super().smaller(amounts[at : at + 2], shape):
                    yield (*amounts[:at], *pair, *amounts[at + 2 :])
        yield from super().smaller(value, shape)

    def without_dimension(self, value: Any, dim: int, rank: int) -> Any:
        at = 2 * (rank - 1 - dim)
        return as_tuple(value)[:at] + as_tuple(value)[at + 2 :]


def _is_wider_than_input(given: Given) -> bool:
    return any(
        max(pair) > n for n, pair in zip(as_tuple(given.shape)[::-1], pairs(given.value)[::-1])
    )


def _of_valid(words: str, test: Any, **traits: Any) -> Feature[Given]:
    """Returns a feature that tests the `pairs` of a valid step.

    An invalid step never has it, because its amounts are an accident of how it was spoiled.
    """
    return Feature(words, lambda g: g.shape is not None and test(pairs(g.value)), **traits)


_AMOUNTS = _Amounts(
    is_size=False,
    features=(
        LARGE_PADDING,
        _of_valid("pad of nothing", lambda given: not any(map(any, given))),
        _of_valid("uneven pad", lambda given: any(before != after for before, after in given)),
        _of_valid(
            "negative pad",
            lambda given: any(min(pair) < 0 for pair in given),
            prerequisites=("uneven pad",),
            is_unusual=True,
        ),
        _of_valid("pad of several dimensions", lambda given: len(given) > 1),
        _of_valid(
            "pad of 3 or more dimensions",
            lambda given: len(given) > 2,
            implies=("pad of several dimensions",),
        ),
        Feature("pad wider than input", _is_wider_than_input, is_unusual=True),
    ),
)
_VALUE = Scalar(
    default=None,
    usual=2,
    features=(
        Feature("pad value", lambda given: given.value),
        # Models pad with -inf before a max pool.
        Feature("pad value -inf", lambda g: g.value == float("-inf"), implies=("pad value",)),
        Feature(
            "pad value inf or NaN",
            lambda given: not (given.value or 0) < float("inf"),
            implies=("pad value",),
            is_unusual=True,
        ),
    ),
)

OPERATORS = [
    Operator(
        "pad",
        "pad",
        "rearrangement",
        {"pad": _AMOUNTS, "mode": Choice(options=MODES, default="constant"), "value": _VALUE},
        _rule,
        call=functional("pad"),
        plain={"pad": (1, 1)},
        plain_shape=(1, 2, 4),
    )
]
