"""What long lists of values shrink to, when a fault needs a large input."""

import numpy as np
import pytest
from support import case

from poolfuzz.backends.registry import BUILT_IN
from poolfuzz.fuzz.reduce.reducer import reduce
from poolfuzz.fuzz.runtime.verdict import Trial

VALUES = np.random.default_rng(0).permutation(1024) / 4 + 0.125


def reduced(args, special):
    """The values that are left of a fault which needs the whole plane, and one element."""
    values = [*VALUES[:700].tolist(), special, *VALUES[701:].tolist()]
    made = case([1, 1, 32, 32], ("max_pool2d", {"kernel_size": 2, **args}), values=values)

    def still_fails(attempt):
        tried = attempt.trial.case
        is_alike = (
            tried.input.shape == made.input.shape and args.keys() <= tried.steps[0].args.keys()
        )
        if is_alike and str(tried.input.array().flat[700]) == str(special):
            return tried

    *_, smallest = reduce(Trial(made), still_fails, BUILT_IN["torch"])
    return smallest.case.abridged().to_json()["input"]["values"]


def test_one_nan_is_left_on_a_fill():
    assert reduced({}, "nan") == {"fill": 1, "except": {"700": "nan"}}


@pytest.mark.parametrize(("args", "special"), [({"return_indices": True}, "nan"), ({}, 0.5)])
def test_where_ties_could_matter_the_exception_is_left_on_the_pattern(args, special):
    assert reduced(args, special) == {"except": {"700": special}}


def test_where_only_the_place_of_the_maximum_matters_it_is_the_one_exception():
    values = np.where(np.arange(1024) == 700, 300, VALUES).tolist()
    made = case([1, 1, 32, 32], ("adaptive_max_pool2d", {"output_size": 1}), values=values)

    def still_fails(attempt):
        array = attempt.trial.case.input.array()
        return attempt.trial.case if array.size == 1024 and array.argmax() == 700 else None

    *_, smallest = reduce(Trial(made), still_fails, BUILT_IN["torch"])
    assert list(smallest.case.abridged().to_json()["input"]["values"]["except"]) == ["700"]
