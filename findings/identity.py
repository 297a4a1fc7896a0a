"""What makes two failures one fault: backend, operator, kind of symptom, essential features."""

import hashlib
from collections.abc import Collection, Iterable

from poolfuzz.cases.features import SPECIAL_VALUES, TRANSFORM_FEATURES, Features
from poolfuzz.cases.model import Case
from poolfuzz.cases.operators import OPERATORS

CHECKS = (
    *("shape", "dtype", "device", "values", "indices", "gradient", "layout", "aliasing"),
    *("rejects-valid", "accepts-invalid", "crash", "hang"),
)
_WRONG_RESULT = ("shape", "values", "indices", "gradient")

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

_SYMPTOMS = {
    "values": "gives wrong values",
    "indices": "gives wrong indices",
    "gradient": "gradient is wrong",
    "shape": "gives the wrong shape",
    "dtype": "gives the wrong dtype",
    "device": "lands on the wrong device",
    "layout": "gives the wrong layout",
    "aliasing": "leaves its input in the wrong state",
    "rejects-valid": "raises on valid input",
    "accepts-invalid": "accepts invalid input",
    "crash": "crashes",
    "hang": "hangs",
}


def symptom(check: str, features: Collection[str]) -> str:
    """One slip in a window's geometry shows as a wrong shape here, and as wrong values there.

    Likewise, a write goes wrong in its result or in its base, and whether a kernel survives the
    invalid input that it has accepted is a matter of luck.
    """
    if check == "crash" and "invalid" in features:
        return "accepts-invalid"
    is_wrong = check in _WRONG_RESULT or (check == "aliasing" and "write" in features)
    return "wrong result" if is_wrong else check


def may_explain(cause: str, effect: str, features: Collection[str]) -> bool:
    """Whether a fault found by one check can be behind a failure of another.

    What computes the wrong windows also raises, or fails to, in the wrong places. The converse is
    not allowed: a known error must never hide a silent wrong result.
    """
    is_error = effect in ("rejects-valid", "accepts-invalid")
    return symptom(cause, features) == symptom(effect, features) or (
        cause in _WRONG_RESULT and is_error
    )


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


def finding_id(backend: str, device: str, op: str, check: str, features: Iterable[str]) -> str:
    needed = sorted(features)
    parts = (backend, device.partition(":")[0], op, symptom(check, needed), *needed)
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:10]


def _conditions(features: Iterable[str]) -> list[str]:
    named = {*TRANSFORM_FEATURES, "invalid"} - {"unbatched operand", "inner batch dimension"}
    return sorted(_without(features, _UNSAID) - named)


def essential(case: Case, features: Iterable[str]) -> list[str]:
    """A signature as it is shown: the transforms by their names."""
    return [*_conditions(features), *(transform.name for transform in case.transforms)]


def title(case: Case, check: str, features: Iterable[str]) -> str:
    conditions = _conditions(features)
    others = [c.removeprefix("with ") for c in conditions if c.startswith("with ")]
    plain = [c.removeprefix("invalid: ") for c in conditions if not c.startswith("with ")]
    names = [transform.name for transform in case.transforms]
    text = main_op(case) + "".join(f" with {op}" for op in others) + f" {_SYMPTOMS[check]}"
    if names and (check, names) != ("gradient", ["backward"]):
        text += f" under {'('.join(names)}{')' * (len(names) - 1)}"
    return f"{text} when {', '.join(plain)}" if plain else text
