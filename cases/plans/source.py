"""Writes one step as PyTorch source. Only numbers and names from the tables go into it."""

from collections.abc import Collection

from poolfuzz.cases.model.case import Name, Step, Tensor
from poolfuzz.cases.table import OPERATORS


def constant_name(name: str, position: int) -> str:
    return name.strip("_") + (str(position + 1) if position else "")


def variable(name: str) -> str:
    """For a name from a case, which must not hide one of the program's own."""
    return f"v_{name}"


def tensor_argument(step: Step, name: str, position: int) -> str:
    """The variable that holds it."""
    value = step.args[name]
    return variable(value) if isinstance(value, Name) else constant_name(name, position)


def argument_sources(step: Step, position: int) -> dict[str, str]:
    """The source of each argument that the step gives."""
    parameters, given = OPERATORS[step.op].parameters, {}
    for name, value in step.args.items():
        if isinstance(value, Tensor | Name):
            given[name] = tensor_argument(step, name, position)
        else:
            given[name] = parameters[name].source(value)
    return given


def call(step: Step, position: int = 0, passed: Collection[str] = ()) -> str:
    """The step as an expression in `x`. The `passed` arguments are variables."""
    operator = OPERATORS[step.op]
    variables = {name: constant_name(name, position) for name in passed}
    return operator.call(operator, "x", argument_sources(step, position) | variables)
