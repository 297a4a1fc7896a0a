"""The features that say which tensors of a step the transforms act on.

A weight's gradient and an input's come from different kernels, so they must not share a cause.
"""

from collections.abc import Iterator
from dataclasses import replace
from string import digits
from typing import NamedTuple

from poolfuzz.cases.model.case import INPUT, Case
from poolfuzz.cases.model.graph import promoted
from poolfuzz.cases.operators.feature import Feature
from poolfuzz.cases.plans.dependence import dependences, differentiable, differentiated
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.table import OPERATORS


class ActedOn(NamedTuple):
    """What a plan's transforms reach. Arguments are given by their parameters' names."""

    differentiated: set[str]
    batched: set[str]  # through a further input
    layers: list[int]  # the positions of the layers with a weight, whose input is differentiated
    most_at_once: int  # the most inputs of one derivative

    @classmethod
    def of(cls, plan: Plan) -> "ActedOn":
        case = plan.case
        wrt = differentiated(case)
        batched = {
            name
            for transform in case.transforms
            for name, dim in zip(transform.wrt, transform.in_dims or ())
            if dim is not None and name != INPUT
        }
        counts = [len(transform.wrt) for transform in case.transforms if transform.name != "vmap"]
        found = cls(set(), set(), [], max(counts, default=0))
        for position, dependence in enumerate(dependences(case, plan.stages)):
            for parameter, inputs in dependence.arguments.items():
                if inputs & wrt:
                    found.differentiated.add(_kind(parameter))
                if inputs & batched:
                    found.batched.add(_kind(parameter))
            operator = plan.operators[position]
            if operator.is_layer and differentiable(operator) and dependence.source & wrt:
                found.layers.append(position)
        return found


def _kind(parameter: str) -> str:
    """Returns the name without its number, since the tensors that `cat` joins are all alike."""
    return parameter.rstrip(digits)


_GRADIENT = Feature[ActedOn]("gradient of an argument", lambda acted: acted.differentiated)
_BATCHED = Feature[ActedOn]("batched argument", lambda acted: acted.batched)
# The minimizer leads to it, so it is essential only if the weight's gradient is right.
INPUT_GRADIENT = Feature[ActedOn]("gradient of input", lambda acted: acted.layers, is_neutral=True)


def _of_argument(name: str) -> Iterator[Feature[ActedOn]]:
    yield Feature(
        f"gradient of {name}",
        lambda acted: name in acted.differentiated,
        implies=(_GRADIENT.words,),
        is_listed=False,
    )
    yield Feature(
        f"batched {name}",
        lambda acted: name in acted.batched,
        implies=(_BATCHED.words,),
        is_listed=False,
    )


_ARGUMENTS = {_kind(name) for operator in OPERATORS.values() for name in differentiable(operator)}
OF_ACTED_ON: tuple[Feature[ActedOn], ...] = (
    _GRADIENT,
    INPUT_GRADIENT,
    Feature("derivative by several inputs", lambda acted: acted.most_at_once > 1),
    _BATCHED,
    *(feature for name in sorted(_ARGUMENTS) for feature in _of_argument(name)),
)


def by_weights(plan: Plan) -> Iterator[Case]:
    """Yields the opposite of INPUT_GRADIENT: each derivative taken by the first layer's weight."""
    for position in ActedOn.of(plan).layers[:1]:
        weight = differentiable(plan.operators[position])[0]
        case = promoted(plan.case, position, weight)
        wrt = (str(case.steps[position].args[weight]),)
        transforms = (t if t.name == "vmap" else replace(t, wrt=wrt) for t in case.transforms)
        yield replace(case, transforms=tuple(transforms))
