"""Reading and writing through index tensors.

`advanced_index` is `x[key]`, and `advanced_assign` is `x[key] = value`. In their keys, a letter
stands for the tensor argument of that name, as in ":, i". The word `arange` stands for
`torch.arange` of its dimension's size, so "arange, i" picks one element of each row. `index_put`
takes its tensors under the same letters, one for each leading dimension. `index_select` and
`gather` take `index`.

A rule sees no values, so it is the reference that refuses an index which is out of range.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from poolfuzz.cases.families.lookups import (
    are_apart,
    check_indices,
    given_letters,
    indexed_size,
    lookup,
    picked_shape,
)
from poolfuzz.cases.families.write import WRITE, check_operand, plainer_writes
from poolfuzz.cases.model.case import Step, Tensor
from poolfuzz.cases.model.dtypes import Array
from poolfuzz.cases.model.errors import Undefined, require
from poolfuzz.cases.model.layout import Shape, contiguous
from poolfuzz.cases.operators.feature import Feature
from poolfuzz.cases.operators.keys import (
    ARANGE,
    LETTERS,
    WHOLE,
    KeyWithTensors,
    format_key,
    key_source,
    parse_key,
)
from poolfuzz.cases.operators.operands import (
    broadcast,
    broadcastable,
    check_broadcast,
)
from poolfuzz.cases.operators.operator import Flow, Operator, Outcome, Stage, fresh
from poolfuzz.cases.operators.parameters import Args, Dimension, Flag, Parameter
from poolfuzz.cases.operators.pools import MISMATCHED
from poolfuzz.cases.operators.restricted import Index
from poolfuzz.cases.operators.views import refusing_long_steps, wrap


def _read(operator: Operator, args: Args, source: Flow) -> Outcome:
    if "dim" in args:
        require(len(args["index"].shape) < 2, "index of the wrong rank")
        args = {**args, "index": Tensor((args["index"].layout.size,), args["index"].dtype)}
    picked = picked_shape(source.shape, args)
    check_indices(source.shape, args)
    return Outcome((fresh(picked, source.dtype),))


def _gather(operator: Operator, args: Args, source: Flow) -> Outcome:
    shape, picked = source.shape, args["index"].shape
    dim = wrap(args["dim"], len(shape))
    is_within = all(n <= size for at, (n, size) in enumerate(zip(picked, shape)) if at != dim)
    if not picked or (0 in picked and not (is_within and len(picked) == len(shape))):
        raise Undefined("gather does not check the shape of an index that is empty or a scalar")
    require(len(picked) == len(shape), "index of the wrong rank")
    require(is_within, MISMATCHED)
    check_indices(shape, args)
    return Outcome((fresh(picked, source.dtype),))


def _put(operator: Operator, args: Args, source: Flow) -> Outcome:
    """The rule of the operators that put values at the picked elements, in place or in a copy."""
    picked = picked_shape(source.shape, args)
    if operator.is_write:
        check_operand(args.get("values", args.get("value")), contiguous(picked), source)
    else:
        check_broadcast(args["values"], picked, source.dtype)
    check_indices(source.shape, args)
    if operator.is_write:
        return Outcome((source,), aliases=True)
    return Outcome((fresh(source.shape, source.dtype),))


def _letter(name: str) -> Index:
    def fitting(shape: Shape, rank: int, args: Args) -> Shape:
        """Returns the shape that the tensor has, changed to broadcast with the others."""
        old = args.get(name)
        own = old.shape if isinstance(old, Tensor) else (2,)
        if ARANGE in args.get("key", ""):
            view, along = lookup(shape, args)
            own = broadcastable(own, next((view.shape[d],) for d in along if along[d] == ARANGE))
        for before in given_letters(args):
            if before < name:
                own = broadcastable(own, args[before].shape)
        return own

    index = Index(shape=fitting, size=indexed_size)
    return index if name == LETTERS[0] else replace(index, default=None)


def _selection_shape(shape: Shape, rank: int, args: Args) -> Shape:
    old = args.get("index")
    return old.shape[-1:] if isinstance(old, Tensor) else (2,)


def _gathered_shape(shape: Shape, rank: int, args: Args) -> Shape:
    """Returns the shape that `index` has, cropped to the input's except along `dim`."""
    dim, old = wrap(args["dim"], len(shape)), args.get("index")
    if not isinstance(old, Tensor) or len(old.shape) != len(shape):
        return shape
    pairs = enumerate(zip(old.shape, shape))
    return tuple(own if at == dim else min(own, size) for at, (own, size) in pairs)


def _subscript(operator: Operator, x: str, given: dict[str, str]) -> str:
    """Writes `x[key]`, with each letter replaced by its tensor's variable."""
    variables = {name: given[name] for name in LETTERS if name in given}
    return f"{x}[{key_source(given['key'], x, variables)}]"


def _put_call(operator: Operator, x: str, given: dict[str, str]) -> str:
    indices = ", ".join(given[name] for name in LETTERS if given.get(name, "None") != "None")
    accumulate = f", accumulate={given['accumulate']}" if "accumulate" in given else ""
    return f"{x}.{operator.name}([{indices}], {given['values']}{accumulate})"


def _fewer_tensors(step: Step) -> Iterator[Step]:
    """Yields the step with a whole slice in place of each of its key's index tensors."""
    items = parse_key(step.args["key"])
    for at in (at for at, item in enumerate(items) if isinstance(item, str)):
        rest = [*items[:at], WHOLE, *items[at + 1 :]]
        if used := [name for name in LETTERS if name in rest]:
            renamed = dict(zip(used, LETTERS))
            key = format_key([renamed.get(i, i) if isinstance(i, str) else i for i in rest])
            tensors = {new: step.args[old] for old, new in renamed.items()}
            yield step.without(*LETTERS).with_args(key=key, **tensors)


def _arange_as_argument(stage: Stage) -> Iterator[Step]:
    """Yields the step with a given tensor in place of the first that the program makes."""
    view, along = lookup(stage.source.shape, stage.args)
    sizes = [view.shape[dim] for dim, name in along.items() if name == ARANGE]
    spare = [name for name in LETTERS if name not in along.values()]
    if sizes and spare:
        positions = Tensor((sizes[0],), "int64", values=np.arange(sizes[0]))
        key = stage.args["key"].replace(ARANGE, spare[0], 1)
        yield stage.step.with_args(key=key, **{spare[0]: positions})


def _selection_as_key(stage: Stage) -> Iterator[Step]:
    before = [WHOLE] * wrap(stage.args["dim"], len(stage.source.shape))
    yield Step("advanced_index", {"key": format_key([*before, "i"]), "i": stage.step.args["index"]})


def _read_adjoint(stage: Stage) -> tuple[Step, Shape] | None:
    """Returns the step that computes the gradient, if the key has nothing but tensors."""
    items = parse_key(stage.args["key"])
    if any(item not in LETTERS for item in items) or len(items) > len(LETTERS):
        return None
    indices = {name: stage.args[str(item)] for name, item in zip(LETTERS, items)}
    return Step("index_put", {**indices, "accumulate": True}), stage.source.shape


def _known_indices(stage: Stage) -> list[tuple[Array, int]]:
    """Returns each index tensor's given or default positions, and the size that they lie in."""
    view, along = lookup(stage.source.shape, stage.args)
    known = []
    for dim, name in along.items():
        if name == ARANGE:
            known.append((np.arange(view.shape[dim]), view.shape[dim]))
            continue
        tensor, parameter = stage.args[name], stage.operator.parameters[name]
        assert isinstance(parameter, Index)
        if tensor.values is None:
            tensor = replace(tensor, values=parameter.default_values(stage, name))
        known.append((tensor.array(), view.shape[dim]))
    return known


def _has_repeats(stage: Stage) -> bool:
    """Whether the step picks one element more than once."""
    wrapped = [values % size for values, size in _known_indices(stage)]
    if stage.operator.name == "gather":  # only those along one line can meet
        dim = stage.args["dim"]
        return bool((np.diff(np.sort(wrapped[0], dim), axis=dim) == 0).any())
    points = np.stack([values.ravel() for values in np.broadcast_arrays(*wrapped)])
    return bool((np.diff(points[:, np.lexsort(points)]) == 0).all(0).any())


def _along(stage: Stage) -> dict[int, str]:
    return lookup(stage.source.shape, stage.args).along


_REPEATED = Feature[Stage]("repeated index", _has_repeats)
_SEVERAL = Feature[Stage]("several index tensors", lambda stage: len(_along(stage)) > 1)
_FEATURES: tuple[Feature[Stage], ...] = (
    _REPEATED,
    _SEVERAL,
    Feature("index tensors apart", lambda s: are_apart(_along(s)), implies=(_SEVERAL.words,)),
    Feature("negative index", lambda s: any((v < 0).any() for v, _ in _known_indices(s))),
    Feature("index of rank > 1", lambda s: any(v.ndim > 1 for v, _ in _known_indices(s))),
    Feature(
        "arange index", lambda s: ARANGE in _along(s).values(), prerequisites=(_SEVERAL.words,)
    ),
)
_LETTERS = {name: _letter(name) for name in LETTERS}


def _slice_steps(args: Args) -> list[int]:
    return [item.step or 1 for item in parse_key(args["key"]) if isinstance(item, slice)]


def _keyed(name: str, parameters: dict[str, Parameter], **traits: Any) -> Operator:
    """Returns an operator that is written with brackets."""
    parameters = {"key": KeyWithTensors(), **_LETTERS, **parameters}
    keyed = Operator(name, name, parameters=parameters, plainer_steps=_fewer_tensors, **traits)
    return refusing_long_steps(keyed, _slice_steps)


_INDEX_PUT = Operator(
    "index_put",
    "index_put",
    "rearrangement",
    {
        **_LETTERS,
        "values": broadcast("values", picked_shape, takes_number=False),
        "accumulate": Flag(),
    },
    _put,
    call=_put_call,
    features=_FEATURES,
)

OPERATORS = [
    _keyed(
        "advanced_index",
        {},
        role="rearrangement",
        rule=_read,
        call=_subscript,
        plain={"key": "i"},
        features=_FEATURES,
        general_forms=_arange_as_argument,
        adjoint=_read_adjoint,
    ),
    _keyed(
        "advanced_assign",
        {"value": broadcast("value", picked_shape)},
        role="write",
        rule=_put,
        call=lambda operator, x, given: f"{_subscript(operator, x, given)} = {given['value']}",
        is_statement=True,
        plain={"key": "i", "value": 2},
        features=(*_FEATURES, WRITE),
        general_forms=lambda stage: (*plainer_writes(stage), *_arange_as_argument(stage)),
    ),
    _INDEX_PUT,
    replace(
        _INDEX_PUT,
        name="index_put_",
        family="index_put_",
        role="write",
        features=(*_FEATURES, WRITE),
        general_forms=plainer_writes,
    ),
    Operator(
        "index_select",
        "index_select",
        "rearrangement",
        {
            "dim": Dimension(),
            "index": Index(shape=_selection_shape, size=indexed_size, counts_from_end=False),
        },
        _read,
        plain={"dim": 0},
        features=(_REPEATED,),
        general_forms=_selection_as_key,
    ),
    Operator(
        "gather",
        "gather",
        "rearrangement",
        {
            "dim": Dimension(),
            "index": Index(shape=_gathered_shape, size=indexed_size, counts_from_end=False),
        },
        _gather,
        plain={"dim": 0},
        features=(_REPEATED,),
    ),
]
