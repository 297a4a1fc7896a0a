"""Every way in which a case can be made simpler, boldest first."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from poolfuzz.cases.families.slices import IDENTITY
from poolfuzz.cases.families.strides import EXPAND_NOTHING
from poolfuzz.cases.features.extract import (
    NEUTRAL,
    layout_features,
    program_features,
)
from poolfuzz.cases.model.case import Case, Tensor, Transform
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.model.errors import Undefined
from poolfuzz.cases.model.layout import Layout, channels_last_order, contiguous, dense_strides
from poolfuzz.cases.operators.pools import MISMATCHED
from poolfuzz.cases.plans.build import in_dtype, plainest
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.fuzz.reduce import (
    argument_moves,
    circumstance_moves,
    input_moves,
    operator_moves,
    step_moves,
    value_moves,
    window_moves,
)
from poolfuzz.fuzz.reduce.move import Leap, Move

_PLAINER_TRANSFORMS = {
    "jacrev": [["vjp"], ["vmap", "vjp"], ["vmap"]],
    "jacfwd": [["jvp"], ["vmap", "jvp"], ["vmap"]],
    "jvp": [["vjp"]],
    "grad": [["vjp"]],
    "vjp": [["backward"]],
}
_MISMATCHED = ("invalid", f"invalid: {MISMATCHED}")


def has_mismatched_operand(plan: Plan) -> bool:
    return plan.trace.invalid == MISMATCHED or any(stage.resizes for stage in plan.stages)


def _plain(tensor: Tensor) -> Tensor:
    return replace(tensor, strides=None, offset=0, buffer=False)


def leaps(plan: Plan) -> Iterator[Case]:
    """Several simplifications at once: when one holds, it saves many compilations."""
    case = plan.case
    names = tuple(transform.name for transform in case.transforms)
    is_large = case.input.layout.size > 2 * 4 ** max(plan.operators[0].rank, 1)
    if len(case.steps) == 1 and is_large:
        with suppress(Undefined):
            plain = plainest(case.steps[0].op, transforms=names)
            yield replace(plain, dynamic=case.dynamic, modes=case.modes, earlier=case.earlier)
    usual = in_dtype(case, "float32").map_tensors(_plain)
    yield usual.map_tensors(lambda tensor: replace(tensor, values=None))
    yield usual


def plainer_mismatches(plan: Plan) -> Iterator[Case]:
    """The plainest call with one operand of the wrong shape. No gradual way leads there."""
    case = plan.case
    if plan.trace.invalid != MISMATCHED:
        return
    plain = replace(plainest(case.steps[len(plan.stages)].op), dynamic=case.dynamic)
    if program_features(plan) <= {*program_features(Plan(plain)), *NEUTRAL, *_MISMATCHED} and (
        case.input.layout.size <= plain.input.layout.size
    ):
        return
    step = plain.steps[0]
    for name, tensor in step.args.items():
        for dim, size in enumerate(tensor.shape) if isinstance(tensor, Tensor) else ():
            for new in (size + 1, size - 1):
                shape = (*tensor.shape[:dim], new, *tensor.shape[dim + 1 :])
                yield plain.with_step(0, step.with_args(**{name: replace(tensor, shape=shape)}))


def other_culprits(plan: Plan) -> Iterator[Case | Leap]:
    """The steps may only be the occasion: for a transform's fault, or that of the input's view."""
    case = plan.case
    if case.transforms and [step.op for step in case.steps] != [IDENTITY.op]:
        vector = Tensor((2,), case.input.dtype)
        whole = replace(case, input=vector, steps=(IDENTITY,))
        yield Leap(whole, same_check=True)
    writes = [stage.step for stage in plan.stages if stage.operator.is_write]
    if writes and case.input.layout.is_expanded:
        values = case.input.array().ravel()  # it may take one of them, to be rounded wrongly
        flat = Tensor(values.shape, case.input.dtype, values=values)
        yield replace(case, input=flat, steps=(EXPAND_NOTHING, replace(writes[0], on=None)))


def transforms(plan: Plan) -> Iterator[Case]:
    chain = plan.case.transforms

    def swapped(position: int, *new: Transform) -> Case:
        return replace(plan.case, transforms=(*chain[:position], *new, *chain[position + 1 :]))

    yield from map(swapped, range(len(chain)))
    for position, transform in enumerate(chain):
        for names in _PLAINER_TRANSFORMS.get(transform.name, []):
            if names == ["backward"] and any(t.name != "backward" for t in chain[:position]):
                continue
            new = [Transform(n, transform.operands if n == "backward" else None) for n in names]
            if len(new) == 2:  # a Jacobian batches the cotangent or tangent, and not the input
                new[0] = replace(new[0], in_dims=(None,))
            yield swapped(position, *new)
        if dims := transform.in_dims:
            options = [(0,) * len(dims), tuple(d and 0 for d in dims)]
            options += [(*dims[:at], 0, *dims[at + 1 :]) for at in range(len(dims))]
            yield from (swapped(position, replace(transform, in_dims=o)) for o in options)
            yield swapped(position, replace(transform, size=2))


def _alternatives(dtype: str) -> list[str]:
    """The plainer dtypes, plainest first."""
    ladder = (
        ["float32", "bfloat16"] if DTYPES[dtype].is_half else ["float32", "int64", "int32", "int8"]
    )
    return (
        ladder[: ladder.index(dtype)]
        if dtype in ladder
        else ladder[: 1 if dtype == "float64" else None]
    )


def settings(plan: Plan) -> Iterator[Case]:
    case = plan.case
    yield from (in_dtype(case, dtype) for dtype in _alternatives(case.input.dtype))
    yield replace(case, input=replace(case.input, buffer=False))
    yield replace(case, dynamic=case.dynamic and False)


def _plainer_layouts(layout: Layout, rank: int) -> Iterator[Layout]:
    shape, strides, offset = layout
    dense, dims = dense_strides(shape), list(range(len(shape)))
    has = layout_features(layout, rank)
    yield contiguous(shape)
    yield from (Layout(shape, strides, n) for n in (0, 1) if n < offset)
    yield Layout(shape, dense, offset)
    if "non-contiguous" in has:
        yield Layout(shape, tuple(2 * stride for stride in dense))
    if "permuted" in has:
        moving = [dim for dim in dims if shape[dim] > 1]
        for a, b in zip(moving[-2::-1], moving[::-1]):
            swap = [{a: b, b: a}.get(dim, dim) for dim in dims]
            if "channels-last" not in layout_features(
                Layout(shape, dense_strides(shape, swap)), rank
            ):
                yield Layout(shape, dense_strides(shape, swap))
                break
        order = (
            channels_last_order(len(shape), len(shape) - rank - 1)
            if "channels-last" in has
            else layout.dim_order()
        )
        yield Layout(shape, dense_strides(shape, order))


def layouts(plan: Plan) -> Iterator[Case]:
    case, rank = plan.case, max(operator.input_axes for operator in plan.operators)
    yield case.map_tensors(_plain)
    for slot, tensor in enumerate(plan.tensors):
        for layout in _plainer_layouts(tensor.layout, rank) if not tensor.layout.is_plain else ():
            yield case.with_tensors(
                [*plan.tensors[:slot], tensor.laid_out(layout), *plan.tensors[slot + 1 :]]
            )


MOVES: tuple[Move, ...] = (
    circumstance_moves.fewer_circumstances,
    circumstance_moves.earlier_call_alone,
    step_moves.fewer_steps,
    step_moves.fewer_names,
    input_moves.separate_inputs,
    leaps,
    plainer_mismatches,
    operator_moves.siblings,
    transforms,
    other_culprits,
    settings,
    layouts,
    window_moves.planes,
    window_moves.later_planes,
    argument_moves.plainer_arguments,
    window_moves.single_axis,
    window_moves.plainer_windows,
    window_moves.smaller_windows,
    window_moves.gathered,
    operator_moves.general_forms,
    argument_moves.input_shape,
    input_moves.smaller_together,
    input_moves.smaller_inputs,
    circumstance_moves.plainer_changes,
    argument_moves.smaller_arguments,
    value_moves.plainer_values,
    value_moves.filled,
    operator_moves.adjoints,  # last, when nothing is left that could set off another fault
)
# The moves that lead to the operator at fault. They leave its arguments and values as they are.
ISOLATING: tuple[Move, ...] = (
    circumstance_moves.fewer_circumstances,
    circumstance_moves.earlier_call_alone,
    step_moves.fewer_steps,
    step_moves.fewer_names,
    operator_moves.plainer_families,
    operator_moves.adjoints,
    operator_moves.general_forms,
    other_culprits,
)
# The moves that leave the sizes alone, as far as they can: another fault may need those.
GENTLE: tuple[Callable[[Plan], Iterator[Case]], ...] = (
    circumstance_moves.fewer_circumstances,
    input_moves.separate_inputs,
    argument_moves.plainer_arguments,
    window_moves.plainer_windows,
    transforms,
    settings,
    layouts,
    step_moves.fewer_steps,
    window_moves.planes,
    argument_moves.smaller_arguments,
    argument_moves.input_shape,
)
