"""The values that a program is run on."""

from collections.abc import Callable, Collection

import numpy as np

from poolfuzz.cases.model.dtypes import DTYPES, Array, Dtype
from poolfuzz.cases.plans.plan import Plan

Rng = np.random.Generator


def _distinct(rng: Rng, count: int, dtype: Dtype) -> Array:
    values = rng.permutation(count) - count // 2 + int(rng.random() * 7) - 3
    if dtype.is_half:  # scaled to stay clear of overflow
        return np.asarray(values / max(1, 2 ** (count.bit_length() - 8)))
    return np.asarray(values)


def _random(rng: Rng, count: int, dtype: Dtype) -> Array:
    """Every bit of the dtype is in use: no narrower one holds these."""
    if dtype.is_float:
        return rng.standard_normal(count)
    bound = min(int(dtype.highest), 2**56)
    return rng.integers(max(int(dtype.lowest), -bound), bound, count)


def _positive(rng: Rng, count: int, dtype: Dtype) -> Array:
    return rng.random(count) + 0.5 if dtype.is_float else rng.integers(1, 100, count)


def _sprinkled(special: Callable[[Dtype], list[float]]) -> Callable[[Rng, int, Dtype], Array]:
    def pattern(rng: Rng, count: int, dtype: Dtype) -> Array:
        values = np.array(special(dtype), dtype.wide)
        kinds = values if rng.random() < 0.5 else values[[rng.integers(len(values))]]
        hit = rng.random(count) < (0.1, 0.35, 0.9)[int(rng.random() * 3)]
        hit[int(rng.random() * count) :][:1] = True
        others = _distinct(rng, count, dtype).astype(dtype.wide)
        return np.where(hit, kinds[rng.integers(len(kinds), size=count)], others)

    return pattern


def _extremes(dtype: Dtype) -> list[float]:
    # float16's subnormals are ordinary numbers to a CPU, but not to every accelerator.
    return [dtype.lowest, dtype.highest, 2.0**-14 if dtype.name == "float16" else dtype.tiny or 0]


# The first few are the most telling, for the programs that can afford no more.
PATTERNS: dict[str, Callable[[Rng, int, Dtype], Array]] = {
    "distinct": _distinct,
    "random": _random,
    "NaN": _sprinkled(lambda dtype: [np.nan]),
    "negative": lambda rng, count, dtype: -_positive(rng, count, dtype),
    "ties": lambda rng, count, dtype: rng.integers(-1, 2, count) * int(1 + rng.random() * 5),
    "infinity": _sprinkled(lambda dtype: [np.inf, -np.inf]),
    "constant": lambda rng, count, dtype: np.full(count, int(rng.random() * 16) - 6),
    "extreme values": _sprinkled(_extremes),
    "positive": _positive,
    "negative zero": _sprinkled(lambda dtype: [-0.0, 0.0]),
    "past 2^24": lambda rng, count, dtype: 2**24 + rng.permutation(count) + int(rng.random() * 9),
}
_FLOATS_ONLY = ("NaN", "infinity", "negative zero")


def patterns(dtype: Dtype, excluded: Collection[str] = ()) -> list[str]:
    return [
        name
        for name in PATTERNS
        if name not in excluded
        and (dtype.is_float or name not in _FLOATS_ONLY)
        and (name != "past 2^24" or dtype.highest > 2**25)
    ]


def fresh(pattern: str, rng: Rng, count: int, dtype: Dtype) -> Array:
    return dtype.round(PATTERNS[pattern](rng, count, dtype).astype(dtype.wide))


def values(
    plan: Plan, pattern: str, rng: Rng, excluded: Collection[str] = ()
) -> list[Array | None]:
    """Values for each of the plan's tensors. Indices are left to follow from the others."""
    dtype = DTYPES[plan.case.input.dtype]
    steps = plan.case.steps

    def make(name: str, count: int) -> Array:
        return fresh(name, rng, count, dtype)

    def varied(count: int) -> Array:
        # An input and a cotangent that are both hostile would leave little to check.
        names = patterns(dtype, excluded) if rng.random() < 0.4 else ["distinct", "random"]
        return make(names[int(rng.random() * len(names))], count)

    # A backward kernel's input only places the maxima: the values that it moves are grad_output's.
    is_backward = "grad_output" in steps[0].args
    first = make("distinct" if is_backward else pattern, plan.case.input.layout.size)
    # Roots and odd powers of negative numbers are NaN, which a few inputs are enough to check.
    if (
        any(step.args.get("norm_type", 2) not in (1, 2, 4) for step in steps)
        and pattern != "random"
    ):
        first = np.abs(first)
    found: list[Array | None] = [first]
    for slot, tensor in enumerate(plan.tensors[1:]):
        role = plan.constants[slot][1] if slot < len(plan.constants) else None
        is_moved = role and is_backward
        if role == "indices":
            found.append(None)
        elif slot + 1 in plan.places or tensor.dtype != dtype.name:
            found.append(tensor.values)
        elif role == "_random_samples":
            found.append(dtype.round(rng.random(tensor.layout.size) * 0.99))
        else:
            found.append(
                make(pattern, tensor.layout.size) if is_moved else varied(tensor.layout.size)
            )
    return found
