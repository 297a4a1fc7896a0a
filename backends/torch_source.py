"""Writes a case's steps as PyTorch source. Only numbers and names from the tables go into it."""

from poolfuzz.cases.graph import used_names
from poolfuzz.cases.model import INPUT, Case, Name, Step, Tensor
from poolfuzz.cases.operators import OPERATORS
from poolfuzz.cases.plan import Plan


def constant_name(name: str, position: int) -> str:
    return name.strip("_") + (str(position + 1) if position else "")


def variable(name: str) -> str:
    """For a name from a case, which must not hide one of the program's own."""
    return f"v_{name}"


def call(step: Step, position: int = 0) -> str:
    """The step as an expression in `x`."""
    operator, given = OPERATORS[step.op], {}
    for name, value in step.args.items():
        if isinstance(value, Tensor | Name):
            given[name] = constant_name(name, position)
        else:
            given[name] = operator.parameters[name].source(value)
    return operator.call(operator, "x", given)


def has_several_results(step: Step) -> bool:
    return OPERATORS[step.op].has_several_results(step.args)


def wired(case: Case, steps: list[str]) -> list[str]:
    """The source of each step, with the statements that hand results from one to another."""
    used = used_names(case)
    lines = [f"{variable(INPUT)} = x"] * (INPUT in used)
    for position, (step, source) in enumerate(zip(case.steps, steps)):
        if step.on:
            lines.append(f"x = {variable(step.on)}")
        for parameter, name in step.references.items():
            lines.append(f"{constant_name(parameter, position)} = {variable(name)}")
        lines.append(source)
        several = has_several_results(step)
        for index, result in enumerate(step.names):
            if result in used:
                lines.append(f"{variable(result)} = x" + f"[{index}]" * several)
        following = case.steps[position + 1 : position + 2]
        if several and (not following[0].on if following else case.transforms):
            lines.append(f"x = x[{step.take}]")
    return lines


def torch_steps(plan: Plan) -> list[str]:
    """Statements that each leave their result in `x`."""
    return [f"x = {call(step, position)}" for position, step in enumerate(plan.case.steps)]
