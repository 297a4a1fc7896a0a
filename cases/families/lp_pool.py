"""`lp_pool1d` to `3d`."""

from collections.abc import Iterator
from math import inf

from poolfuzz.cases.families.avg_pool import averaging
from poolfuzz.cases.model.case import Step
from poolfuzz.cases.model.errors import Undefined, require
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.operators.feature import Feature
from poolfuzz.cases.operators.operator import Operator
from poolfuzz.cases.operators.parameters import Args, Flag, Scalar
from poolfuzz.cases.operators.pools import WINDOW, Pooling, module, pool

_NORM = Scalar(
    usual=2,
    features=(
        Feature(
            "norm_type < 1",
            lambda given: given.value < 1,
            implies=("norm_type other than 2",),
            is_unusual=True,
        ),
        Feature(
            "norm_type=inf",
            lambda given: given.value == inf,
            implies=("norm_type other than 2",),
            is_unusual=True,
        ),
        Feature("norm_type other than 2", lambda given: given.value != 2),
    ),
)


def _rule(shape: Shape, rank: int, args: Args) -> Pooling:
    require(args["norm_type"] != 0, "zero norm")
    pooled = averaging(shape, rank, args)
    if isinstance(args["kernel_size"], tuple) and len(args["kernel_size"]) == 1:
        raise Undefined("lp_pool is not documented to take a 1-tuple as its kernel")
    if not args["norm_type"] > 0:
        raise Undefined("lp_pool is not documented for this norm")
    return pooled


def _operators(rank: int) -> Iterator[Operator]:
    twos = (2,) * rank
    function = pool(
        "lp_pool",
        rank,
        _rule,
        {"norm_type": _NORM, **WINDOW, "ceil_mode": Flag()},
        plain={"norm_type": 2, "kernel_size": twos if rank > 1 else 2, "stride": twos},
        siblings=lambda axes: [("avg_pool", {})],
        stand_in=Step("square"),
    )
    yield from (function, module(function, "LPPool"))


OPERATORS = [operator for rank in (1, 2, 3) for operator in _operators(rank)]
