"""After one part of a case has changed, makes the rest fit again, keeping what it can."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from poolfuzz.cases.model.case import Case, Step, Tensor, Transform
from poolfuzz.cases.model.errors import Invalid, Undefined
from poolfuzz.cases.model.graph import check_names, rerooted, tidied, without_lost_results
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.model.resize import resized, retyped
from poolfuzz.cases.operators.operator import OUT
from poolfuzz.cases.operators.parameters import REQUIRED, TensorParameter
from poolfuzz.cases.plans.build import with_operands
from poolfuzz.cases.plans.trace import Scope, apply, entering
from poolfuzz.cases.plans.transforms import Signature, pinned
from poolfuzz.cases.table import OPERATORS


def _refit_step(step: Step, scope: Scope, free: Collection[str]) -> tuple[Step, dict[str, Shape]]:
    """The step, and the shapes that it wants for those `free` inputs that are its arguments."""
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
    """The further inputs that are one step's argument and nothing else, so their shape is open."""
    uses = Counter(name for step in case.steps for name in step.uses)
    return {name for name in case.inputs if uses[name] == 1} - {step.on for step in case.steps}


def _complete(step: Step) -> Step:
    """The step with just the arguments that its operator takes, after a change of operator."""
    defaults = OPERATORS[step.op].defaults
    if any(default is REQUIRED and name not in step.args for name, default in defaults.items()):
        raise Undefined("an argument is missing")
    return replace(step, args={name: step.args[name] for name in defaults if name in step.args})


def refit(case: Case, *, keep_operands: bool = False) -> Case:
    """Raises Undefined or BadInput if nothing fits. A step that is invalid is left as it is."""
    if not case.is_chain:
        case = rerooted(without_lost_results(case))
        check_names(case)
    free = _free_inputs(case)
    scope, steps, dtype = Scope(case, entering(case.input)), list(case.steps), case.input.dtype
    for position, step in enumerate(steps):
        try:
            steps[position], shapes = (
                (step, {}) if keep_operands else _refit_step(step, scope, free)
            )
            for name, shape in shapes.items():
                case = case.with_inputs({name: resized(case.inputs[name], shape)})
                scope.named[name] = entering(case.inputs[name], home=scope.named[name].home)
            steps[position] = _complete(steps[position])
            scope.advance(steps[position])
        except Invalid:
            until_invalid = (*steps[:position], _complete(steps[position]))
            return tidied(replace(case, steps=until_invalid, transforms=(), results=()))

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

    return next(pinned(tidied(replace(case, steps=tuple(steps))), choose))
