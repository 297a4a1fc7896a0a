"""Moves that simplify a pool's windows, and lessen its planes.

An axis is one pooled dimension, with its size and its windows. A plane is what one batch entry and
one channel hold. These moves edit axes, and `with_axes` rebuilds the arguments and the input to
fit.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from itertools import product
from math import ceil, prod
from typing import Any

from poolfuzz.cases.features import common as common_features
from poolfuzz.cases.features.extract import Features, axis_features
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.resize import resized, with_dim
from poolfuzz.cases.model.windows import Adaptive, Axis, Fractional, Sliding
from poolfuzz.cases.operators.parameters import LARGE, smaller
from poolfuzz.cases.operators.per_axis import with_axes
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.fuzz.reduce import layer_moves
from poolfuzz.fuzz.reduce.move import Candidate


def _is_sound(axis: Axis) -> bool:
    if isinstance(axis, Sliding):
        return min(axis.size, axis.kernel, axis.stride, axis.dilation) > 0 and axis.windows > 0
    return axis.size > 0 and axis.windows >= 0 and axis.width > 0


def _weight(axis: Axis) -> tuple[int, int]:
    """Ranks axes from plain to complex: by the number of features, and then by their numbers."""
    return len(axis_features(axis)), sum(axis)


@cache
def _examples() -> dict[Features, Sliding]:
    """Returns, for each set of features, a small axis that has just those.

    Axes with several windows of several elements are preferred, since a fault needs room to show.
    """
    ranges = (range(1, 12), range(1, 5), range(1, 6), range(3), range(1, 3), (False, True))
    every = (Sliding(*values) for values in product(*ranges))
    axes = [axis for axis in every if _is_sound(axis) and axis.padding <= axis.kernel // 2]
    axes.sort(key=lambda axis: (axis.kernel < 2, axis.windows < 2, sum(axis)), reverse=True)
    return {axis_features(axis): axis for axis in axes}


def _resized(axis: Sliding, windows: int, overhang: int, **changed: Any) -> Sliding:
    """Returns the axis with `changed` fields, sized to hold so many windows with that overhang."""
    new = axis._replace(**changed)
    return new._replace(size=(windows - 1) * new.stride + new.extent - 2 * new.padding - overhang)


def _plainer(axis: Axis) -> Iterator[Axis]:
    """Yields axes that may lack one of this one's features."""
    if isinstance(axis, Adaptive):
        yield Adaptive(axis.size, max(axis.windows, 1))
        yield Adaptive(max(axis.size // max(axis.windows, 1), 1) * axis.windows, axis.windows)
        yield Adaptive(axis.windows + 1, axis.windows)
    if not isinstance(axis, Sliding):
        return
    if axis.is_weighted:
        yield from layer_moves.plainer_axes(axis)
        return
    count, overhang = axis.windows, axis.overhang
    for name, plain in (("dilation", 1), ("padding", 0), ("stride", axis.kernel)):
        if getattr(axis, name) != plain:
            yield _resized(axis, count, overhang, **{name: plain})
    yield _resized(axis, count, 0)
    yield _resized(axis, count + 1, overhang)
    present = axis_features(axis)
    for feature in sorted(present):
        if options := [example for example in _examples() if example <= present - {feature}]:
            yield _examples()[max(options, key=lambda example: (len(example), sorted(example)))]


def _with_smaller_large_numbers(axis: Sliding) -> Iterator[Sliding]:
    """Shrinks a large kernel or padding, and leaves another large number as it is.

    One large number may be all that the fault needs, so they must not only shrink in step.
    """
    for kernel in smaller(axis.kernel) if max(axis) > LARGE else ():
        padding = min(axis.padding, kernel // 2)
        yield axis._replace(kernel=kernel, stride=min(axis.stride, kernel), padding=padding)
        if axis.stride != axis.kernel:
            yield _resized(axis, axis.windows, axis.overhang, kernel=kernel, padding=padding)
    if LARGE < axis.padding <= axis.stride:
        yield from (axis._replace(padding=n, stride=n) for n in smaller(axis.padding))


def _shorter(axis: Axis) -> Iterator[Axis]:
    """Yields axes with smaller numbers, which mostly keep this one's features."""
    if isinstance(axis, Sliding) and axis.is_weighted:
        yield from layer_moves.shorter_axes(axis)
        return
    if isinstance(axis, Sliding):
        count, overhang = axis.windows, axis.overhang
        if example := _examples().get(axis_features(axis)):
            yield example
        yield from (_resized(axis, n, overhang) for n in smaller(count))
        yield from _with_smaller_large_numbers(axis)
        tail = max(-1, min(overhang, 1))
        for kernel in smaller(axis.kernel):
            stride = kernel + max(-1, min(axis.stride - axis.kernel, 1))
            padding = min(axis.padding, kernel // 2)
            yield _resized(axis, count, tail, kernel=kernel, stride=stride, padding=padding)
        for name in ("stride", "padding", "dilation"):
            for number in smaller(getattr(axis, name)):
                yield _resized(axis, count, tail, **{name: number})
    else:
        for count in smaller(axis.windows):
            yield axis._replace(windows=count, size=max(1, axis.size * count // axis.windows))
            yield axis._replace(windows=count)
        if isinstance(axis, Fractional):
            yield from (axis._replace(kernel=n) for n in smaller(axis.kernel))
    yield from (axis._replace(size=size) for size in smaller(axis.size))


def _trivial(axis: Axis) -> Axis:
    """Returns the smallest axis of the same type, which has a single window."""
    if isinstance(axis, Sliding):
        return Sliding(1, 1, 1, ceil_mode=axis.ceil_mode, is_weighted=axis.is_weighted)
    return Adaptive(1, 1) if isinstance(axis, Adaptive) else Fractional(2, 1, 1)


def _with_edited_axes(
    plan: Plan,
    edits: Callable[[Axis], Iterator[Axis]],
    is_better: Callable[[list[Axis], Axis], bool],
) -> Iterator[Case]:
    """Yields the case with one axis of a step, or all of them, replaced by each of `edits`.

    `is_better` takes the axes that would go and the one that would stand for each, and says whether
    that is progress.
    """
    for position, stage in enumerate(plan.stages):
        axes, dims = stage.axes, range(len(stage.axes))
        # A spelling such as [3] says one thing for all axes, so they also change together.
        groups = [list(dims)] if len(axes) > 1 else []
        for group in groups + [[dim] for dim in dims]:
            old = [axes[dim] for dim in group]
            for new in edits(max(old, key=_weight)):
                if _is_sound(new) and is_better(old, new):
                    changed = [new if dim in group else axes[dim] for dim in dims]
                    yield with_axes(plan.case, position, stage, changed)


def _has_fewer_features(old: list[Axis], new: Axis) -> bool:
    heaviest = max(old, key=_weight)
    if isinstance(new, Sliding) and new.is_weighted:  # or else two moves could undo each other
        return len(axis_features(new)) * len(old) < sum(len(axis_features(axis)) for axis in old)
    stops_being_empty = new.windows > 0 and not heaviest.windows
    return stops_being_empty or len(axis_features(new)) < len(axis_features(heaviest))


def _has_smaller_numbers(old: list[Axis], new: Axis) -> bool:
    if isinstance(new, Sliding) and new.is_weighted:
        costs = [layer_moves.cost(axis) for axis in old if isinstance(axis, Sliding)]
        return [part * len(old) for part in layer_moves.cost(new)] < list(map(sum, zip(*costs)))
    return sum(new) * len(old) < sum(map(sum, old))


def single_axis(plan: Plan) -> Iterator[Case]:
    """Makes all axes of a step trivial, or all but one. Most faults need only one."""
    for position, stage in enumerate(plan.stages):
        axes = stage.axes
        options = [[_trivial(axis) for axis in axes]] if axes else []
        for kept in reversed(range(len(axes))):
            options.append([a if dim == kept else _trivial(a) for dim, a in enumerate(axes)])
        yield from (with_axes(plan.case, position, stage, o) for o in options if tuple(o) != axes)


def plainer_windows(plan: Plan) -> Iterator[Case]:
    """Turns `ceil_mode` off, or takes a feature such as padding from an axis."""
    for position, stage in enumerate(plan.stages):
        if stage.args.get("ceil_mode"):  # with the input grown to hold the same windows
            sliding = [axis for axis in stage.axes if isinstance(axis, Sliding)]
            floored = [_resized(axis, axis.windows, 0, ceil_mode=False) for axis in sliding]
            if all(map(_is_sound, floored)):
                yield with_axes(plan.case, position, stage, floored)
    yield from _with_edited_axes(plan, _plainer, _has_fewer_features)


def smaller_windows(plan: Plan) -> Iterator[Case]:
    """Makes the numbers of an axis smaller."""
    return _with_edited_axes(plan, _shorter, _has_smaller_numbers)


def planes(plan: Plan) -> Iterator[Case]:
    """Proposes one batch entry and one channel, or else fewer of them.

    An unbatched input is also given a batch dimension, since that is the usual form.
    """
    case, operator = plan.case, plan.operators[0]
    rank, shape = operator.rank, case.input.shape
    stage = plan.stages[0] if plan.stages else None
    old = stage.planes if stage else shape[:-rank]
    if not rank or not old:
        return
    if len(old) == 1:
        yield replace(case, input=with_dim(case.input, 0))
    options = [(1,) * len(old)]
    for dim, size in enumerate(old):
        options += [(*old[:dim], n, *old[dim + 1 :]) for n in smaller(size) or [1]]
    for new in dict.fromkeys(options):
        wanted = operator.input_shape(new, stage.axes) if stage else new + shape[-rank:]
        yield replace(case, input=resized(case.input, wanted))


def later_planes(plan: Plan) -> Iterator[Case]:
    """Keeps the later half of the planes.

    Cropping keeps the first, and may lose those that fail.
    """
    tensor, rank = plan.case.input, plan.operators[0].rank
    if not (rank and tensor.values is not None and tensor.values.ndim and tensor.layout.size):
        return
    for dim, size in enumerate(tensor.shape[:-rank]):
        if size > 1:
            later = tensor.values.reshape(tensor.shape).take(range(size // 2, size), axis=dim)
            half = replace(resized(tensor, later.shape), values=later.reshape(-1))
            yield replace(plan.case, input=half)


def _repeated(axis: Axis, times: int) -> Axis:
    """Returns an axis like this one, with `times` as many elements and windows."""
    if isinstance(axis, Sliding):
        size = max(axis.size * times, _resized(axis, axis.windows * times, axis.overhang).size)
        return axis._replace(size=size)
    return axis._replace(size=axis.size * times, windows=axis.windows * times)


def gathered_elements(plan: Plan) -> Iterator[Candidate]:
    """Moves a large input's elements into its last axis, and keeps their number.

    Where only that number counts, one fault would otherwise have a signature for each way to spread
    the elements.
    """
    stage = plan.stages[0] if plan.stages else None
    if not (stage and stage.axes and common_features.LARGE_TENSOR.test(plan)):
        return
    *batch, channels = stage.planes
    *outer, last = stage.axes
    count, rows = prod(stage.planes), prod(axis.size for axis in outer)
    options = []
    if rows > 1 and (flat := [_trivial(axis) for axis in outer]) != outer:
        options.append((stage.planes, [*flat, _repeated(last, rows)]))
    for kept in (1, 2, count):  # channels-last takes two channels
        if kept <= count and (kept, count) != (channels, channels):
            longer = _repeated(last, ceil(count / kept))
            options.append(((*[1] * len(batch), kept), [*outer, longer]))
    for new, axes in options:
        x = resized(plan.case.input, stage.operator.input_shape(new, axes))
        changed = replace(with_axes(plan.case, 0, stage, axes), input=x)
        yield Candidate(changed, may_gain=common_features.SIZES - {"large window"}, same_check=True)
