"""After one part of a case has changed, makes the rest fit again, keeping what it can."""

from dataclasses import replace

from poolfuzz.cases.build import with_operands
from poolfuzz.cases.errors import Invalid, Undefined
from poolfuzz.cases.graph import check_names, tidied
from poolfuzz.cases.model import Case, Step, Tensor, Transform
from poolfuzz.cases.operators import OPERATORS
from poolfuzz.cases.parameters import REQUIRED, TensorParameter
from poolfuzz.cases.resize import resized, retyped
from poolfuzz.cases.trace import Scope, entering
from poolfuzz.cases.transforms import Signature, pinned


def _refit_step(step: Step, scope: Scope) -> Step:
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
    return replace(step, args=args | step.references)


def _complete(step: Step) -> Step:
    """The step with just the arguments that its operator takes, after a change of operator."""
    defaults = OPERATORS[step.op].defaults
    if any(default is REQUIRED and name not in step.args for name, default in defaults.items()):
        raise Undefined("an argument is missing")
    return replace(step, args={name: step.args[name] for name in defaults if name in step.args})


def refit(case: Case, *, keep_operands: bool = False) -> Case:
    """Raises Undefined or BadInput if nothing fits. A step that is invalid is left as it is."""
    if not case.is_chain:
        check_names(case)
    scope, steps, dtype = Scope(case, entering(case.input)), list(case.steps), case.input.dtype
    for position, step in enumerate(steps):
        try:
            steps[position] = step if keep_operands else _refit_step(step, scope)
            steps[position] = _complete(steps[position])
            scope.advance(steps[position])
        except Invalid:
            until_invalid = (*steps[:position], _complete(steps[position]))
            return tidied(replace(case, steps=until_invalid, transforms=()))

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
