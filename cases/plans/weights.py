"""A program's weights: the tensors that a model would hold as parameters, and not be handed.

A runtime treats them differently from inputs. XNNPACK takes a convolution only if its weights are
known when it is exported, and only then can a batch norm be folded into them. So they are the same
for all inputs of a program wherever a change of them would cost another export.
"""

from collections.abc import Sequence

from poolfuzz.cases.model.dtypes import Array
from poolfuzz.cases.plans.plan import Plan

Input = Sequence[Array | None]  # the values of each of a plan's tensors


def weight_slots(plan: Plan) -> list[int]:
    """Returns the slots of the tensors that are written out in a layer's or a pointwise step.

    A tensor that such a step takes by name is an input of the program, or a result.
    """
    operators = [plan.operators[position] for position, _ in plan.constants]
    return [slot for slot, op in enumerate(operators, 1) if op.is_layer or op.is_consumer]


def with_one_set_of_weights(plan: Plan, inputs: Sequence[Input]) -> list[list[Array | None]]:
    """Returns the inputs, all with the weights of one of them, and their other values as they are.

    These are the case's own weights if an input has them, and else the first input's.
    """
    slots = weight_slots(plan)
    own = (each for each in inputs if all(each[at] is plan.tensors[at].values for at in slots))
    kept = next(own, inputs[0] if inputs else ())
    return [
        [kept[slot] if slot in slots else values for slot, values in enumerate(each)]
        for each in inputs
    ]
