"""flax's pooling functions, which take the channels last."""

from functools import partial

from poolfuzz.backends.builtin.jax_library import Spelling, library, plain_axes, require
from poolfuzz.cases.operators.operator import Stage


def _pooled(function: str, stage: Stage, options: str = "") -> list[str]:
    axes, channels = plain_axes(stage), len(stage.planes) - 1
    padding = [(a.padding, a.padding + max(a.overhang, 0)) for a in axes]  # ceil_mode adds to it
    window = f"{tuple(a.kernel for a in axes)}, {tuple(a.stride for a in axes)}, {padding}"
    return [
        f"x = flax.linen.{function}(jnp.moveaxis(x, {channels}, -1), {window}{options})",
        f"x = jnp.moveaxis(x, -1, {channels})",
    ]


def _average(stage: Stage) -> list[str]:
    axes = plain_axes(stage)
    counts_padding = stage.args["count_include_pad"] and any(axis.padding for axis in axes)
    overhangs = any(axis.overhang > 0 for axis in axes)
    require(not (counts_padding and overhangs), "to count one part of the padding")
    counts_all = stage.args["count_include_pad"] and not overhangs
    lines = _pooled("avg_pool", stage, "" if counts_all else ", count_include_pad=False")
    # flax divides by a count in JAX's default dtype, and promises no dtype for the result.
    return lines if counts_all else [*lines, f"x = x.astype(jnp.{stage.source.dtype})"]


_SPELLINGS: dict[str, Spelling] = {"max_pool": partial(_pooled, "max_pool"), "avg_pool": _average}
BACKENDS = [library("flax", "google/flax", "import flax.linen", _SPELLINGS)]
POSITION = 90
