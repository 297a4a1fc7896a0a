"""A backend made from a JAX library's own spelling of the operators."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from poolfuzz.backends.backend import Backend
from poolfuzz.backends.builtin.on_jax import JAX
from poolfuzz.backends.source.prelude import prelude
from poolfuzz.backends.traits import Tracker
from poolfuzz.cases.model.dtypes import DTYPES, FLOATS
from poolfuzz.cases.model.windows import Sliding
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.table import OPERATORS

# Returns the statements that compute a step from `x` and leave it in `x`, or raises Unpromised.
Spelling = Callable[[Stage], list[str]]


class Unpromised(Exception):
    """The library's docs do not promise that any call of it means the same as this step."""


def require(is_promised: bool, what: str) -> None:
    """Raises Unpromised unless `is_promised`. `what` completes "flax does not promise ..."."""
    if not is_promised:
        raise Unpromised(what)


def plain_axes(stage: Stage) -> list[Sliding]:
    """Returns a sliding pool's axes. Raises Unpromised if it has a dilation or a divisor."""
    axes = [axis for axis in stage.axes if isinstance(axis, Sliding)]
    require(all(axis.dilation == 1 for axis in axes), "dilation")
    require(not stage.args.get("divisor_override"), "a divisor")
    return axes


def as_given(stage: Stage, argument: str, values: list[int]) -> str:
    """Spells an argument's `values` as one number if the case does so, and else as a tuple."""
    return str(values[0] if isinstance(stage.args[argument], int) else tuple(values))


def library(
    name: str,
    repository: str,
    imports: str,
    spellings: Mapping[str, Spelling],
    *,
    has_modules: bool = False,
) -> Backend:
    """Returns the backend that runs a library's own pools under `jax.jit`.

    `name` is also that of its distribution, `repository` is its home on GitHub, and `imports` is
    the source that imports it. `spellings` has an entry for each family of operators that it has.
    With `has_modules` they are asked to spell modules too, and not only functions.
    """
    spellings = {**spellings, "square": lambda stage: ["x = x * x"]}  # for second derivatives

    def write(stage: Stage) -> str:
        require(len(stage.results) == 1, "indices")
        is_sum = stage.operator.is_pool and bool(stage.axes) and not stage.operator.takes_maximum
        is_narrow = DTYPES[stage.source.dtype].is_half
        require(not (is_sum and is_narrow), "a wider sum of 16-bit floats")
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
        tracker=Tracker(repository),
        dtypes=FLOATS,
        builds_on=(JAX.name,),
        traits=replace(JAX.traits, refuses=refuses),
        hooks=replace(JAX.hooks, write_steps=lambda plan: [write(stage) for stage in plan.stages]),
    )
