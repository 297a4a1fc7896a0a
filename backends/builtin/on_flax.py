"""flax's pooling functions, which take the channels last."""

from poolfuzz.backends.builtin.jax_library import library, plain_windows, promised
from poolfuzz.cases.operators.operator import Stage


def _pooled(stage: Stage, function: str, options: str = "") -> list[str]:
    axes, channels = plain_windows(stage), len(stage.planes) - 1
    padding = [(a.padding, a.padding + max(a.overhang, 0)) for a in axes]  # ceil_mode adds to it
    window = f"{tuple(a.kernel for a in axes)}, {tuple(a.stride for a in axes)}, {padding}"
    return [
        f"x = flax.linen.{function}(jnp.moveaxis(x, {channels}, -1), {window}{options})",
        f"x = jnp.moveaxis(x, -1, {channels})",
    ]


def _average(stage: Stage) -> list[str]:
    axes = plain_windows(stage)
    counts_padding = stage.args["count_include_pad"] and any(axis.padding for axis in axes)
    overhangs = any(axis.overhang > 0 for axis in axes)
    promised(not (counts_padding and overhangs), "to count one part of the padding")
    counts_all = stage.args["count_include_pad"] and not overhangs
    lines = _pooled(stage, "avg_pool", "" if counts_all else ", count_include_pad=False")
    # Its count has JAX's default dtype, and its docs name none for the result.
    return lines if counts_all else [*lines, f"x = x.astype(jnp.{stage.source.dtype})"]


FLAX = library(
    "flax",
    "import flax.linen",
    {"max_pool": lambda stage: _pooled(stage, "max_pool"), "avg_pool": _average},
)
