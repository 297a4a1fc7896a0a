"""Several independent programs as the source of one, so that they share a compilation."""

from collections.abc import Sequence

from poolfuzz.backends.backend import Backend
from poolfuzz.backends.source.modules import with_modules_first
from poolfuzz.backends.source.program import (
    Call,
    Program,
    compiling,
    constant_names,
    function,
    step_lines,
)
from poolfuzz.cases.plans.plan import Plan


def can_batch(plan: Plan) -> bool:
    """Whether a plan may be in a batch: it is one valid call that no neighbour could affect.

    Transforms stay out because a gradient costs Inductor as much in a batch as alone.
    """
    case = plan.case
    needs_own_setup = case.transforms or case.modes or case.earlier or case.dynamic
    return not (needs_own_setup or case.input.buffer or plan.trace.invalid or plan.may_raise)


def batch_program(backend: Backend, plans: Sequence[Plan]) -> tuple[Program, list[int]]:
    """Returns one program for all plans, and the number of written inputs that each returns.

    Each plan must pass `can_batch`. `run` returns the results of each plan in turn, and then the
    written inputs of each.
    """
    parts, calls, results = [], list[Call](), []
    for number, plan in enumerate(plans):
        names = ["x", *constant_names(plan)]
        parts.append(function(f"f_{number}", names, step_lines(backend, plan)))
        call = Call(backend, plan, names, f"__{number}")
        calls.append(call)
        results.append(call.spread(call.expression(f"f_{number}", [])))
    operands = [name for call in calls for name in call.names]
    parts.append(function("f", operands, [f"return {', '.join(results)}"]))
    parts.append(compiling(backend, plans, operands))

    bases = [name for call in calls for name in call.bases]
    body = [line for call in calls for line in call.body]
    body.append(f"return *f({', '.join(operands)}), {', '.join(bases)}")
    parameters = tuple(parameter for call in calls for parameter in call.parameters)
    parts.append(function("run", [each.name for each in parameters if each], body))
    source = with_modules_first("\n\n".join(parts) + "\n")
    return Program(source, parameters), [len(call.bases) for call in calls]
