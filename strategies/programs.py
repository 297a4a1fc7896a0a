"""Draws programs: cases without their values."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from hypothesis import reject
from hypothesis import strategies as st

from poolfuzz.cases.model.case import Case, Tensor
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.model.errors import BadInput, Invalid, Undefined
from poolfuzz.cases.model.graph import tidied
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.operators.operator import Flow, Operator
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.trace import apply, entering, trace
from poolfuzz.cases.plans.transforms import TRANSFORMS
from poolfuzz.cases.table import OPERATORS
from poolfuzz.strategies import tails, transforms
from poolfuzz.strategies.circumstances import amid, seeded
from poolfuzz.strategies.dice import Dice, hypothesis_dice
from poolfuzz.strategies.families.consumers import NONLINEAR
from poolfuzz.strategies.graphs import graph
from poolfuzz.strategies.invalid import broken
from poolfuzz.strategies.layouts import laid_out
from poolfuzz.strategies.steps import DRAWINGS, alone, led_by, step_on, with_a_tail

_DTYPES = {"float32": 62, "float64": 9, "float16": 8, "bfloat16": 9, "int64": 5}
MOST_WORK = 2**21
ALIASED_SHARE = 0.08  # of the programs with a tail


@dataclass(frozen=True)
class Space:
    """The part of the search space that a campaign, or one backend in it, draws from."""

    ops: tuple[str, ...] = tuple(OPERATORS)
    dtypes: tuple[str, ...] = tuple(DTYPES)
    transforms: tuple[str, ...] = TRANSFORMS
    transformed: float = 0.48  # the share of programs with a transform
    depth: int = 3
    invalid: float = 0.07
    chains: bool = True
    layouts: bool = True
    buffers: bool = True
    abilities: frozenset[str] = frozenset()  # see Plan.abilities
    dynamic: bool = False
    long: float = 0.2  # the share of programs with several steps over several tensors
    tails: float = 0.1  # the share of programs with a size or an argument far out
    clips_windows: bool = False  # whether the backend spends nothing on a window's padding
    near: tuple[Case, ...] = ()  # if any, programs are these at other sizes, layouts and dtypes

    @cached_property
    def small(self) -> "Space":
        """Its cheapest part: one small call, in no special circumstances."""
        return replace(self, depth=1, abilities=frozenset(), dynamic=False, long=0, tails=0)

    @cached_property
    def weights(self) -> dict[str, float]:
        def share(op: Operator) -> float:
            call = 0.2 if op.is_module else 0.4 if op.is_backward else 1
            return call * (2 if op.rank == 2 else 1)

        totals: Counter[str] = Counter()
        for op in OPERATORS.values():
            totals[op.family] += share(op)  # type: ignore[assignment]
        usable = [OPERATORS[n] for n in self.ops if set(OPERATORS[n].dtypes) & set(self.dtypes)]
        return {op.name: DRAWINGS[op.family].share * share(op) / totals[op.family] for op in usable}

    @cached_property
    def tail_weights(self) -> dict[str, float]:
        """Sizes choose a kernel's path, and seldom a view's."""
        has_kernel = ("pool", "backward", "rearrangement")
        return {
            n: w * (3 if OPERATORS[n].role in has_kernel else 1) for n, w in self.weights.items()
        }

    @cached_property
    def borrowers(self) -> dict[type | None, dict[str, float]]:
        """For each kind of axis, the operators that can take one over from another step."""
        kinds: dict[type | None, dict[str, float]] = {}
        for name, weight in self.weights.items():
            kinds.setdefault(DRAWINGS[OPERATORS[name].family].borrows, {})[name] = weight
        return kinds

    @cached_property
    def leaders(self) -> dict[str, float]:
        """The operators that may come before a pool."""
        drawings = {name: DRAWINGS[OPERATORS[name].family] for name in self.weights}
        return {name: d.leads for name, d in drawings.items() if d.giving and self.chains}

    def of_role(self, role: str) -> dict[str, float]:
        return self._by_role.get(role, {})

    @cached_property
    def _by_role(self) -> dict[str, dict[str, float]]:
        roles: dict[str, dict[str, float]] = {}
        for name, weight in self.weights.items() if self.chains else ():
            roles.setdefault(OPERATORS[name].role, {})[name] = weight
        return roles


@st.composite
def programs(draw: st.DrawFn, space: Space) -> Case:
    dice = hypothesis_dice(draw)
    try:
        if space.of_role("view") and dice.chance(space.long):
            case = long_program(seeded(dice), space)
        else:
            case = program(dice, space, has_tail=dice.chance(space.tails))
    except (Invalid, Undefined, BadInput):
        reject()
    return case


def program(dice: Dice, space: Space, *, has_tail: bool) -> Case:
    """Raises Invalid, Undefined or BadInput if what is drawn is not for this space."""
    return _checked(dice, space, _program(dice, space, has_tail), has_tail)


def long_program(dice: Dice, space: Space) -> Case:
    """Several steps over several tensors. It raises as `program` does."""
    case = graph(dice, space, dtype_for(dice, space, OPERATORS[dice.weighted(space.weights)]))
    case = replace(case, dynamic=dice.chance(0.2) if space.dynamic else None)
    if space.transforms and dice.chance(space.transformed):
        with suppress(Undefined, BadInput):
            case = _transformed(dice, space, tidied(replace(case, results=())))
    return _checked(dice, space, case, has_tail=False)


def _checked(dice: Dice, space: Space, case: Case, has_tail: bool) -> Case:
    plan = Plan.of(amid(dice, case, space.abilities))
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
    return dice.weighted({d: _DTYPES.get(d, 2.5) for d in space.dtypes if d in operator.dtypes})


def _program(dice: Dice, space: Space, has_tail: bool) -> Case:
    operator = OPERATORS[dice.weighted(space.tail_weights if has_tail else space.weights)]
    dtype = dtype_for(dice, space, operator)
    is_view_like = operator.role in ("view", "write", "consumer")
    if has_tail:
        case = _with_a_tail(dice, space, operator, dtype, is_view_like)
    elif is_view_like:
        case = _around_view(dice, space, operator, dtype, _small_shape(dice))
    else:
        case = _around_kernel(dice, space, alone(dice, operator, dtype))
    case = replace(case, dynamic=dice.chance(0.3) if space.dynamic else None)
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
    if space.layouts:
        case = _if_still_valid(case, laid_out(dice, case, 0.35))
    if space.buffers and not case.transforms and dice.chance(0.25 if is_view_like else 0.08):
        case = replace(case, input=replace(case.input, buffer=True))
    return case


def _if_still_valid(case: Case, changed: Case) -> Case:
    """A layout can make a view impossible, which is worth trying, or leave the case open."""
    with suppress(Undefined, BadInput):
        return Plan.of(changed).case
    return case


def then(dice: Dice, case: Case, x: Flow, op: str) -> tuple[Case, Flow]:
    """The case with one more step, if the one that is drawn is valid, and its result."""
    step = step_on(dice, OPERATORS[op], x)
    try:
        results = apply(step, x).results
    except (Invalid, Undefined, BadInput):
        return case, x
    if OPERATORS[op].is_view and len(results) > 1 and dice.chance(0.5):
        step = replace(step, take=1)
    return replace(case, steps=(*case.steps, step)), results[step.take]


def _with_a_tail(
    dice: Dice, space: Space, operator: Operator, dtype: str, is_view_like: bool
) -> Case:
    is_aliased = bool(space.invalid) and dice.chance(ALIASED_SHARE)
    if not is_view_like:
        if is_aliased:
            return tails.with_aliased_argument(dice, alone(dice, operator, dtype))
        case = with_a_tail(dice, operator, dtype)
        return case if trace(case).invalid else _around_kernel(dice, space, case)
    is_long, shape = not is_aliased and dice.chance(0.6), _small_shape(dice)
    shape = tails.long_shape(dice, shape) if is_long else shape
    case = _around_view(dice, space, operator, dtype, shape)
    if is_aliased:
        return tails.with_aliased_argument(dice, case)
    return case if is_long and dice.chance(0.5) else tails.with_far_argument(dice, case)


def _around_kernel(dice: Dice, space: Space, case: Case) -> Case:
    operator = OPERATORS[case.steps[0].op]
    if space.leaders and not operator.is_backward and dice.chance(0.16):
        case = led_by(dice, OPERATORS[dice.weighted(space.leaders)], case)
    traced = trace(case)
    if traced.invalid:
        raise Invalid(traced.invalid)
    x = traced.stages[-1].result
    if operator.is_backward or not dice.chance(0.24):
        return case
    role = dice.weighted({"consumer": 4, "view": 4, "pool": 3, "rearrangement": 1})
    options = space.of_role(role)
    if role == "pool":
        options = {op: w for op, w in options.items() if 0 < len(x.shape) - OPERATORS[op].rank < 3}
    return then(dice, case, x, dice.weighted(options))[0] if options else case


def _small_shape(dice: Dice) -> Shape:
    shape = [dice.pick((2, 3, 4, 1, 5, 6)) for _ in range(dice.pick((1, 2, 2, 3, 3, 4)))]
    if dice.chance(0.1):
        shape[dice.below(len(shape))] = dice.pick((16, 32, 33, 0))
    return tuple(shape)


def _around_view(dice: Dice, space: Space, operator: Operator, dtype: str, shape: Shape) -> Case:
    case = Case(Tensor(shape, dtype), ())
    x, others = entering(case.input), space.of_role("view")
    chain = [dice.weighted(others) for _ in range(dice.pick((0, 0, 1, 1, 2, 3)) if others else 0)]
    chain.append(operator.name)
    if operator.is_view and (writes := space.of_role("write")) and dice.chance(0.35):
        chain.append(dice.weighted(writes))
    for op in chain:
        case, x = then(dice, case, x, op)
    if not case.steps:
        raise Invalid("no step fits")
    return case


def _transformed(dice: Dice, space: Space, case: Case) -> Case:
    x = trace(case).stages[-1].result
    small = transforms.is_small(case)
    allowed = space.transforms if DTYPES[x.dtype].is_float else {"vmap"} & set(space.transforms)
    chosen = transforms.names(dice, list(allowed), space.depth, small=small)
    if sum(name != "vmap" for name in chosen) > 1 and space.chains and dice.chance(0.7):
        case = replace(case, steps=(*case.steps, NONLINEAR))
    return transforms.pin(dice, case, chosen)
