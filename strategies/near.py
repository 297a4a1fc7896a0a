"""Programs near given ones: the same calls on other sizes, layouts and dtypes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from poolfuzz.cases.model.case import Case, Name, Step, Tensor
from poolfuzz.cases.model.dtypes import DTYPES, FLOATS
from poolfuzz.cases.model.errors import BadInput, Invalid, Undefined
from poolfuzz.cases.model.layout import (
    Layout,
    Shape,
    channels_last_order,
    contiguous,
    dense_strides,
)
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
from poolfuzz.strategies.programs import Space

SEEDS_TRIED, TRIES = 8, 25
MOST_WORK = 2**19  # of most programs: many small ones tell more than one large one
LARGE_SHARE = 0.25  # of those just past it that are kept; the dearer, the fewer
POOL_WEIGHT = 4  # against a case without windows, which has less that another size could change


def without_values(case: Case) -> Case:
    return case.map_tensors(lambda tensor: replace(tensor, values=None))


def _renumbered(step: Step, old: int, new: int) -> Step:
    """A view spells out the sizes of its input. A window has nothing to do with them."""
    operator = OPERATORS[step.op]
    if operator.role not in ("view", "write"):
        return step
    spelled = {
        key: value for key, value in step.args.items() if not isinstance(value, Tensor | Name)
    }
    changed = {key: operator.parameters[key].renumbered(v, old, new) for key, v in spelled.items()}
    return step.with_args(**changed)


def reshaped(case: Case, shape: Shape) -> Case | None:
    """The same calls on an input of another shape, if they are valid there."""
    plain = without_values(replace(case, transforms=()))
    steps = plain.steps
    for old, new in zip(case.input.shape, shape):
        steps = tuple(_renumbered(step, old, new) for step in steps) if old != new else steps
    for tried in (plain.steps, steps):
        with suppress(BadInput, Invalid, Undefined):
            made = refit(replace(plain, input=resized(plain.input, shape), steps=tried))
            traced = trace(made)
            if not traced.invalid and all(stage.result.layout.size for stage in traced.stages):
                bare = tuple(replace(each, operands=None, in_dims=None) for each in case.transforms)
                return replace(made, transforms=bare)
    return None


def thinner(case: Case) -> Iterator[Case]:
    """The case on ever smaller batches."""
    shape = case.input.shape
    while shape and shape[0] > 1:
        shape = (shape[0] // 2, *shape[1:])
        if smaller := reshaped(case, shape):
            yield smaller


def _alone(case: Case) -> Iterator[Case]:
    """Each step on an input like the one that it gets. Sizes are freer there than in a chain."""
    for stage in trace(case).stages if len(case.steps) > 1 else ():
        parameters, step = stage.operator.parameters, stage.step
        if all(isinstance(parameters[key], TensorParameter) for key in step.references):
            operands = {key: stage.args[key] for key in step.references}
            x = Tensor((), stage.source.dtype).laid_out(stage.source.layout)
            alone = Step(step.op, {**step.args, **operands})
            yield Case(x, (alone,), case.transforms, modes=case.modes)


def _dtypes(space: Space, own: str) -> dict[str, int]:
    """Those near `own`, with their weights."""
    others = {name: 2 if DTYPES[name].is_half else 1 for name in FLOATS if own in FLOATS}
    return {name: weight for name, weight in (others | {own: 6}).items() if name in space.dtypes}


def _lies_in(space: Space, seed: Case) -> bool:
    has_ops = all(step.op in space.ops for step in seed.steps)
    return has_ops and bool(_dtypes(space, seed.input.dtype))


def near(space: Space, cases: Sequence[Case]) -> Space:
    """The part of `space` around these cases."""
    seeds: list[Case] = []
    for case in map(without_values, cases):
        with suppress(Undefined):
            seeds += [case, *_alone(case)] if not trace(case).invalid else []
    seeds = [seed for seed in dict.fromkeys(seeds) if _lies_in(space, seed)]
    ops = dict.fromkeys(step.op for seed in seeds for step in seed.steps)
    return replace(space, near=tuple(seeds), ops=tuple(ops), invalid=0)


def _count(dice: Dice, size: int) -> int:
    """Another batch size, or another number of channels: just past a vector's width, too."""
    return dice.pick((size, 1, 2, 3, size + 1, max(size - 1, 1), dice.between(1, 40)))


def _extent(dice: Dice, size: int) -> int:
    """Another height or width. Any few in a row leave each remainder that a stride can."""
    about = dice.pick((size, size, size // 2, 2 * size, dice.between(1, 16)))
    return max(1, about + dice.between(-3, 3))


def _shape(dice: Dice, case: Case) -> Shape:
    shape = case.input.shape
    axes = OPERATORS[case.steps[0].op].input_axes
    if not axes:  # most sizes of a view's input are tied to its arguments
        return tuple(_count(dice, n) if dice.chance(1 / len(shape)) else n for n in shape)
    planes = [_count(dice, size) for size in shape[:-axes]]
    image = [_extent(dice, size) for size in shape[-axes:]]
    return (*planes, *(image[:1] * axes if dice.chance(0.3) else image))


def _layout(dice: Dice, tensor: Tensor) -> Layout:
    shape = tensor.shape
    last = dense_strides(shape, channels_last_order(len(shape))) if len(shape) > 2 else None
    return dice.pick(
        (tensor.layout, contiguous(shape), Layout(shape, last or dense_strides(shape)))
    )


def _transforms(dice: Dice, space: Space, case: Case) -> list[str]:
    """Its own, or none, or else the gradient that training would take."""
    own = [transform.name for transform in case.transforms]
    options = [names for names in (own, [], ["backward"]) if set(names) <= set(space.transforms)]
    if space.transformed == 1:
        options = [names for names in options if names] + [[name] for name in space.transforms]
    return dice.pick(options or [[]])


def _neighbour(dice: Dice, space: Space, seed: Case) -> Case:
    if (case := reshaped(seed, _shape(dice, seed))) is None:
        raise Undefined("the calls do not fit that shape")
    own = case.input.dtype
    if (dtype := dice.weighted(_dtypes(space, own) or {own: 1})) != own:
        case = in_dtype(case, dtype)
    if space.layouts:
        case = replace(case, input=case.input.laid_out(_layout(dice, case.input)))
    case = replace(case, dynamic=dice.chance(0.3) if space.dynamic else None)
    names = _transforms(dice, space, case)
    modes = (
        m for m in case.modes if m in space.abilities and not (names and m in WITHOUT_AUTOGRAD)
    )
    case = transforms.pin(dice, replace(case, modes=tuple(modes)), names)
    plan = Plan(case)
    is_too_dear = plan.work > MOST_WORK and not dice.chance(LARGE_SHARE * MOST_WORK / plan.work)
    if plan.trace.invalid or is_too_dear:
        raise Undefined("it is invalid, or too dear")
    return case


def neighbour(dice: Dice, space: Space) -> Case:
    """A pinned program near one of `space.near`."""
    seeds = [seed for seed in space.near if _lies_in(space, seed)] or space.near
    has_windows = [any(OPERATORS[step.op].rank for step in seed.steps) for seed in seeds]
    weights = {at: POOL_WEIGHT if it_has else 1 for at, it_has in enumerate(has_windows)}
    for _ in range(SEEDS_TRIED):
        seed = seeds[dice.weighted(weights)]
        for _ in range(TRIES):  # a large one must not lose its share to those that fit at once
            with suppress(BadInput, Invalid, Undefined):
                return _neighbour(dice, space, seed)
    return replace(seed, transforms=(), dynamic=None)  # it is still run on other values
