"""`sum`, `argmax` and `square`, which give a compiler something to fuse a pool or view with."""

from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.model.errors import Undefined, require
from poolfuzz.cases.operators.operator import Flow, Operator, Outcome, fresh
from poolfuzz.cases.operators.parameters import Args, Dimensions, Flag
from poolfuzz.cases.operators.views import reduced_dims


def _reduction(operator: Operator, args: Args, source: Flow) -> Outcome:
    """The rule of `sum`, and of `argmax`, which is the one that `selects`."""
    if args["dim"] is None and args["keepdim"]:
        raise Undefined("keepdim is documented only with dim")
    dims = reduced_dims(args, len(source.shape))
    if operator.takes_maximum:
        require(not isinstance(args["dim"], tuple), "wrong tuple length")
        require(all(source.shape[dim] for dim in dims), "empty dimension")
    kept = [dim for dim in range(len(source.shape)) if args["keepdim"] or dim not in dims]
    shape = tuple(1 if dim in dims else source.shape[dim] for dim in kept)
    keeps_dtype = DTYPES[source.dtype].is_float and not operator.takes_maximum
    return Outcome((fresh(shape, source.dtype if keeps_dtype else "int64"),))


def _elementwise(operator: Operator, args: Args, source: Flow) -> Outcome:
    return Outcome((fresh(source.shape, source.dtype),))


_REDUCTION = {"dim": Dimensions(default=None), "keepdim": Flag(is_feature=False)}

OPERATORS = [
    Operator("sum", "sum", "consumer", _REDUCTION, _reduction),
    Operator("argmax", "argmax", "consumer", _REDUCTION, _reduction, takes_maximum=True),
    Operator("square", "square", "consumer", {}, _elementwise),
]
