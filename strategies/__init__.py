"""Draws cases. `cases` is the public Hypothesis strategy; the modules serve the search.

To read them, begin with space.py (what may be drawn), programs.py (how a program is put together)
and stream.py (how a seed gives programs). Every choice is made with `Dice`, so to add, remove or
reorder one changes the programs of every seed.
"""

from collections.abc import Sequence

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

from poolfuzz.cases.families.cat import is_plain_pair
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.model.errors import BadInput
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.transforms import TRANSFORMS
from poolfuzz.cases.reading.plain import dtype_name, named
from poolfuzz.cases.table import OPERATORS, matching
from poolfuzz.strategies.programs import programs
from poolfuzz.strategies.space import Space
from poolfuzz.strategies.values import patterns, values

__all__ = ["cases"]


def cases(
    *,
    ops: str | Sequence[str] = "*_pool?d",
    dtypes: str | Sequence[str] = "float32",
    transforms: str | Sequence[str] = (),
    layouts: bool = True,
    hostile_values: bool = True,
) -> st.SearchStrategy[Case]:
    """Returns a strategy for valid cases of one step, with values, to test code of your own.

    `ops` are globs. The aten backward calls match only a glob that has "backward" in it. About half
    of the cases are under one of the `transforms`, such as "backward", if any is given. Without
    `layouts`, every input is contiguous. Without `hostile_values`, none holds NaN, an infinity, a
    negative zero or an extreme value. Raises BadInput for an unknown name, or if none of the
    operators takes any of the dtypes.
    """
    globs = [ops] if isinstance(ops, str) else list(ops)
    names = dict.fromkeys(
        name
        for glob in globs
        for name in matching(glob)
        if not OPERATORS[name].is_backward or "backward" in glob
    )
    chosen = tuple(map(dtype_name, [dtypes] if isinstance(dtypes, str) else dtypes))
    wanted = [transforms] if isinstance(transforms, str) else transforms
    space = Space(
        tuple(names),
        chosen,
        tuple(named(name, "transform", TRANSFORMS) for name in wanted),
        depth=1,
        invalid=0,
        chains=False,
        layouts=layouts,
        buffers=False,
        tails=0,
    )
    if not space.weights:
        raise BadInput("PyTorch defines none of these operators for these dtypes")
    return _with_values(programs(space), hostile_values)


@st.composite
def _with_values(draw: st.DrawFn, source: st.SearchStrategy[Case], hostile: bool) -> Case:
    case = draw(source)
    plan = Plan(case)
    assume(not plan.trace.may_raise)
    assume(is_plain_pair(case.steps[0]))  # users call it with the arguments by name
    excluded = () if hostile else ("NaN", "infinity", "extreme values", "negative zero")
    pattern = draw(st.sampled_from(patterns(DTYPES[case.input.dtype], excluded)))
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    with np.errstate(all="ignore"):
        return case.with_values(values(plan, pattern, rng, excluded))
