"""Builds steps and cases that fit together, for the strategies, the minimizer and probes."""

from dataclasses import replace

from poolfuzz.cases.model.case import Case, Step, Tensor, Transform
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.model.resize import retyped
from poolfuzz.cases.operators.operands import is_number
from poolfuzz.cases.operators.operator import Operator
from poolfuzz.cases.operators.parameters import Args, TensorParameter
from poolfuzz.cases.plans.transforms import variants
from poolfuzz.cases.table import OPERATORS


def with_operands(operator: Operator, args: Args, shape: Shape, dtype: str) -> Step:
    """The step with tensor arguments that suit an input of `shape`. May raise Invalid."""
    args = dict(args)
    for name, parameter in operator.parameters.items():
        if isinstance(parameter, TensorParameter) and not is_number(args.get(name)):
            known = {**operator.defaults, **args}
            args[name] = Tensor(
                parameter.shape(shape, operator.rank, known), parameter.dtype or dtype
            )
    return Step(operator.name, {name: args[name] for name in operator.parameters if name in args})


def plainest(op: str, dtype: str = "float32", transforms: tuple[str, ...] = ()) -> Case:
    """An operator's plainest case: contiguous, batched, with full tuples and default arguments."""
    operator = OPERATORS[op]
    step = with_operands(operator, operator.plain, operator.plain_shape, dtype)
    case = Case(Tensor(operator.plain_shape, dtype), (step,))
    return variants(replace(case, transforms=tuple(map(Transform, transforms))))[0]


def in_dtype(case: Case, dtype: str) -> Case:
    """Tensors with a dtype of their own, such as indices, keep it."""
    fixed = [
        step.args.get(name)
        for step in case.steps
        for name, parameter in OPERATORS[step.op].parameters.items()
        if isinstance(parameter, TensorParameter) and parameter.dtype
    ]
    fixed += [tensor for tensor in case.inputs.values() if tensor.dtype != case.input.dtype]
    return case.map_tensors(lambda tensor: tensor if tensor in fixed else retyped(tensor, dtype))
