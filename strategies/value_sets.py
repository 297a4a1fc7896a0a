"""The sets of values on which a case that has none is replayed.

A pass on one pattern of values would say little. All the sets are finite, as a model's values are.
NaN, infinities and extremes are left to the search.
"""

from collections.abc import Iterator

import numpy as np

from poolfuzz.cases.model.dtypes import DTYPES, Array
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.strategies.values import PATTERNS, values

ONES = "ones"  # a sum that is kept in 16 bits stops growing, which mixed signs hide
# The words that describe each set to the user, and its pattern. The most telling come first.
VALUE_SETS = {
    ONES: "positive",
    "random values": "random",
    "negative values": "negative",
    "tied values": "ties",
}
WORK = 2**26  # in all, for the sets of one case; one is run whatever it costs
_UNUSUAL = set(PATTERNS) - {"distinct", *VALUE_SETS.values()}


def further_value_sets(plan: Plan) -> Iterator[tuple[str, list[Array | None]]]:
    """Yields a description of each set, and its values for each of `plan.tensors`.

    A tensor that has values keeps them. Nothing is yielded if the input has values, or if the case
    is invalid. A large case gets fewer sets.
    """
    if plan.case.input.values is not None or plan.trace.invalid:
        return
    affordable = max(1, WORK // (1 + plan.work * (1 + plan.derivative_order)))
    # Random integers use every bit, which no index or count of a model's does.
    is_float = DTYPES[plan.case.input.dtype].is_float
    usable = [words for words, pattern in VALUE_SETS.items() if is_float or pattern != "random"]
    for words in usable[:affordable]:
        with np.errstate(all="ignore"):
            drawn = values(plan, VALUE_SETS[words], np.random.default_rng(0), _UNUSUAL)
        if not is_float:
            drawn[1:] = [None] * len(drawn[1:])
        if words == ONES:  # a backward call moves its gradient, and its input only places maxima
            slot = 1 if plan.operators[0].is_backward and plan.constants else 0
            if (old := drawn[slot]) is not None:
                drawn[slot] = np.ones((), old.dtype)
        yield words, [new if t.values is None else t.values for t, new in zip(plan.tensors, drawn)]
