"""Draws the circumstances of a call: modes, earlier calls, an `out` tensor, and `via`.

`via` passes the input as another type of tensor. A backend gets only the circumstances that are
among its abilities.
"""

from collections.abc import Iterator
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
from poolfuzz.cases.operators.parameters import Choice, Flag, Scalar, as_tuple
from poolfuzz.cases.operators.per_axis import PerAxis
from poolfuzz.cases.plans.earlier import LAYOUTS, ability_for, varied_step, varying_arguments
from poolfuzz.cases.plans.modes import MODES
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.trace import trace
from poolfuzz.cases.table import OPERATORS
from poolfuzz.strategies.dice import Dice, seeded
from poolfuzz.strategies.layouts import layout
from poolfuzz.strategies.space import Space

# Each is a share of the programs that can have that circumstance.
MODE_SHARE, THREADS_SHARE = 0.06, 0.12
OUT_SHARE, VIA_SHARE = 0.08, 0.08
MOST_REPEATED_WORK = 2**17  # of a case with earlier calls
LONGEST_VIA_AXIS = 2**12  # the cost of a huge argument is not known for the kernels of `via`
# The ways in which an earlier call may differ from the case, which are the kinds of `Change`.
_CHANGES = {"argument": 6, "size": 4, "layout": 2, "dtype": 2, "offset": 1, "values": 1}
_OUT_NAME = Name("out")


def _in_modes(dice: Dice, case: Case, space: Space) -> Case:
    shares = {mode: THREADS_SHARE if mode == "threads" else MODE_SHARE for mode in MODES}
    modes = [mode for mode in shares if mode in space.abilities and dice.chance(shares[mode])]
    return replace(case, modes=tuple(modes)) if modes else case


def _steps_taking(case: Case, name: str) -> list[int]:
    """Returns the positions of the steps whose operators have this parameter."""
    steps = enumerate(case.steps)
    return [position for position, step in steps if name in OPERATORS[step.op].parameters]


def _with_via(dice: Dice, case: Case, space: Space) -> Case:
    places = _steps_taking(case, VIA)
    if not (VIA in space.abilities and places and dice.chance(VIA_SHARE)):
        return case
    if any(max(axis) > LONGEST_VIA_AXIS for s in trace(case).stages for axis in s.axes):
        return case
    position = dice.pick(places)
    step = case.steps[position]
    via = OPERATORS[step.op].parameters[VIA]
    assert isinstance(via, Choice)
    return case.with_step(position, step.with_args(**{VIA: dice.pick(via.options)}))


def _with_out(dice: Dice, case: Case, space: Space) -> Case:
    """By chance, has one step write to an `out` tensor, which may be strided or misshapen."""
    places = _steps_taking(case, OUT)
    if not (OUT in space.abilities and places and dice.chance(OUT_SHARE)):
        return case
    if (traced := trace(case)).invalid:
        return case
    position = dice.pick(places)
    stage = traced.stages[position]
    shape = stage.results[0].shape
    if dice.chance(0.25):
        shape = dice.pick(((0,), (*shape[:-1], shape[-1] + 1), shape[::-1], (1,)))
    out = Tensor(shape, case.input.dtype)
    out = out.laid_out(layout(dice, shape)) if dice.chance(0.7) else out
    written = stage.step.with_args(**{OUT: _OUT_NAME})
    return case.with_step(position, written).with_inputs({_OUT_NAME: out})


def _other_values(case: Case, name: str) -> list[Any]:
    """Returns values close to that of the argument `name`. Some may be invalid."""
    step = case.steps[varied_step(case, name)]
    parameter = OPERATORS[step.op].parameters[name]
    value = step.args.get(name, parameter.default)
    if isinstance(parameter, Flag):
        return [not value]
    if value is None or isinstance(parameter, Scalar) or value == ():
        return [number for number in (1, 2, 3) if number != value]
    if any(abs(item or 0) > limits.INTEGER - 2 for item in as_tuple(value)):
        return [1]
    if not isinstance(value, tuple):
        return [value + by for by in (1, -1, 2)]
    places = range(len(value))  # all numbers move together, and then each alone
    return [
        tuple((item or 0) + by if at in moved else item for at, item in enumerate(value))
        for moved in (places, *([at] for at in places))
        for by in (1, -1, 2)
    ]


def _cache_risk(case: Case, name: str) -> int:
    """Returns a weight for varying this argument between calls.

    Every cache tells shapes apart. So an option that changes only values is the likeliest to be
    missing from a key, and one that shapes the windows the least.
    """
    parameter = OPERATORS[case.steps[varied_step(case, name)].op].parameters[name]
    return 1 if isinstance(parameter, PerAxis) else 3


def _change(dice: Dice, case: Case, kind: str) -> Change:
    """Draws how an earlier call differs: as `kind` says if it can, and else in its values."""
    x = case.input
    if kind == "argument" and (names := list(varying_arguments(case))):
        name = dice.weighted({name: _cache_risk(case, name) for name in names})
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


def _at_a_second_size(dice: Dice, case: Case) -> Case:
    """Adds an earlier call at another size to a case that is exported for dynamic shapes.

    An export fixes a size of 0 or 1, so both sizes are larger. If a few tries give no valid call,
    the case stays as it is.
    """
    shape = case.input.shape
    dims = [dim - len(shape) for dim, size in enumerate(shape) if size > 1]
    for _ in range(3 if dims else 0):
        dim = dice.pick((dims[-1], dims[-1], dice.pick(dims)))
        by = dice.pick([by for by in (1, -1, 2, -2, shape[dim], 3) if shape[dim] + by > 1])
        longer = replace(case, earlier=(Change("size", by, dim),))
        if (plan := _if_defined(longer)) and plan.work <= MOST_REPEATED_WORK:
            return longer
    return case


def _after_earlier_calls(dice: Dice, case: Case, space: Space) -> Case:
    """By chance, adds one or two earlier calls, which a cache might confuse with the case."""
    if space.exports_dynamic:
        return _at_a_second_size(dice, case) if case.dynamic else case
    abilities = space.abilities
    kinds = {kind: weight for kind, weight in _CHANGES.items() if ability_for(kind) in abilities}
    is_aliased = any(tensor.is_shared for tensor in case.inputs.values())
    if not kinds or not dice.chance(space.second_calls * (4 if is_aliased else 1)):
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
        if plan and plan.work <= MOST_REPEATED_WORK and plan.abilities <= abilities:
            case = longer
    return case


def in_circumstances(dice: Dice, case: Case, space: Space) -> Case:
    """Adds each circumstance by chance, unless it would leave the case undefined."""
    if not space.abilities:
        return case
    dice = seeded(dice)
    for draw in (_with_via, _with_out, _in_modes, _after_earlier_calls):
        with suppress(Undefined, BadInput):
            changed = draw(dice, case, space)
            if changed is not case and _if_defined(changed):
                case = changed
    return case


def with_second_sizes(case: Case) -> list[Case]:
    """Returns a few copies of the case, each with an earlier call at a larger size.

    A program that is exported for dynamic shapes must run at two sizes to show that it takes any.
    The size that varies is the last one above 1 that can. The list is empty if there is none, or
    if the case has earlier calls already.
    """
    if case.earlier:
        return []
    for dim, size in reversed(list(enumerate(case.input.shape))):
        increases = dict.fromkeys((1, 2, size))
        copies = (replace(case, earlier=(Change("size", by, dim),)) for by in increases)
        if size > 1 and (valid := list(filter(_if_defined, copies))):
            return valid
    return []


def likely_histories(case: Case) -> Iterator[Case]:
    """Yields the case after one earlier call, for each single thing in which that can differ.

    These are the calls that a cache is likely to confuse with the case. No seed is involved.
    """
    dice = Dice(Random(0).randrange)
    groups = [
        [Change("argument", value, name) for value in _other_values(case, name)]
        for name in varying_arguments(case)
    ]
    groups += [[_change(dice, case, k) for _ in range(4)] for k in _CHANGES if k != "argument"]
    for group in groups:
        options = (replace(case, earlier=(change,)) for change in group)
        yield from islice(filter(_if_defined, options), 1)
