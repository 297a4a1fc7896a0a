"""Transforms: the operands that each adds, and the variants that a bare name stands for.

Every transformed function takes all of the case's tensors and returns one. A transform's operands
are the inputs that its `wrt` names, followed by the tensors that the transforms inside it have
added. `backward` and `vjp` add a cotangent and return the gradient of their input; those of several
inputs come from one call, and are flattened and joined. `jvp` adds a tangent for each of its
operands. `grad` differentiates the sum.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from math import prod

import numpy as np

from poolfuzz.cases.model import limits
from poolfuzz.cases.model.case import INPUT, Case, Tensor, Transform
from poolfuzz.cases.model.dtypes import DTYPES, Array, Dtype
from poolfuzz.cases.model.errors import BadInput, Undefined
from poolfuzz.cases.model.layout import Layout, Shape, contiguous, dense_strides
from poolfuzz.cases.model.values import batch_entry, stored
from poolfuzz.cases.operators.operands import abilities_for
from poolfuzz.cases.plans.dependence import dependences, differentiable, differentiated
from poolfuzz.cases.plans.trace import Trace, trace

TRANSFORMS = ("backward", "grad", "vjp", "jvp", "vmap", "jacrev", "jacfwd")
TAKES_COTANGENT = ("backward", "vjp")
FORWARD_MODE = ("jvp", "jacfwd")
JACOBIANS = ("jacrev", "jacfwd")
MOST_VARIANTS = 64


def derivative_order(case: Case) -> int:
    """Returns how many times the case's transforms differentiate it."""
    return sum(transform.name != "vmap" for transform in case.transforms)


def transformed_inputs(case: Case) -> list[str]:
    """Returns the names of the first input, and of the further ones that a transform acts on."""
    named = (name for transform in case.transforms for name in transform.wrt)
    return list(dict.fromkeys([INPUT, *named]))


@dataclass(frozen=True)
class Operand:
    """A tensor as the program receives it: a case's tensor, batched by each vmap around it."""

    layout: Layout
    batches: tuple[tuple[int, int], ...] = ()  # the dimension and size of each, innermost first

    def batched(self, dim: int, size: int) -> "Operand":
        """Returns the operand with a batch dimension of `size` inserted at `dim`."""
        shape, strides, offset = self.layout
        dim %= len(shape) + 1
        grown = (*shape[:dim], size, *shape[dim:])
        if self.layout.is_plain:  # as torch.stack would give it
            layout = contiguous(grown)
        else:
            # Each entry keeps its strides, and starts at a multiple of the largest one.
            outer = max((s for n, s in zip(shape, strides) if n > 1), default=1) or 1
            apart = -(-self.layout.span // outer) * outer
            layout = Layout(grown, (*strides[:dim], apart, *strides[dim:]), offset)
        return Operand(layout, (*self.batches, (dim, size)))

    def storage(self, array: Array, dtype: Dtype) -> Array:
        """Returns its flat storage, with `array` as the first of batch entries that all differ."""
        entries = 1
        for dim, size in self.batches:
            array = np.stack([batch_entry(array, n * entries, dtype) for n in range(size)], dim)
            entries *= size
        return stored(array, self.layout, dtype)


@dataclass(frozen=True)
class FunctionType:
    """The operands and result shape of the steps under the transforms applied so far."""

    inputs: Mapping[str, Operand]
    added: tuple[Operand, ...]  # the tangents and cotangents, from the innermost outwards
    result: Shape
    passes: int = 1  # how often the reference runs the steps for it
    wrt: tuple[str, ...] = (INPUT,)  # of the transform that is about to be applied

    @property
    def operands(self) -> tuple[Operand, ...]:
        """The operands of the transform that is about to be applied."""
        return (*(self.inputs[name] for name in self.wrt), *self.added)

    def needs(self, name: str) -> list[Shape]:
        """Returns the shapes of the operands that the transform `name` adds to this function."""
        if name == "jvp":
            return [operand.layout.shape for operand in self.operands]
        return [self.result] if name in TAKES_COTANGENT else []

    def after(self, transform: Transform) -> "FunctionType":
        """Returns the signature with one more pinned transform around the function.

        Its `wrt` must be this one's. Raises BadInput if its operands or `in_dims` do not fit, and
        Undefined if its result is open.
        """
        name, given = transform.name, transform.operands or ()
        if name == "vmap":
            return self._batched(transform)
        if [tensor.shape for tensor in given] != self.needs(name):
            wanted = " and ".join(str(list(shape)) for shape in self.needs(name))
            raise BadInput(f"{name} needs operands of shape {wanted}")
        if name in FORWARD_MODE:
            moved = self.operands if name == "jvp" else self.operands[:1]
            if any(operand.layout.shares_memory for operand in moved):
                raise Undefined("elements that share memory cannot have tangents of their own")
        outer = replace(self, added=(*self.added, *(Operand(tensor.layout) for tensor in given)))
        if name == "jvp":
            return outer
        primal, *further = (self.inputs[each].layout for each in self.wrt)
        if name not in JACOBIANS:
            joined = (primal.size + sum(layout.size for layout in further),)
            return replace(outer, result=joined if further else primal.shape)
        if further:
            raise BadInput(f"wrt: {name} takes one input")
        if not primal.size * prod(self.result):
            raise Undefined("a Jacobian is empty")
        passes = prod(self.result) if name == "jacrev" else primal.size
        return replace(outer, result=self.result + primal.shape, passes=self.passes * passes)

    def _batched(self, vmap: Transform) -> "FunctionType":
        dims = vmap.in_dims or ()
        if len(dims) != len(self.operands) or all(dim is None for dim in dims):
            raise BadInput(f"in_dims needs {len(self.operands)} entries, and not only null")
        operands = []
        for operand, dim in zip(self.operands, dims):
            rank = len(operand.layout.shape)
            if dim is not None and not -rank - 1 <= dim <= rank:
                raise BadInput(f"in_dims: {dim} is out of range for an operand of rank {rank}")
            operands.append(operand if dim is None else operand.batched(dim, vmap.size))
        inputs = {**self.inputs, **dict(zip(self.wrt, operands))}
        added = tuple(operands[len(self.wrt) :])
        return FunctionType(inputs, added, (vmap.size, *self.result), self.passes * vmap.size)


def _stays_inside(view: Layout, source: Layout) -> bool:
    return not source.shares_memory and bool(np.isin(view.positions(), source.positions()).all())


def _check_inputs(case: Case, traced: Trace) -> None:
    """Raises Undefined unless each transform can act on the inputs that it names."""
    _, *further = transformed_inputs(case)
    for name in further:
        if name not in case.inputs or case.inputs[name].dtype != case.input.dtype:
            raise Undefined(f"a transform acts on {name}, which is no input of the first's dtype")
    wrt = differentiated(case)
    for stage in traced.stages:
        for parameter, name in stage.step.references.items():
            if parameter in differentiable(stage.operator):
                continue
            is_computed = name not in case.inputs and DTYPES[stage.args[parameter].dtype].is_float
            if name in further or (wrt and is_computed):
                raise Undefined(f"{parameter} must be a constant under these transforms")
    # Autograd raises for such an input, torch.func gives zeros, and a compiler may do either.
    if wrt and (unused := wrt - dependences(case, traced.stages)[-1].result):
        raise Undefined(f"the result does not depend on {min(unused)}")


def _innermost(case: Case, traced: Trace) -> FunctionType:
    """Returns the signature of the steps alone. Raises Undefined if they cannot be transformed."""
    result = traced.stages[-1].result
    if traced.writes:
        raise Undefined("a write under a transform would change a leaf")
    if case.results or any(tensor.is_shared for tensor in case.inputs.values()):
        raise Undefined("a transformed function has one result, and operands of their own")
    flows = (result, *(stage.source for stage in traced.stages))
    if derivative_order(case) and not all(DTYPES[flow.dtype].is_float for flow in flows):
        raise Undefined("integers have no derivative")
    _check_inputs(case, traced)
    inputs = case.named_inputs
    are_plain = all(inputs[name].layout.is_plain for name in transformed_inputs(case))
    is_batched = any(t.name in ("vmap", *JACOBIANS) for t in case.transforms)
    for stage in traced.stages:
        if is_batched and not stage.operator.is_batchable(stage.args):
            raise Undefined(f"such a call of {stage.step.op} is not batched")
        if not stage.operator.is_transformable or abilities_for(stage.step):
            raise Undefined(f"such a call of {stage.step.op} is not transformed")
        if stage.operator.reads_storage and not (
            are_plain and _stays_inside(stage.result.layout, stage.source.layout)
        ):
            raise Undefined(f"{stage.step.op} reads outside the elements that have a gradient")
    operands = {name: Operand(tensor.layout) for name, tensor in inputs.items()}
    return FunctionType(operands, (), result.shape)


def function_type(case: Case, traced: Trace) -> FunctionType:
    """Returns the signature of a valid case that has transforms, all of them pinned."""
    current = _innermost(case, traced)
    for position, transform in reversed(list(enumerate(case.transforms))):
        current = _checked(current, transform, position, traced)
    return current


def _checked(
    inner: FunctionType, transform: Transform, position: int, traced: Trace
) -> FunctionType:
    """Returns `inner.after(transform)`. Raises BadInput, naming `position`, past a limit."""
    try:
        outer = replace(inner, wrt=transform.wrt).after(transform)
        for tensor in transform.operands or ():
            limits.within(len(tensor.shape), limits.RANK, "an operand's rank")
        limits.within(outer.passes, limits.JACOBIAN_PASSES, "the number of rows and batch entries")
        work = outer.passes * sum(s.work + s.source.layout.size for s in traced.stages)
        limits.within(work, limits.WINDOW_WORK, "the window work")
        limits.within(prod(outer.result), limits.ELEMENTS, "the number of result elements")
        spans = [operand.layout.span for operand in (*outer.inputs.values(), *outer.added)]
        limits.within(max(spans), limits.STORAGE, "the storage")
    except BadInput as error:
        raise BadInput(f"transforms[{position}]: {error}") from None
    return outer


Chooser = Callable[[Transform, FunctionType], list[Transform]]


def pinned(case: Case, choose: Chooser) -> Iterator[Case]:
    """Yields the case with its transforms pinned in every way that `choose` offers.

    `choose` gets each transform, from the innermost outwards, with the signature of the function
    inside it, and returns its pinned forms. An invalid case is yielded once, without transforms.
    """
    if not case.transforms:
        yield case
        return
    traced = trace(case)
    if traced.invalid:  # nothing is left to transform
        yield replace(case, transforms=())
        return

    def extend(inner: FunctionType, done: tuple[Transform, ...]) -> Iterator[Case]:
        position = len(case.transforms) - len(done) - 1
        if position < 0:
            yield replace(case, transforms=done)
            return
        transform = case.transforms[position]
        for choice in choose(transform, replace(inner, wrt=transform.wrt)):
            yield from extend(_checked(inner, choice, position, traced), (choice, *done))

    yield from extend(_innermost(case, traced), ())


def variants(case: Case) -> list[Case]:
    """Returns the pinned cases that a case stands for, plainest first.

    A bare `vjp`, for example, stands for a cotangent of ones, one with the default values, and a
    column-major one. Of more than `MOST_VARIANTS` combinations, evenly spaced ones are kept.
    """

    def choose(transform: Transform, inner: FunctionType) -> list[Transform]:
        if transform.operands is not None or transform.in_dims is not None:
            return [transform]
        if transform.name == "vmap":
            return [replace(transform, in_dims=dims) for dims in _batchings(len(inner.operands))]
        plain = tuple(Tensor(shape, case.input.dtype) for shape in inner.needs(transform.name))
        if not plain:
            return [transform]
        ones = tuple(replace(tensor, values=np.array(1.0)) for tensor in plain)
        flipped = tuple(_column_major(tensor) for tensor in plain)
        options = [ones, plain]
        if not all(tensor.layout.is_contiguous for tensor in flipped):
            options.append(flipped)
        return [replace(transform, operands=operands) for operands in options]

    cases = list(islice(pinned(case, choose), MOST_VARIANTS**2))
    count = min(len(cases), MOST_VARIANTS)
    return [cases[i * len(cases) // count] for i in range(count)]


def _column_major(tensor: Tensor) -> Tensor:
    strides = dense_strides(tensor.shape, reversed(range(len(tensor.shape))))
    return tensor.laid_out(Layout(tensor.shape, strides))


def _batchings(count: int) -> list[tuple[int | None, ...]]:
    """Returns the `in_dims` that a bare vmap over `count` operands stands for."""
    if count == 1:
        return [(0,), (-1,)]
    firsts_and_rests = [(0, 0), (-1, -1), (None, 0), (None, -1), (0, None)]
    return [(first, *[rest] * (count - 1)) for first, rest in firsts_and_rests]
