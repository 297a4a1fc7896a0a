"""`im2col` copies each tap of each window, and `col2im`, its transpose, adds them back."""

from math import prod

import numpy as np

from poolfuzz.cases.model.dtypes import Array
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.oracles.family import Computed, Tensors, scattered
from poolfuzz.oracles.links import Linear, Link
from poolfuzz.oracles.tolerance import Value
from poolfuzz.oracles.windows import whole_kernels


def _pairing(stage: Stage) -> tuple[Array, Array]:
    """Returns the positions in the columns that are not padding, and each one's in the image."""
    frame = whole_kernels(stage)
    pixels = np.where(frame.inside, frame.sources(prod(stage.planes)), -1).swapaxes(1, 2).ravel()
    return np.flatnonzero(pixels >= 0), pixels[pixels >= 0]


def im2col(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    columns = x.map(lambda a: whole_kernels(stage).gather(a, 0).swapaxes(1, 2))

    def links() -> list[Link]:
        entries, pixels = _pairing(stage)
        return [Linear(entries, pixels, np.ones(len(pixels)), columns.data.size)]

    return Computed([columns], links)


def col2im(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    entries, pixels = _pairing(stage)
    size = stage.result.layout.size
    shares = x.map(lambda a: a.ravel()[entries])
    image = scattered(shares.data, pixels, stage, are_exact=True)
    error = image.bound() + np.bincount(pixels, shares.bound(), size)
    adding = Linear(pixels, entries, np.ones(len(pixels)), size)
    return Computed([Value(image.data, error)], lambda: [adding])


REFERENCES = {"im2col": im2col, "col2im": col2im}
