"""What makes two failures one finding or one cause, what it is called, and how much it matters."""

import hashlib
from collections.abc import Collection, Iterable
from typing import Literal, get_args

from poolfuzz.cases.families.interpolate import MODE_FEATURES
from poolfuzz.cases.features.extract import TRANSFORM_FEATURES
from poolfuzz.cases.features.signature import conditions, is_ordinary, main_op
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.operators.operator import OUT
from poolfuzz.cases.table import OPERATORS

Priority = Literal["high", "medium", "low"]
PRIORITIES: tuple[Priority, ...] = get_args(Priority)
DTYPE_FEATURES = frozenset({*DTYPES, "16-bit float", "integer dtype"})

CHECKS = (
    *("shape", "dtype", "device", "values", "indices", "gradient", "layout", "aliasing"),
    *("rejects-valid", "accepts-invalid", "crash", "hang"),
)
ERRORS = ("rejects-valid", "accepts-invalid")
WRONG_RESULT = ("shape", "values", "indices", "gradient")
# The lower, the more easily a user misses the failure. Any other symptom has 0.
_LOUDNESS = {"crash": 1, "hang": 1, "rejects-valid": 2, "accepts-invalid": 3, "layout": 3}
# With each of these features, a call runs separate code.
_OWN_KERNELS = (
    *(feature.words for feature in MODE_FEATURES),
    *("antialias", "derivative", "gradient of an argument", "write", "quantized", "oneDNN tensor"),
)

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
    """Returns the class of a failed check. Checks that one fault can fail in turn share a class.

    One slip in a window's geometry shows as a wrong shape here and as wrong values there, so both
    are "wrong result". So is a write that goes wrong in its base. A crash on invalid input is
    "accepts-invalid", since whether a kernel survives such input is a matter of luck.
    """
    if check == "crash" and "invalid" in features:
        return "accepts-invalid"
    writes = "write" in features or "out=" in features
    is_wrong = check in WRONG_RESULT or (check == "aliasing" and writes)
    return "wrong result" if is_wrong else check


def may_explain(cause: str, effect: str, features: Collection[str]) -> bool:
    """Returns whether a fault that fails the check `cause` can also fail the check `effect`.

    What computes the wrong windows also raises, or fails to, in the wrong places, and the stray
    memory that crashes one worker trips a check in the next. The converse is not allowed: a known
    error must never hide a crash or a silent wrong result.
    """
    return symptom(cause, features) == symptom(effect, features) or (
        cause in (*WRONG_RESULT, "crash") and effect in ERRORS
    )


def is_wide(signature: Iterable[str]) -> bool:
    """Returns whether a signature has only dtypes and transforms, as many faults' would."""
    return not set(signature) - DTYPE_FEATURES - set(TRANSFORM_FEATURES)


def priority(case: Case, check: str, features: Collection[str]) -> Priority:
    """Returns how much a failure matters to users.

    It is high on an ordinary call of public operators. It is low for invalid input, a wrong layout,
    or an error on an unusual call, and medium otherwise.
    """
    if "invalid" in features or check in ("accepts-invalid", "layout"):
        return "low"
    is_private = any(step.op.startswith("_") for step in case.steps)
    if is_ordinary(frozenset(features)) and not is_private:
        return "high"
    return "low" if check == "rejects-valid" else "medium"


def urgency(case: Case, check: str, features: Collection[str]) -> tuple[bool, int]:
    """Returns a sort key: silent wrong results on valid input first, and then by priority.

    An error or a crash tells its user that something is wrong. A wrong result tells nobody.
    """
    is_silent = symptom(check, features) == "wrong result" and "invalid" not in features
    return not is_silent, PRIORITIES.index(priority(case, check, features))


def loudness(check: str, features: Collection[str]) -> int:
    """Returns how plainly a failure shows itself to its user, from 0 for a wrong result to 3."""
    return _LOUDNESS.get(symptom(check, features), 0)


def unchecked_rule(case: Case, check: str, features: Collection[str]) -> str | None:
    """Names the rule of validity that the backend has failed to enforce, or returns None.

    The name is the operator's family, its role, and the feature "invalid: ..." of the rule.
    """
    rules = [feature for feature in features if feature.startswith("invalid: ")]
    if not rules or symptom(check, features) != "accepts-invalid":
        return None
    operator = OPERATORS[case.steps[-1].op]
    return f"{operator.family} {operator.role} {rules[0]}"


def kernel(case: Case, features: Collection[str], *, by_rank: bool) -> str:
    """Names the code that a call reaches, such as "avg_pool, quantized, 2-d".

    Eager PyTorch has a kernel for each rank, and runs a 1-d pool as a 2-d one. A compiler has one
    lowering for a whole family.
    """
    operator = OPERATORS[main_op(case)]
    parts = [operator.family, *(words for words in _OWN_KERNELS if words in features)]
    if "vmap" in features and "derivative" not in features:
        parts.append("vmap")
    if by_rank and operator.rank:
        parts.append(f"{max(operator.rank, 2)}-d")
    return ", ".join(parts)


def without_rank(kernel: str) -> str:
    """Returns a name from `kernel` without its rank."""
    return kernel.removesuffix(", 2-d").removesuffix(", 3-d")


def digest(*parts: str) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:10]


def fallback_cause_id(first_finding: str) -> str:
    """Returns the id for a cause whose evidence gives it none, or one that is already taken."""
    return digest("cause", first_finding)


def split_id(cause: str, first_finding: str) -> str:
    """Returns the id of the cause that `triage split` makes."""
    return digest("split from", cause, first_finding)


def finding_id(
    backend: str, device: str, op: str, check: str, features: Iterable[str], error: str = ""
) -> str:
    """Returns an id that is the same for every seed, and for all devices of one type.

    `features` are the essential ones. Stores and known-fault files hold these ids, so what goes
    into the hash must not change.
    """
    needed = sorted(features)
    parts = [backend, device.partition(":")[0], op, symptom(check, needed), *needed]
    return digest(*parts, error) if error else digest(*parts)


def _symptom_words(case: Case, check: str) -> str:
    has_out = any(OUT in step.references for step in case.steps)
    has_write = any(OPERATORS[step.op].is_write for step in case.steps)
    if check == "aliasing" and has_out and not has_write:
        return "leaves its out tensor in the wrong state"
    return _SYMPTOMS[check]


def title(case: Case, check: str, features: Iterable[str]) -> str:
    """Returns a title such as "max_pool2d gives wrong values under vmap when ceil_mode"."""
    needs = conditions(features)
    other_ops = [need for need in needs if need.startswith("with ")]
    when = [need.removeprefix("invalid: ") for need in needs if need not in other_ops]
    transforms = [transform.name for transform in case.transforms]
    text = " ".join([main_op(case), *other_ops, _symptom_words(case, check)])
    if transforms and (check, transforms) != ("gradient", ["backward"]):
        text += " under " + "(".join(transforms) + ")" * (len(transforms) - 1)
    return f"{text} when {', '.join(when)}" if when else text
