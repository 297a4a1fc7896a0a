"""Reads and writes through index tensors."""

import numpy as np

from poolfuzz.cases.families.lookups import lookup
from poolfuzz.cases.model.dtypes import DTYPES, Array
from poolfuzz.cases.model.errors import Undefined, require
from poolfuzz.cases.operators.keys import ARANGE
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.cases.operators.restricted import Index
from poolfuzz.oracles.families.joins import end_to_end, numbered, rearranged
from poolfuzz.oracles.families.pointwise import tensor_or_number
from poolfuzz.oracles.family import Computed, Tensors, operand
from poolfuzz.oracles.links import Choice, Linear, Link, linear
from poolfuzz.oracles.tolerance import Value, close, magnitude


def _indices(stage: Stage, tensors: Tensors, name: str, *, are_used: bool) -> Array:
    """Returns the positions in an index tensor. Raises Invalid if one is out of range."""
    indices, parameter = operand(tensors, name), stage.operator.parameters[name]
    assert isinstance(parameter, Index)
    if indices.bound().any():
        raise Undefined("an index tensor has several legal values")
    are_in_range = parameter.in_range(indices.data, stage, name).all()
    if not (are_in_range or are_used):
        raise Undefined("an index that picks nothing may go unchecked")
    require(are_in_range, "index out of range")
    return indices.data


def _picked(stage: Stage, tensors: Tensors) -> Array:
    """Returns the position in the input of each element that the index tensors pick."""
    view, along = found = lookup(stage.source.shape, stage.args)
    are_used = view.size > 0 and all(0 not in shape for shape in found.index_shapes(stage.args))
    key: list[Array | slice] = [slice(None)] * len(view.shape)
    for dim, name in along.items():
        if name == ARANGE:
            key[dim] = np.arange(view.shape[dim])
        else:
            key[dim] = _indices(stage, tensors, name, are_used=are_used)
    return np.asarray(view.positions()[tuple(key)])


def read(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    return rearranged(x, tensors, [], lambda of_x: _picked(stage, tensors))


def gather(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    index = _indices(stage, tensors, "index", are_used=True)
    key: list[Array] = list(np.indices(index.shape, sparse=True))
    key[stage.args["dim"]] = index
    return rearranged(x, tensors, [], lambda of_x: of_x[tuple(key)])


def _accumulated(stage: Stage, both: Value, targets: Array, sources: Array) -> Computed:
    """Adds `both[sources]` to the input at `targets`. Each sum may be rounded, in any order."""
    dtype, size = DTYPES[stage.source.dtype], stage.source.layout.size
    rows, columns = np.append(np.arange(size), targets), np.append(np.arange(size), sources)
    data = np.zeros(size, dtype.wide)
    np.add.at(data, rows, both.data[columns])
    additions = np.bincount(targets, minlength=size)
    sizes = np.bincount(rows, magnitude(both.data)[columns], size)
    carried = np.bincount(rows, both.bound()[columns], size)
    error = carried + 2 * additions * (dtype.roundoff * (sizes + carried) + dtype.tiny)
    error = np.where(sizes + error < dtype.highest, error, np.inf)
    error = np.where(additions, error, carried)
    return Computed([Value(data, error)], lambda: [Linear(rows, columns, np.ones(len(rows)), size)])


def _replaced(stage: Stage, both: Value, targets: Array, sources: Array) -> Computed:
    """Puts `both[sources]` into the input at `targets`. Of several for one element, any may win."""
    size = stage.source.layout.size
    winners = np.arange(size)
    winners[targets] = sources
    data, error = both.data[winners], both.bound()[winners]
    written = both.map(lambda flat: flat[sources])
    # Later steps see only the error, so that must reach from the winner to each of its rivals.
    distance = np.where(close(written.data, data[targets], None), 0, np.inf)
    if DTYPES[stage.source.dtype].is_float:
        distance = np.fmin(distance, np.abs(written.data - data[targets]) * (1 + 2**-50))
    np.maximum.at(error, targets, distance + written.bound())
    writers = np.bincount(targets, minlength=size)

    def legal(observed: Array) -> Array:
        flat = observed.reshape(-1)
        accepted = (writers == 0) & close(flat, data, error)
        accepted[targets[written.accepts(flat[targets])]] = True
        return np.asarray(accepted).reshape(observed.shape)

    def links() -> list[Link]:
        if writers.max(initial=0) < 2:
            return [linear(winners[:, None], np.ones(1))]
        # Each element gets a row that lists its writers, or else itself, and is filled up with -1.
        order = np.argsort(targets, kind="stable")
        place = np.arange(len(order)) - (writers.cumsum() - writers)[targets[order]]
        rivals = np.full((size, writers.max()), -1)
        rivals[:, 0] = np.arange(size)
        rivals[targets[order], place] = sources[order]
        # Autograd gives the gradient to every writer, so not even its total is promised.
        return [Choice(rivals, rivals >= 0, rivals >= 0, writers > 1)]

    return Computed([Value(data, error, legal)], links)


def put(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    name = "values" if "values" in stage.args else "value"
    given, targets = tensor_or_number(stage, tensors, name), _picked(stage, tensors)
    sources = np.broadcast_to(numbered([x, given])[1], targets.shape)
    write = _accumulated if stage.args.get("accumulate") else _replaced
    computed = write(stage, end_to_end([x, given]), targets.ravel(), sources.ravel())
    return computed._replace(operands=(name,) if name in tensors else ())


REFERENCES = {
    **dict.fromkeys(("advanced_index", "index_select"), read),
    **dict.fromkeys(("advanced_assign", "index_put", "index_put_"), put),
    "gather": gather,
}
