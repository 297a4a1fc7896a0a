"""Several small cases as one program, for a backend on which each program costs a compilation.

A transformer has hundreds of views. If a pack passes they all have, and if not, each is run alone.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from poolfuzz.cases import limits
from poolfuzz.cases.graph import rewired
from poolfuzz.cases.model import INPUT, Case, Step, Tensor
from poolfuzz.cases.plan import Plan

MOST_WORK = 2**22


def _is_packable(plan: Plan) -> bool:
    """Only the first input gets each kind of values, so the rest must do no more than move them."""
    only_moves = all(op.role in ("view", "rearrangement") and not op.rank for op in plan.operators)
    is_plain = all(each.values is None and not each.buffer for each in plan.tensors)
    is_sure = not (plan.trace.invalid or plan.trace.may_raise)
    return only_moves and is_plain and is_sure and not (plan.shared or plan.trace.writes)


def _width(plan: Plan) -> int:
    """Its steps, its inputs or its results, whichever are most: a case has one limit for each."""
    case = plan.case
    results = len(case.results) + len(plan.stages[-1].results)
    return max(len(case.steps), len(case.named_inputs), results)


def _packed(plans: Sequence[Plan]) -> Case:
    inputs: dict[str, Tensor] = {}
    steps: list[Step] = []
    results: list[str] = []
    for number, plan in enumerate(plans):
        case = plan.case
        names = [*case.named_inputs, *(name for step in case.steps for name in step.names)]
        new = {name: f"c{number}_{name}" for name in names} | ({} if number else {INPUT: INPUT})
        own = [replace(rewired(s, new), names=tuple(new[n] for n in s.names)) for s in case.steps]
        own[0] = replace(own[0], on=new[INPUT])
        results += [new[name] for name in case.results]
        if plan is not plans[-1]:
            last = tuple(f"r{number}_{index}" for index in range(len(plan.stages[-1].results)))
            own[-1] = replace(own[-1], names=last)
            results += last
        inputs |= {new[name]: tensor for name, tensor in case.named_inputs.items()}
        steps += own
    first, modes = inputs.pop(INPUT), plans[0].case.modes
    return Case(first, tuple(steps), inputs=inputs, results=tuple(results), modes=modes)


def packs(cases: Iterable[Case]) -> Iterator[tuple[Case, list[Case]]]:
    """Each pack, with the cases in it. Those that cannot be packed are left out."""
    bins: dict[tuple[str, ...], list[list[Plan]]] = {}
    plans = (Plan(case) for case in dict.fromkeys(cases) if not case.transforms)
    for plan in filter(_is_packable, plans):
        alike = bins.setdefault((plan.case.input.dtype, *plan.case.modes), [])
        for others in alike:
            both = [*others, plan]
            if sum(map(_width, both)) <= limits.STEPS and sum(p.work for p in both) <= MOST_WORK:
                others.append(plan)
                break
        else:
            alike.append([plan])
    for together in (each for alike in bins.values() for each in alike if len(each) > 1):
        yield _packed(together), [plan.case for plan in together]
