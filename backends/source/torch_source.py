"""Writes a case's steps as PyTorch source. Only numbers and names from the tables go into it."""

import re

from poolfuzz.cases.model.case import INPUT, Case, Step
from poolfuzz.cases.model.graph import used_names
from poolfuzz.cases.plans.earlier import varied_step
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.source import call, variable
from poolfuzz.cases.repairs import repaired_source
from poolfuzz.cases.table import OPERATORS


def passed_arguments(case: Case) -> list[tuple[int, str]]:
    """The step and name of each argument that differs between calls, and so is handed to them."""
    names = dict.fromkeys(change.of for change in case.earlier if change.kind == "argument")
    return [(varied_step(case, name), name) for name in names]


def has_several_results(step: Step) -> bool:
    return OPERATORS[step.op].has_several_results(step.args)


def wired(case: Case, steps: list[str], *, keeps_input: bool = False) -> list[str]:
    """The source of each step, with the statements that hand results from one to another."""
    used = used_names(case)
    # A repair may reach for the input, where the step itself does not.
    is_reached = any(re.search(rf"\b{variable(INPUT)}\b", source) for source in steps)
    lines = [f"{variable(INPUT)} = x"] if INPUT in used or keeps_input or is_reached else []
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
    """Statements that each leave their result in `x`. A step's repair is written if it applies."""
    passed, lines = passed_arguments(plan.case), []
    for position, (step, operator) in enumerate(zip(plan.case.steps, plan.operators)):
        if step.repair and (repaired := repaired_source(plan, position, step.repair)):
            lines.append(repaired)
            continue
        source = call(step, position, [name for at, name in passed if at == position])
        lines.append(source if operator.is_statement else f"x = {source}")
    return lines
