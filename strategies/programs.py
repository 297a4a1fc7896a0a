"""Draws programs, which are cases without their values.

A short program is a chain of steps around one main operator. A long one is a graph over several
tensors, from graphs.py, or a piece of a model, from networks.py. Any may then get transforms, and
the circumstances of circumstances.py.
"""

from contextlib import suppress
from dataclasses import replace

from hypothesis import reject
from hypothesis import strategies as st

from poolfuzz.cases.model.case import Case, Tensor
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.model.errors import BadInput, Invalid, Undefined
from poolfuzz.cases.model.graph import tidied
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.operators.operator import Flow, Operator, Role
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.trace import apply, input_flow, trace
from poolfuzz.cases.table import OPERATORS
from poolfuzz.strategies import tails, transforms
from poolfuzz.strategies.circumstances import in_circumstances
from poolfuzz.strategies.dice import Dice, hypothesis_dice, seeded
from poolfuzz.strategies.families.consumers import NONLINEAR
from poolfuzz.strategies.graphs import graph
from poolfuzz.strategies.invalid import broken
from poolfuzz.strategies.layouts import as_exported, laid_out
from poolfuzz.strategies.networks import network
from poolfuzz.strategies.space import Space, is_view_like
from poolfuzz.strategies.steps import alone, led_by, step_on, with_a_tail

_DTYPES = {"float32": 62, "float64": 9, "float16": 8, "bfloat16": 9, "int64": 5}
_AFTER_A_KERNEL: dict[Role, float] = {
    "consumer": 4,
    "view": 4,
    "pool": 3,
    "rearrangement": 1,
    "layer": 1,
}
NETWORK_SHARE = 0.33  # of the long programs
DYNAMIC_SHARE = 0.25  # of the programs, where sizes may be dynamic
MOST_WORK = 2**21  # see Plan.work; tails.py has limits of its own
WRAPPING_SHARE = 0.08  # of the programs with a tail; see tails.with_wrapping_argument


@st.composite
def programs(draw: st.DrawFn, space: Space) -> Case:
    """The Hypothesis strategy for all programs of a space, short and long."""
    dice = hypothesis_dice(draw)
    try:
        if space.has_long_programs and dice.chance(space.long):
            return long_program(seeded(dice), space)
        return program(dice, space, has_tail=dice.chance(space.tails))
    except (Invalid, Undefined, BadInput):
        reject()


def program(dice: Dice, space: Space, *, has_tail: bool) -> Case:
    """Draws a short program. With `has_tail`, one of its sizes or arguments is very large.

    Raises Invalid, Undefined or BadInput if the draw has led to nothing that this space wants. The
    caller should then draw again.
    """
    return _finished(dice, space, _short_program(dice, space, has_tail), has_tail=has_tail)


def long_program(dice: Dice, space: Space) -> Case:
    """Draws several steps over several tensors. It raises as `program` does."""
    dtype = dtype_for(dice, space, OPERATORS[dice.weighted(space.weights)])
    is_network = dice.chance(NETWORK_SHARE) or not space.of_role("view")
    case = (network if is_network else graph)(dice, space, dtype)
    case = replace(case, dynamic=dice.chance(DYNAMIC_SHARE) if space.dynamic else None)
    if space.transforms and dice.chance(space.transformed):
        with suppress(Undefined, BadInput):
            case = _transformed(dice, space, tidied(replace(case, results=())))
    return _finished(dice, space, case, has_tail=False)


def _finished(dice: Dice, space: Space, case: Case, *, has_tail: bool) -> Case:
    """Adds circumstances. Raises Undefined if the result is outside the space, or too slow."""
    plan = Plan.of(in_circumstances(dice, case, space))
    untransformed = space.transformed == 1 and not plan.case.transforms
    if (plan.trace.invalid and not space.invalid) or untransformed:
        raise Undefined("it is not of the kind that was asked for")
    if has_tail:
        is_affordable = tails.is_affordable(dice, plan, clips_windows=space.clips_windows)
    else:
        is_affordable = plan.work <= MOST_WORK
    if not is_affordable:
        raise Undefined("it would take too long")
    return plan.case


def dtype_for(dice: Dice, space: Space, operator: Operator) -> str:
    """Draws one of the space's dtypes that the operator takes, most often float32."""
    return dice.weighted({d: _DTYPES.get(d, 2.5) for d in space.dtypes if d in operator.dtypes})


def _short_program(dice: Dice, space: Space, has_tail: bool) -> Case:
    """Draws the steps, and then either breaks a rule or adds transforms, layouts and a buffer."""
    operator = OPERATORS[dice.weighted(space.tail_weights if has_tail else space.weights)]
    dtype = dtype_for(dice, space, operator)
    if has_tail:
        case = _with_a_tail(dice, space, operator, dtype)
    elif is_view_like(operator):
        case = _around_view(dice, space, operator, dtype, _small_shape(dice, space))
    else:
        case = _around_kernel(dice, space, alone(dice, operator, dtype))
    case = replace(case, dynamic=dice.chance(DYNAMIC_SHARE) if space.dynamic else None)
    if has_tail and trace(case).invalid:
        return case
    # A rule that is broken on a large tensor and goes unchecked may fill the memory.
    if not has_tail and dice.chance(space.invalid):
        return broken(dice, case)
    # A transform doubles what a large case costs.
    transformed = space.transformed**2 if has_tail else space.transformed
    if space.transforms and not operator.is_backward and dice.chance(transformed):
        with suppress(Undefined, BadInput):
            case = _transformed(dice, space, case)
    if space.layouts or space.channels_last_ranks:
        if space.layouts:
            changed = laid_out(dice, case, 0.35)
        else:
            changed = replace(case, input=as_exported(dice, case.input, space.channels_last_ranks))
        # A layout that makes a view invalid is worth trying. One that leaves the result
        # undefined is not.
        with suppress(Undefined, BadInput):
            case = Plan.of(changed).case
    buffer_share = 0.25 if is_view_like(operator) else 0.08
    if space.buffers and not case.transforms and dice.chance(buffer_share):
        case = replace(case, input=replace(case.input, buffer=True))
    return case


def with_next_step(dice: Dice, case: Case, x: Flow, op: str) -> tuple[Case, Flow]:
    """Draws a step of `op` on `x`, the case's result. Returns the longer case and its result.

    If that step is not valid, it returns `case` and `x` unchanged.
    """
    try:
        step = step_on(dice, OPERATORS[op], x)
        results = apply(step, x).results
    except (Invalid, Undefined, BadInput):
        return case, x
    if OPERATORS[op].is_view and len(results) > 1 and dice.chance(0.5):
        step = replace(step, take=1)
    return replace(case, steps=(*case.steps, step)), results[step.take]


def _with_a_tail(dice: Dice, space: Space, operator: Operator, dtype: str) -> Case:
    """Draws the steps of a program with a very large size or argument. It may be invalid."""
    is_wrapping = bool(space.invalid) and dice.chance(WRAPPING_SHARE)
    if not is_view_like(operator):
        if is_wrapping:
            return tails.with_wrapping_argument(dice, alone(dice, operator, dtype))
        case = with_a_tail(dice, operator, dtype)
        return case if trace(case).invalid else _around_kernel(dice, space, case)
    is_long = not is_wrapping and dice.chance(0.6)
    shape = _small_shape(dice, space)
    shape = tails.long_shape(dice, shape) if is_long else shape
    case = _around_view(dice, space, operator, dtype, shape)
    if is_wrapping:
        return tails.with_wrapping_argument(dice, case)
    return case if is_long and dice.chance(0.5) else tails.with_far_argument(dice, case)


def _around_kernel(dice: Dice, space: Space, case: Case) -> Case:
    """Takes a case of one step, and by chance puts a step before it and another after it.

    Raises Invalid if the step before does not fit.
    """
    operator = OPERATORS[case.steps[0].op]
    if space.leaders and not operator.is_backward and dice.chance(0.16):
        case = led_by(dice, OPERATORS[dice.weighted(space.leaders)], case)
    traced = trace(case)
    if traced.invalid:
        raise Invalid(traced.invalid)
    x = traced.stages[-1].result
    if operator.is_backward or not dice.chance(0.24):
        return case
    options = space.next_steps(dice.weighted(_AFTER_A_KERNEL), x.shape)
    return with_next_step(dice, case, x, dice.weighted(options))[0] if options else case


def _small_shape(dice: Dice, space: Space) -> Shape:
    rank = dice.pick((1, 2, 2, 3, 3, 4, *space.channels_last_ranks * 2))
    shape = [dice.pick((2, 3, 4, 1, 5, 6)) for _ in range(rank)]
    if dice.chance(0.1):
        shape[dice.below(len(shape))] = dice.pick((16, 32, 33, 0))
    return tuple(shape)


def _around_view(dice: Dice, space: Space, operator: Operator, dtype: str, shape: Shape) -> Case:
    """Draws up to three views, then `operator`, and perhaps a write through its result.

    A step that does not fit is left out. Raises Invalid if none fits.
    """
    case = Case(Tensor(shape, dtype), ())
    views, writes = space.of_role("view"), space.of_role("write")
    views_before = dice.pick((0, 0, 1, 1, 2, 3)) if views else 0
    chain = [*(dice.weighted(views) for _ in range(views_before)), operator.name]
    if operator.is_view and writes and dice.chance(0.35):
        chain.append(dice.weighted(writes))
    x = input_flow(case.input)
    for op in chain:
        case, x = with_next_step(dice, case, x, op)
    if not case.steps:
        raise Invalid("no step fits")
    return case


def _transformed(dice: Dice, space: Space, case: Case) -> Case:
    """Puts the case under drawn transforms. An integer result allows only vmap."""
    x = trace(case).stages[-1].result
    allowed = space.transforms if DTYPES[x.dtype].is_float else {"vmap"} & set(space.transforms)
    chosen = transforms.names(dice, list(allowed), space.depth, small=transforms.is_small(case))
    if sum(name != "vmap" for name in chosen) > 1 and space.chains and dice.chance(0.7):
        case = replace(case, steps=(*case.steps, NONLINEAR))
    return transforms.pin(dice, case, chosen)
