"""A backend made from a JAX library's own spelling of the operators."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from poolfuzz.backends.backend import Backend
from poolfuzz.backends.builtin.on_jax import JAX
from poolfuzz.backends.source.lax_spelling import Spelling, Unpromised, require, sliding_axes
from poolfuzz.backends.source.prelude import prelude
from poolfuzz.backends.traits import Tracker
from poolfuzz.cases.model.dtypes import DTYPES, FLOATS
from poolfuzz.cases.model.windows import Sliding
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.table import OPERATORS


def plain_axes(stage: Stage) -> list[Sliding]:
    """Returns a sliding pool's axes. Raises Unpromised if it has a dilation or a divisor."""
    axes = sliding_axes(stage)
    require(all(axis.dilation == 1 for axis in axes), "dilation")
    require(not stage.args.get("divisor_override"), "a divisor")
    return axes


def as_given(stage: Stage, argument: str, values: list[int]) -> str:
    """Spells an argument's `values` as one number if the case does so, and else as a tuple."""
    return str(values[0] if isinstance(stage.args[argument], int) else tuple(values))


def channels_last(stage: Stage, expression: str) -> list[str]:
    """Returns statements that evaluate `expression` while `x` has its channels last."""
    channels = len(stage.planes) - 1
    return [
        f"x = jnp.moveaxis(x, {channels}, -1)",
        f"x = jnp.moveaxis({expression}, -1, {channels})",
    ]


def taps_first(weight: str) -> str:
    """Returns the source of a PyTorch weight [a, b, *taps] in the order [*taps, b, a]."""
    return f"jnp.moveaxis({weight}, (0, 1), (-1, -2))"


def library(
    name: str,
    repository: str,
    imports: str,
    spellings: Mapping[str, Spelling],
    *,
    modules: Collection[str] = (),
) -> Backend:
    """Returns the backend that runs a library's own layers under `jax.jit`.

    `name` is also that of its distribution, `repository` is its home on GitHub, and `imports` is
    the source that imports it. `spellings` has an entry for each family of operators that it has.
    The families in `modules` are asked to spell modules too, and not only functions.
    """
    spellings = {**spellings, "square": lambda *_: ["x = x * x"]}  # for second derivatives

    def write(stage: Stage, position: int) -> str:
        require(len(stage.results) == 1, "indices")
        operator = stage.operator
        has_windows = (operator.is_pool or operator.is_layer) and bool(stage.axes)
        is_sum = has_windows and not operator.takes_maximum
        is_narrow = DTYPES[stage.source.dtype].is_half
        require(not (is_sum and is_narrow), "a wider sum of 16-bit floats")
        return "\n".join(spellings[operator.family](stage, position))

    def write_steps(plan: Plan) -> list[str]:
        return [write(stage, position) for position, stage in enumerate(plan.stages)]

    def refuses(plan: Plan) -> str | None:
        try:
            write_steps(plan)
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
            if op.family in spellings
            and (op.forward is op or (op.is_module and op.family in modules))
        ),
        tracker=Tracker(repository),
        dtypes=FLOATS,
        builds_on=(JAX.name,),
        traits=replace(JAX.traits, refuses=refuses),
        hooks=replace(JAX.hooks, write_steps=write_steps),
    )
