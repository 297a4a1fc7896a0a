"""Checks and rewrites the names by which steps use inputs and earlier results."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain, count, islice

from poolfuzz.cases.model.case import INPUT, Case, Name, Step, Tensor, Transform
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


def used_names(case: Case) -> set[str]:
    return {*case.results, *(name for step in case.steps for name in step.uses)}


def rewired(step: Step, new: Mapping[str, str]) -> Step:
    """Returns the step with each name that it uses replaced as `new` maps it."""
    operands = {key: Name(new.get(name, name)) for key, name in step.references.items()}
    return replace(step.with_args(**operands), on=step.on and new.get(step.on, step.on))


def retargeted(case: Case, new: Mapping[str, str | None]) -> tuple[Transform, ...]:
    """Returns the case's transforms, with each input that they act on renamed as `new` maps it.

    A name that maps to None is dropped. A transform that is left with none acts on the first input.
    """
    transforms = []
    for transform in case.transforms:
        renamed = dict.fromkeys(new.get(name, name) for name in transform.wrt)
        wrt = tuple(name for name in renamed if name) or (INPUT,)
        transforms.append(transform if wrt == transform.wrt else replace(transform, wrt=wrt))
    return tuple(transforms)


def rerooted(case: Case) -> Case:
    """Returns an equivalent case whose first step applies to `case.input`, as it must.

    If that step applies to a further input, the two inputs swap their places and names.
    """
    if not case.steps or (name := case.steps[0].on or INPUT) not in case.inputs:
        return case
    promoted = case.inputs[name]
    demoted = replace(case.input, buffer=False, is_shared=promoted.is_shared)
    # An input can share only the storage of the first one.
    inputs = {
        n: replace(t, is_shared=t.is_shared and promoted.is_shared) for n, t in case.inputs.items()
    }
    swap = {name: INPUT, INPUT: name}
    first, *rest = (rewired(step, swap) for step in case.steps)
    return replace(
        case,
        input=replace(promoted, is_shared=False),
        inputs=inputs | {name: demoted},
        steps=(replace(first, on=None), *rest),
        transforms=retargeted(case, swap),
        results=tuple(swap.get(result, result) for result in case.results),
    )


def promoted(case: Case, position: int, parameter: str) -> Case:
    """Returns the case with a step's constant as a further input, on which a transform can act.

    The input is named after the parameter. An argument that is not a constant stays as it is.
    """
    step = case.steps[position]
    if not isinstance(tensor := step.args[parameter], Tensor):
        return case
    taken = {*case.named_inputs, *(name for each in case.steps for name in each.names)}
    spellings = chain([parameter], (f"{parameter}_{number}" for number in count(2)))
    name = next(name for name in spellings if name not in taken)
    named = step.with_args(**{parameter: Name(name)})
    return case.with_step(position, named).with_inputs({name: tensor})


def taken_name(step: Step) -> str:
    """Returns the name of the result that the step passes on, or "" if that has none."""
    return step.names[step.take] if step.take < len(step.names) else ""


def spelled_out(case: Case) -> Case:
    """Returns the case with every step naming its source and the result that it passes on.

    Steps can then be moved or dropped without changing what the others apply to. `chained` and
    `tidied` take out the names that are not needed.
    """
    taken = {*case.inputs, *(name for step in case.steps for name in step.names)}
    spare = (name for name in map("t{}".format, count()) if name not in taken)
    previous, steps = INPUT, []
    for step in case.steps:
        names = (*step.names, *islice(spare, max(0, step.take + 1 - len(step.names))))
        steps.append(replace(step, on=step.on or previous, names=names))
        previous = names[step.take]
    return replace(case, steps=tuple(steps))


def chained(case: Case) -> Case:
    """Returns the case without each `on` that only names the previous step's result."""
    previous, steps = INPUT, []
    for step in case.steps:
        steps.append(replace(step, on=None) if step.on == previous else step)
        previous = taken_name(step)
    return replace(case, steps=tuple(steps))


def without_lost_results(case: Case) -> Case:
    """Returns the case without the `results` that name nothing, as after a step is dropped."""
    known = {*case.named_inputs, *(name for step in case.steps for name in step.names)}
    return replace(case, results=tuple(name for name in case.results if name in known))


def tidied(case: Case) -> Case:
    """Returns the case without unused inputs, and without unused names at the end of each `as`.

    The transforms stop acting on an input that goes, and may then need to be refitted.
    """
    used = used_names(case)
    steps = []
    for step in case.steps:
        needed = max((n for n, name in enumerate(step.names, 1) if name in used), default=0)
        steps.append(replace(step, names=step.names[:needed]))
    inputs = {name: tensor for name, tensor in case.inputs.items() if name in used}
    lost = {name for each in case.transforms for name in each.wrt} - {INPUT, *inputs}
    transforms = retargeted(case, dict.fromkeys(lost))
    return replace(case, steps=tuple(steps), inputs=inputs, transforms=transforms)
