"""Several independent programs as the source of one, so that they share a compilation."""

from collections.abc import Sequence

from poolfuzz.backends.backend import Backend
from poolfuzz.backends.program import (
    Call,
    Program,
    constant_names,
    function,
    returns_tuple,
    step_lines,
)
from poolfuzz.cases.plan import Plan

BACKWARD = "backward"  # the one transform that is applied outside what is compiled


def can_join(plan: Plan) -> bool:
    """Whether it is one valid call, which no neighbour could change."""
    case = plan.case
    has_own_terms = case.earlier or case.dynamic or case.input.buffer or case.modes
    is_plain = [transform.name for transform in case.transforms] in ([], [BACKWARD])
    return is_plain and not (has_own_terms or plan.trace.invalid or plan.may_raise)


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names)


def joint_program(backend: Backend, plans: Sequence[Plan]) -> tuple[Program, list[int]]:
    """The program, and how many inputs each plan has written to.

    `run` returns the results of each plan in turn, and then those inputs of each. All of the plans
    have the same transforms.
    """
    first = plans[0].case
    parts, calls, results, arguments = [], list[Call](), [], []
    for number, plan in enumerate(plans):
        names = ["x", *constant_names(plan)]
        parts.append(function(f"f_{number}", names, step_lines(backend, plan)))
        operands = names + ["cotangent"] * len(first.transforms)
        calls.append(call := Call(backend, plan, operands, f"__{number}"))
        star = "*" * (returns_tuple(backend, plan) and not first.transforms)
        results.append(f"{star}f_{number}({_listed(call.names[: len(names)])})")
        arguments += call.names[: len(names)]
    parts += [function("f", arguments, [f"return {_listed(results)}"]), backend.compiling(first)]

    result = f"f({_listed(arguments)})"
    if first.transforms:
        inputs, cotangents = (_listed([call.names[at] for call in calls]) for at in (0, -1))
        result = f"torch.autograd.grad({result}, [{inputs}], [{cotangents}])"
    bases = [name for call in calls for name in call.bases]
    body = [*(line for call in calls for line in call.body), f"return *{result}, {_listed(bases)}"]
    parameters = tuple(parameter for call in calls for parameter in call.parameters)
    names = [parameter.name for parameter in parameters if parameter]
    parts.append(function("run", names, body))
    return Program("\n\n".join(parts) + "\n", parameters), [len(call.bases) for call in calls]
