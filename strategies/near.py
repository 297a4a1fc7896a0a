"""Draws programs near a user's cases: the same calls on other sizes, layouts and dtypes.

`run --near` and `check` search these. Each of the given cases is called an origin here.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from poolfuzz.cases.model.case import Case, Name, Step, Tensor
from poolfuzz.cases.model.dtypes import DTYPES, FLOATS
from poolfuzz.cases.model.errors import BadInput, Invalid, Undefined
from poolfuzz.cases.model.layout import Layout, Shape, channels_last, contiguous
from poolfuzz.cases.model.resize import resized
from poolfuzz.cases.operators.parameters import TensorParameter
from poolfuzz.cases.plans.build import in_dtype
from poolfuzz.cases.plans.modes import WITHOUT_AUTOGRAD
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.refit import refit
from poolfuzz.cases.plans.trace import trace
from poolfuzz.cases.table import OPERATORS
from poolfuzz.strategies import transforms
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.space import Space

ORIGINS_TRIED, TRIES = 8, 25
MOST_WORK = 2**19  # few programs are larger, since many small ones tell more than one large one
LARGE_SHARE = 0.25  # the chance of keeping one just past MOST_WORK; it falls with the cost
POOL_WEIGHT = 4  # against 1 for a case without windows, on which sizes have less effect


def _renumbered(step: Step, old: int, new: int) -> Step:
    """Replaces the size `old` by `new` in the arguments of a view or a write.

    Those often spell out the sizes of their input, as `x.view(8, -1)` does. Other steps do not.
    """
    operator = OPERATORS[step.op]
    if not (operator.is_view or operator.is_write):
        return step
    changed = {
        key: operator.parameters[key].renumbered(value, old, new)
        for key, value in step.args.items()
        if not isinstance(value, Tensor | Name)
    }
    return step.with_args(**changed)


def reshaped(case: Case, shape: Shape) -> Case | None:
    """Returns the same calls, without values, on an input of another shape.

    The arguments are tried as they are, and then with the new sizes in place of the old. It returns
    None if both are invalid, or give an empty result. The transforms must be pinned again.
    """
    plain = replace(case, transforms=()).without_values()
    steps = plain.steps
    for old, new in zip(case.input.shape, shape):
        steps = tuple(_renumbered(step, old, new) for step in steps) if old != new else steps
    for tried in (plain.steps, steps):
        with suppress(BadInput, Invalid, Undefined):
            fitted = refit(replace(plain, input=resized(plain.input, shape), steps=tried))
            traced = trace(fitted)
            if not traced.invalid and all(stage.result.layout.size for stage in traced.stages):
                bare = tuple(replace(each, operands=None, in_dims=None) for each in case.transforms)
                return replace(fitted, transforms=bare)
    return None


def thinner(case: Case) -> Iterator[Case]:
    """Yields the case with its first dimension halved again and again, wherever that is valid."""
    shape = case.input.shape
    while shape and shape[0] > 1:
        shape = (shape[0] // 2, *shape[1:])
        if smaller := reshaped(case, shape):
            yield smaller


def _alone(case: Case) -> Iterator[Case]:
    """Yields each step of a longer case by itself, on an input like the one that it gets there.

    A step alone allows more sizes than it does in a chain.
    """
    for stage in trace(case).stages if len(case.steps) > 1 else ():
        parameters, step = stage.operator.parameters, stage.step
        if all(isinstance(parameters[key], TensorParameter) for key in step.references):
            operands = {key: stage.args[key] for key in step.references}
            x = Tensor((), stage.source.dtype).laid_out(stage.source.layout)
            alone = Step(step.op, {**step.args, **operands})
            yield Case(x, (alone,), case.transforms, modes=case.modes)


def _dtypes(space: Space, original: str) -> dict[str, int]:
    """Returns the weights of the space's dtypes near `original`: itself, or any for a float."""
    others = {name: 2 if DTYPES[name].is_half else 1 for name in FLOATS if original in FLOATS}
    return {name: w for name, w in (others | {original: 6}).items() if name in space.dtypes}


def _lies_in(space: Space, origin: Case) -> bool:
    has_ops = all(step.op in space.ops for step in origin.steps)
    return has_ops and bool(_dtypes(space, origin.input.dtype))


def near(space: Space, cases: Sequence[Case]) -> Space:
    """Returns the part of `space` around these cases.

    Cases that are invalid or outside the space are dropped. If all are, `near` and `ops` are empty.
    """
    origins: list[Case] = []
    for case in map(Case.without_values, cases):
        with suppress(Undefined):
            if not trace(case).invalid:
                origins += [case, *_alone(case)]
    origins = [origin for origin in dict.fromkeys(origins) if _lies_in(space, origin)]
    ops = dict.fromkeys(step.op for origin in origins for step in origin.steps)
    return replace(space, near=tuple(origins), ops=tuple(ops), invalid=0)


def _count(dice: Dice, size: int) -> int:
    """Draws another batch size or number of channels."""
    return dice.pick((size, 1, 2, 3, size + 1, max(size - 1, 1), dice.between(1, 40)))


def _extent(dice: Dice, size: int) -> int:
    """Draws another height or width. Seven in a row cover every remainder of a usual stride."""
    about = dice.pick((size, size, size // 2, 2 * size, dice.between(1, 16)))
    return max(1, about + dice.between(-3, 3))


def _shape(dice: Dice, case: Case) -> Shape:
    """Draws an input shape near the case's. Its calls may not fit it."""
    shape = case.input.shape
    axes = OPERATORS[case.steps[0].op].input_axes
    if not axes:  # most sizes of a view's input are tied to its arguments
        return tuple(_count(dice, n) if dice.chance(1 / len(shape)) else n for n in shape)
    planes = [_count(dice, size) for size in shape[:-axes]]
    image = [_extent(dice, size) for size in shape[-axes:]]
    return (*planes, *(image[:1] * axes if dice.chance(0.3) else image))


def _layout(dice: Dice, tensor: Tensor) -> Layout:
    """Draws the tensor's own layout, the contiguous one, or channels-last."""
    shape = tensor.shape
    other = channels_last(shape) if len(shape) > 2 else contiguous(shape)
    return dice.pick((tensor.layout, contiguous(shape), other))


def _transforms(dice: Dice, space: Space, case: Case) -> list[str]:
    """Draws the case's own transforms, or none, or the gradient that training would take."""
    given = [transform.name for transform in case.transforms]
    options = [names for names in (given, [], ["backward"]) if set(names) <= set(space.transforms)]
    if space.transformed == 1:
        options = [names for names in options if names] + [[name] for name in space.transforms]
    return dice.pick(options or [[]])


def _neighbour(dice: Dice, space: Space, origin: Case) -> Case:
    """Tries once to draw a valid program near `origin`. Raises if it is unfit or too costly."""
    if (case := reshaped(origin, _shape(dice, origin))) is None:
        raise Undefined("the calls do not fit that shape")
    dtype = dice.weighted(_dtypes(space, case.input.dtype) or {case.input.dtype: 1})
    if dtype != case.input.dtype:
        case = in_dtype(case, dtype)
    if space.layouts:
        case = replace(case, input=case.input.laid_out(_layout(dice, case.input)))
    case = replace(case, dynamic=dice.chance(0.3) if space.dynamic else None)
    names = _transforms(dice, space, case)
    allowed = space.abilities.difference(WITHOUT_AUTOGRAD) if names else space.abilities
    modes = (mode for mode in case.modes if mode in allowed)
    case = transforms.pin(dice, replace(case, modes=tuple(modes)), names)
    plan = Plan(case)
    # A derivative's reference takes each product by itself.
    work = plan.work + plan.derivative_order * sum(stage.products for stage in plan.stages)
    is_too_costly = work > MOST_WORK and not dice.chance(LARGE_SHARE * MOST_WORK / work)
    if plan.trace.invalid or is_too_costly:
        raise Undefined("it is invalid, or too costly")
    return case


def neighbour(dice: Dice, space: Space) -> Case:
    """Draws a program near one of `space.near`, or returns that one itself if none fits."""
    origins = [origin for origin in space.near if _lies_in(space, origin)] or space.near
    weights = {
        at: POOL_WEIGHT if any(OPERATORS[step.op].rank for step in origin.steps) else 1
        for at, origin in enumerate(origins)
    }
    for _ in range(ORIGINS_TRIED):
        origin = origins[dice.weighted(weights)]
        for _ in range(TRIES):  # so that a large origin, which seldom fits, keeps its share
            with suppress(BadInput, Invalid, Undefined):
                return _neighbour(dice, space, origin)
    return replace(origin, transforms=(), dynamic=None)  # it is still run on other values
