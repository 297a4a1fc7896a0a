"""Which of a minimal case's features identify its fault, and which are worth saying."""

from collections.abc import Iterable

from poolfuzz.cases.features import SPECIAL_VALUES, TRANSFORM_FEATURES, Features
from poolfuzz.cases.model import Case
from poolfuzz.cases.operators import OPERATORS

# What a minimal case needs only in order to have the feature on the left. There are often several
# ways to get there, and which one a search happens to take must not change a fault's identity.
_PREREQUISITES = {
    "last window dropped": ("padding > 0", "stride > kernel", "stride given"),
    "window misses the input": (
        *("padding > 0", "dilation > 1", "ceil_mode", "overhanging window", "stride given"),
        *("kernel wider than input", "stride > kernel", "stride < kernel", "last window dropped"),
    ),
    "kernel wider than input": ("overhanging window",),
    "overlapping windows": ("stride < kernel", "dilation > 1", "stride given"),
    "stride < kernel": ("stride given",),
    "stride > kernel": ("stride given",),
    "over-long bound": ("whole slice",),
    "invalid: padding over half the kernel": ("padding > 0",),
    "Jacobian": ("unbatched operand",),
    "large window": ("large plane",),
    "many channels": ("channels > 1",),
    "non-contiguous": ("channels > 1", "batch > 1"),
    "special values": ("past 2^24", "ties"),
    "invalid: stride not positive": ("stride given",),
    "permuted": ("rank > 1",),
}
# What goes without saying once the feature on the left is named.
_UNSAID = {
    "channels-last": ("permuted", "non-contiguous"),
    "permuted": ("non-contiguous",),
    "shared memory": ("non-contiguous",),
    "rank > 2": ("rank > 1",),
    **dict.fromkeys(SPECIAL_VALUES, ("special values",)),
    "norm_type=inf": ("norm_type other than 2",),
    "negative divisor": ("divisor_override",),
    **dict.fromkeys(("1-tuple stride", "1-tuple padding", "1-tuple dilation"), ("1-tuple",)),
    **dict.fromkeys(("float16", "bfloat16"), ("16-bit float",)),
    **dict.fromkeys(("int64", "int32", "int8", "uint8"), ("integer dtype",)),
}


def main_op(case: Case) -> str:
    """The operator to name: the last pool, or else the last view."""
    order = {"pool": 2, "backward": 2, "view": 1}
    return max(reversed(case.steps), key=lambda step: order.get(OPERATORS[step.op].role, 0)).op


def _without(found: Iterable[str], table: dict[str, tuple[str, ...]]) -> set[str]:
    found = set(found)
    return found - {implied for feature in found for implied in table.get(feature, ())}


def signature(case: Case, needed: Features) -> tuple[str, ...]:
    """The features that identify a fault, from those that its minimal case needs."""
    kept = _without(needed, _PREREQUISITES) - {f"with {main_op(case)}"}
    if "write" in kept:  # which write it is seldom matters, and the minimizer has tried the others
        kept -= {"with fill_", "with mul_"}
    if any(feature.startswith("with ") for feature in kept) or "write" in kept:
        kept.discard("several steps")
    return tuple(sorted(kept))


def conditions(features: Iterable[str]) -> list[str]:
    named = {*TRANSFORM_FEATURES, "invalid"} - {"unbatched operand", "inner batch dimension"}
    return sorted(_without(features, _UNSAID) - named)


def essential(case: Case, features: Iterable[str]) -> list[str]:
    """A signature as it is shown: the transforms by their names."""
    return [*conditions(features), *(transform.name for transform in case.transforms)]


def is_ordinary(has: Features) -> bool:
    """Whether a model could make a call with these features."""
    return has.isdisjoint(_UNUSUAL)


_UNUSUAL = {
    *("special values", "negative zero", "past 2^24", "integer dtype", "empty tensor", "invalid"),
    *("window misses the input", "kernel wider than input", "negative divisor", "norm_type=inf"),
    *("shared memory", "zero stride", "overlapping view", "third derivative"),
}
