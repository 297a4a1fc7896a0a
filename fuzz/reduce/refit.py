"""After one part of a case has changed, makes the rest fit again, keeping what it can."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from poolfuzz.cases.build import with_operands
from poolfuzz.cases.dtypes import DTYPES
from poolfuzz.cases.errors import Invalid, Undefined
from poolfuzz.cases.layout import Layout, Shape, dense_strides
from poolfuzz.cases.model import Case, Step, Tensor, Transform
from poolfuzz.cases.operators import OPERATORS, REQUIRED
from poolfuzz.cases.pools import adaptive_pool
from poolfuzz.cases.trace import apply, entering
from poolfuzz.cases.transforms import Signature, pinned


def with_dim(tensor: Tensor, at: int) -> Tensor:
    """The tensor with a new dimension of size 1."""
    shape, strides, offset = tensor.layout
    stride = shape[at] * strides[at] if at < len(shape) else 1
    grown = (*shape[:at], 1, *shape[at:])
    strides = (
        dense_strides(grown) if tensor.strides is None else (*strides[:at], stride, *strides[at:])
    )
    return tensor.laid_out(Layout(grown, strides, offset))


def without_dim(tensor: Tensor, at: int) -> Tensor:
    """The tensor's first slice along a dimension."""
    shape = tensor.shape
    thin = resized(tensor, (*shape[:at], 1, *shape[at + 1 :]))
    strides = thin.layout.strides
    return thin.laid_out(
        Layout(shape[:at] + shape[at + 1 :], strides[:at] + strides[at + 1 :], thin.offset)
    )


def resized(tensor: Tensor, shape: Shape) -> Tensor:
    """The tensor in another shape: its values cropped, its layout of the same kind."""
    if shape == tensor.shape:
        return tensor
    if len(shape) != len(tensor.shape):
        # The dimension that came or went is the first from the end at which the shapes part.
        short, long = sorted((shape, tensor.shape), key=len)
        at = next(
            (d + 1 for d in reversed(range(len(short))) if short[d] != long[d - len(short)]), 0
        )
        at += len(long) - len(short) - 1
        changed = (
            with_dim(tensor, min(at, len(short))) if shape is long else without_dim(tensor, at)
        )
        return resized(changed, shape)
    old, values = tensor.layout, tensor.values
    shrinks = all(new <= size for new, size in zip(shape, old.shape))
    if values is not None and values.ndim:
        taken = [np.arange(new) % max(size, 1) for new, size in zip(shape, old.shape)]
        values = values.reshape(old.shape)[np.ix_(*taken)] if old.size else None
    # Of two dimensions with one stride, the one of size 1 is the inner one.
    order = sorted(range(len(shape)), key=lambda dim: (-old.strides[dim], -old.shape[dim]))
    if tensor.strides is None:
        strides = dense_strides(shape)
    elif old.strides == dense_strides(old.shape, order):
        strides = dense_strides(shape, order)
    elif shrinks:
        strides = old.strides
    else:
        spaced = dense_strides(shape, order)
        strides = tuple(2 * new * bool(stride) for new, stride in zip(spaced, old.strides))
    return replace(tensor.laid_out(Layout(shape, strides, old.offset)), values=values)


def retyped(tensor: Tensor, dtype: str) -> Tensor:
    if tensor.dtype == dtype:
        return tensor
    values, old, new = tensor.values, DTYPES[tensor.dtype], DTYPES[dtype]
    if values is not None:
        wide = values.astype(np.float64)
        # An extreme of one dtype becomes the extreme of the other.
        wide = np.where(np.abs(wide) >= old.highest, np.copysign(np.inf, wide), wide)
        wide = np.where(np.isfinite(values), np.clip(wide, new.lowest, new.highest), wide)
        values = new.round(wide if new.is_float else np.nan_to_num(wide, posinf=1, neginf=0))
    return replace(tensor, dtype=dtype, values=values)


def in_dtype(case: Case, dtype: str) -> Case:
    indices = [step.args.get("indices") for step in case.steps]
    return case.map_tensors(lambda t: t if any(t is i for i in indices) else retyped(t, dtype))


def full_arguments(step: Step) -> dict[str, Any]:
    """With the output size that an adaptive backward call leaves to grad_output's shape."""
    operator, args = OPERATORS[step.op], dict(step.args)
    if operator.role == "backward" and operator.rule is adaptive_pool:
        args.setdefault("output_size", args["grad_output"].shape[-operator.rank :])
    return args


def _operands(step: Step, shape: Shape, dtype: str) -> Mapping[str, Any]:
    return with_operands(OPERATORS[step.op], full_arguments(step), shape, dtype).args


def _refit_step(step: Step, shape: Shape, dtype: str) -> Step:
    if not OPERATORS[step.op].rank:
        return step
    args = dict(_operands(step, shape, dtype))
    for name, wanted in args.items():
        if isinstance(wanted, Tensor) and (old := step.args.get(name)):
            if name != "grad_output" and old.shape != wanted.shape:
                old = replace(old, values=None)  # cropped indices would point elsewhere
            args[name] = resized(retyped(old, wanted.dtype), wanted.shape)
    return replace(step, args=args)


def _complete(step: Step) -> Step:
    """The step with just the arguments that its operator takes, after a change of operator."""
    defaults = OPERATORS[step.op].defaults
    if any(default is REQUIRED and name not in step.args for name, default in defaults.items()):
        raise Undefined("an argument is missing")
    return replace(step, args={name: step.args[name] for name in defaults if name in step.args})


def refit(case: Case, *, keep_operands: bool = False) -> Case:
    """Raises Undefined or BadInput if nothing fits. A step that is invalid is left as it is."""
    flow, steps, dtype = entering(case.input), list(case.steps), case.input.dtype
    for position, step in enumerate(steps):
        try:
            steps[position] = step if keep_operands else _refit_step(step, flow.shape, flow.dtype)
            steps[position] = _complete(steps[position])
            flow = apply(steps[position], flow).result
        except Invalid:
            return replace(
                case, steps=(*steps[:position], _complete(steps[position])), transforms=()
            )

    def choose(transform: Transform, inner: Signature) -> list[Transform]:
        count = len(inner.operands)
        if transform.name == "vmap":
            dims = (*(transform.in_dims or ()), *[0] * count)[:count]
            ranks = [len(operand.layout.shape) for operand in inner.operands]
            dims = tuple(d if d is None else max(-n - 1, min(d, n)) for d, n in zip(dims, ranks))
            return [replace(transform, in_dims=dims if set(dims) != {None} else (0,) * count)]
        shapes = inner.needs(transform.name)
        old = (*(transform.operands or ()), *map(Tensor, shapes[len(transform.operands or ()) :]))
        fitted = tuple(resized(retyped(t, dtype), shape) for t, shape in zip(old, shapes))
        return [replace(transform, operands=fitted or None)]

    return next(pinned(replace(case, steps=tuple(steps)), choose))
