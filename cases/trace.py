"""Follows shapes, dtypes and layouts through a case's steps, without any values."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

from poolfuzz.cases import limits, pools, views
from poolfuzz.cases.dtypes import DTYPES
from poolfuzz.cases.errors import BadInput, Invalid, Undefined, require
from poolfuzz.cases.layout import Layout, Shape, channels_last_order, contiguous, dense_strides
from poolfuzz.cases.model import Case, Step, Tensor
from poolfuzz.cases.operators import OPERATORS, Operator
from poolfuzz.cases.windows import Axis, Sliding

NOT_VIEWABLE = "strides do not allow the view"


class Flow(NamedTuple):
    """A tensor between two steps."""

    layout: Layout
    dtype: str
    storage: int  # the length of its storage
    promised: bool = True  # whether PyTorch promises this layout; if not, it is a stand-in
    open_ended: bool = False  # whether the storage may be longer than that

    @property
    def shape(self) -> Shape:
        return self.layout.shape


@dataclass(frozen=True)
class Stage:
    step: Step
    operator: Operator
    args: Mapping[str, Any]  # with defaults
    source: Flow
    results: tuple[Flow, ...]
    axes: tuple[Axis, ...] = ()
    aliases: bool = False  # whether the results share the source's storage
    may_raise: bool = False

    @property
    def result(self) -> Flow:
        return self.results[self.step.take]

    @property
    def work(self) -> int:
        planes = (
            prod(self.source.shape[: -len(self.axes)]) if self.axes else self.result.layout.size
        )
        return max(planes, 1) * prod(max(axis.windows, 1) * axis.width for axis in self.axes)

    @property
    def misses_input(self) -> bool:
        return any(isinstance(axis, Sliding) and axis.misses_input for axis in self.axes)


@dataclass(frozen=True)
class Trace:
    stages: tuple[Stage, ...]  # of the steps before the invalid one
    invalid: str | None = None  # the rule that the next step breaks

    @property
    def may_raise(self) -> bool:
        return any(stage.may_raise or stage.misses_input for stage in self.stages)

    @property
    def writes(self) -> bool:
        return any(stage.operator.role == "write" for stage in self.stages)


def entering(tensor: Tensor, promised: bool = True) -> Flow:
    return Flow(
        tensor.layout, tensor.dtype, tensor.layout.span, promised, not tensor.layout.is_plain
    )


def trace(case: Case) -> Trace:
    """Raises Undefined if PyTorch leaves the case open, and BadInput if it is past a limit."""
    # Batching and forward mode give the function tensors whose strides are not the input's.
    flow = entering(case.input, all(t.name in ("backward", "grad", "vjp") for t in case.transforms))
    stages: list[Stage] = []
    for position, step in enumerate(case.steps):
        try:
            stage = apply(step, flow)
        except Invalid as error:
            return Trace(tuple(stages), str(error))
        except BadInput as error:
            raise BadInput(f"steps[{position}]: {error}") from None
        if stage.operator.role == "write" and not all(s.result.promised for s in stages):
            raise Undefined("a write goes through a view whose layout is not promised")
        if stage.operator.role == "write" and any(
            s.operator.role == "view" and not s.aliases for s in stages
        ):
            raise Undefined("a write follows a reshape, which is free to copy or not")
        stages.append(stage)
        flow = stage.result
    limits.within(sum(stage.work for stage in stages), limits.WINDOW_WORK, "steps: the window work")
    return Trace(tuple(stages))


def apply(step: Step, source: Flow) -> Stage:
    operator = OPERATORS[step.op]
    if source.dtype not in operator.dtypes:
        raise Undefined(f"PyTorch does not define {step.op} for {source.dtype}")
    stage = _RULES[operator.role](step, operator, {**operator.defaults, **step.args}, source)
    if step.take >= len(stage.results):
        raise BadInput(f'"take" is {step.take}, but the last result is {len(stage.results) - 1}')
    for result in stage.results:
        limits.within(result.layout.size, limits.ELEMENTS, "the number of result elements")
        limits.within(len(result.shape), limits.RANK, "the result's rank")
    limits.within(stage.work, limits.WINDOW_WORK, "the window work")
    return stage


def _fresh(shape: Shape, dtype: str, promised: bool) -> Flow:
    return Flow(contiguous(shape), dtype, prod(shape), promised)


def _pool(step: Step, operator: Operator, args: Mapping[str, Any], source: Flow) -> Stage:
    assert operator.rule
    pooling = operator.rule(source.shape, operator.rank, args)
    if "_random_samples" in args and args["_random_samples"].dtype != source.dtype:
        raise Undefined("_random_samples must have the input's dtype")
    promised = source.promised and _is_plainly_contiguous(source.layout, operator.rank)
    # The indices of an unpool may be in any layout, and the result may follow them.
    results = [_fresh(pooling.shape, source.dtype, promised and "indices" not in args)]
    if args.get("return_indices"):
        results.append(_fresh(pooling.shape, "int64", False))
    return Stage(
        step, operator, args, source, tuple(results), pooling.axes, False, pooling.may_raise
    )


def _is_plainly_contiguous(layout: Layout, rank: int) -> bool:
    """A plane of one element is channels-last too, and kernels may read it either way."""
    return layout.is_contiguous and prod(layout.shape[-rank:]) > 1 and layout.size > 0


def keeps_channels_last(stage: Stage) -> bool:
    """Whether the stage is one for which PyTorch documents that the memory format is kept."""
    shape, strides, _ = stage.source.layout
    return (
        stage.operator.role == "pool"
        and stage.operator.family.removeprefix("adaptive_") in ("max_pool", "avg_pool")
        and (stage.operator.rank, len(shape)) == (2, 4)
        and min(shape[1:]) > 1
        and strides == dense_strides(shape, channels_last_order(4))
    )


def _backward(step: Step, operator: Operator, args: Mapping[str, Any], source: Flow) -> Stage:
    assert operator.rule
    gradient, rank = args["grad_output"], operator.rank
    if operator.rule is pools.adaptive_pool:
        require(len(gradient.shape) == len(source.shape), "operand's shape mismatched")
        args = {**args, "output_size": gradient.shape[-rank:]}
    pooling = operator.rule(source.shape, rank, args)
    pools.check_operand(gradient, pooling.shape, source.dtype)
    if "indices" in args:
        pools.check_operand(args["indices"], pooling.shape, "int64")
    results = (_fresh(source.shape, source.dtype, False),)
    may_raise = pooling.may_raise or 0 in pooling.shape[-rank:]  # the kernels check for this
    return Stage(step, operator, args, source, results, pooling.axes, False, may_raise)


def _view(step: Step, operator: Operator, args: Mapping[str, Any], source: Flow) -> Stage:
    assert operator.rule
    made = operator.rule(source.layout, **args)
    needs_strides = operator.rule is views.view
    if isinstance(made, views.Copy):
        require(not (needs_strides and source.promised), NOT_VIEWABLE)
        copy = _fresh(made.shape, source.dtype, source.promised)
        return Stage(step, operator, args, source, (copy,), may_raise=needs_strides)
    if operator.rule is views.as_strided:
        if not source.promised:
            raise Undefined("as_strided reads a tensor whose layout is not promised")
        if made.size and made.span > source.storage and source.open_ended:
            raise Undefined("a case does not say how far a strided input's storage goes on")
        require(not made.size or made.span <= source.storage, "view past the storage")
    layouts = made if isinstance(made, list) else [made]
    results = tuple(source._replace(layout=layout) for layout in layouts)
    return Stage(step, operator, args, source, results, (), True, needs_strides > source.promised)


def _write(step: Step, operator: Operator, args: Mapping[str, Any], source: Flow) -> Stage:
    if source.layout.shares_memory:
        raise Undefined("a write goes to elements that share memory")
    dtype = DTYPES[source.dtype]
    for number in args.values():
        if (
            not dtype.lowest <= number <= dtype.highest
            or isinstance(number, float) > dtype.is_float
        ):
            raise Undefined(f"{number} does not fit {source.dtype}")
    return Stage(step, operator, args, source, (source,), aliases=True)


def reduced_dims(args: Mapping[str, Any], rank: int) -> tuple[int, ...]:
    if args["dim"] in (None, ()):
        return tuple(range(rank))
    dims = args["dim"] if isinstance(args["dim"], tuple) else (args["dim"],)
    wrapped = tuple(views.wrap(dim, rank) for dim in dims)
    require(len(set(wrapped)) == len(wrapped), "dimension repeated")
    return wrapped


def _consumer(step: Step, operator: Operator, args: Mapping[str, Any], source: Flow) -> Stage:
    shape, dtype = source.shape, source.dtype
    if "dim" in args:
        if args["dim"] is None and args["keepdim"]:
            raise Undefined("keepdim is documented only with dim")
        dims = reduced_dims(args, len(shape))
        if operator.selects:
            require(not isinstance(args["dim"], tuple), "wrong tuple length")
            require(all(shape[dim] for dim in dims), "empty dimension")
        kept = [(dim, size) for dim, size in enumerate(shape) if args["keepdim"] or dim not in dims]
        shape = tuple(1 if dim in dims else size for dim, size in kept)
        dtype = dtype if DTYPES[dtype].is_float and not operator.selects else "int64"
    return Stage(step, operator, args, source, (_fresh(shape, dtype, False),))


_RULES = {
    "pool": _pool,
    "backward": _backward,
    "view": _view,
    "write": _write,
    "consumer": _consumer,
}
