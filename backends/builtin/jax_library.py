"""A backend made from a JAX library's own spelling of the operators."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from poolfuzz.backends.backend import Backend
from poolfuzz.backends.builtin.on_jax import JAX
from poolfuzz.backends.source.prelude import prelude
from poolfuzz.cases.model.dtypes import DTYPES, FLOATS
from poolfuzz.cases.model.windows import Sliding
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.table import OPERATORS

Spelling = Callable[[Stage], list[str]]  # raises Unpromised


class Unpromised(Exception):
    """The library's docs do not promise that any call of it means the same as this step."""


def promised(is_same: bool, what: str) -> None:
    if not is_same:
        raise Unpromised(what)


def plain_windows(stage: Stage) -> list[Sliding]:
    axes = [axis for axis in stage.axes if isinstance(axis, Sliding)]
    promised(all(axis.dilation == 1 for axis in axes), "dilation")
    promised(not stage.args.get("divisor_override"), "a divisor")
    return axes


def as_given(stage: Stage, argument: str, values: list[int]) -> str:
    """One number where the case has one, and otherwise a whole tuple."""
    return str(values[0] if isinstance(stage.args[argument], int) else tuple(values))


def library(
    name: str, imports: str, spellings: Mapping[str, Spelling], *, has_modules: bool = False
) -> Backend:
    """`spellings` are by family."""
    spellings = {**spellings, "square": lambda stage: ["x = x * x"]}  # for second derivatives

    def write(stage: Stage) -> str:
        promised(len(stage.results) == 1, "indices")
        is_sum = bool(stage.axes) and not stage.operator.selects and stage.operator.is_pool
        is_narrow = DTYPES[stage.source.dtype].is_half
        promised(not (is_sum and is_narrow), "a wider sum of 16-bit floats")
        return "\n".join(spellings[stage.operator.family](stage))

    def refuses(plan: Plan) -> str | None:
        try:
            for stage in plan.stages:
                write(stage)
        except Unpromised as error:
            return f"{name} does not promise {error}"
        return None

    return replace(
        JAX,
        name=name,
        prelude=f"{imports}\n{prelude('jax_device')}",
        packages=(name, *JAX.packages),
        ops=tuple(
            op.name
            for op in OPERATORS.values()
            if op.family in spellings and (op.forward is op or (has_modules and op.is_module))
        ),
        dtypes=FLOATS,
        builds_on=(JAX.name,),
        traits=replace(JAX.traits, refuses=refuses),
        hooks=replace(JAX.hooks, write_steps=lambda plan: [write(stage) for stage in plan.stages]),
    )
