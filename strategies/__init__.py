"""Hypothesis strategies that draw cases."""

from collections.abc import Sequence

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.model.errors import BadInput
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.reading.plain import dtype_name
from poolfuzz.cases.table import OPERATORS, matching
from poolfuzz.strategies.programs import Space, programs
from poolfuzz.strategies.values import patterns, values

__all__ = ["cases"]


def cases(
    *,
    ops: str | Sequence[str] = "*_pool?d",
    dtypes: str | Sequence[str] = "float32",
    layouts: bool = True,
    hostile_values: bool = True,
) -> st.SearchStrategy[Case]:
    """Valid cases of one step, with values, for testing an implementation of your own.

    `ops` are globs. The aten backward calls match only a glob that has "backward" in it.
    """
    globs = [ops] if isinstance(ops, str) else list(ops)
    names = dict.fromkeys(
        name
        for glob in globs
        for name in matching(glob)
        if not OPERATORS[name].is_backward or "backward" in glob
    )
    chosen = tuple(map(dtype_name, [dtypes] if isinstance(dtypes, str) else dtypes))
    space = Space(
        tuple(names), chosen, (), invalid=0, chains=False, layouts=layouts, buffers=False, tails=0
    )
    if not space.weights:
        raise BadInput("PyTorch defines none of these operators for these dtypes")
    return _with_values(programs(space), hostile_values)


@st.composite
def _with_values(draw: st.DrawFn, source: st.SearchStrategy[Case], hostile: bool) -> Case:
    case = draw(source)
    plan = Plan(case)
    assume(not plan.trace.may_raise)
    excluded = () if hostile else ("NaN", "infinity", "extreme values", "negative zero")
    pattern = draw(st.sampled_from(patterns(DTYPES[case.input.dtype], excluded)))
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    with np.errstate(all="ignore"):
        return case.with_values(values(plan, pattern, rng, excluded))
