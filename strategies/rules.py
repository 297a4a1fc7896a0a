"""The table of operators and rules: for each cell, a plain case that breaks just that rule."""

from functools import cache
from random import Random

from poolfuzz.cases.model.case import Case
from poolfuzz.cases.plans.build import plainest
from poolfuzz.cases.plans.trace import trace
from poolfuzz.cases.table import OPERATORS
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.invalid import broken

TRIES = 48  # for each operator


@cache
def rule_breakers(op: str, dtype: str) -> tuple[Case, ...]:
    if dtype not in OPERATORS[op].dtypes:
        return ()
    plain, dice = plainest(op, dtype), Dice(Random(op).randrange)
    by_rule: dict[str, Case] = {}
    for case in (broken(dice, plain) for _ in range(TRIES)):
        if rule := trace(case).invalid:
            by_rule.setdefault(rule, case)
    return tuple(by_rule.values())
