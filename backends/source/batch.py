"""Several independent programs as the source of one, so that they share a compilation."""

from collections.abc import Sequence

from poolfuzz.backends.backend import Backend
from poolfuzz.backends.source.program import (
    Call,
    Program,
    constant_names,
    function,
    returns_tuple,
    step_lines,
)
from poolfuzz.cases.plans.plan import Plan


def can_join(plan: Plan) -> bool:
    """Whether it is one valid call, which no neighbour could change.

    A gradient costs Inductor as much in company as alone.
    """
    case = plan.case
    has_own_terms = case.transforms or case.modes or case.earlier or case.dynamic
    return not (has_own_terms or case.input.buffer or plan.trace.invalid or plan.may_raise)


def batch_program(backend: Backend, plans: Sequence[Plan]) -> tuple[Program, list[int]]:
    """The program, and how many inputs each plan has written to.

    `run` returns the results of each plan in turn, and then those inputs of each.
    """
    parts, calls, results = [], list[Call](), []
    for number, plan in enumerate(plans):
        names = ["x", *constant_names(plan)]
        parts.append(function(f"f_{number}", names, step_lines(backend, plan)))
        calls.append(call := Call(backend, plan, names, f"__{number}"))
        results.append("*" * returns_tuple(backend, plan) + call.expression(f"f_{number}", []))
    operands = [name for call in calls for name in call.names]
    parts.append(function("f", operands, [f"return {', '.join(results)}"]))
    parts.append(backend.compiling(plans[0].case))

    bases = [name for call in calls for name in call.bases]
    body = [line for call in calls for line in call.body]
    body.append(f"return *f({', '.join(operands)}), {', '.join(bases)}")
    parameters = tuple(parameter for call in calls for parameter in call.parameters)
    parts.append(function("run", [each.name for each in parameters if each], body))
    return Program("\n\n".join(parts) + "\n", parameters), [len(call.bases) for call in calls]
