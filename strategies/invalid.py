"""Turns a valid case into one that breaks a single rule."""

from contextlib import suppress
from dataclasses import replace

from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.errors import BadInput, Undefined
from poolfuzz.cases.operators.parameters import Given, misshapen
from poolfuzz.cases.plans.trace import trace
from poolfuzz.cases.table import OPERATORS
from poolfuzz.strategies.dice import Dice


def _changed(dice: Dice, case: Case) -> Case:
    step = case.steps[-1]
    operator = OPERATORS[step.op]
    args = {**operator.defaults, **step.args}
    names = [name for name, value in args.items() if operator.parameters[name].can_spoil(value)]
    if not names or dice.chance(0.2):
        return replace(case, input=misshapen(dice, case.input))
    name, beyond = dice.pick(names), max((*case.input.shape, len(case.input.shape))) + 1
    given = Given(args[name], args, operator.rank, None)
    spoiled = operator.parameters[name].spoiled(dice, given, beyond)
    return case.with_step(len(case.steps) - 1, step.with_args(**{name: spoiled}))


def broken(dice: Dice, case: Case) -> Case:
    """The case with one argument or shape changed; unchanged if a few tries break no rule."""
    for _ in range(4):
        changed = _changed(dice, case)
        with suppress(Undefined, BadInput):
            if trace(changed).invalid:
                return changed
    return case
