"""The scatters, which copy a tensor with a second one in place of a view of it."""

from collections.abc import Callable, Mapping
from typing import Any

from poolfuzz.cases.families import slices, strides
from poolfuzz.cases.model.errors import Undefined
from poolfuzz.cases.model.layout import Layout, Shape, contiguous
from poolfuzz.cases.operators.feature import Feature
from poolfuzz.cases.operators.keys import WHOLE, format_key
from poolfuzz.cases.operators.operands import check_dtype
from poolfuzz.cases.operators.operator import Flow, Operator, Outcome, Stage, fresh
from poolfuzz.cases.operators.parameters import (
    Args,
    Dimension,
    Integer,
    Parameter,
    TensorParameter,
    as_tuple,
)
from poolfuzz.cases.operators.views import refusing_long_steps, wrap


def _slice(x: Layout, dim: int, start: int | None, end: int | None, step: int) -> Layout:
    """Returns the part that `slice_scatter` replaces."""
    before = [WHOLE] * wrap(dim, len(x.shape))
    return slices.index(x, format_key([*before, slice(start, end, step)]))


def _bounds(stage: Stage) -> list[int]:
    return [stage.args[name] or 0 for name in ("start", "end")]


def _is_over_long(stage: Stage) -> bool:
    return max(map(abs, _bounds(stage))) > stage.source.shape[stage.args["dim"]]


def _scatter(
    name: str, view: Callable[..., Layout], parameters: Mapping[str, Parameter], **traits: Any
) -> Operator:
    """Returns an operator that copies its input, with `src` in place of one view of it.

    `view` is that view's rule, and takes `parameters`. `traits` are further fields of the operator.
    """

    def region(shape: Shape, args: Args) -> Layout:
        return view(contiguous(shape), **{key: args[key] for key in parameters})

    def rule(operator: Operator, args: Args, source: Flow) -> Outcome:
        part = region(source.shape, args)
        if operator.reads_storage:
            _check_is_whole_storage(source, part)
        if args["src"].shape != part.shape:
            raise Undefined("some scatters broadcast their source, and others refuse it")
        check_dtype(args["src"], source.dtype)
        return Outcome((fresh(source.shape, source.dtype),), region=part)

    src = TensorParameter(shape=lambda shape, rank, args: region(shape, args).shape)
    scatter = Operator(name, name, "rearrangement", {"src": src, **parameters}, rule, **traits)
    return refusing_long_steps(
        scatter, lambda args: as_tuple(args.get("step") or args.get("stride"))
    )


def _check_is_whole_storage(source: Flow, part: Layout) -> None:
    """Raises Undefined unless the strides of `part` pick distinct elements of the input."""
    is_whole = source.layout.is_plain and source.storage == source.layout.size
    if not (source.promised and is_whole) or source.open_ended:
        raise Undefined("strides are given for a tensor that is not the whole of its storage")
    if part.span > source.storage or part.shares_memory:
        raise Undefined("a scatter goes past the storage, or to elements that share memory")


OPERATORS = [
    _scatter(
        "slice_scatter",
        _slice,
        {
            "dim": Dimension(default=0),
            "start": Integer(default=None),
            "end": Integer(default=None),
            "step": Integer(default=1, least=1),
        },
        plain={"start": 1},
        features=(
            Feature("slice step", lambda stage: stage.args["step"] > 1),
            Feature("negative bound", lambda stage: min(_bounds(stage)) < 0),
            Feature("over-long bound", _is_over_long, prerequisites=("whole slice",)),
        ),
    ),
    _scatter(
        "select_scatter",
        slices.select,
        {"dim": Dimension(), "index": Integer()},
        plain={"dim": 0, "index": 0},
        features=(Feature("negative bound", lambda stage: stage.args["index"] < 0),),
    ),
    _scatter(
        "diagonal_scatter",
        strides.diagonal,
        strides.DIAGONAL_PARAMETERS,
        features=(strides.DIAGONAL_OFFSET,),
    ),
    _scatter(
        "as_strided_scatter",
        strides.as_strided,
        strides.AS_STRIDED_PARAMETERS,
        plain={"size": (2,), "stride": (2,)},
        reads_storage=True,
        is_transformable=False,
        features=(strides.STORAGE_OFFSET,),
    ),
]
