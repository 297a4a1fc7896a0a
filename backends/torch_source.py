"""Writes a case's steps as PyTorch source. Only numbers and names from the tables go into it."""

import math
from typing import Any

from poolfuzz.cases.keys import format_key, parse_key
from poolfuzz.cases.model import Step, Tensor
from poolfuzz.cases.operators import OPERATORS, REQUIRED, Operator
from poolfuzz.cases.plan import Plan


def literal(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if value is None or isinstance(value, int | float):
        return repr(value)
    raise TypeError(f"{type(value).__name__} cannot be written as source")


def constant_name(name: str, position: int) -> str:
    return name.strip("_") + (str(position + 1) if position else "")


def _arguments(operator: Operator, given: dict[str, str]) -> list[str]:
    """Required arguments by position, and the rest by name."""
    names = [name for name in operator.defaults if name in given]
    return [
        given[n] if operator.defaults[n] is REQUIRED and n[0] != "_" else f"{n}={given[n]}"
        for n in names
    ]


def call(step: Step, position: int = 0) -> str:
    """The step as an expression in `x`."""
    operator = OPERATORS[step.op]
    if step.op == "index":
        return f"x[{format_key(parse_key(step.args['key']))}]"
    given = {
        name: constant_name(name, position) if isinstance(value, Tensor) else literal(value)
        for name, value in step.args.items()
        if value is not None or operator.rank or operator.defaults[name] is not None
    }
    if operator.role == "backward":  # aten takes every argument, in order
        rank = operator.rank
        defaults = {
            **operator.defaults,
            "stride": (),
            "padding": (0,) * rank,
            "dilation": (1,) * rank,
        }
        given = {n: v for n, v in given.items() if (n, v) != ("stride", "None")}
        gradient, *rest = (given.get(n) or literal(defaults[n]) for n in operator.defaults)
        return f"torch.ops.aten.{step.op}({', '.join([gradient, 'x', *rest])})"
    if operator.is_module:
        late = [given.pop("indices")] if "indices" in given else []
        if late and "output_size" in given:
            late.append(f"output_size={given.pop('output_size')}")
        made = f"torch.nn.{step.op}({', '.join(_arguments(operator, given))})"
        return f"{made}({', '.join(['x', *late])})"
    if operator.rank:
        return f"F.{step.op}({', '.join(['x', *_arguments(operator, given)])})"
    return f"x.{step.op}({', '.join(_arguments(operator, given))})"


def has_several_results(step: Step) -> bool:
    return step.op == "split" or bool(step.args.get("return_indices"))


def torch_steps(plan: Plan) -> list[str]:
    """Statements that each leave their result in `x`."""
    return [f"x = {call(step, position)}" for position, step in enumerate(plan.case.steps)]
