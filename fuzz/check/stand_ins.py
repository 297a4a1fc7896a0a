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


def rough_size(size: float) -> float:
    """Returns a magnitude rounded to a power of 16, so that it tells little. Zero gives 1."""
    if not size:
        return 1.0
    bits = BITS_IN_A_STEP * round(log2(size) / BITS_IN_A_STEP)
    return float(2.0 ** min(bits, 1020))


def _scale(private: Array, dtype: Dtype) -> float:
    """Returns roughly the largest finite magnitude."""
    largest = float(np.abs(private[np.isfinite(private)]).max(initial=0))
    return min(rough_size(largest), dtype.highest)


def _special_values(private: Array) -> list[float]:
    """Returns those of NaN, the infinities and the two zeros that occur."""
    specials = [np.nan] if np.isnan(private).any() else []
    for value in (np.inf, -np.inf, -0.0, 0.0):
        if np.any((private == value) & (np.signbit(private) == np.signbit(value))):
            specials.append(value)
    return specials


def _like(private: Array, dtype: Dtype) -> Iterator[Array]:
    """Yields flat arrays of the same size: first with its special values, and then without."""
    rng = np.random.default_rng(0)
    count, scale = private.size, _scale(private, dtype)
    noise = rng.uniform(-1, 1, count) * scale
    specials = _special_values(private)
    for share in SHARES:
        for special in specials:
            yield np.where(rng.random(count) < share, special, noise)
    if len(specials) > 1:
        yield np.where(rng.random(count) < 0.5, rng.choice(specials, count), noise)
    yield from (noise, np.abs(noise), -np.abs(noise), np.full(count, scale), np.full(count, -scale))
    yield noise * 2**BITS_IN_A_STEP
    yield np.where(rng.random(count) < 0.5, scale, -scale)


def _held(values: Array, dtype: Dtype) -> Array:
    """Rounds the values to the dtype, without turning a finite number into an infinity."""
    highest = min(dtype.highest, np.nextafter(2.0**63, 0)) if not dtype.is_float else dtype.highest
    return dtype.round(np.where(np.isinf(values), values, np.clip(values, dtype.lowest, highest)))


def stand_ins(failing: Case) -> Iterator[Case]:
    """Yields copies of a pinned case, each with made-up values in place of all the script's."""
    plan = Plan(failing)
    positions = plan.implied | plan.places  # indices and samples follow from the other values
    choices: list[Iterator[Array]] = []
    for slot, tensor in enumerate(plan.tensors[: plan.first_added]):
        if tensor.values is None or slot in positions:
            choices.append(iter(()))
        else:
            choices.append(_like(tensor.values, DTYPES[tensor.dtype]))
    cotangents = [tensor.values for tensor in plan.tensors[plan.first_added :]]  # these are ours
    with np.errstate(all="ignore"):
        for drawn in zip_longest(*choices):
            values = [
                None if each is None else _held(each, DTYPES[tensor.dtype])
                for each, tensor in zip(drawn, plan.tensors)
            ]
            yield failing.with_values([*values, *cotangents])
