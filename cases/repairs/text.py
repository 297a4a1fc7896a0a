"""Pieces of source that several repairs write."""

from collections.abc import Sequence

from poolfuzz.cases.model.dtypes import Dtype
from poolfuzz.cases.model.layout import Layout
from poolfuzz.cases.operators.parameters import literal

MOST_LISTED = 2**18  # positions that the source may list in Python, each time it runs
Margins = Sequence[tuple[int, int]]  # before and after each of the last dimensions


def plus(expression: str, number: int) -> str:
    if number == 0:
        return expression
    return f"{expression} + {number}" if number > 0 else f"{expression} - {-number}"


def times(expression: str, number: int) -> str:
    return expression if number == 1 else f"{expression} * {number}"


def lowest(dtype: Dtype) -> float:
    """The padding that never wins a maximum."""
    return float("-inf") if dtype.is_float else dtype.lowest


def padded(x: str, margins: Margins, value: float = 0) -> str:
    amounts = [amount for pair in reversed(margins) for amount in pair]
    if not any(amounts):
        return x
    if value == 0:
        return f"F.pad({x}, {amounts})"
    return f"F.pad({x}, {amounts}, value={literal(value)})"


def cropped(x: str, margins: Margins) -> str:
    """The opposite of `padded`."""
    return padded(x, [(-before, -after) for before, after in margins])


def summable(x: str, dtype: Dtype) -> str:
    """In the dtype in which sums are taken."""
    return f"{x}.float()" if dtype.is_half else x


def rounded(x: str, dtype: Dtype) -> str:
    """The opposite of `summable`."""
    return f"({x}).to(torch.{dtype.name})" if dtype.is_half else x


def index_tensor(items: str) -> str:
    return f"torch.tensor({items}, device=x.device)"


def places(layout: Layout) -> str | None:
    """A flat tensor of the layout's positions, or None if there are none or too many to list."""
    if not 0 < layout.size <= MOST_LISTED:
        return None
    dims = [(size, stride) for size, stride in zip(layout.shape, layout.strides) if size > 1]
    if not dims:
        return index_tensor(f"[{layout.offset}]")
    terms = " + ".join(times(f"i{dim}", stride) for dim, (_, stride) in enumerate(dims))
    loops = " ".join(f"for i{dim} in range({size})" for dim, (size, _) in enumerate(dims))
    return index_tensor(f"[{plus(terms, layout.offset)} {loops}]")
