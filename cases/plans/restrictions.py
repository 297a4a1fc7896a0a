"""Gives values to the tensors that take only some, such as indices and a variance."""

from collections.abc import Iterator, Sequence

import numpy as np

from poolfuzz.cases.model.case import Tensor
from poolfuzz.cases.model.dtypes import DTYPES, Array
from poolfuzz.cases.operators.restricted import Restricted
from poolfuzz.cases.plans.plan import Plan


def _uses(plan: Plan) -> Iterator[tuple[int, int, str, Restricted]]:
    """Yields the slot, the step's position, the name and the type of each restricted argument.

    That is a constant or a further input. What a step has computed cannot be given values.
    """
    uses = [(slot, *constant) for slot, constant in enumerate(plan.constants, 1)]
    for position, step in enumerate(plan.case.steps):
        named = step.references.items()
        uses += [(plan.slots[n], position, key) for key, n in named if n in plan.case.inputs]
    for slot, position, name in uses:
        if isinstance(parameter := plan.operators[position].parameters[name], Restricted):
            yield slot, position, name, parameter


def restricted_values(
    plan: Plan, given: Sequence[Array | None], rng: np.random.Generator | None = None
) -> list[Array | None]:
    """Takes the values of each of `plan.tensors`, and fills in the restricted ones that are None.

    They get their type's default or, with `rng`, drawn values. Values that are given stay, even if
    they make the case invalid.
    """
    values = list(given)
    for slot, position, name, parameter in _uses(plan):
        if given[slot] is not None:
            continue
        if position >= len(plan.stages):
            values[slot] = _zeros(plan.tensors[slot])
        elif (shared := values[slot]) is not None:  # another step takes the same input
            values[slot] = parameter.admitted(shared, plan.stages[position], name)
        elif rng:
            values[slot] = parameter.drawn_values(plan.stages[position], name, rng)
        else:
            values[slot] = parameter.default_values(plan.stages[position], name)
    return values


def admitted_values(plan: Plan, given: Sequence[Array | None]) -> list[Array | None]:
    """Takes the values of each of `plan.tensors`, and changes those that a step does not take.

    It is for values that a pattern or a move has made, and not for a user's.
    """
    values = list(given)
    for slot, position, name, parameter in _uses(plan):
        if (old := values[slot]) is None:
            continue
        if position >= len(plan.stages):
            values[slot] = _zeros(plan.tensors[slot])
        else:
            values[slot] = parameter.admitted(old, plan.stages[position], name)
    return values


def _zeros(tensor: Tensor) -> Array:
    """Returns the values for an invalid step's tensor, which break no second rule."""
    return np.zeros(tensor.layout.size, DTYPES[tensor.dtype].wide)
