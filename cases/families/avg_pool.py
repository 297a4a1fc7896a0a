"""`avg_pool1d` to `3d`."""

from collections.abc import Iterator

from poolfuzz.cases.model.dtypes import FLOATS
from poolfuzz.cases.model.errors import require
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.operators.feature import Feature
from poolfuzz.cases.operators.operator import Operator
from poolfuzz.cases.operators.parameters import Args, Flag, Integer, large
from poolfuzz.cases.operators.per_axis import PADDING
from poolfuzz.cases.operators.pools import WINDOW, Pooling, backward, module, pool, sliding_pool

_WINDOW = {
    **WINDOW,
    "padding": PADDING,
    "ceil_mode": Flag(),
    "count_include_pad": Flag(default=True),
}
_DIVISOR = Integer(
    default=None,
    least=1,
    usual=2,
    is_size=False,
    features=(
        large("large divisor", implies=("divisor_override",)),
        Feature("divisor_override", lambda given: given.value),
        Feature(
            "negative divisor",
            lambda given: (given.value or 0) < 0,
            implies=("divisor_override",),
            is_unusual=True,
        ),
    ),
)


def averaging(shape: Shape, rank: int, args: Args) -> Pooling:
    """The shape rule of an average pool, which the Lp pools share."""
    pooled = sliding_pool(shape, rank, args)
    require(args.get("divisor_override") != 0, "zero divisor")
    # The 3-d kernel alone refuses an input that needs its padding to hold a window.
    needs_padding = any(axis.size < axis.width for axis in pooled.axes)
    return pooled._replace(may_raise=rank == 3 and needs_padding)


def _operators(rank: int) -> Iterator[Operator]:
    parameters = {**_WINDOW, "divisor_override": _DIVISOR} if rank > 1 else _WINDOW
    dtypes = (*FLOATS, "int64")
    function = pool(
        "avg_pool", rank, averaging, parameters, dtypes=dtypes, keeps_channels_last=True
    )
    yield from (function, module(function, "AvgPool"))
    if rank > 1:
        yield backward(function, f"{function.name}_backward", averaging, parameters)


OPERATORS = [operator for rank in (1, 2, 3) for operator in _operators(rank)]
