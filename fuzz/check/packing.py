"""Several small cases as one program, for a backend on which each program costs a compilation.

A transformer has hundreds of views. If a pack passes they all have, and if not, each is run alone.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from poolfuzz.cases.model import limits
from poolfuzz.cases.model.case import INPUT, Case, Step, Tensor
from poolfuzz.cases.model.graph import rewired
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.fuzz.check.pieces import Piece

MOST_WORK = 2**22
OPEN_PACKS = 32  # the latest ones, in which a piece looks for room


class _Member(NamedTuple):
    piece: Piece
    plan: Plan


def _is_packable(plan: Plan) -> bool:
    """Only the first input gets each kind of values, so the rest must do no more than move them."""
    only_moves = all(op.role in ("view", "rearrangement") and not op.rank for op in plan.operators)
    is_plain = not any(each.buffer for each in plan.tensors)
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


def _pack_of(members: Sequence[_Member]) -> Piece:
    """Each member's own values come in turn, so that the pack's samples hold them all."""
    calls = tuple(call for member in members for call in member.piece.calls)
    parts = tuple(member.piece for member in members)
    pack = Piece(_packed([member.plan for member in members]), calls, parts=parts)
    for turn in range(max(len(part.samples) for part in parts)):
        valued = [
            part.case.with_values(part.samples[turn]) if turn < len(part.samples) else part.case
            for part in parts
        ]
        pack.add_sample(_packed(list(map(Plan, valued))))
    return pack


def packs(pieces: Iterable[Piece]) -> Iterator[Piece]:
    """Each pack has its members for `parts`. The pieces that cannot be packed are left out."""
    bins: dict[tuple[str, ...], list[list[_Member]]] = {}
    plain = (piece for piece in dict.fromkeys(pieces) if not piece.case.transforms)
    for member in (_Member(piece, Plan(piece.case)) for piece in plain):
        if not _is_packable(member.plan):
            continue
        case = member.piece.case
        alike = bins.setdefault((case.input.dtype, *case.modes), [])
        for others in alike[-OPEN_PACKS:]:
            plans = [each.plan for each in (*others, member)]
            if sum(map(_width, plans)) <= limits.STEPS and sum(p.work for p in plans) <= MOST_WORK:
                others.append(member)
                break
        else:
            alike.append([member])
    for members in (each for alike in bins.values() for each in alike if len(each) > 1):
        yield _pack_of(members)
