"""After one part of a case has changed, makes the rest fit again, keeping what it can."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from itertools import chain, repeat

from poolfuzz.cases.model.case import Case, Step, Tensor, Transform
from poolfuzz.cases.model.errors import Invalid, Undefined
from poolfuzz.cases.model.graph import check_names, rerooted, tidied, without_lost_results
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.model.resize import resized, retyped
from poolfuzz.cases.operators.operator import OUT
from poolfuzz.cases.operators.parameters import REQUIRED, TensorParameter
from poolfuzz.cases.plans.build import with_operands
from poolfuzz.cases.plans.trace import Scope, apply, input_flow
from poolfuzz.cases.plans.transforms import FunctionType, pinned
from poolfuzz.cases.table import OPERATORS


def _refit_step(step: Step, scope: Scope, free: Collection[str]) -> tuple[Step, dict[str, Shape]]:
    """Returns the step with its tensor arguments fitted to its source.

    Also returns the shape that it needs for each of the `free` inputs that it takes as an argument.
    """
    operator, source = OPERATORS[step.op], scope.source(step)
    known = operator.full_arguments(step.with_args(**scope.operands(step)))
    args = dict(with_operands(operator, known, source.shape, source.dtype).args)
    for name, parameter in operator.parameters.items():
        old = step.args.get(name)
        if isinstance(parameter, TensorParameter) and isinstance(old, Tensor):
            wanted = args[name]
            if parameter.is_implied and old.shape != wanted.shape:
                old = replace(old, values=None)  # cropped indices would point elsewhere
            args[name] = resized(retyped(old, wanted.dtype), wanted.shape)
    named = {name: key for key, name in step.references.items() if name in free}
    shapes: dict[str, Shape] = {name: args[key].shape for name, key in named.items()}
    if OUT in named.values():
        operands = {key: value for key, value in args.items() if key != OUT}
        shapes[step.args[OUT]] = apply(Step(step.op, operands), source).results[0].shape
    return replace(step, args=args | step.references), shapes


def _free_inputs(case: Case) -> set[str]:
    """Returns the further inputs that are used only once, as an argument, and so may be resized."""
    uses = Counter(name for step in case.steps for name in step.uses)
    return {name for name in case.inputs if uses[name] == 1} - {step.on for step in case.steps}


def _complete(step: Step) -> Step:
    """Drops the arguments that the step's operator lacks. Raises Undefined if one is missing."""
    defaults = OPERATORS[step.op].defaults
    if any(default is REQUIRED and name not in step.args for name, default in defaults.items()):
        raise Undefined("an argument is missing")
    return replace(step, args={name: step.args[name] for name in defaults if name in step.args})


def refit(case: Case, *, keep_operands: bool = False) -> Case:
    """Returns the case with its tensor arguments and transforms fitted to its input and steps.

    If the input has shrunk, for example, `grad_output` and the cotangent are cropped to match.
    `keep_operands` leaves the steps' tensors alone, for a fault that needs them to mismatch.
    An invalid step stays invalid and becomes the last, and the transforms and `results` are
    dropped. Raises Undefined or BadInput if nothing fits.
    """
    if not case.is_chain:
        case = rerooted(without_lost_results(case))
        check_names(case)
    free = _free_inputs(case)
    scope = Scope(case, input_flow(case.input))
    steps: list[Step] = []
    for step in case.steps:
        try:
            if not keep_operands:
                step, shapes = _refit_step(step, scope, free)
                for name, shape in shapes.items():
                    case = case.with_inputs({name: resized(case.inputs[name], shape)})
                    scope.named[name] = input_flow(case.inputs[name], home=scope.named[name].home)
            step = _complete(step)
            scope.advance(step)
        except Invalid:
            return tidied(replace(case, steps=(*steps, _complete(step)), transforms=(), results=()))
        steps.append(step)
    case = tidied(replace(case, steps=tuple(steps)))
    return next(pinned(case, lambda old, inner: [_refit_transform(old, inner, case.input.dtype)]))


def _refit_transform(transform: Transform, inner: FunctionType, dtype: str) -> Transform:
    """Returns the transform pinned to fit the function `inner`, keeping what it has pinned."""
    if transform.name == "vmap":
        ranks = [len(operand.layout.shape) for operand in inner.operands]
        padded = chain(transform.in_dims or (), repeat(0))
        dims = tuple(d if d is None else max(-n - 1, min(d, n)) for d, n in zip(padded, ranks))
        return replace(transform, in_dims=dims if set(dims) != {None} else (0,) * len(ranks))
    shapes = inner.needs(transform.name)
    old = transform.operands or ()
    operands = (*old, *map(Tensor, shapes[len(old) :]))
    fitted = tuple(resized(retyped(t, dtype), shape) for t, shape in zip(operands, shapes))
    return replace(transform, operands=fitted or None)
