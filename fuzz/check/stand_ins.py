"""Made-up values to stand in for a script's own, which are private.

A failure is minimized, stored and shown only on values from here. They take nothing from the
script's but which of NaN, the infinities and zero occur, and the rough size of the largest number.
"""

from collections.abc import Iterator
from itertools import zip_longest
from math import log2

import numpy as np

from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.dtypes import DTYPES, Array, Dtype
from poolfuzz.cases.plans.plan import Plan

SHARES = (1.0, 0.5, 0.05)  # of the elements that are a special value
BITS_IN_A_STEP = 4  # the largest number is known only to within a factor of 2^4


def _scale(own: Array, dtype: Dtype) -> float:
    largest = float(np.abs(own[np.isfinite(own)]).max(initial=0))
    if not largest:
        return 1.0
    bits = BITS_IN_A_STEP * round(log2(largest) / BITS_IN_A_STEP)
    return min(2.0 ** min(bits, 1020), dtype.highest)


def _special_values(own: Array) -> list[float]:
    is_negative_zero = (own == 0) & np.signbit(own)
    found = [(np.nan, np.isnan(own)), (np.inf, own == np.inf), (-np.inf, own == -np.inf)]
    found += [(-0.0, is_negative_zero), (0.0, (own == 0) & ~is_negative_zero)]
    return [value for value, places in found if places.any()]


def _like(own: Array, dtype: Dtype) -> Iterator[Array]:
    """Flat values, as many as `own` has."""
    rng, count, scale = np.random.default_rng(0), own.size, _scale(own, dtype)
    noise = rng.uniform(-1, 1, count) * scale
    specials = _special_values(own)
    for share in SHARES:
        for special in specials:
            yield np.where(rng.random(count) < share, special, noise)
    if len(specials) > 1:
        yield np.where(rng.random(count) < 0.5, rng.choice(specials, count), noise)
    yield from (noise, np.abs(noise), -np.abs(noise), np.full(count, scale), np.full(count, -scale))
    yield noise * 2**BITS_IN_A_STEP
    yield np.where(rng.random(count) < 0.5, scale, -scale)


def _held(values: Array, dtype: Dtype) -> Array:
    """The nearest that the dtype has, with no finite number turned into an infinity."""
    highest = min(dtype.highest, np.nextafter(2.0**63, 0)) if not dtype.is_float else dtype.highest
    return dtype.round(np.where(np.isinf(values), values, np.clip(values, dtype.lowest, highest)))


def stand_ins(failing: Case) -> Iterator[Case]:
    """Copies of a pinned case, each with made-up values in place of all the script's."""
    plan = Plan(failing)
    positions = plan.implied | plan.places  # indices and samples follow from the other values
    choices = [
        iter(()) if tensor.values is None or slot in positions else _like(tensor.values, dtype)
        for slot, tensor in enumerate(plan.tensors[: plan.first_added])
        for dtype in [DTYPES[tensor.dtype]]
    ]
    cotangents = [tensor.values for tensor in plan.tensors[plan.first_added :]]  # these are ours
    with np.errstate(all="ignore"):
        for drawn in zip_longest(*choices):
            values = [
                None if each is None else _held(each, DTYPES[tensor.dtype])
                for each, tensor in zip(drawn, plan.tensors)
            ]
            yield failing.with_values([*values, *cotangents])
