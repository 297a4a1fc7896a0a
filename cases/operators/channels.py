"""The channels of a step with weights, which come in groups. Its input and weight must agree."""

from dataclasses import replace
from typing import NamedTuple

from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.model.resize import resized
from poolfuzz.cases.operators.operator import Operator, Stage
from poolfuzz.cases.operators.per_axis import with_operand


class Channels(NamedTuple):
    """How many groups there are, and how many channels each of them reads and writes."""

    groups: int
    inputs: int
    outputs: int

    @classmethod
    def of(cls, stage: Stage) -> "Channels":
        groups, dim = stage.args["groups"], -len(stage.axes) - 1
        return cls(groups, stage.source.shape[dim] // groups, stage.result.shape[dim] // groups)

    def weight_shape(self, operator: Operator, kernel: Shape) -> Shape:
        """Returns the weight's shape. A transposed convolution shares it with its adjoint."""
        if operator.takes_image:
            return (self.groups * self.outputs, self.inputs, *kernel)
        return (self.groups * self.inputs, self.outputs, *kernel)


def with_channels(case: Case, position: int, stage: Stage, channels: Channels) -> Case:
    """Returns the case with other channels in the step at `position`, whose stage is `stage`.

    For the first step, the input is resized to fit. A bias is left to `refit`.
    """
    operator, step = stage.operator, case.steps[position]
    assert operator.weight
    step = step.with_args(groups=channels.groups) if channels.groups > 1 else step.without("groups")
    case = with_operand(
        case.with_step(position, step),
        position,
        operator.weight,
        lambda weight: resized(weight, channels.weight_shape(operator, weight.shape[2:])),
    )
    if position:
        return case
    shape = list(case.input.shape)
    shape[-operator.rank - 1] = channels.groups * channels.inputs
    return replace(case, input=resized(case.input, tuple(shape)))
