"""Whether one build's failure on a case is worse than another's, or is another wrong result."""

import numpy as np

from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.dtypes import DTYPES, Array
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.fuzz.runtime.verdict import FATAL, Verdict
from poolfuzz.oracles.checks import Output
from poolfuzz.oracles.expectation import Expectation, Oracle

# By how many roundings of the largest number two results may differ, and still be the same one.
ROUNDINGS, HALF_PRECISION_ROUNDINGS = 2**10, 8


def is_refusal(verdict: Verdict) -> bool:
    return verdict.status == "unsupported" or verdict.check == "rejects-valid"


def is_silent(verdict: Verdict) -> bool:
    """Whether valid input gave a wrong result, with nothing to warn the user."""
    return verdict.check not in (None, "rejects-valid", "accepts-invalid", *FATAL)


def is_worse(new: Verdict, old: Verdict) -> bool:
    """Whether `new`, a failure, is a regression from `old`, a failure or a refusal of its case.

    It is if the failure has turned silent, if its wrong result is another, or if an error has
    become a crash or a hang. Errors may be reworded, and whether a kernel survives the invalid
    input that it has accepted is a matter of luck.
    """
    if not is_silent(new):
        return new.check in FATAL and is_refusal(old)
    return not is_silent(old) or gives_another_result(new, old)


def gives_another_result(new: Verdict, old: Verdict) -> bool:
    """Whether, of two silent failures of one case, `new` is wrong where it differs from `old`.

    So rounding, another choice among ties, and elements that have become right do not count.
    """
    assert new.case and new.mismatch and old.mismatch
    is_about_form = not new.mismatch.excerpt  # such as the shape, which the detail gives in full
    if is_about_form and new.mismatch.detail != old.mismatch.detail:
        return True
    pairs = list(zip(new.outputs, old.outputs))
    if all(_is_identical(*pair) for pair in pairs):
        return False
    with np.errstate(all="ignore"):
        expected = Oracle(Plan(new.case)).expect()
        calls = (expected, *expected.earlier)
        wanted = [value for call in calls for value in (*call.results, *call.bases.values())]
        for value, (changed, base) in zip(wanted, pairs):
            if changed.values is None or base.values is None:
                continue
            is_float = changed.values.dtype.kind == "f"
            values = changed.values.astype(np.float64 if is_float else np.int64)
            is_wrong = np.ones(values.shape, bool)
            if values.size == value.data.size:
                is_wrong = ~value.accepts(values.reshape(value.data.shape)).reshape(values.shape)
            if values.shape == base.values.shape:
                is_wrong &= ~_is_close(values, base.values, new.case, expected)
            if is_wrong.any():
                return True
    return False


def _is_identical(new: Output, old: Output) -> bool:
    if new.values is None or old.values is None:
        return True
    return np.array_equal(new.values, old.values, equal_nan=True)


def _is_close(new: Array, old: Array, case: Case, expected: Expectation) -> Array:
    """Returns, for each element, whether the two results differ by no more than rounding."""
    if new.dtype.kind != "f":
        return np.asarray(new == old)
    dtype = DTYPES["bfloat16" if "autocast" in case.modes else case.input.dtype]
    roundings = HALF_PRECISION_ROUNDINGS if dtype.is_half else ROUNDINGS
    relative = roundings * (dtype.roundoff or DTYPES["float32"].roundoff)
    # The error of a sum goes with its terms, however small the sum is.
    terms = (np.abs(each[np.isfinite(each)], dtype=np.float64) for each in expected.all_storages)
    largest = max(each.max(initial=0) for each in terms)
    close = np.isclose(new, old, rtol=relative, atol=relative * largest, equal_nan=True)
    return np.asarray(close)
