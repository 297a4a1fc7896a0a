"""Writes one step as PyTorch source. Only numbers and names from the tables go into it."""

from collections.abc import Collection

from poolfuzz.cases.model.case import Name, Step, Tensor
from poolfuzz.cases.table import OPERATORS


def constant_name(name: str, position: int) -> str:
    """Returns the variable for a step's argument: `indices` in step 0, `indices2` in step 1."""
    if name[-1].isdigit():  # a plain number would make it another step's, or an earlier call's
        return f"{name}_of{position + 1}"
    return name.strip("_") + (str(position + 1) if position else "")


def variable(name: str) -> str:
    """Returns the variable for a name from a case, prefixed so that it hides no other."""
    return f"v_{name}"


def tensor_argument(step: Step, name: str, position: int) -> str:
    """Returns the variable that holds the tensor argument `name` of the step at `position`."""
    value = step.args[name]
    return variable(value) if isinstance(value, Name) else constant_name(name, position)


def argument_sources(step: Step, position: int) -> dict[str, str]:
    """Returns the source of each argument that the step gives, by its name."""
    sources = {}
    for name, value in step.args.items():
        if isinstance(value, Tensor | Name):
            sources[name] = tensor_argument(step, name, position)
        else:
            sources[name] = OPERATORS[step.op].parameters[name].source(value)
    return sources


def call(step: Step, position: int = 0, passed: Collection[str] = ()) -> str:
    """Returns the step as an expression in `x`. The `passed` arguments appear as variables."""
    operator = OPERATORS[step.op]
    variables = {name: constant_name(name, position) for name in passed}
    return operator.call(operator, "x", argument_sources(step, position) | variables)
