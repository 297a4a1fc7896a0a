"""Pads the input's positions, which gives the source of each element of the result."""

from functools import lru_cache
from typing import Any

import numpy as np

from poolfuzz.cases.families.pad import margins
from poolfuzz.cases.model.dtypes import DTYPES, Array
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.oracles.family import Computed, Tensors
from poolfuzz.oracles.links import copying
from poolfuzz.oracles.tolerance import Value

_NUMPY_MODES: dict[str, Any] = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@lru_cache(maxsize=4)  # every input of a program asks again
def _sources(stage: Stage) -> Array:
    """Returns the position in the input of each element of the result, or -1 for the constant."""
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
    # The constant is appended to the input, so that the position -1 reads it.
    error = None if x.error is None else np.append(x.error, 0)[sources]
    padded = Value(np.append(x.data, fill)[sources], error)
    return Computed([padded], lambda: [copying(sources, sources >= 0, fill)])


REFERENCES = {"pad": pad}
