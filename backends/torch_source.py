"""Writes a case's steps as PyTorch source. Only numbers and names from the tables go into it."""

from poolfuzz.cases.model import Step, Tensor
from poolfuzz.cases.operators import OPERATORS
from poolfuzz.cases.plan import Plan


def constant_name(name: str, position: int) -> str:
    return name.strip("_") + (str(position + 1) if position else "")


def call(step: Step, position: int = 0) -> str:
    """The step as an expression in `x`."""
    operator, given = OPERATORS[step.op], {}
    for name, value in step.args.items():
        if isinstance(value, Tensor):
            given[name] = constant_name(name, position)
        else:
            given[name] = operator.parameters[name].source(value)
    return operator.call(operator, "x", given)


def has_several_results(step: Step) -> bool:
    return OPERATORS[step.op].has_several_results(step.args)


def torch_steps(plan: Plan) -> list[str]:
    """Statements that each leave their result in `x`."""
    return [f"x = {call(step, position)}" for position, step in enumerate(plan.case.steps)]
