"""The kinds of values on which a case without any is replayed. One pattern cannot show it right.

All are finite, as a model's are. NaN, infinities and extremes are left to the search.
"""

from collections.abc import Iterator

import numpy as np

from poolfuzz.cases.model.dtypes import DTYPES, Array
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.strategies.values import PATTERNS, values

ONES = "ones"  # a sum that is kept in 16 bits stops growing, which mixed signs hide
# The words for each, and its pattern. The most telling come first.
KINDS = {
    ONES: "positive",
    "random values": "random",
    "negative values": "negative",
    "tied values": "ties",
}
WORK = 2**26  # for all the kinds of one case together; one is run whatever it costs
_UNUSUAL = set(PATTERNS) - {"distinct", *KINDS.values()}


def further_value_sets(plan: Plan) -> Iterator[tuple[str, list[Array | None]]]:
    """Each kind's words, and values for the case's tensors. Those that have values keep them."""
    if plan.case.input.values is not None or plan.trace.invalid:
        return
    affordable = max(1, WORK // (1 + plan.work * (1 + plan.derivative_order)))
    # Random integers use every bit, which no index or count of a model's does.
    is_float = DTYPES[plan.case.input.dtype].is_float
    kinds = [kind for kind in KINDS.items() if is_float or kind[1] != "random"]
    for words, pattern in kinds[:affordable]:
        with np.errstate(all="ignore"):
            drawn = values(plan, pattern, np.random.default_rng(0), _UNUSUAL)
        if not is_float:
            drawn[1:] = [None] * len(drawn[1:])
        if words == ONES:  # a backward call moves its gradient, and its input only places maxima
            slot = int(plan.operators[0].is_backward and bool(plan.constants))
            drawn[slot] = None if (old := drawn[slot]) is None else np.ones((), old.dtype)
        yield words, [new if t.values is None else t.values for t, new in zip(plan.tensors, drawn)]
