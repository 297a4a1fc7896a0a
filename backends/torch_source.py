"""Writes a case's steps as PyTorch source. Only numbers and names from the tables go into it."""

from collections.abc import Collection

from poolfuzz.cases.earlier import varied_step
from poolfuzz.cases.graph import used_names
from poolfuzz.cases.model import INPUT, Case, Name, Step, Tensor
from poolfuzz.cases.operators import OPERATORS
from poolfuzz.cases.plan import Plan


def constant_name(name: str, position: int) -> str:
    return name.strip("_") + (str(position + 1) if position else "")


def variable(name: str) -> str:
    """For a name from a case, which must not hide one of the program's own."""
    return f"v_{name}"


def call(step: Step, position: int = 0, passed: Collection[str] = ()) -> str:
    """The step as an expression in `x`. The `passed` arguments are variables."""
    operator, given = OPERATORS[step.op], {}
    for name, value in step.args.items():
        if isinstance(value, Tensor | Name):
            given[name] = tensor_argument(step, name, position)
        else:
            given[name] = operator.parameters[name].source(value)
    return operator.call(operator, "x", given | {n: constant_name(n, position) for n in passed})


def passed_arguments(case: Case) -> list[tuple[int, str]]:
    """The step and name of each argument that differs between calls, and so is handed to them."""
    names = dict.fromkeys(change.of for change in case.earlier if change.kind == "argument")
    return [(varied_step(case, name), name) for name in names]


def tensor_argument(step: Step, name: str, position: int) -> str:
    """The variable that holds it."""
    value = step.args[name]
    return variable(value) if isinstance(value, Name) else constant_name(name, position)


def has_several_results(step: Step) -> bool:
    return OPERATORS[step.op].has_several_results(step.args)


def wired(case: Case, steps: list[str], *, keeps_input: bool = False) -> list[str]:
    """The source of each step, with the statements that hand results from one to another."""
    used = used_names(case)
    lines = [f"{variable(INPUT)} = x"] * (INPUT in used or keeps_input)
    for position, (step, source) in enumerate(zip(case.steps, steps)):
        if step.on:
            lines.append(f"x = {variable(step.on)}")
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
    passed, lines = passed_arguments(plan.case), []
    for position, (step, operator) in enumerate(zip(plan.case.steps, plan.operators)):
        source = call(step, position, [name for at, name in passed if at == position])
        lines.append(source if operator.is_statement else f"x = {source}")
    return lines
