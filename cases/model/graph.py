"""How steps are wired by name. A chain, in which each takes the last one's result, needs none."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count, islice

from poolfuzz.cases.model.case import INPUT, Case, Name, Step
from poolfuzz.cases.model.errors import BadInput, quoted, suggestion


def check_names(case: Case) -> None:
    """Raises BadInput unless each name is given once, and before it is used."""
    if INPUT in case.inputs:
        raise BadInput(f'inputs: "{INPUT}" is the name of the input')
    if case.steps[0].on not in (None, INPUT):
        raise BadInput(f'steps[0].on: the first step applies to the input, "{INPUT}"')
    known = [INPUT, *case.inputs]

    def check_known(name: str, place: str) -> None:
        if name not in known:
            cause = f"no input or earlier result is named {quoted(name)}"
            raise BadInput(f"{place}: {cause}; {suggestion(name, known)}")

    for position, step in enumerate(case.steps):
        for name in step.uses:
            check_known(name, f"steps[{position}]")
        for name in step.names:
            if name in known:
                raise BadInput(f"steps[{position}].as: the name {quoted(name)} is taken")
            known.append(name)
    for name in case.results:
        check_known(name, "results")


def roots(case: Case) -> Iterator[str]:
    """For each step, the input from which its source descends."""
    root, of_name = INPUT, {name: name for name in (INPUT, *case.inputs)}
    for step in case.steps:
        root = of_name[step.on] if step.on else root
        of_name |= dict.fromkeys(step.names, root)
        yield root


def used_names(case: Case) -> set[str]:
    return {*case.results, *(name for step in case.steps for name in step.uses)}


def rewired(step: Step, new: Mapping[str, str]) -> Step:
    """The step with other names for what it uses."""
    operands = {key: Name(new.get(name, name)) for key, name in step.references.items()}
    return replace(step.with_args(**operands), on=step.on and new.get(step.on, step.on))


def rerooted(case: Case) -> Case:
    """If the first step applies to a further input, that one and the input change places."""
    if not case.steps or (name := case.steps[0].on or INPUT) not in case.inputs:
        return case
    swap, new = {name: INPUT, INPUT: name}, case.inputs[name]
    old = replace(case.input, buffer=False, is_shared=new.is_shared)
    others = {
        n: replace(t, is_shared=t.is_shared and new.is_shared) for n, t in case.inputs.items()
    }
    first, *rest = (rewired(step, swap) for step in case.steps)
    return replace(
        case,
        input=replace(new, is_shared=False),
        inputs=others | {name: old},
        steps=(replace(first, on=None), *rest),
        results=tuple(swap.get(each, each) for each in case.results),
    )


def taken_name(step: Step) -> str:
    """That of the result which it hands on, or else an empty one."""
    return "".join(step.names[step.take : step.take + 1])


def spelled_out(case: Case) -> Case:
    """Each step names its source and the result that it hands on."""
    taken = {*case.inputs, *(name for step in case.steps for name in step.names)}
    spare = (name for name in map("t{}".format, count()) if name not in taken)
    previous, steps = INPUT, []
    for step in case.steps:
        names = (*step.names, *islice(spare, max(0, step.take + 1 - len(step.names))))
        steps.append(replace(step, on=step.on or previous, names=names))
        previous = names[step.take]
    return replace(case, steps=tuple(steps))


def chained(case: Case) -> Case:
    """Without an `on` that only names the previous result."""
    previous, steps = INPUT, []
    for step in case.steps:
        steps.append(replace(step, on=None) if step.on == previous else step)
        previous = taken_name(step)
    return replace(case, steps=tuple(steps))


def without_lost_results(case: Case) -> Case:
    """Without the `results` of steps that are gone."""
    known = {*case.named_inputs, *(name for step in case.steps for name in step.names)}
    return replace(case, results=tuple(name for name in case.results if name in known))


def tidied(case: Case) -> Case:
    """Without the names and inputs that no step uses."""
    used, steps = used_names(case), []
    for step in case.steps:
        needed = max((n for n, name in enumerate(step.names, 1) if name in used), default=0)
        steps.append(replace(step, names=step.names[:needed]))
    inputs = {name: tensor for name, tensor in case.inputs.items() if name in used}
    return replace(case, steps=tuple(steps), inputs=inputs)
