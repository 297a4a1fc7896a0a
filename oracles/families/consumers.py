"""`sum`, `argmax` and `square`."""

from functools import lru_cache
from math import prod

import numpy as np

from poolfuzz.cases.model.dtypes import DTYPES, Array
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.cases.operators.views import reduced_dims
from poolfuzz.oracles.families.max_pool import indices_of, maxima
from poolfuzz.oracles.family import Computed, Tensors, raised, summed
from poolfuzz.oracles.links import Power, linear
from poolfuzz.oracles.tolerance import Value
from poolfuzz.oracles.windows import Windows


@lru_cache(maxsize=4)  # every input of a program asks again
def _reduction(stage: Stage) -> Array:
    """Returns a row for each output, with the positions of the inputs that it reduces."""
    shape = stage.source.shape
    dims = sorted(reduced_dims(stage.args, len(shape)))
    moved = np.moveaxis(np.arange(prod(shape)).reshape(shape), dims, range(-len(dims), 0))
    return moved.reshape(stage.result.layout.size, prod(shape[dim] for dim in dims))


def sum_(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    sources = _reduction(stage)
    total = summed(x.map(lambda a: a.reshape(-1)[sources]), DTYPES[stage.result.dtype])
    return Computed([total], lambda: [linear(sources, np.ones(1))])


def argmax(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    sources = _reduction(stage)
    count = sources.shape[1]
    frame = Windows(np.arange(count)[None, None], np.ones((1, 1, count), bool), count)
    rows = x.map(lambda a: a.reshape(-1)[sources])
    best, candidates = maxima(rows, frame, DTYPES[stage.source.dtype])
    # Unlike a pool, argmax documents that the first of several equal maxima wins.
    exact = (best.bound() == 0) & (best.data == best.data)
    candidates &= ~exact[..., None] | (candidates.cumsum(-1) == 1)
    return Computed([indices_of(frame, candidates)])


def square(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    return Computed([raised(x, 2, DTYPES[stage.source.dtype])], lambda: [Power(2)])


REFERENCES = {"sum": sum_, "argmax": argmax, "square": square}
