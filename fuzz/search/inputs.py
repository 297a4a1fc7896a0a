"""The inputs on which the search runs a program."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from poolfuzz.cases.features.extract import value_features
from poolfuzz.cases.model.dtypes import DTYPES, Array
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.strategies.values import patterns, values


class Varied(NamedTuple):
    inputs: list[list[Array | None]]
    patterns: set[str]


def varied(
    plan: Plan, most: int, work: int, rng: np.random.Generator, excluded: Collection[str]
) -> Varied:
    """Up to `most` different inputs, and fewer if together they would be more than `work`."""
    dtype = DTYPES[plan.case.input.dtype]
    plainest, *rest = patterns(dtype, excluded)
    affordable = work // (1 + plan.work * (1 + plan.derivative_order))
    rng.shuffle(rest)
    if not affordable and rng.random() < 0.5:  # its only input is not always the plainest
        plainest = rest[0]
    found: dict[tuple[bytes, ...], list[Array | None]] = {}  # a repeated input tells nothing
    used = set()
    for pattern in ([plainest, *rest] * 3)[: min(most, max(1, affordable))]:
        arrays = values(plan, pattern, rng, excluded)
        given = [array for array in arrays if array is not None]
        if excluded and any(has in excluded for a in given for has in value_features(a, dtype)):
            continue
        if found.setdefault(tuple(array.tobytes() for array in given), arrays) is arrays:
            used.add(pattern)
    return Varied(list(found.values()), used)
