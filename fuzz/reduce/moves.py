"""The lists of moves, and the moves that change a case as a whole. See `move.py` for the rules."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

from poolfuzz.cases.families.slices import IDENTITY
from poolfuzz.cases.families.strides import EXPAND_NOTHING
from poolfuzz.cases.features.extract import NEUTRAL, layout_features, program_features
from poolfuzz.cases.model.case import Case, Tensor, Transform
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.model.errors import Undefined
from poolfuzz.cases.model.layout import Layout, channels_last_dim_order, contiguous, dense_strides
from poolfuzz.cases.operators.pools import MISMATCHED
from poolfuzz.cases.plans.build import in_dtype, plainest
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.fuzz.reduce import (
    argument_moves,
    circumstance_moves,
    input_moves,
    layer_moves,
    operator_moves,
    step_moves,
    value_moves,
    window_moves,
)
from poolfuzz.fuzz.reduce.move import Candidate, Move

# The chains of transforms that may show the same fault as each transform does.
_PLAINER_TRANSFORMS = {
    "jacrev": [["vjp"], ["vmap", "vjp"], ["vmap"]],
    "jacfwd": [["jvp"], ["vmap", "jvp"], ["vmap"]],
    "jvp": [["vjp"]],
    "grad": [["vjp"]],
    "vjp": [["backward"]],
}


def _breaks_by_mismatch(plan: Plan) -> bool:
    """Whether the rule that is broken is one on a tensor argument's shape. Those all end alike."""
    return (plan.trace.invalid or "").endswith(MISMATCHED.split()[-1])


def has_mismatched_operand(plan: Plan) -> bool:
    """Whether an operand has the wrong shape. That may be the fault, so refitting must keep it."""
    return _breaks_by_mismatch(plan) or any(stage.resizes for stage in plan.stages)


def _plain(tensor: Tensor) -> Tensor:
    return replace(tensor, strides=None, offset=0, buffer=False)


def several_at_once(plan: Plan) -> Iterator[Case]:
    """Makes several simplifications in one attempt. When one holds, it saves many compilations."""
    case = plan.case
    names = tuple(transform.name for transform in case.transforms)
    is_large = case.input.layout.size > 2 * 4 ** max(plan.operators[0].rank, 1)
    if len(case.steps) == 1 and is_large:
        with suppress(Undefined):
            plain = plainest(case.steps[0].op, transforms=names)
            yield replace(plain, dynamic=case.dynamic, modes=case.modes, earlier=case.earlier)
    usual = in_dtype(case, "float32").map_tensors(_plain)
    yield usual.without_values()
    yield usual


def plainer_mismatches(plan: Plan) -> Iterator[Case]:
    """Proposes the plainest call with one operand whose shape is off by one.

    It is for a case that is invalid through a mismatched operand. Small changes cannot get there,
    since each would shrink one tensor and leave the other.
    """
    case = plan.case
    if not _breaks_by_mismatch(plan):
        return
    plain = replace(plainest(case.steps[len(plan.stages)].op), dynamic=case.dynamic)
    broken = ("invalid", f"invalid: {plan.trace.invalid}")
    inevitable = {*program_features(Plan(plain)), *NEUTRAL, *broken}
    if program_features(plan) <= inevitable and case.input.layout.size <= plain.input.layout.size:
        return
    step = plain.steps[0]
    for name, tensor in step.args.items():
        for dim, size in enumerate(tensor.shape) if isinstance(tensor, Tensor) else ():
            for new in (size + 1, size - 1):
                shape = (*tensor.shape[:dim], new, *tensor.shape[dim + 1 :])
                yield plain.with_step(0, step.with_args(**{name: replace(tensor, shape=shape)}))


def stand_in_steps(plan: Plan) -> Iterator[Case | Candidate]:
    """Replaces the steps with trivial ones, in case they are not at fault.

    The fault may be a transform's, which shows on any step, or that of a write to an expanded
    input.
    """
    case = plan.case
    if case.transforms and [step.op for step in case.steps] != [IDENTITY.op]:
        vector = Tensor((2,), case.input.dtype)
        yield Candidate(replace(case, input=vector, steps=(IDENTITY,)), same_check=True)
    writes = [stage.step for stage in plan.stages if stage.operator.is_write]
    if writes and case.input.layout.is_expanded:
        values = case.input.array().ravel()  # the fault may be in how one of them is rounded
        flat = Tensor(values.shape, case.input.dtype, values=values)
        yield replace(case, input=flat, steps=(EXPAND_NOTHING, replace(writes[0], on=None)))


def transforms(plan: Plan) -> Iterator[Case]:
    """Drops a transform, swaps it for a plainer one, or simplifies the batching of a `vmap`."""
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
            options = [(0,) * len(dims), tuple(None if dim is None else 0 for dim in dims)]
            options += [(*dims[:at], 0, *dims[at + 1 :]) for at in range(len(dims))]
            yield from (swapped(position, replace(transform, in_dims=o)) for o in options)
            yield swapped(position, replace(transform, size=2))


def _plainer_dtypes(dtype: str) -> list[str]:
    """Returns the dtypes that are plainer than this one, the plainest first."""
    if dtype == "float64":
        return ["float32"]
    ladder = ["float32", "int64", "int32", "int8"]
    if DTYPES[dtype].is_half:
        ladder = ["float32", "bfloat16"]
    return ladder[: ladder.index(dtype)] if dtype in ladder else ladder


def settings(plan: Plan) -> Iterator[Case]:
    """Proposes a plainer dtype, an input that is no buffer, and static shapes."""
    case = plan.case
    yield from (in_dtype(case, dtype) for dtype in _plainer_dtypes(case.input.dtype))
    yield replace(case, input=replace(case.input, buffer=False))
    yield replace(case, dynamic=None if case.dynamic is None else False)


def _plainer_layouts(layout: Layout, rank: int) -> Iterator[Layout]:
    """Yields the contiguous layout, and then layouts that keep one oddity of this one each."""
    shape, strides, offset = layout
    dense, dims = dense_strides(shape), list(range(len(shape)))
    oddities = layout_features(layout, rank)
    yield contiguous(shape)
    yield from (Layout(shape, strides, n) for n in (0, 1) if n < offset)
    yield Layout(shape, dense, offset)
    if "non-contiguous" in oddities:
        yield Layout(shape, tuple(2 * stride for stride in dense))
    if "permuted" not in oddities:
        return
    # The plainest permutation swaps two neighbours: the last two that do not make it channels-last.
    long_dims = [dim for dim in dims if shape[dim] > 1]
    for a, b in reversed(list(pairwise(long_dims))):
        swapped = Layout(shape, dense_strides(shape, [{a: b, b: a}.get(dim, dim) for dim in dims]))
        if "channels-last" not in layout_features(swapped, rank):
            yield swapped
            break
    dim_order = layout.dim_order()
    if "channels-last" in oddities:
        dim_order = channels_last_dim_order(len(shape), len(shape) - rank - 1)
    yield Layout(shape, dense_strides(shape, dim_order))


def layouts(plan: Plan) -> Iterator[Case]:
    """Makes all tensors contiguous, or else gives one of them a plainer layout."""
    case, rank = plan.case, max(operator.input_axes for operator in plan.operators)
    yield case.map_tensors(_plain)
    for slot, tensor in enumerate(plan.tensors):
        if not tensor.layout.is_plain:
            before, after = plan.tensors[:slot], plan.tensors[slot + 1 :]
            for layout in _plainer_layouts(tensor.layout, rank):
                yield case.with_tensors([*before, tensor.laid_out(layout), *after])


# The sequence matters: a bold move that holds saves the attempts of many small ones.
MOVES: tuple[Move, ...] = (
    circumstance_moves.fewer_circumstances,
    circumstance_moves.earlier_call_alone,
    step_moves.fewer_steps,
    step_moves.fewer_names,
    input_moves.separate_inputs,
    several_at_once,
    plainer_mismatches,
    operator_moves.siblings,
    transforms,
    stand_in_steps,
    settings,
    layouts,
    layer_moves.fewer_channels,
    window_moves.planes,
    window_moves.later_planes,
    argument_moves.plainer_arguments,
    window_moves.single_axis,
    window_moves.plainer_windows,
    window_moves.smaller_windows,
    window_moves.gathered_elements,
    operator_moves.general_forms,
    argument_moves.input_shape,
    input_moves.smaller_across_tensors,
    input_moves.smaller_inputs,
    circumstance_moves.plainer_changes,
    argument_moves.smaller_arguments,
    value_moves.plainer_values,
    value_moves.plainer_backgrounds,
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
    stand_in_steps,
)
# The moves for `cures`. Those that change sizes come last, since another fault may need the sizes.
GENTLE: tuple[Callable[[Plan], Iterator[Case]], ...] = (
    circumstance_moves.fewer_circumstances,
    input_moves.separate_inputs,
    argument_moves.plainer_arguments,
    window_moves.plainer_windows,
    transforms,
    settings,
    layouts,
    step_moves.fewer_steps,
    layer_moves.fewer_channels,
    window_moves.planes,
    argument_moves.smaller_arguments,
    argument_moves.input_shape,
)
