"""Moves that simplify values: to the default pattern, one number, or few exceptions to either."""

from collections.abc import Iterator

import numpy as np

from poolfuzz.cases.features.extract import Features, features
from poolfuzz.cases.model.case import Case, Tensor
from poolfuzz.cases.model.dtypes import DTYPES, Array, Dtype
from poolfuzz.cases.model.values import LONG, background, default_values, differing
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.fuzz.reduce.move import Candidate


def _fills(dtype: Dtype) -> list[Array]:
    return [np.array(fill, dtype.wide) for fill in (1, -1, 2) if fill >= dtype.lowest]


def _with_fewer_exceptions(values: Array, usual: Array) -> Iterator[Array]:
    """Resets each half, quarter and eighth of the values that differ from `usual`."""
    unusual = np.flatnonzero(differing(values, usual))
    for parts in (2, 4, 8):
        for part in np.array_split(unusual, parts) if len(unusual) >= parts / 2 else ():
            yield np.where(np.isin(np.arange(len(values)), part), usual, values)


def _with_its_peak(values: Array, usual: Array, dtype: Dtype) -> Array:
    """Returns `usual` with one peak, where `values` are largest. A maximum often needs no more."""
    peak = dtype.round(np.array(2 * np.abs(usual).max() + 1))
    return np.where(np.arange(len(values)) == np.argmax(values), peak, usual)


def _plainer(tensor: Tensor) -> Iterator[Array | None]:
    """Yields plainer values for a tensor, the plainest first. None is the default pattern.

    A tensor that has that pattern already gets none.
    """
    dtype, size = DTYPES[tensor.dtype], tensor.layout.size
    if (values := tensor.values) is None:
        return
    yield None
    if not values.ndim or not size:
        return
    values = values.reshape(-1)
    yield from _fills(dtype)
    if (values == values[0]).all():
        yield np.array(values[0])
    if size > LONG:
        usual = background(values, dtype)
        yield np.where(np.isfinite(values), usual, values)
        if dtype.is_float and np.count_nonzero(differing(values, usual)) > 1:
            yield _with_its_peak(values, usual, dtype)
        yield from _with_fewer_exceptions(values, usual)
    else:
        counting = dtype.round(np.arange(1, size + 1))
        for plain in [counting, -counting] if dtype.lowest < 0 else [counting]:
            if (plain == values).all():
                return
            yield plain
        yield from _with_fewer_exceptions(values, default_values(size, dtype))
    if dtype.is_float:
        yield np.round(values)


def _with_one(plan: Plan, slot: int, values: Array | None) -> Case:
    given = [tensor.values for tensor in plan.tensors]
    return plan.case.with_values([*given[:slot], values, *given[slot + 1 :]])


def plainer_values(plan: Plan) -> Iterator[Case]:
    """Gives all tensors the default pattern, or else gives one of them plainer values."""
    yield plan.case.without_values()
    for slot, tensor in enumerate(plan.tensors):
        for option in [None] if slot in plan.implied else _plainer(tensor):
            yield _with_one(plan, slot, option)


def _harmless_ties(plan: Plan) -> Features:
    """Returns {"ties"} if the case may gain that feature from a fill, and otherwise nothing.

    Ties can set off another fault wherever a gradient or an index shows which element won. Only
    beside special values do they stay out of a signature.
    """
    present = features(plan)
    gives_indices = any(r.dtype != s.source.dtype for s in plan.stages for r in s.results)
    is_harmless = "special values" in present and "derivative" not in present and not gives_indices
    return frozenset(["ties"] if is_harmless else [])


def plainer_backgrounds(plan: Plan) -> Iterator[Candidate]:
    """Keeps a long tensor's exceptional values, and sets all others to one plain number.

    That shortens the expected result in a report too.
    """
    for slot, tensor in enumerate(plan.tensors):
        if tensor.values is None or tensor.values.size <= LONG or slot in plan.implied:
            continue
        values, dtype = tensor.values.reshape(-1), DTYPES[tensor.dtype]
        usual = background(values, dtype)
        for fill in _fills(dtype):
            if np.array_equal(fill, usual):
                break
            changed = _with_one(plan, slot, np.where(differing(values, usual), values, fill))
            yield Candidate(changed, may_gain=_harmless_ties(plan), same_check=True)
