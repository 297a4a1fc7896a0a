"""Turns a valid case into one that breaks a single rule."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from poolfuzz.cases.errors import BadInput, Undefined
from poolfuzz.cases.keys import Item, format_key, parse_key
from poolfuzz.cases.model import Case, Tensor
from poolfuzz.cases.operators import OPERATORS
from poolfuzz.cases.pools import per_axis
from poolfuzz.cases.trace import trace
from poolfuzz.strategies.dice import Dice


def _resized(dice: Dice, tensor: Tensor) -> Tensor:
    sizes = list(tensor.shape)
    change = dice.pick(("smaller", "larger", "empty", "higher rank", "lower rank"))
    if change == "higher rank" or not sizes:
        sizes = [1] * dice.between(1, 2) + sizes
    elif change == "lower rank":
        sizes = sizes[dice.between(1, 2) :]
    else:
        dim = dice.below(len(sizes))
        sizes[dim] = {"smaller": sizes[dim] // 2, "larger": sizes[dim] + 1, "empty": 0}[change]
    return Tensor(tuple(sizes), tensor.dtype)


def _spoiled(dice: Dice, value: Any, beyond: int) -> Any:
    """`beyond` is the first value too large for the argument, if it has one."""
    if isinstance(value, Tensor):
        return _resized(dice, value)
    if isinstance(value, str):
        starts: list[list[Item]] = [[beyond], [-beyond - 1], [slice(None, None, -1)], [0] * 7]
        return format_key((*dice.pick(starts), *parse_key(value)[1:]))
    bad = dice.pick((beyond, 0, -1, beyond, -beyond - 1))
    if not isinstance(value, tuple) or not value:
        return bad
    if dice.chance(0.25):
        return dice.pick(((*value, value[-1]), value[:-1] or value * 4))
    at = dice.below(len(value))
    return (*value[:at], bad, *value[at + 1 :])


def _changed(dice: Dice, case: Case) -> Case:
    step = case.steps[-1]
    operator = OPERATORS[step.op]
    args = {**operator.defaults, **step.args}
    names = [
        n
        for n, v in args.items()
        if isinstance(v, int | tuple | str | Tensor) and not isinstance(v, bool)
    ]
    if not names or dice.chance(0.2):
        return replace(case, input=_resized(dice, case.input))
    name = dice.pick(names)
    value, beyond = args[name], max((*case.input.shape, len(case.input.shape))) + 1
    if name == "padding":
        beyond = min(per_axis(args["kernel_size"], operator.rank)) // 2 + 1
    if (
        name in ("kernel_size", "stride", "padding", "dilation")
        and operator.rank
        and dice.chance(0.5)
    ):
        value = per_axis(value, operator.rank)
    return case.with_step(
        len(case.steps) - 1, step.with_args(**{name: _spoiled(dice, value, beyond)})
    )


def broken(dice: Dice, case: Case) -> Case:
    """The case with one argument or shape changed; unchanged if a few tries break no rule."""
    for _ in range(4):
        changed = _changed(dice, case)
        with suppress(Undefined, BadInput):
            if trace(changed).invalid:
                return changed
    return case
