"""Turns a valid case into one that breaks a single rule."""

from contextlib import suppress
from dataclasses import replace
from functools import cache
from random import Random

from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.errors import BadInput, Undefined
from poolfuzz.cases.operators.parameters import Given, misshapen
from poolfuzz.cases.plans.build import plainest
from poolfuzz.cases.plans.trace import trace
from poolfuzz.cases.table import OPERATORS
from poolfuzz.strategies.dice import Dice

TRIES_FOR_ALL_RULES = 48  # of one operator


def _changed(dice: Dice, case: Case) -> Case:
    """Spoils the input's shape or an argument of the last step. The result may still be valid."""
    step = case.steps[-1]
    operator = OPERATORS[step.op]
    args = {**operator.defaults, **step.args}
    names = [name for name, value in args.items() if operator.parameters[name].can_spoil(value)]
    if not names or dice.chance(0.2):
        return replace(case, input=misshapen(dice, case.input))
    name = dice.pick(names)
    beyond = max((*case.input.shape, len(case.input.shape))) + 1  # neither an index nor a dimension
    given = Given(args[name], args, operator.rank, None)
    spoiled = operator.parameters[name].spoiled(dice, given, beyond)
    return case.with_step(len(case.steps) - 1, step.with_args(**{name: spoiled}))


def broken(dice: Dice, case: Case) -> Case:
    """Returns the case with a rule broken, or unchanged if a few tries break none."""
    for _ in range(4):
        changed = _changed(dice, case)
        with suppress(Undefined, BadInput):
            if trace(changed).invalid:
                return changed
    return case


@cache
def rule_breakers(op: str, dtype: str) -> tuple[Case, ...]:
    """Returns a plain case for each rule of the operator, which breaks that rule.

    The rules are found by breaking the operator's plainest case many times. The result does not
    depend on a campaign's seed. It is empty if the operator does not take the dtype.
    """
    if dtype not in OPERATORS[op].dtypes:
        return ()
    plain, dice = plainest(op, dtype), Dice(Random(op).randrange)
    by_rule: dict[str, Case] = {}
    for _ in range(TRIES_FOR_ALL_RULES):
        case = broken(dice, plain)
        if rule := trace(case).invalid:
            by_rule.setdefault(rule, case)
    return tuple(by_rule.values())
