"""Draws what a call is made amid: modes, earlier calls, `out` and other kinds of tensor."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from random import Random
from typing import Any

from poolfuzz.cases.model import limits
from poolfuzz.cases.model.case import INPUT, Case, Change, Name, Tensor
from poolfuzz.cases.model.dtypes import FLOATS
from poolfuzz.cases.model.errors import BadInput, Invalid, Undefined
from poolfuzz.cases.operators.operands import VIA
from poolfuzz.cases.operators.operator import OUT
from poolfuzz.cases.operators.parameters import Choice, Flag, Scalar, each
from poolfuzz.cases.plans.earlier import LAYOUTS, ability_for, can_vary, varied_step
from poolfuzz.cases.plans.modes import MODES
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.trace import trace
from poolfuzz.cases.table import OPERATORS
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.layouts import layout

# Of the programs that can have each. A mode costs next to nothing, and hides no other fault.
MODE_SHARE, THREADS_SHARE = 0.06, 0.12
EARLIER_SHARE, OUT_SHARE, VIA_SHARE = 0.12, 0.08, 0.08
MOST_REPEATED_WORK = 2**17
LONGEST_FOREIGN_AXIS = 2**12  # what such a kernel spends on a huge argument is not known
_KINDS = {"argument": 6, "size": 4, "layout": 2, "dtype": 2, "offset": 1, "values": 1}
_OUT_NAME = Name("out")


def _in_modes(dice: Dice, case: Case, abilities: Collection[str]) -> Case:
    shares = {mode: THREADS_SHARE if mode == "threads" else MODE_SHARE for mode in MODES}
    modes = [mode for mode, share in shares.items() if mode in abilities and dice.chance(share)]
    return replace(case, modes=tuple(modes)) if modes else case


def _taking(case: Case, name: str) -> list[int]:
    steps = enumerate(case.steps)
    return [position for position, step in steps if name in OPERATORS[step.op].parameters]


def _with_via(dice: Dice, case: Case, abilities: Collection[str]) -> Case:
    if VIA not in abilities or not (places := _taking(case, VIA)) or not dice.chance(VIA_SHARE):
        return case
    if any(max(axis) > LONGEST_FOREIGN_AXIS for s in trace(case).stages for axis in s.axes):
        return case
    step = case.steps[position := dice.pick(places)]
    kinds = OPERATORS[step.op].parameters[VIA]
    assert isinstance(kinds, Choice)
    return case.with_step(position, step.with_args(**{VIA: dice.pick(kinds.options)}))


def _with_out(dice: Dice, case: Case, abilities: Collection[str]) -> Case:
    if OUT not in abilities or not (places := _taking(case, OUT)) or not dice.chance(OUT_SHARE):
        return case
    if (traced := trace(case)).invalid:
        return case
    stage = traced.stages[position := dice.pick(places)]
    shape = stage.results[0].shape
    if dice.chance(0.25):
        shape = dice.pick(((0,), (*shape[:-1], shape[-1] + 1), shape[::-1], (1,)))
    out = Tensor(shape, case.input.dtype)
    out = out.laid_out(layout(dice, shape)) if dice.chance(0.7) else out
    written = stage.step.with_args(**{OUT: _OUT_NAME})
    return case.with_step(position, written).with_inputs({_OUT_NAME: out})


def _other_values(case: Case, name: str) -> list[Any]:
    """Close to the case's own, and not all valid."""
    step = case.steps[varied_step(case, name)]
    parameter = OPERATORS[step.op].parameters[name]
    value = step.args.get(name, parameter.default)
    if isinstance(parameter, Flag):
        return [not value]
    if value is None or isinstance(parameter, Scalar) or value == ():
        return [number for number in (1, 2, 3) if number != value]
    if any(abs(item or 0) > limits.INTEGER - 2 for item in each(value)):
        return [1]
    if not isinstance(value, tuple):
        return [value + by for by in (1, -1, 2)]
    places = range(len(value))
    return [
        tuple((item or 0) + by if at in moved else item for at, item in enumerate(value))
        for moved in (places, *([at] for at in places))
        for by in (1, -1, 2)
    ]


def varying_arguments(case: Case) -> list[str]:
    parameters = (item for step in case.steps for item in OPERATORS[step.op].parameters.items())
    return list(dict.fromkeys(name for name, parameter in parameters if can_vary(name, parameter)))


def _change(dice: Dice, case: Case, kind: str) -> Change:
    x = case.input
    if kind == "argument" and (names := varying_arguments(case)):
        name = dice.pick(names)
        return Change(kind, dice.pick(_other_values(case, name)), name)
    if kind == "size" and x.shape:
        dim = -1 - dice.pick((0, dice.below(len(x.shape))))
        return Change(kind, dice.pick((1, -1, 2, -2, x.shape[dim], 3)), dim)
    if kind == "layout":
        others = [name for name, strides in LAYOUTS.items() if strides(x.shape) != x.layout.strides]
        return Change(kind, dice.pick(others or list(LAYOUTS)))
    if kind == "dtype":
        return Change(kind, dice.pick([dtype for dtype in FLOATS if dtype != x.dtype]))
    if kind == "offset":
        name = dice.pick([n for n, tensor in case.inputs.items() if tensor.is_shared] or [INPUT])
        offset = case.named_inputs[name].offset
        return Change(kind, offset + dice.pick((1, 2, -1, -offset) if offset else (1, 2)), name)
    return Change("values")


def _if_defined(case: Case) -> Plan | None:
    with suppress(Undefined, BadInput, Invalid):
        return Plan.of(case)
    return None


def _after_earlier_calls(dice: Dice, case: Case, abilities: Collection[str]) -> Case:
    kinds = {kind: weight for kind, weight in _KINDS.items() if ability_for(kind) in abilities}
    is_aliased = any(tensor.is_shared for tensor in case.inputs.values())
    if not kinds or not dice.chance(4 * EARLIER_SHARE if is_aliased else EARLIER_SHARE):
        return case
    if is_aliased and "offset" in kinds:  # where inputs alias, how they do is the thing to vary
        kinds["offset"] = sum(kinds.values())
    wanted = dice.pick((1, 1, 1, 1, 1, 2))
    for _ in range(wanted + 1):
        if len(case.earlier) == wanted:
            break
        change = _change(dice, case, dice.weighted(kinds))
        longer = replace(case, earlier=(*case.earlier, change))
        plan = _if_defined(longer)
        if plan and plan.work <= MOST_REPEATED_WORK and plan.abilities <= set(abilities):
            case = longer
    return case


def seeded(dice: Dice) -> Dice:
    """For the many choices that no user's test shrinks: one of Hypothesis costs as much as ten."""
    return Dice(Random(dice.below(2**32)).randrange)


def amid(dice: Dice, case: Case, abilities: Collection[str]) -> Case:
    """The case, by chance in each of the circumstances that leave it defined."""
    if not abilities:
        return case
    dice = seeded(dice)
    for draw in (_with_via, _with_out, _in_modes, _after_earlier_calls):
        with suppress(Undefined, BadInput):
            changed = draw(dice, case, abilities)
            case = changed if changed is case or _if_defined(changed) else case
    return case


def with_second_sizes(case: Case) -> list[Case]:
    """What is exported for any size proves it on two: the case after each of a few others."""
    for dim in reversed(range(len(case.input.shape))) if not case.earlier else ():
        steps = dict.fromkeys((1, 2, case.input.shape[dim]))
        longer = (replace(case, earlier=(Change("size", by, dim),)) for by in steps)
        if case.input.shape[dim] > 1 and (valid := list(filter(_if_defined, longer))):
            return valid
    return []


def likely_histories(case: Case) -> Iterator[Case]:
    """The case after one call that a cache may have taken for it: the same, but for one thing."""
    dice = Dice(Random(0).randrange)
    groups = [
        [Change("argument", value, name) for value in _other_values(case, name)]
        for name in varying_arguments(case)
    ]
    groups += [[_change(dice, case, k) for _ in range(4)] for k in _KINDS if k != "argument"]
    for group in groups:
        options = (replace(case, earlier=(change,)) for change in group)
        yield from islice(filter(_if_defined, options), 1)
