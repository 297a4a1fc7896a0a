"""What makes two failures one fault: backend, operator, kind of symptom, essential features."""

import hashlib
from collections.abc import Collection, Iterable

from poolfuzz.cases.model import Case
from poolfuzz.cases.signature import conditions, main_op

CHECKS = (
    *("shape", "dtype", "device", "values", "indices", "gradient", "layout", "aliasing"),
    *("rejects-valid", "accepts-invalid", "crash", "hang"),
)
ERRORS = ("rejects-valid", "accepts-invalid")
WRONG_RESULT = ("shape", "values", "indices", "gradient")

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
    is_wrong = check in WRONG_RESULT or (check == "aliasing" and "write" in features)
    return "wrong result" if is_wrong else check


def may_explain(cause: str, effect: str, features: Collection[str]) -> bool:
    """Whether a fault found by one check can be behind a failure of another.

    What computes the wrong windows also raises, or fails to, in the wrong places. The converse is
    not allowed: a known error must never hide a silent wrong result.
    """
    return symptom(cause, features) == symptom(effect, features) or (
        cause in WRONG_RESULT and effect in ERRORS
    )


def finding_id(
    backend: str, device: str, op: str, check: str, features: Iterable[str], error: str = ""
) -> str:
    needed = sorted(features)
    parts = (
        backend,
        device.partition(":")[0],
        op,
        symptom(check, needed),
        *needed,
        *[error] * bool(error),
    )
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:10]


def title(case: Case, check: str, features: Iterable[str]) -> str:
    said = conditions(features)
    others = [c.removeprefix("with ") for c in said if c.startswith("with ")]
    plain = [c.removeprefix("invalid: ") for c in said if not c.startswith("with ")]
    names = [transform.name for transform in case.transforms]
    text = main_op(case) + "".join(f" with {op}" for op in others) + f" {_SYMPTOMS[check]}"
    if names and (check, names) != ("gradient", ["backward"]):
        text += f" under {'('.join(names)}{')' * (len(names) - 1)}"
    return f"{text} when {', '.join(plain)}" if plain else text
