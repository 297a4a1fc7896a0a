"""What the result of a case must be, and the comparison with it."""

from typing import Any

import numpy as np

from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.dtypes import Array
from poolfuzz.cases.model.errors import Invalid
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.transforms import variants
from poolfuzz.oracles.checks import Mismatch, Observation, Output, judge
from poolfuzz.oracles.expectation import Expectation, Oracle

__all__ = ["Mismatch", "assert_matches", "compare", "reference"]


def _expect(case: Case) -> tuple[Oracle, Expectation]:
    oracle = Oracle(Plan(variants(case)[0]))
    expected = oracle.expect()
    if expected.invalid:
        raise Invalid(expected.invalid)
    expected.bases, expected.earlier = {}, []  # callers hand over one call's results only
    return oracle, expected


def reference(case: Case) -> tuple[Array, ...]:
    """The case's results, as float64 or int64. At a tie, the first maximum wins.

    A bare transform is read as its first variant: a cotangent of ones, a batch in dimension 0.
    """
    return tuple(np.array(value.data) for value in _expect(case)[1].results)


def compare(case: Case, results: Any) -> Mismatch | None:
    """The first way in which `results`, an array or tensor or a tuple of them, is not legal."""
    outputs = []
    for result in results if isinstance(results, tuple | list) else [results]:
        dtype = str(result.dtype).removeprefix("torch.")
        if hasattr(result, "detach"):
            result = result.detach().cpu()
            result = result.float() if dtype == "bfloat16" else result
        outputs.append(Output(tuple(result.shape), dtype, np.asarray(result)))
    return judge(*_expect(case), Observation(outputs))


def assert_matches(case: Case, results: Any) -> None:
    __tracebackhide__ = True
    if mismatch := compare(case, results):
        raise AssertionError(str(mismatch))
