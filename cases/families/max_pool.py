"""`max_pool1d` to `3d`."""

from collections.abc import Iterator

from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.operators.operator import Operator
from poolfuzz.cases.operators.parameters import Flag
from poolfuzz.cases.operators.per_axis import DILATION, PADDING
from poolfuzz.cases.operators.pools import INDICES, WINDOW, backward, module, pool, sliding_pool

_WINDOW = {**WINDOW, "padding": PADDING, "dilation": DILATION, "ceil_mode": Flag()}


def _operators(rank: int) -> Iterator[Operator]:
    function = pool(
        "max_pool",
        rank,
        sliding_pool,
        {**_WINDOW, "return_indices": Flag()},
        dtypes=tuple(DTYPES),
        takes_maximum=True,
        keeps_channels_last=True,
        derivative_args={"return_indices": True} if rank == 1 else {},
    )
    yield from (function, module(function, "MaxPool"))
    if rank > 1:
        name = f"{function.name}_with_indices_backward"
        yield backward(function, name, sliding_pool, {**_WINDOW, "indices": INDICES})


OPERATORS = [operator for rank in (1, 2, 3) for operator in _operators(rank)]
