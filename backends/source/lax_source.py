"""Writes a case's steps in `jax.lax` and `jax.numpy`, as a JAX programmer would."""

from collections.abc import Callable
from itertools import accumulate
from math import prod

from poolfuzz.backends.source import lax_layers
from poolfuzz.backends.source.lax_spelling import Spelling, Unpromised, widened
from poolfuzz.cases.families.pad import margins
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.model.windows import Adaptive, Sliding
from poolfuzz.cases.operators.keys import WHOLE, Item, format_key
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.cases.operators.parameters import as_tuple, literal
from poolfuzz.cases.operators.views import reduced_dims, wrap
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.source import call, tensor_argument
from poolfuzz.cases.table import OPERATORS

MOST_SLICES = 32  # along one axis of an adaptive pool


def _sliding(stage: Stage) -> list[Sliding]:
    """Returns an axis for every dimension of the input. Those not pooled get windows of 1."""
    leading = [Sliding(size, 1, 1) for size in stage.source.shape[: -len(stage.axes)]]
    return leading + [axis for axis in stage.axes if isinstance(axis, Sliding)]


def _window(axes: list[Sliding], *, padded: bool = True) -> str:
    """Returns the source of reduce_window's last arguments. ceil_mode pads more at the end."""
    paddings = [axis.padding if padded else 0 for axis in axes]
    pads = [(padding, padding + max(axis.overhang, 0)) for padding, axis in zip(paddings, axes)]
    text = f"{tuple(a.kernel for a in axes)}, {tuple(a.stride for a in axes)}, {pads}"
    dilation = tuple(axis.dilation for axis in axes)
    return text if max(dilation) == 1 else f"{text}, window_dilation={dilation}"


def _max_pool(stage: Stage, position: int) -> list[str]:
    dtype, window = DTYPES[stage.source.dtype], _window(_sliding(stage))
    lines = [f"lowest = np.array({'-np.inf' if dtype.is_float else dtype.lowest}, x.dtype)"]
    maximum = f"lax.reduce_window(x, lowest, lax.max, {window})"
    if len(stage.results) == 1:
        return [*lines, f"x = {maximum}"]
    plane = stage.source.shape[-len(stage.axes) :]
    return [
        *lines,
        "def pick(a, b):  # of two (value, index); the padding has index -1",
        "    wins = (a[1] < 0) | (b[1] >= 0) & ((b[0] > a[0]) | (b[0] != b[0]))",
        "    return jnp.where(wins, b[0], a[0]), jnp.where(wins, b[1], a[1])",
        f"places = jnp.broadcast_to(jnp.arange({prod(plane)}).reshape{plane}, x.shape)",
        "pairs = lax.stop_gradient(x), places",
        f"places = lax.reduce_window(pairs, (lowest, np.int64(-1)), pick, {window})[1]",
        f"x = {maximum}, jnp.maximum(places, 0)",
    ]


def _averaging(stage: Stage) -> list[str]:
    """Returns statements that sum each window, and divide by the count that PyTorch uses."""
    axes, rank = _sliding(stage), len(stage.axes)
    lines = [f"x = lax.reduce_window(x, np.zeros((), x.dtype), lax.add, {_window(axes)})"]
    if override := stage.args.get("divisor_override"):
        lines.append(f"count = jnp.array({override}, x.dtype)")
    else:
        counted = stage.args.get("count_include_pad")  # if so, the padding is made of ones too
        plane = tuple(a.size + 2 * a.padding if counted else a.size for a in axes[-rank:])
        window = _window(axes[-rank:], padded=not counted)
        ones = f"jnp.ones({plane}, x.dtype), np.zeros((), x.dtype)"
        lines.append(f"count = lax.reduce_window({ones}, lax.add, {window})")
    return [*lines, "x = lax.div(x, jnp.broadcast_to(count, x.shape))"]


def _lp_pool(stage: Stage, position: int) -> list[str]:
    norm, size = stage.args["norm_type"], prod(axis.width for axis in stage.axes)
    if norm == float("inf"):
        return _max_pool(stage, position)
    # PyTorch documents a zero gradient for a window that sums to zero.
    flat_at_zero = "x = jnp.where(x == 0, 0, jnp.where(x == 0, 1, x) ** {})".format
    power = flat_at_zero(literal(norm)) if norm < 1 else f"x = x ** {literal(norm)}"
    root = [f"x = x * {size}", flat_at_zero(literal(1 / norm))]
    return widened(stage, [power, *_averaging(stage), *root])


def _adaptive(reduction: str) -> Spelling:
    """Returns the spelling that applies `reduction`, "mean" or "max", to a slice per window."""

    def write(stage: Stage, position: int) -> list[str]:
        lines = []
        for dim, axis in enumerate(stage.axes, -len(stage.axes)):
            assert isinstance(axis, Adaptive)
            bounds = [(int(taps[0]), int(taps.max()) + 1) for taps in axis.taps()]
            part = f"lax.slice_in_dim(x, a, b, axis={dim}).{reduction}({dim})"
            lines.append(f"x = jnp.stack([{part} for a, b in {bounds}], {dim})")
        return widened(stage, lines)

    return write


def _max_unpool(stage: Stage, position: int) -> list[str]:
    shape, rank = stage.result.shape, len(stage.axes)
    planes, count = prod(shape[:-rank]), prod(stage.source.shape[-rank:])
    indices = tensor_argument(stage.step, "indices", position)
    return [
        f"at = jnp.arange({planes})[:, None], {indices}.reshape({planes}, {count})",
        f"zeros = jnp.zeros({(planes, prod(shape[-rank:]))}, x.dtype)",
        f"x = zeros.at[at].set(x.reshape({planes}, {count})).reshape({shape})",
    ]


def _pad(stage: Stage, position: int) -> list[str]:
    shape, amounts, mode = stage.source.shape, margins(stage), stage.args["mode"]
    if mode == "constant":
        value = f"jnp.array({literal(stage.args['value'] or 0)}, x.dtype)"
        return [f"x = lax.pad(x, {value}, {[(*pair, 0) for pair in amounts]})"]
    starts = [max(-before, 0) for before, _ in amounts]
    stops = [size + min(after, 0) for size, (_, after) in zip(shape, amounts)]
    crop = [f"x = lax.slice(x, {starts}, {stops})"] if min(stage.args["pad"]) < 0 else []
    widths = [(max(before, 0), max(after, 0)) for before, after in amounts]
    named = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}[mode]
    return [*crop, f'x = jnp.pad(x, {widths}, "{named}")']


def _taps(stage: Stage) -> list[str]:
    """Returns statements that set `rows` and `columns` to the indices that the windows read.

    They broadcast to [kernel height, kernel width, windows down, windows across].
    """
    down, across = (
        f"np.arange({a.kernel})[:, None] * {a.dilation} + np.arange({a.windows}) * {a.stride}"
        for a in _sliding(stage)[-2:]
    )
    return [f"rows = ({down})[:, None, :, None]", f"columns = ({across})[None, :, None, :]"]


def _im2col(stage: Stage, position: int) -> list[str]:
    """Gathers by index, since conv_general_dilated_patches multiplies by 0 and spreads NaN."""
    padded = f"jnp.pad(x, {[(axis.padding, axis.padding) for axis in _sliding(stage)]})"
    return [*_taps(stage), f"x = {padded}[..., rows, columns].reshape({stage.result.shape})"]


def _col2im(stage: Stage, position: int) -> list[str]:
    down, across = axes = _sliding(stage)[-2:]
    taps = (*stage.planes, down.kernel, across.kernel, down.windows, across.windows)
    padded = (*stage.planes, *(axis.size + 2 * axis.padding for axis in axes))
    inside = ", ".join(f"{axis.padding}:{axis.padding + axis.size}" for axis in axes)
    adding = f"x = jnp.zeros({padded}, x.dtype).at[..., rows, columns].add(x.reshape({taps}))"
    return widened(stage, [*_taps(stage), adding, f"x = x[..., {inside}]"])


def _dim(stage: Stage, name: str = "dim") -> int:
    return wrap(stage.args[name], len(stage.source.shape))


def _narrow(stage: Stage, position: int) -> list[str]:
    dim, start, length = (stage.args[name] for name in ("dim", "start", "length"))
    start += stage.source.shape[dim] if start < 0 else 0
    return [f"x = lax.slice_in_dim(x, {start}, {start + length}, axis={dim})"]


def _select(stage: Stage, position: int) -> list[str]:
    return [f"x = lax.index_in_dim(x, {stage.args['index']}, {_dim(stage)}, False)"]


def _split(stage: Stage, position: int) -> list[str]:
    sizes = [result.shape[_dim(stage)] for result in stage.results]
    return [f"x = jnp.split(x, {list(accumulate(sizes[:-1]))}, {stage.args['dim']})"]


def _unfold(stage: Stage, position: int) -> list[str]:
    dim, size, step = _dim(stage, "dimension"), stage.args["size"], stage.args["step"]
    taps = f"np.arange({stage.result.shape[dim]})[:, None] * {step} + np.arange({size})"
    return [f"x = jnp.moveaxis(jnp.take(x, {taps}, {dim}), {dim + 1}, -1)"]


def _sum(stage: Stage, position: int) -> list[str]:
    dims = reduced_dims(stage.args, len(stage.source.shape))
    total = f"x = x.sum({dims}, keepdims={stage.args['keepdim']})"
    return [f"{total}.astype(jnp.int64)" if stage.source.dtype == "uint8" else total]


def _scatter_along(item: Callable[[Stage], Item]) -> Spelling:
    """Returns the spelling that puts `src` at the index or slice that `item` gives for `dim`."""

    def write(stage: Stage, position: int) -> list[str]:
        key = format_key([*[WHOLE] * _dim(stage), item(stage)])
        return [f"x = x.at[{key}].set({tensor_argument(stage.step, 'src', position)})"]

    return write


def _filled(template: str) -> Spelling:
    """Returns the spelling that fills the arguments and the `result` shape into an expression."""
    return lambda stage, _: ["x = " + template.format(**stage.args, result=stage.result.shape)]


# By family. JAX has no storage to stride through or write to.
_SPELLINGS: dict[str, Spelling] = {
    "max_pool": _max_pool,
    "avg_pool": lambda stage, position: widened(stage, _averaging(stage)),
    "lp_pool": _lp_pool,
    "adaptive_avg_pool": _adaptive("mean"),
    "adaptive_max_pool": _adaptive("max"),
    "max_unpool": _max_unpool,
    "pad": _pad,
    "im2col": _im2col,
    "col2im": _col2im,
    "index": lambda stage, position: [f"x = {call(stage.step)}"],
    "narrow": _narrow,
    "select": _select,
    "split": _split,
    "transpose": _filled("jnp.swapaxes(x, {dim0}, {dim1})"),
    "permute": lambda stage, position: [f"x = jnp.transpose(x, {as_tuple(stage.args['dims'])})"],
    "expand": _filled("jnp.broadcast_to(x, {result})"),
    "unfold": _unfold,
    "diagonal": _filled("jnp.diagonal(x, {offset}, {dim1}, {dim2})"),
    **dict.fromkeys(
        ("squeeze", "unsqueeze", "view", "reshape", "flatten"), _filled("x.reshape({result})")
    ),
    "slice_scatter": _scatter_along(
        lambda s: slice(s.args["start"], s.args["end"], s.args["step"])
    ),
    "select_scatter": _scatter_along(lambda stage: stage.args["index"]),
    "sum": _sum,
    "argmax": _filled("x.argmax({dim}, keepdims={keepdim})"),
    "square": _filled("jnp.square(x)"),
    **lax_layers.SPELLINGS,
}

# The operators of those families, less modules and backward calls, which JAX does not have.
LAX_OPS = tuple(
    name for name, op in OPERATORS.items() if op.family in _SPELLINGS and op.forward is op
)


def lax_refuses(plan: Plan) -> str | None:
    """Returns why a plan has no spelling here although its operators have, or None."""
    for stage in plan.stages:
        is_adaptive = any(isinstance(axis, Adaptive) for axis in stage.axes)
        if is_adaptive and (len(stage.results) > 1 or not all(a.windows for a in stage.axes)):
            return "an adaptive pool written with slices has no indices and no empty axis"
        if is_adaptive and max(axis.windows for axis in stage.axes) > MOST_SLICES:
            return "an adaptive pool written with this many slices takes minutes to compile"
    try:
        lax_steps(plan)
    except Unpromised as error:
        return f"jax does not promise {error}"
    return None


def lax_steps(plan: Plan) -> list[str]:
    """Returns the source of each step of a plan that `lax_refuses` lets through."""
    return [
        "\n".join(_SPELLINGS[stage.operator.family](stage, position))
        for position, stage in enumerate(plan.stages)
    ]
