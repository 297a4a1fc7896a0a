"""A reproducer's formula gives the very storage that the worker had."""

import numpy as np
import pytest
from support import case

from poolfuzz.backends.source.formulas import formula
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.oracles.expectation import Oracle

BATCHED = [{"name": "vmap", "in_dims": [1], "size": 3}]


def written(made):
    plan = Plan(made)
    (storage,), dtype = Oracle(plan).expect().storages, DTYPES[made.input.dtype]
    return formula("x", plan.operands[0], storage, len(storage), dtype), storage, dtype


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("options", "exceptions"),
    [
        ({}, []),
        ({"values": {"except": {"7": 0}}}, [7]),
        ({"values": {"fill": 3, "except": {"2999": 1}}}, [2999]),
        ({"strides": [1, 7], "offset": 2}, []),
        ({"strides": [3, 1], "transforms": BATCHED}, None),
        ({"strides": [1, 3], "transforms": BATCHED}, []),
        ({"transforms": BATCHED}, []),
    ],
    ids=str,
)
def test_a_formula_and_its_exceptions_give_the_storage(dtype, options, exceptions):
    made, storage, dtype = written(case([3, 1000], ("square", {}), dtype=dtype, **options))
    names = {"np": np}
    exec("\n".join(made.lines), names)
    names["x"][made.exceptions] = storage[made.exceptions]
    assert np.array_equal(dtype.round(names["x"]), storage)
    assert exceptions in (None, made.exceptions.tolist())


def test_values_that_follow_no_formula_are_listed():
    values = np.random.default_rng(0).random(300).tolist()
    assert written(case([300], ("square", {}), values=values))[0] is None
