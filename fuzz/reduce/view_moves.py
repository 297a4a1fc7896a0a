"""Simpler versions of views, and of any step's numbers and its input's shape."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from poolfuzz.cases.keys import Item, format_key, parse_key
from poolfuzz.cases.model import Case, Step, Tensor
from poolfuzz.cases.operators import OPERATORS, REQUIRED
from poolfuzz.cases.plan import Plan
from poolfuzz.cases.trace import Stage
from poolfuzz.cases.views import wrap
from poolfuzz.fuzz.reduce.pool_moves import smaller
from poolfuzz.fuzz.reduce.refit import resized, without_dim

_WHOLE = slice(None)


def _indexing(items: list[Item]) -> Step:
    return Step("index", {"key": format_key(tuple(items or [_WHOLE]))})


def _general_form(stage: Stage) -> Step | None:
    """The same view by the most general operator for it."""
    args, op, rank = stage.args, stage.step.op, len(stage.source.shape)
    if op in ("narrow", "select", "split"):
        dim = wrap(args["dim"], rank)
        if op == "select":
            return _indexing([*[_WHOLE] * dim, args["index"]])
        start = sum(flow.shape[dim] for flow in stage.results[: stage.step.take])
        start = args["start"] % max(stage.source.shape[dim], 1) if op == "narrow" else start
        return _indexing([*[_WHOLE] * dim, slice(start, start + stage.result.shape[dim])])
    if op == "transpose":
        order, a, b = list(range(rank)), args["dim0"], args["dim1"]
        order[a], order[b] = order[b], order[a]
        return Step("permute", {"dims": tuple(order)})
    if op in ("squeeze", "unsqueeze", "flatten", "view"):
        return Step("reshape", {"shape": stage.result.shape})
    return None


def _plainer_writes(step: Step) -> Iterator[Step]:
    """One that ignores the old values, so that they can be plain; or else one that reads them."""
    for plain in (Step("fill_", {"value": 2}), Step("mul_", {"other": 2})):
        if (step.op, step.args) == (plain.op, plain.args):
            return
        yield plain


def general_forms(plan: Plan) -> Iterator[Case]:
    for position, stage in enumerate(plan.stages):
        if step := _general_form(stage):
            yield plan.case.with_step(position, step)
        if stage.operator.role == "write":
            yield from (plan.case.with_step(position, s) for s in _plainer_writes(stage.step))


def _keys(items: list[Item], shape: tuple[int, ...]) -> Iterator[list[Item]]:
    spare = len(shape) - sum(isinstance(item, int | slice) for item in items)
    dim = 0
    for at, item in enumerate(items):
        options: list[list[Item]] = []
        if item is ... or item is None:
            options = [[_WHOLE] * spare if item is ... else []]
            dim += spare * (item is ...)
        elif dim < len(shape):
            size, dim = shape[dim], dim + 1
            options = [[]] * (item == _WHOLE and at == len(items) - 1) + [[_WHOLE]]
            if isinstance(item, int):
                options += [
                    [slice(item % max(size, 1), item % max(size, 1) + 1)],
                    [item % max(size, 1)],
                ]
                options += [[n] for n in smaller(item, 0)]
            elif (item.step or 1) > 0:
                start, stop, step = item.indices(size)
                plain = slice(
                    start or None, stop if stop < size else None, step if step > 1 else None
                )
                options += [
                    [plain],
                    [slice(item.start, item.stop)],
                    [slice(None, item.stop, item.step)],
                ]
                options += [[slice(item.start, None, item.step)]]
                options += [[slice(n, item.stop, item.step)] for n in smaller(item.start or 0)]
                options += [[slice(item.start, n, item.step)] for n in smaller(item.stop or 0)]
        yield from ([*items[:at], *option, *items[at + 1 :]] for option in options)


def _numbers(value: Any, name: str, rank: int) -> Iterator[Any]:
    if isinstance(value, tuple):
        if len(value) > 1 and len(set(value)) == 1:
            yield from ((n,) * len(value) for n in _numbers(value[0], name, rank))
        for at, item in enumerate(value):
            yield from ((*value[:at], n, *value[at + 1 :]) for n in _numbers(item, name, rank))
    elif isinstance(value, int) and not isinstance(value, bool):
        if value < 0:
            yield from [value + rank] if "dim" in name else [-n for n in smaller(-value, 0)]
        # An invalid pool breaks one rule, and a new zero would break a second.
        least = int(name in ("kernel_size", "dilation", "output_size", "divisor_override", "sizes"))
        yield from smaller(value, least) or [1] * (value == 0 and name in ("size", "stride"))


def arguments(plan: Plan) -> Iterator[Case]:
    """For views; and for an invalid or later pool, whose geometry cannot be rebuilt."""
    case = plan.case
    shapes = [case.input.shape, *(stage.result.shape for stage in plan.stages)]
    for position, (step, shape) in enumerate(zip(case.steps, shapes)):
        operator = OPERATORS[step.op]
        if operator.role == "write" or (
            operator.rank and position < len(plan.stages) and not position
        ):
            continue
        steps = [replace(step, take=0)] * step.take
        for name, value in step.args.items():
            if name == "key":
                steps += map(_indexing, _keys(list(parse_key(value)), shape))
                continue
            if operator.defaults[name] is not REQUIRED:
                steps.append(step.without(name))
            kind = "sizes" if operator.rank and name == "stride" else name
            if name == "dims" and isinstance(value, tuple) and shape:
                steps.append(step.with_args(dims=tuple(dim % len(shape) for dim in value)))
            if isinstance(value, Tensor):
                steps += [
                    step.with_args(**{name: resized(value, s)})
                    for s in _numbers(value.shape, "sizes", 0)
                ]
            steps += [step.with_args(**{name: n}) for n in _numbers(value, kind, len(shape))]
        if (
            step.op == "as_strided"
            and isinstance(size := step.args["size"], tuple)
            and len(size) > 1
        ):
            strides = step.args["stride"]
            for at in range(len(size) * isinstance(strides, tuple)):
                steps.append(
                    step.with_args(
                        size=size[:at] + size[at + 1 :], stride=strides[:at] + strides[at + 1 :]
                    )
                )
        yield from (case.with_step(position, changed) for changed in steps)


def _renumbered(step: Step, old: int, new: int) -> Step:
    """The step with `new` wherever it had the size `old`."""

    def change(name: str, value: Any) -> Any:
        if isinstance(value, Tensor):
            return resized(value, change(name, value.shape))
        if isinstance(value, str):
            return format_key(change(name, parse_key(value)))
        if isinstance(value, tuple):
            return tuple(change(name, item) for item in value)
        if isinstance(value, slice):
            return slice(change(name, value.start), change(name, value.stop), value.step)
        if type(value) is int and abs(value) == old and "dim" not in name:
            return new if value > 0 else -new
        return value

    return replace(step, args={name: change(name, value) for name, value in step.args.items()})


def _without_dimension(step: Step, dim: int, rank: int) -> Step:
    def change(name: str, value: Any) -> Any:
        if name == "key":
            items = list(parse_key(value))
            sized = [at for at, item in enumerate(items) if isinstance(item, int | slice)]
            before = sum(at < items.index(...) for at in sized) if ... in items else len(sized)
            slot = dim if dim < before else dim - rank + len(sized)
            if dim < before or slot >= before:
                del items[sized[slot]]
            return format_key(tuple(items or [_WHOLE]))
        if name == "dims" and isinstance(value, tuple):
            return tuple(d % rank - (d % rank > dim) for d in value if d % rank != dim)
        if "dim" in name and type(value) is int:
            return value % rank - (value % rank > dim)
        if step.op == "expand" and isinstance(value, tuple) and len(value) >= rank:
            at = len(value) - rank + dim
            return value[:at] + value[at + 1 :]
        return value

    return replace(step, args={name: change(name, value) for name, value in step.args.items()})


def input_shape(plan: Plan) -> Iterator[Case]:
    case = plan.case
    first, shape = case.steps[0], case.input.shape
    if OPERATORS[first.op].rank and plan.stages:
        return
    for dim in range(len(shape) * (len(shape) > 1 and not OPERATORS[first.op].rank)):
        step = _without_dimension(first, dim, len(shape))
        yield replace(case.with_step(0, step), input=without_dim(case.input, dim))
    for dim, size in enumerate(shape):
        for new in smaller(size) or [2] * (not size):
            less = replace(case, input=resized(case.input, (*shape[:dim], new, *shape[dim + 1 :])))
            yield replace(less, steps=tuple(_renumbered(step, size, new) for step in case.steps))
            yield less
