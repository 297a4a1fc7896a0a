"""Which of a case's inputs each step has a derivative by."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from poolfuzz.cases.model.case import INPUT, Case
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.operators.operator import Operator, Stage
from poolfuzz.cases.operators.parameters import TensorParameter

Inputs = frozenset[str]  # names of a case's inputs


class Dependence(NamedTuple):
    """The inputs from which a derivative reaches each part of one step."""

    source: Inputs
    arguments: Mapping[str, Inputs]  # for the differentiable ones that are given by name
    result: Inputs


def differentiable(operator: Operator) -> list[str]:
    """Returns the operator's tensor parameters that have a derivative, such as a weight.

    Indices, random samples and running statistics have none.
    """
    return [
        name
        for name, parameter in operator.parameters.items()
        if isinstance(parameter, TensorParameter)
        and parameter.is_differentiable
        and not (parameter.is_implied or parameter.dtype)
    ]


def differentiated(case: Case) -> Inputs:
    """Returns the inputs by which some transform of the case takes a derivative."""
    return frozenset(name for each in case.transforms if each.name != "vmap" for name in each.wrt)


def dependences(case: Case, stages: Sequence[Stage]) -> list[Dependence]:
    """Returns the `Dependence` of each stage, for a case that writes to no tensor.

    After `y = conv2d(x, w)`, for example, `mul(y, other=g)` has the source {x, w}, the arguments
    {"other": {g}} and the result {x, w, g}.
    """
    named = {name: frozenset([name]) for name in case.named_inputs}
    previous, found = named[INPUT], []
    for stage in stages:
        step = stage.step
        source = named[step.on] if step.on else previous
        if stage.operator.is_backward:  # it reads only the shape of its input
            source = frozenset()
        arguments = {
            parameter: named[name]
            for parameter, name in step.references.items()
            if parameter in differentiable(stage.operator)
        }
        reached = source.union(*arguments.values())
        results = [reached if DTYPES[r.dtype].is_float else frozenset() for r in stage.results]
        named.update(zip(step.names, results))
        previous = results[step.take]
        found.append(Dependence(source, arguments, previous))
    return found
