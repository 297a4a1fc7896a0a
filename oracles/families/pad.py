"""Pads the input's positions, which gives the source of each element of the result."""

from typing import Any

import numpy as np

from poolfuzz.cases.families.pad import margins
from poolfuzz.cases.model.dtypes import DTYPES, Array
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.oracles.family import Computed, Tensors
from poolfuzz.oracles.links import Link, linear
from poolfuzz.oracles.tolerance import Value

_NUMPY_MODES: dict[str, Any] = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _sources(stage: Stage) -> Array:
    """-1 stands for the constant."""
    shape, mode = stage.source.shape, stage.args["mode"]
    kept = [slice(max(-a, 0), size + min(b, 0)) for size, (a, b) in zip(shape, margins(stage))]
    positions = np.arange(stage.source.layout.size).reshape(shape)[tuple(kept)]
    if not shape:
        return np.ravel(positions)
    widths = np.maximum(margins(stage), 0)
    if mode == "constant":
        return np.pad(positions, widths, constant_values=-1).ravel()
    return np.ravel(np.pad(positions, widths, _NUMPY_MODES[mode]))


def pad(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    sources = _sources(stage)
    fill = DTYPES[stage.source.dtype].round(np.array([stage.args["value"] or 0]))
    error = None if x.error is None else np.append(x.error, 0)[sources]

    def links() -> list[Link]:
        copying = linear(sources[:, None], sources[:, None] >= 0)
        return [copying._replace(constant=np.where(sources < 0, fill, 0))]

    return Computed([Value(np.append(x.data, fill)[sources], error)], links)


REFERENCES = {"pad": pad}
