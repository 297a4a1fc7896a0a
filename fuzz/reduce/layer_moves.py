"""Moves for a step with weights, such as a convolution, and the edits of its axes.

Its plainest axis has a kernel and a stride of 1. window_moves.py applies the edits.
"""

from collections.abc import Iterator
from typing import Any

from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.windows import Sliding
from poolfuzz.cases.operators.channels import Channels, with_channels
from poolfuzz.cases.operators.parameters import LARGE, smaller
from poolfuzz.cases.plans.plan import Plan

_LEAST = {"dilation": 1, "padding": 0, "stride": 1, "kernel": 1}


def cost(axis: Sliding) -> tuple[int, int]:
    """Ranks axes by their arguments first, since a smaller kernel may leave more windows."""
    return sum(getattr(axis, name) for name in _LEAST), axis.windows + abs(axis.spare)


def _changed(axis: Sliding, **numbers: Any) -> Iterator[Sliding]:
    """Yields the axis with other numbers: still "same", with its windows, and with its size."""
    new = axis._replace(extra=0, **numbers)
    if axis == axis.padded_to_same() and "padding" not in numbers:
        yield new.padded_to_same()
    spare = max(0, min(axis.spare, max(new.stride, new.dilation) - 1))
    yield new.holding(axis.windows, spare)
    yield new


def plainer_axes(axis: Sliding) -> Iterator[Sliding]:
    """Yields axes that lack one of this one's features."""
    for name, least in _LEAST.items():
        if getattr(axis, name) != least or (name == "padding" and axis.extra > 0):
            yield from _changed(axis, **{name: least})
    if axis.extra > 0:  # an odd kernel is padded evenly
        yield from _changed(axis, kernel=axis.kernel + 1)


def shorter_axes(axis: Sliding) -> Iterator[Sliding]:
    """Yields axes with one smaller number."""
    if axis.extra > 0:
        yield from (axis._replace(size=size) for size in smaller(axis.size))
    else:
        yield from (axis.holding(windows, axis.spare) for windows in smaller(axis.windows))
        yield from (axis.holding(axis.windows, spare) for spare in smaller(axis.spare, 0))
    if LARGE < axis.padding <= axis.stride:  # either alone would lose the windows in the input
        for number in smaller(axis.padding):
            yield from _changed(axis, padding=number, stride=number)
    for name in _LEAST:
        for number in smaller(getattr(axis, name)):
            yield from _changed(axis, **{name: number})


def fewer_channels(plan: Plan) -> Iterator[Case]:
    """Proposes one channel throughout, or else fewer groups, or fewer channels in each."""
    for position, stage in enumerate(plan.stages):
        if not stage.operator.weight:
            continue
        old = Channels.of(stage)
        options = [Channels(1, 1, 1)]
        for name, count in old._asdict().items():
            options += [old._replace(**{name: fewer}) for fewer in smaller(count)]
        if old.groups > 1:  # the fault may need the number of channels, and not their groups
            options.append(Channels(1, old.groups * old.inputs, old.outputs))
        for new in dict.fromkeys(options):
            if new != old:
                yield with_channels(plan.case, position, stage, new)
