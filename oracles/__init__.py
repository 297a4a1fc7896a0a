"""What the result of a case must be, and the comparison with it.

The reference is NumPy, in float64 or exact integers. To check it by eye, read in this order:

    tolerance.py    `Value`, an expected tensor together with the answers that are legal for it
    windows.py      which input elements each window of a pool covers
    families/       what each operator computes, with the shared arithmetic in family.py
    steps.py        runs the steps on storages, so that views and writes act as in PyTorch
    expectation.py  `Oracle`, which gives the expectation for one input of a program
    checks.py       `judge`, which compares a backend's results with that

Derivatives are in links.py, graph.py, autodiff.py and derivatives.py.
"""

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
    """Returns the case's results, as float64 or int64. At a tie, the first maximum wins.

    A bare transform is read as its first variant: a cotangent of ones, a batch in dimension 0.
    Raises Invalid if PyTorch must refuse the case, and Undefined if it promises nothing.
    """
    return tuple(np.array(value.data) for value in _expect(case)[1].results)


def compare(case: Case, results: Any) -> Mismatch | None:
    """Returns the first way in which `results` are wrong for the case, or None if they are legal.

    `results` is an array or a tensor, or a tuple of them. Raises what `reference` raises.
    """
    outputs = []
    for result in results if isinstance(results, tuple | list) else [results]:
        dtype = str(result.dtype).removeprefix("torch.")
        if hasattr(result, "detach"):
            result = result.detach().cpu()
            result = result.float() if dtype == "bfloat16" else result
        outputs.append(Output(tuple(result.shape), dtype, np.asarray(result)))
    return judge(*_expect(case), Observation(outputs))


def assert_matches(case: Case, results: Any) -> None:
    """Raises AssertionError if `compare` finds a mismatch."""
    __tracebackhide__ = True
    if mismatch := compare(case, results):
        raise AssertionError(str(mismatch))
