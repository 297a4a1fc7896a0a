"""What an average pool divides each window by, as source."""

from collections.abc import Sequence

import numpy as np

from poolfuzz.cases.model.dtypes import Array, Dtype
from poolfuzz.cases.model.windows import Axis, Sliding
from poolfuzz.cases.repairs.site import Site

MOST_RUNS = 24  # more runs of equal numbers along one axis would make the source unreadable


def counts(axis: Axis, *, with_padding: bool) -> Array:
    """Returns how many elements each window along the axis averages."""
    if isinstance(axis, Sliding):
        return axis.touched(axis.padding if with_padding else 0)[1].astype(np.float64)
    edges = np.arange(axis.windows + 1) * axis.size / axis.windows
    return np.asarray(np.ceil(edges[1:]) - np.floor(edges[:-1]))


def window_counts(site: Site) -> list[Array]:
    """Returns `counts` for each axis of the step, under its own `count_include_pad`."""
    with_padding = bool(site.args.get("count_include_pad"))
    return [counts(axis, with_padding=with_padding) for axis in site.stage.axes]


def _number(value: float) -> str:
    return str(int(value)) if value.is_integer() and abs(value) < 2**31 else repr(value)


def _listed(values: Array) -> str | None:
    """Returns the source of a list, or None if it has more than MOST_RUNS runs.

    A long list is written by its runs of equal numbers, as in `[2] + [3] * 54 + [2]`.
    """
    if len(values) <= 8:
        return f"[{', '.join(map(_number, values.tolist()))}]"
    runs = np.split(values, np.flatnonzero(np.diff(values)) + 1)
    if len(runs) > MOST_RUNS:
        return None
    items = [(f"[{_number(float(run[0]))}]", len(run)) for run in runs]
    return " + ".join(item if length == 1 else f"{item} * {length}" for item, length in items)


def outer_product(factors: Sequence[Array], dtype: Dtype, scale: float = 1) -> str | None:
    """Returns the source of a factor for each window, to broadcast against the pool's result.

    `factors` has an array for each axis, with a number for each window along it. A window's factor
    is the product of its numbers and `scale`. The source is a plain number, such as "1", if all
    windows have the same factor. Returns None if they vary too much to be written down.
    """
    varying = []
    for at, values in enumerate(factors):
        if (values == values[0]).all():
            scale *= float(values[0])
            continue
        if (items := _listed(values)) is None:
            return None
        tensor = f"torch.tensor({items}, dtype=torch.{dtype.accumulator.name}, device=x.device)"
        if later_axes := len(factors) - 1 - at:
            tensor += f".view(-1{', 1' * later_axes})"
        varying.append(tensor)
    if scale != 1 or not varying:
        varying.append(_number(float(scale)))
    return " * ".join(varying)


def divisor(site: Site) -> str | None:
    """Returns the source of what an average pool divides by, or None if that is too long."""
    if override := site.args.get("divisor_override"):
        return _number(float(override)) if site.dtype.is_float else str(override)
    return outer_product(window_counts(site), site.dtype)
