"""What the spellings of operators in JAX and in its libraries share."""

from collections.abc import Callable

from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.model.windows import Sliding
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.cases.plans.source import argument_sources

# Given a stage and its position in the case, returns statements that read and then rebind `x`.
Spelling = Callable[[Stage, int], list[str]]


class Unpromised(Exception):
    """The docs of JAX or a library do not promise that any call means the same as this step."""


def require(is_promised: object, what: str) -> None:
    """Raises Unpromised unless `is_promised`. `what` completes "flax does not promise ..."."""
    if not is_promised:
        raise Unpromised(what)


def sliding_axes(stage: Stage) -> list[Sliding]:
    return [axis for axis in stage.axes if isinstance(axis, Sliding)]


def widened(stage: Stage, lines: list[str]) -> list[str]:
    """Has the statements compute 16-bit floats in float32, as PyTorch does and JAX does not."""
    if not DTYPES[stage.source.dtype].is_half:
        return lines
    return ["x = x.astype(jnp.float32)", *lines, f"x = x.astype(jnp.{stage.source.dtype})"]


def argument(stage: Stage, position: int, name: str) -> str:
    """Returns the source of an argument that the step gives: a number, or a tensor's variable."""
    return argument_sources(stage.step, position)[name]


def wide_argument(stage: Stage, position: int, name: str) -> str:
    """Returns the source of a tensor argument for use within `widened`."""
    source = argument(stage, position, name)
    return f"{source}.astype(jnp.float32)" if DTYPES[stage.source.dtype].is_half else source


def along_channels(source: str, axes: int) -> str:
    """Returns the source of a vector, shaped to broadcast over the `axes` after the channels."""
    return f"{source}.reshape({(-1, *[1] * axes)})"


def adding_bias(stage: Stage, position: int) -> list[str]:
    """Returns the statement that adds a convolution's bias to `x`, if it has one."""
    if stage.args["bias"] is None:
        return []
    return [f"x = x + {along_channels(wide_argument(stage, position, 'bias'), len(stage.axes))}"]


def batched(stage: Stage, lines: list[str]) -> list[str]:
    """Gives an unbatched `x` a batch of one around the statements."""
    return lines if len(stage.planes) == 2 else ["x = x[None]", *lines, "x = x[0]"]
