"""Builds steps and cases that fit together, for the strategies, the minimizer and probes."""

from dataclasses import replace

from poolfuzz.cases.model.case import Case, Step, Tensor, Transform
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.model.resize import retyped
from poolfuzz.cases.operators.operands import is_number
from poolfuzz.cases.operators.operator import Operator, Stage
from poolfuzz.cases.operators.parameters import Args, TensorParameter
from poolfuzz.cases.plans.transforms import variants
from poolfuzz.cases.table import OPERATORS


def with_operands(operator: Operator, args: Args, shape: Shape, dtype: str) -> Step:
    """Returns a step with `args`, and new tensor arguments that suit an input of `shape`.

    A number that `args` gives in place of a tensor is kept, and an optional tensor is made only if
    `args` has one. Raises Invalid if the other arguments allow no shape.
    """
    args = dict(args)
    for name, parameter in operator.parameters.items():
        is_wanted = parameter.is_required or args.get(name) is not None
        if isinstance(parameter, TensorParameter) and is_wanted and not is_number(args.get(name)):
            known = {**operator.defaults, **args}
            fitting = parameter.shape(shape, operator.rank, known)
            args[name] = Tensor(fitting, parameter.dtype or dtype)
    args |= operator.repeated_args({**operator.defaults, **args})
    return Step(operator.name, {name: args[name] for name in operator.parameters if name in args})


def plainest(op: str, dtype: str = "float32", transforms: tuple[str, ...] = ()) -> Case:
    """Returns an operator's plainest case: contiguous, batched, with full tuples and defaults."""
    operator = OPERATORS[op]
    return _alone(operator, operator.plain, operator.plain_shape, dtype, transforms)


def plainest_like(stage: Stage, transforms: tuple[str, ...] = ()) -> Case:
    """Returns the plainest case that reaches the same kernel as a stage, in the stage's dtype."""
    operator = stage.operator
    args, shape = operator.plain, operator.plain_shape
    if operator.plain_like:
        args, shape = operator.plain_like(stage)
    return _alone(operator, args, shape, stage.source.dtype, transforms)


def _alone(
    operator: Operator, args: Args, shape: Shape, dtype: str, transforms: tuple[str, ...]
) -> Case:
    case = Case(Tensor(shape, dtype), (with_operands(operator, args, shape, dtype),))
    return variants(replace(case, transforms=tuple(map(Transform, transforms))))[0]


def in_dtype(case: Case, dtype: str) -> Case:
    """Returns the case in `dtype`. Tensors with a dtype of their own, such as indices, keep it."""
    fixed = [
        step.args.get(name)
        for step in case.steps
        for name, parameter in OPERATORS[step.op].parameters.items()
        if isinstance(parameter, TensorParameter) and parameter.dtype
    ]
    fixed += [tensor for tensor in case.inputs.values() if tensor.dtype != case.input.dtype]
    return case.map_tensors(lambda tensor: tensor if tensor in fixed else retyped(tensor, dtype))
