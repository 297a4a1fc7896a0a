"""Pieces of source that several repairs write."""

from collections.abc import Sequence

from poolfuzz.cases.model.dtypes import Dtype
from poolfuzz.cases.model.layout import Layout
from poolfuzz.cases.operators.parameters import literal

MOST_LISTED = 2**18  # the most positions that a repair may list in Python each time it runs
# The amounts before and after each of a tensor's last dimensions, outermost first.
Margins = Sequence[tuple[int, int]]


def plus(expression: str, number: int) -> str:
    if number == 0:
        return expression
    return f"{expression} + {number}" if number > 0 else f"{expression} - {-number}"


def times(expression: str, number: int) -> str:
    return expression if number == 1 else f"{expression} * {number}"


def lowest(dtype: Dtype) -> float:
    """Returns the value to pad with before a maximum, since no element is below it."""
    return float("-inf") if dtype.is_float else dtype.lowest


def padded(x: str, margins: Margins, value: float = 0) -> str:
    """Returns the expression `x` inside `F.pad`, or unchanged if all margins are zero."""
    amounts = [amount for pair in reversed(margins) for amount in pair]
    if not any(amounts):
        return x
    if value == 0:
        return f"F.pad({x}, {amounts})"
    return f"F.pad({x}, {amounts}, value={literal(value)})"


def cropped(x: str, margins: Margins) -> str:
    """Returns the expression `x` with the margins cut off, which undoes `padded`."""
    return padded(x, [(-before, -after) for before, after in margins])


def summable(x: str, dtype: Dtype) -> str:
    """Returns the expression `x` as float32 if it is a 16-bit float, as kernels sum it."""
    return f"{x}.float()" if dtype.is_half else x


def rounded(x: str, dtype: Dtype) -> str:
    """Returns the expression `x` converted back to `dtype`, which undoes `summable`."""
    return f"({x}).to(torch.{dtype.name})" if dtype.is_half else x


def widening(dtype: Dtype) -> list[str]:
    """Returns the statement that makes `x` a float32 if `dtype` has 16 bits, and else none."""
    return ["x = x.float()"] if dtype.is_half else []


def rounding(dtype: Dtype) -> list[str]:
    """Returns the statement that converts `x` back to a 16-bit `dtype`, and none for any other."""
    return [f"x = x.to(torch.{dtype.name})"] if dtype.is_half else []


def index_tensor(items: str) -> str:
    return f"torch.tensor({items}, device=x.device)"


def places(layout: Layout) -> str | None:
    """Returns the source of a flat tensor that lists the layout's positions in its storage.

    Returns None if there are none, or more than MOST_LISTED.
    """
    if not 0 < layout.size <= MOST_LISTED:
        return None
    dims = [(size, stride) for size, stride in zip(layout.shape, layout.strides) if size > 1]
    if not dims:
        return index_tensor(f"[{layout.offset}]")
    terms = " + ".join(times(f"i{dim}", stride) for dim, (_, stride) in enumerate(dims))
    loops = " ".join(f"for i{dim} in range({size})" for dim, (size, _) in enumerate(dims))
    return index_tensor(f"[{plus(terms, layout.offset)} {loops}]")
