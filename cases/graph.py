"""How steps are wired by name. A chain, in which each takes the last one's result, needs none."""

from collections.abc import Iterator
from dataclasses import replace

from poolfuzz.cases.errors import BadInput, Undefined, quoted, suggestion
from poolfuzz.cases.model import INPUT, Case
from poolfuzz.cases.operators import OPERATORS


def check_names(case: Case) -> None:
    """Raises BadInput unless each name is given once, and before it is used."""
    if INPUT in case.inputs:
        raise BadInput(f'inputs: "{INPUT}" is the name of the input')
    if case.steps[0].on not in (None, INPUT):
        raise BadInput(f'steps[0].on: the first step applies to the input, "{INPUT}"')
    known = [INPUT, *case.inputs]
    for position, step in enumerate(case.steps):
        for name in step.uses:
            if name not in known:
                cause = f"no input or earlier result is named {quoted(name)}"
                raise BadInput(f"steps[{position}]: {cause}; {suggestion(name, known)}")
        for name in step.names:
            if name in known:
                raise BadInput(f"steps[{position}].as: the name {quoted(name)} is taken")
            known.append(name)


def roots(case: Case) -> Iterator[str]:
    """For each step, the input from which its source descends."""
    root, of_name = INPUT, {name: name for name in (INPUT, *case.inputs)}
    for step in case.steps:
        root = of_name[step.on] if step.on else root
        of_name |= dict.fromkeys(step.names, root)
        yield root


def check_writes(case: Case) -> None:
    for step, root in zip(case.steps, roots(case)):
        if root != INPUT and OPERATORS[step.op].role == "write":
            raise Undefined(f"a write may change {root}, which is a constant")


def used_names(case: Case) -> set[str]:
    return {name for step in case.steps for name in step.uses}


def tidied(case: Case) -> Case:
    """Without the names and inputs that no step uses."""
    used, steps = used_names(case), []
    for step in case.steps:
        count = max((n for n, name in enumerate(step.names, 1) if name in used), default=0)
        steps.append(replace(step, names=step.names[:count]))
    inputs = {name: tensor for name, tensor in case.inputs.items() if name in used}
    return replace(case, steps=tuple(steps), inputs=inputs)
