"""Writes a case's steps as PyTorch source. Only numbers and names from the tables go into it."""

import re

from poolfuzz.cases.model.case import INPUT, Case, Step
from poolfuzz.cases.model.graph import used_names
from poolfuzz.cases.plans.earlier import varied_step
from poolfuzz.cases.plans.modes import THREADS, autocast_dtype
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.source import call, variable
from poolfuzz.cases.repairs import repaired_source
from poolfuzz.cases.table import OPERATORS

# For each mode that is a setting of the whole process: its getter, its setter, and its value.
_SETTINGS = {
    "threads": ("get_num_threads", "set_num_threads", THREADS),
    "deterministic": ("are_deterministic_algorithms_enabled", "use_deterministic_algorithms", True),
}


def passed_arguments(case: Case) -> list[tuple[int, str]]:
    """Returns the step's position and the name of each argument that an earlier call changes.

    These become parameters of `f`, whereas other arguments are written into it as literals.
    """
    names = dict.fromkeys(change.of for change in case.earlier if change.kind == "argument")
    return [(varied_step(case, name), name) for name in names]


def has_several_results(step: Step) -> bool:
    return OPERATORS[step.op].has_several_results(step.args)


def wired(case: Case, steps: list[str], *, keeps_input: bool = False) -> list[str]:
    """Returns the source of each step, with the statements that hand results between them.

    Each of `steps` reads `x` and leaves its result in `x`. Results that are used later are saved
    under their names. With `keeps_input` the input is saved even if no step reads it again.
    """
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
                value = f"x[{index}]" if several else "x"
                lines.append(f"{variable(result)} = {value}")
        is_last = position + 1 == len(case.steps)
        is_handed_on = bool(case.transforms) if is_last else not case.steps[position + 1].on
        if several and is_handed_on:
            lines.append(f"x = x[{step.take}]")
    return lines


def torch_steps(plan: Plan) -> list[str]:
    """Returns the source of each step, in its repaired form if it has a repair that applies."""
    passed, lines = passed_arguments(plan.case), []
    for position, (step, operator) in enumerate(zip(plan.case.steps, plan.operators)):
        if step.repair and (repaired := repaired_source(plan, position, step.repair)):
            lines.append(repaired)
            continue
        source = call(step, position, [name for at, name in passed if at == position])
        lines.append(source if operator.is_statement else f"x = {source}")
    return lines


def in_modes(case: Case, body: list[str]) -> list[str]:
    """Returns the lines of `body` inside the case's modes, each of which is undone afterwards."""
    for mode in reversed(case.modes):
        inside = [f"    {line}" for line in body]
        if mode in _SETTINGS:
            getter, setter, value = _SETTINGS[mode]
            start = [f"{mode} = torch.{getter}()", f"torch.{setter}({value})", "try:"]
            body = [*start, *inside, "finally:", f"    torch.{setter}({mode})"]
        elif mode == "autocast":
            body = [f"with torch.autocast(x.device.type, torch.{autocast_dtype(case)}):", *inside]
        else:
            body = [f"with torch.{mode}():", *inside]
    return body
