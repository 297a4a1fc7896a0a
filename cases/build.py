"""Builds steps and cases that fit together, for the strategies, the minimizer and probes."""

from dataclasses import replace
from typing import Any

from poolfuzz.cases.layout import Shape
from poolfuzz.cases.model import Case, Step, Tensor, Transform
from poolfuzz.cases.operators import OPERATORS, REQUIRED, Operator
from poolfuzz.cases.transforms import variants

# Any one of these will do as a sign of health, since each may itself be what is at fault.
HEALTH_CHECKS = ("square", "transpose", "max_pool2d", "avg_pool2d")
_PLAIN_VIEW_ARGUMENTS: dict[str, Any] = {
    **dict.fromkeys(("dim", "dim0", "start", "index", "dimension"), 0),
    **dict.fromkeys(("dim1", "length", "step", "split_size"), 1),
    **dict.fromkeys(("other", "value"), 2),
    "key": "1:",
    "dims": (1, 0),
    "shape": (2, 2),
    "size": (2, 2),
    "stride": (1, 2),
}


def with_operands(operator: Operator, args: dict[str, Any], shape: Shape, dtype: str) -> Step:
    """The step with tensor arguments that suit an input of `shape`. May raise Invalid."""
    rank, args = operator.rank, dict(args)
    result = shape
    if operator.role == "backward":
        assert operator.rule
        result = operator.rule(shape, rank, {**operator.defaults, **args}).shape
    planes = shape[:-rank] if len(shape) == rank + 2 else (1, *shape[:1])
    operands = {
        "grad_output": Tensor(result, dtype),
        "indices": Tensor(result, "int64"),
        "_random_samples": Tensor((*planes, rank), dtype),
    }
    args |= {name: t for name, t in operands.items() if operator.defaults.get(name) is REQUIRED}
    return Step(operator.name, {name: args[name] for name in operator.defaults if name in args})


def plainest(op: str, dtype: str = "float32", transforms: tuple[str, ...] = ()) -> Case:
    """An operator's plainest case: contiguous, batched, with full tuples and default arguments."""
    operator = OPERATORS[op]
    required = [name for name, default in operator.defaults.items() if default is REQUIRED]
    if rank := operator.rank:
        shape: Shape = (1, 2, *[4] * rank)
        two = (2,) * rank
        args: dict[str, Any] = {"norm_type": 2, "kernel_size": two, "stride": two}
        if operator.family.startswith(("adaptive", "fractional")):
            args["output_size"] = two
        if (operator.family, rank) == ("lp_pool", 1):
            args["kernel_size"] = 2
        step = with_operands(operator, args, shape, dtype)
    else:
        shape = (2, 2)
        step = Step(op, {name: _PLAIN_VIEW_ARGUMENTS[name] for name in required})
        step = step.with_args(size=1) if op == "unfold" else step
    case = Case(Tensor(shape, dtype), (step,))
    return variants(replace(case, transforms=tuple(map(Transform, transforms))))[0]
