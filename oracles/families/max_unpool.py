"""Each value at its index, and zero elsewhere."""

from math import prod

import numpy as np

from poolfuzz.cases.model.dtypes import Array
from poolfuzz.cases.model.errors import Invalid
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.oracles.families.max_pool import targets_of
from poolfuzz.oracles.family import Computed, Tensors
from poolfuzz.oracles.links import Choice, Link
from poolfuzz.oracles.tolerance import Value


def max_unpool(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    rank, size = stage.operator.rank, stage.result.layout.size
    targets = targets_of(tensors["indices"], rank, prod(stage.result.shape[-rank:]))
    if targets is None:
        raise Invalid("index out of range")
    given = x.map(np.ravel)
    writers = np.bincount(targets, minlength=size)  # how many values go to each element
    data, error = np.zeros(size), np.zeros(size)
    data[targets[::-1]] = given.data[::-1]  # the first writer wins, as it does in the derivative
    error[targets] = given.bound()
    disputed = targets[writers[targets] > 1]
    error[disputed] = np.inf

    def legal(observed: Array) -> Array:
        flat = observed.reshape(-1)
        accepted = (writers == 0) & (flat == 0)
        accepted[targets[given.accepts(flat[targets])]] = True  # any one writer may win
        return np.asarray(accepted).reshape(observed.shape)

    def links() -> list[Link]:
        # Each element gets a row that lists its writers, and is filled up with -1.
        order = np.argsort(targets, kind="stable")
        place = np.arange(len(order)) - (writers.cumsum() - writers)[targets[order]]
        sources = np.full((size, writers.max(initial=1)), -1)
        sources[targets[order], place] = order
        return [Choice(sources, sources >= 0, sources >= 0, writers > 1)]

    return Computed([Value(data, error, legal)], links)


REFERENCES = {"max_unpool": max_unpool}
