"""Draws programs: cases without their values."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from hypothesis import reject
from hypothesis import strategies as st

from poolfuzz.cases.dtypes import DTYPES
from poolfuzz.cases.errors import BadInput, Invalid, Undefined
from poolfuzz.cases.family import Flow, Operator
from poolfuzz.cases.model import Case, Step, Tensor
from poolfuzz.cases.operators import OPERATORS
from poolfuzz.cases.plan import Plan
from poolfuzz.cases.trace import apply, entering, trace
from poolfuzz.cases.transforms import TRANSFORMS
from poolfuzz.strategies import transforms, views
from poolfuzz.strategies.dice import Dice, hypothesis_dice
from poolfuzz.strategies.invalid import broken
from poolfuzz.strategies.layouts import laid_out
from poolfuzz.strategies.pools import pool

# A family's share follows the number of arguments that it can get wrong.
_FAMILIES = {
    "max_pool": 22,
    "avg_pool": 22,
    "adaptive_avg_pool": 8,
    "adaptive_max_pool": 7,
    "lp_pool": 4,
    "max_unpool": 3,
    "fractional_max_pool": 3,
    "index": 7,
    "as_strided": 2.5,
    "unfold": 2,
    "sum": 0.1,
    "argmax": 0.1,
    "square": 0.1,
}
_DTYPES = {"float32": 62, "float64": 9, "float16": 8, "bfloat16": 9, "int64": 5}
MOST_WORK = 2**21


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
    dynamic: bool = False

    @cached_property
    def weights(self) -> dict[str, float]:
        def share(op: Operator) -> float:
            call = 0.2 if op.is_module else 0.4 if op.role == "backward" else 1
            return call * (2 if op.rank == 2 else 1)

        totals: Counter[str] = Counter()
        for op in OPERATORS.values():
            totals[op.family] += share(op)  # type: ignore[assignment]
        usable = [OPERATORS[n] for n in self.ops if set(OPERATORS[n].dtypes) & set(self.dtypes)]
        return {
            op.name: _FAMILIES.get(op.family, 1) * share(op) / totals[op.family] for op in usable
        }

    def of_kind(self, is_adaptive: bool) -> dict[str, float]:
        """The pools and backward calls whose windows are adaptive, or else slide."""
        return self._by_kind[is_adaptive]

    @cached_property
    def _by_kind(self) -> list[dict[str, float]]:
        kinds: list[dict[str, float]] = [{}, {}]
        for name, weight in self.weights.items():
            if OPERATORS[name].rank and OPERATORS[name].family != "fractional_max_pool":
                kinds[OPERATORS[name].family.startswith("adaptive")][name] = weight
        return kinds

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
        case = _program(dice, space)
        plan = Plan(case)
    except (Invalid, Undefined, BadInput):
        reject()
    untransformed = space.transformed == 1 and not case.transforms
    if plan.work > MOST_WORK or (plan.trace.invalid and not space.invalid) or untransformed:
        reject()
    return case


def dtype_for(dice: Dice, space: Space, operator: Operator) -> str:
    return dice.weighted({d: _DTYPES.get(d, 2.5) for d in space.dtypes if d in operator.dtypes})


def _program(dice: Dice, space: Space) -> Case:
    operator = OPERATORS[dice.weighted(space.weights)]
    dtype = dtype_for(dice, space, operator)
    case = (_around_pool if operator.rank else _around_view)(dice, space, operator, dtype)
    case = replace(case, dynamic=dice.chance(0.3) if space.dynamic else None)
    if dice.chance(space.invalid):
        return broken(dice, case)
    if space.transforms and operator.role != "backward" and dice.chance(space.transformed):
        with suppress(Undefined, BadInput):
            case = _transformed(dice, space, case)
    if space.layouts:
        case = _if_still_valid(case, laid_out(dice, case, 0.35))
    if space.buffers and not case.transforms and dice.chance(0.08 if operator.rank else 0.25):
        case = replace(case, input=replace(case.input, buffer=True))
    return case


def _if_still_valid(case: Case, changed: Case) -> Case:
    """A layout can make a view impossible, which is worth trying, or leave the case open."""
    with suppress(Undefined, BadInput):
        return Plan(changed).case
    return case


def _extended(case: Case, x: Flow, step: Step) -> tuple[Case, Flow]:
    """The case with one more step, if that is valid, and its result."""
    try:
        stage = apply(step, x)
    except (Invalid, Undefined, BadInput):
        return case, x
    return replace(case, steps=(*case.steps, step)), stage.result


def then(dice: Dice, case: Case, x: Flow, op: str) -> tuple[Case, Flow]:
    if OPERATORS[op].rank:
        return _extended(case, x, pool(dice, OPERATORS[op], x.dtype, x.shape)[1])
    step = views.step_on(dice, op, x)
    return _extended(
        case, x, replace(step, take=1) if _has_two(step, x) and dice.chance(0.5) else step
    )


def _has_two(step: Step, x: Flow) -> bool:
    with suppress(Invalid, Undefined):
        return step.op == "split" and len(apply(step, x).results) > 1
    return False


def _around_pool(dice: Dice, space: Space, operator: Operator, dtype: str) -> Case:
    shape, step = pool(dice, operator, dtype)
    steps: tuple[Step, ...] = (step,)
    leading = {op: w for op, w in views.LEADING_VIEWS.items() if op in space.of_role("view")}
    if leading and operator.role == "pool" and dice.chance(0.12):
        shape, view = views.step_giving(dice, dice.weighted(leading), shape)
        steps = (view, step)
    case = Case(Tensor(shape, dtype), steps)
    traced = trace(case)
    if traced.invalid:
        raise Invalid(traced.invalid)
    x = traced.stages[-1].result
    if operator.role == "backward" or not dice.chance(0.22):
        return case
    role = dice.weighted({"consumer": 4, "view": 4, "pool": 3})
    options = space.of_role(role)
    if role == "pool":
        options = {op: w for op, w in options.items() if 0 < len(x.shape) - OPERATORS[op].rank < 3}
    return then(dice, case, x, dice.weighted(options))[0] if options else case


def _around_view(dice: Dice, space: Space, operator: Operator, dtype: str) -> Case:
    shape = [dice.pick((2, 3, 4, 1, 5, 6)) for _ in range(dice.pick((1, 2, 2, 3, 3, 4)))]
    if dice.chance(0.1):
        shape[dice.below(len(shape))] = dice.pick((16, 32, 33, 0))
    case = Case(Tensor(tuple(shape), dtype), ())
    x, others = entering(case.input), space.of_role("view")
    chain = [dice.weighted(others) for _ in range(dice.pick((0, 0, 1, 1, 2, 3)) if others else 0)]
    chain.append(operator.name)
    if operator.role == "view" and (writes := space.of_role("write")) and dice.chance(0.35):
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
    # Without a nonlinear step, a second derivative is zero.
    if sum(name != "vmap" for name in chosen) > 1 and space.chains and dice.chance(0.7):
        case = _extended(case, x, Step("square"))[0]
    return transforms.pin(dice, case, chosen)
