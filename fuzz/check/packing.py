"""Batches several small cases into one program, for a backend that compiles each program.

A transformer has hundreds of views. Such a batch is called a pack, and is itself a piece whose
`parts` are its members. If it passes they all have, and if not, each is run alone.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from poolfuzz.cases.model import limits
from poolfuzz.cases.model.case import INPUT, Case, Step, Tensor
from poolfuzz.cases.model.graph import rewired
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.fuzz.check.pieces import Piece

MOST_WORK = 2**22
OPEN_PACKS = 32  # the latest ones, in which a piece looks for room


def _is_packable(plan: Plan) -> bool:
    """Returns whether the case is surely valid, and only moves elements around.

    Only a pack's first input is tried with NaN, ties and the like, so values must not matter.
    """
    only_moves = all((op.is_view or op.is_rearrangement) and not op.rank for op in plan.operators)
    has_indices = bool(plan.implied or plan.places)
    is_plain = not has_indices and not any(each.buffer for each in plan.tensors)
    is_sure = not (plan.trace.invalid or plan.trace.may_raise)
    return only_moves and is_plain and is_sure and not (plan.shared or plan.trace.writes)


def _width(plan: Plan) -> int:
    """Returns how many steps, inputs or results the case adds to a pack, whichever is most."""
    case = plan.case
    results = len(case.results) + len(plan.stages[-1].results)
    return max(len(case.steps), len(case.named_inputs), results)


def _packed(plans: Sequence[Plan]) -> Case:
    """Returns one case that computes the results of all these, with their tensors renamed apart."""
    inputs: dict[str, Tensor] = {}
    steps: list[Step] = []
    results: list[str] = []
    for number, plan in enumerate(plans):
        case = plan.case
        names = [*case.named_inputs, *(name for step in case.steps for name in step.names)]
        new = {name: f"c{number}_{name}" for name in names}
        if number == 0:
            new[INPUT] = INPUT
        first_step = len(steps)
        for step in case.steps:
            steps.append(replace(rewired(step, new), names=tuple(new[n] for n in step.names)))
        steps[first_step] = replace(steps[first_step], on=new[INPUT])
        results += [new[name] for name in case.results]
        if plan is not plans[-1]:
            last = tuple(f"r{number}_{index}" for index in range(len(plan.stages[-1].results)))
            steps[-1] = replace(steps[-1], names=last)
            results += last
        inputs |= {new[name]: tensor for name, tensor in case.named_inputs.items()}
    first, modes = inputs.pop(INPUT), plans[0].case.modes
    return Case(first, tuple(steps), inputs=inputs, results=tuple(results), modes=modes)


def _pack_of(parts: Sequence[Piece]) -> Piece:
    """Returns the pack of these pieces. Its n-th sample holds the n-th sample of each."""
    calls = tuple(call for part in parts for call in part.calls)
    pack = Piece(_packed([part.plan for part in parts]), calls, parts=tuple(parts))
    for turn in range(max(len(part.samples) for part in parts)):
        valued = [
            part.case.with_values(part.samples[turn]) if turn < len(part.samples) else part.case
            for part in parts
        ]
        pack.add_sample(_packed(list(map(Plan, valued))))
    return pack


def packs(pieces: Iterable[Piece]) -> Iterator[Piece]:
    """Yields packs of two or more of the pieces, filled first-fit. Other pieces are left out."""
    bins: dict[tuple[str, ...], list[list[Piece]]] = {}  # by dtype and modes
    for member in dict.fromkeys(pieces):
        if member.case.transforms or not _is_packable(member.plan):
            continue
        alike = bins.setdefault((member.case.input.dtype, *member.case.modes), [])
        for others in alike[-OPEN_PACKS:]:
            plans = [each.plan for each in (*others, member)]
            if sum(map(_width, plans)) <= limits.STEPS and sum(p.work for p in plans) <= MOST_WORK:
                others.append(member)
                break
        else:
            alike.append([member])
    for members in (each for alike in bins.values() for each in alike if len(each) > 1):
        yield _pack_of(members)
