"""Gives values to the tensors that take only some, such as indices and a variance."""

from collections.abc import Iterator, Sequence
from zlib import crc32

import numpy as np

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
    plan: Plan, given: Sequence[Array | None], *, is_drawn: bool = False
) -> list[Array | None]:
    """Takes the values of each of `plan.tensors`, and returns them with the restricted ones set.

    A restricted tensor whose values are None gets its type's default. Values that a case has given
    stay, even if they make it invalid. But if the input `is_drawn`, they are changed until they
    suit, and missing ones vary with the first tensor's values. So each drawn input has other
    indices, and the same ones every time.
    """
    values = list(given)
    for slot, position, name, parameter in _uses(plan):
        if not is_drawn and given[slot] is not None:
            continue
        if position >= len(plan.stages):  # the step is invalid, and zeros break no second rule
            tensor = plan.tensors[slot]
            values[slot] = np.zeros(tensor.layout.size, DTYPES[tensor.dtype].wide)
        elif (old := values[slot]) is not None:
            values[slot] = parameter.admitted(old, plan.stages[position], name)
        elif is_drawn and given[0] is not None:
            rng = np.random.default_rng([slot, crc32(given[0].ravel()[:64].tobytes())])
            values[slot] = parameter.drawn_values(plan.stages[position], name, rng)
        else:
            values[slot] = parameter.default_values(plan.stages[position], name)
    return values
