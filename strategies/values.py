"""Draws the values that a program is run on. A pattern is a named way to fill a tensor."""

from collections.abc import Callable, Collection
from math import prod

import numpy as np

from poolfuzz.cases.model.dtypes import DTYPES, Array, Dtype
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.restrictions import admitted_values, restricted_values

Rng = np.random.Generator
HOSTILE_WEIGHTS_SHARE = 0.2  # of weights follow the patterns of any other tensor


def _distinct(rng: Rng, count: int, dtype: Dtype) -> Array:
    """Draws consecutive integers around zero, shuffled, so that a misplaced element shows."""
    values = rng.permutation(count) - count // 2 + int(rng.random() * 7) - 3
    if dtype.is_half:  # scaled to stay clear of overflow
        return np.asarray(values / max(1, 2 ** (count.bit_length() - 8)))
    return np.asarray(values)


def _random(rng: Rng, count: int, dtype: Dtype) -> Array:
    """Draws values that use every bit of the dtype, so that a narrower computation shows."""
    if dtype.is_float:
        return rng.standard_normal(count)
    bound = min(int(dtype.highest), 2**56)
    return rng.integers(max(int(dtype.lowest), -bound), bound, count)


def _positive(rng: Rng, count: int, dtype: Dtype) -> Array:
    return rng.random(count) + 0.5 if dtype.is_float else rng.integers(1, 100, count)


def _sprinkled(special: Callable[[Dtype], list[float]]) -> Callable[[Rng, int, Dtype], Array]:
    """Returns a pattern of distinct values, of which some are replaced by `special` ones."""

    def pattern(rng: Rng, count: int, dtype: Dtype) -> Array:
        values = np.array(special(dtype), dtype.wide)
        specials = values if rng.random() < 0.5 else values[[rng.integers(len(values))]]
        hit = rng.random(count) < (0.1, 0.35, 0.9)[int(rng.random() * 3)]
        hit[int(rng.random() * count) :][:1] = True  # at least one, unless the tensor is empty
        others = _distinct(rng, count, dtype).astype(dtype.wide)
        return np.where(hit, specials[rng.integers(len(specials), size=count)], others)

    return pattern


def _extremes(dtype: Dtype) -> list[float]:
    # float16's subnormals are ordinary numbers to a CPU, but not to every accelerator.
    return [dtype.lowest, dtype.highest, 2.0**-14 if dtype.name == "float16" else dtype.tiny or 0]


# The first is the plainest, and is the one that a program gets if it can afford only one.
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


def _weights(rng: Rng, shape: Shape, dtype: Dtype) -> Array:
    """Draws weights with which a long sum of products neither overflows nor hides an error.

    Small whole numbers keep a sum exact. The others use every bit, at the scale of a new layer's.
    """
    count = prod(shape)
    if dtype.is_float and rng.random() < 0.4:
        return dtype.round(rng.standard_normal(count) / max(prod(shape[1:]), 1) ** 0.5)
    largest = 1 if dtype.is_half and count > 32 else 3
    lowest = -largest if dtype.lowest else 0
    return rng.integers(lowest, largest + 1, count).astype(dtype.wide)


def _kernel_slots(plan: Plan) -> set[int]:
    """Returns the slots of the constants and further inputs that some step takes as its weight."""
    constants = enumerate(plan.constants, 1)
    slots = {slot for slot, (position, key) in constants if key == plan.operators[position].weight}
    for step, operator in zip(plan.case.steps, plan.operators):
        if operator.weight in step.references:
            slots.add(plan.slots.get(step.references[operator.weight], 0))
    return slots - {0}


def patterns(dtype: Dtype, excluded: Collection[str] = ()) -> list[str]:
    """Returns the names of the patterns that the dtype can hold, the plainest first."""
    return [
        name
        for name in PATTERNS
        if name not in excluded
        and (dtype.is_float or name not in _FLOATS_ONLY)
        and (name != "past 2^24" or dtype.highest > 2**25)
    ]


def values(
    plan: Plan, pattern: str, rng: Rng, excluded: Collection[str] = ()
) -> list[Array | None]:
    """Draws flat values for each of `plan.tensors`.

    The input follows `pattern`, and the other tensors follow drawn patterns that are not
    `excluded`. A backward kernel's input only places the maxima, so there it is the operands that
    follow `pattern`. A pool's indices get None, since they must be computed from the other values.
    Other indices are drawn in range, and a variance is not negative.
    """
    dtype = DTYPES[plan.case.input.dtype]
    steps = plan.case.steps

    def make(name: str, count: int) -> Array:
        return dtype.round(PATTERNS[name](rng, count, dtype).astype(dtype.wide))

    def any_pattern() -> str:
        # An input and a cotangent that are both hostile would leave little to check.
        names = patterns(dtype, excluded) if rng.random() < 0.4 else ["distinct", "random"]
        return names[int(rng.random() * len(names))]

    is_backward = "grad_output" in steps[0].args
    first = make("distinct" if is_backward else pattern, plan.case.input.layout.size)
    # Roots and odd powers of negative numbers are NaN, which a few inputs are enough to check.
    has_odd_norm = any(step.args.get("norm_type", 2) not in (1, 2, 4) for step in steps)
    arrays: list[Array | None] = [np.abs(first) if has_odd_norm and pattern != "random" else first]
    weights = _kernel_slots(plan)
    for slot, tensor in enumerate(plan.tensors[1:]):
        argument = plan.constants[slot][1] if slot < len(plan.constants) else None
        if argument == "indices":
            arrays.append(None)
        elif slot + 1 in plan.places or tensor.dtype != dtype.name:
            arrays.append(tensor.values)
        elif argument == "_random_samples":
            arrays.append(dtype.round(rng.random(tensor.layout.size) * 0.99))
        elif slot + 1 in weights and rng.random() > HOSTILE_WEIGHTS_SHARE:
            arrays.append(_weights(rng, tensor.shape, dtype))
        else:
            name = pattern if argument and is_backward else any_pattern()
            arrays.append(make(name, tensor.layout.size))
    return restricted_values(plan, admitted_values(plan, arrays), rng)
