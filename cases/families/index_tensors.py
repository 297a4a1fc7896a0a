"""Reading and writing through index tensors.

`advanced_index` is `x[key]`, and `advanced_assign` is `x[key] = value`. In their keys, a letter
stands for the tensor argument of that name, as in ":, i". `index_put` takes its tensors under the
same letters, one for each leading dimension. `index_select` and `gather` take `index`.

A rule sees no values, so it is the reference that refuses an index which is out of range.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from poolfuzz.cases.families.slices import index
from poolfuzz.cases.families.write import WRITE, check_operand, plainer_writes
from poolfuzz.cases.model import limits
from poolfuzz.cases.model.case import Step, Tensor
from poolfuzz.cases.model.dtypes import Array
from poolfuzz.cases.model.errors import BadInput, Undefined, require
from poolfuzz.cases.model.layout import Layout, Shape, contiguous
from poolfuzz.cases.operators.feature import Feature
from poolfuzz.cases.operators.keys import (
    LETTERS,
    WHOLE,
    KeyWithTensors,
    format_key,
    letters_in,
    parse_key,
)
from poolfuzz.cases.operators.operands import (
    broadcast,
    broadcast_together,
    broadcastable,
    check_broadcast,
)
from poolfuzz.cases.operators.operator import Flow, Operator, Outcome, Stage, fresh
from poolfuzz.cases.operators.parameters import Args, Dimension, Flag, Parameter
from poolfuzz.cases.operators.pools import MISMATCHED
from poolfuzz.cases.operators.restricted import Index
from poolfuzz.cases.operators.views import refusing_long_steps, wrap


class Lookup(NamedTuple):
    """How a step addresses its input: it takes a view, and indexes some dimensions of that."""

    view: Layout  # within the input, as if that were contiguous
    along: dict[int, str]  # for each indexed dimension of the view, the name of its tensor


@lru_cache(maxsize=64)
def _by_key(shape: Shape, key: str) -> Lookup:
    """Applies a key's integers, slices and Nones.

    PyTorch does that first. NumPy counts an integer among the index tensors instead, which can
    put the result's dimensions in another order.
    """
    items = parse_key(key)
    view = index(contiguous(shape), format_key([WHOLE if i in LETTERS else i for i in items]))
    kept = [item for item in items if not isinstance(item, int)]
    if ... in kept:
        at = kept.index(...)
        kept[at : at + 1] = [WHOLE] * (len(view.shape) - len(kept) + 1)
    return Lookup(view, {dim: item for dim, item in enumerate(kept) if isinstance(item, str)})


def _given_letters(args: Args) -> list[str]:
    return [name for name in LETTERS if args.get(name) is not None]


def lookup(shape: Shape, args: Args) -> Lookup:
    """Returns how any of these operators addresses an input of `shape`. Raises as a rule does."""
    if "dim" in args:
        return Lookup(contiguous(shape), {wrap(args["dim"], len(shape)): "index"})
    return _by_key(shape, args.get("key") or format_key(_given_letters(args)))


def _indexed_size(stage: Stage, name: str) -> int:
    """Returns the size of the dimension that a tensor indexes, or of the shortest of several."""
    view, along = lookup(stage.source.shape, stage.args)
    return min(view.shape[dim] for dim, used in along.items() if used == name)


def _are_apart(along: dict[int, str]) -> bool:
    return max(along) - min(along) >= len(along)


def _picked_shape(shape: Shape, args: Args) -> Shape:
    """Returns the shape of the elements that the index tensors pick.

    The tensors are broadcast together. Their shape stands in place of the dimensions that they
    index if those are adjacent, and otherwise first.
    """
    if "key" in args and (used := sorted(set(letters_in(args["key"])))) != _given_letters(args):
        given = ", ".join(_given_letters(args))
        raise BadInput(f"the key uses {', '.join(used)}, but the tensors given are {given}")
    view, along = lookup(shape, args)
    common = broadcast_together(*(args[name].shape for name in along.values()))
    rest = tuple(size for dim, size in enumerate(view.shape) if dim not in along)
    at = 0 if _are_apart(along) else min(along)
    picked = (*rest[:at], *common, *rest[at:])
    limits.within(prod(max(n, 1) for n in picked), limits.ELEMENTS, "the number of elements picked")
    return picked


def _check_indices(shape: Shape, args: Args) -> None:
    """Raises Undefined for index tensors that follow other rules, or cannot be in range."""
    view, along = lookup(shape, args)
    for dim, name in along.items():
        if args[name].dtype not in ("int64", "int32"):
            raise Undefined(f"an index tensor must be int64 or int32, and is {args[name].dtype}")
        if not view.shape[dim]:
            raise Undefined("no index into an empty dimension is in range")
        if "key" in args and not args[name].shape:
            raise Undefined("in a key, a tensor of rank 0 acts as an integer")


def _read(operator: Operator, args: Args, source: Flow) -> Outcome:
    if "dim" in args:
        require(len(args["index"].shape) < 2, "index of the wrong rank")
        args = {**args, "index": Tensor((args["index"].layout.size,), args["index"].dtype)}
    picked = _picked_shape(source.shape, args)
    _check_indices(source.shape, args)
    return Outcome((fresh(picked, source.dtype),))


def _gather(operator: Operator, args: Args, source: Flow) -> Outcome:
    shape, picked = source.shape, args["index"].shape
    dim = wrap(args["dim"], len(shape))
    is_within = all(n <= size for at, (n, size) in enumerate(zip(picked, shape)) if at != dim)
    if not picked or (0 in picked and not (is_within and len(picked) == len(shape))):
        raise Undefined("gather does not check the shape of an index that is empty or a scalar")
    require(len(picked) == len(shape), "index of the wrong rank")
    require(is_within, MISMATCHED)
    _check_indices(shape, args)
    return Outcome((fresh(picked, source.dtype),))


def _put(operator: Operator, args: Args, source: Flow) -> Outcome:
    """The rule of the operators that put values at the picked elements, in place or in a copy."""
    picked = _picked_shape(source.shape, args)
    if operator.is_write:
        check_operand(args.get("values", args.get("value")), contiguous(picked), source)
    else:
        check_broadcast(args["values"], picked, source.dtype)
    _check_indices(source.shape, args)
    if operator.is_write:
        return Outcome((source,), aliases=True)
    return Outcome((fresh(source.shape, source.dtype),))


def _letter(name: str) -> Index:
    def fitting(shape: Shape, rank: int, args: Args) -> Shape:
        """Returns the shape that the tensor has, changed to broadcast with those before it."""
        old = args.get(name)
        own = old.shape if isinstance(old, Tensor) else (2,)
        for before in _given_letters(args):
            if before < name:
                own = broadcastable(own, args[before].shape)
        return own

    index = Index(shape=fitting, size=_indexed_size)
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
    return f"{x}[{', '.join(variables.get(item, item) for item in given['key'].split(', '))}]"


def _put_call(operator: Operator, x: str, given: dict[str, str]) -> str:
    indices = ", ".join(given[name] for name in LETTERS if given.get(name, "None") != "None")
    accumulate = f", accumulate={given['accumulate']}" if "accumulate" in given else ""
    return f"{x}.{operator.name}([{indices}], {given['values']}{accumulate})"


def _fewer_tensors(step: Step) -> Iterator[Step]:
    """Yields the step with a whole slice in place of each of its key's index tensors."""
    items = parse_key(step.args["key"])
    for at in (at for at, item in enumerate(items) if item in LETTERS):
        rest = [*items[:at], WHOLE, *items[at + 1 :]]
        if used := [name for name in LETTERS if name in rest]:
            renamed = dict(zip(used, LETTERS))
            key = format_key([renamed[i] if isinstance(i, str) else i for i in rest])
            tensors = {new: step.args[old] for old, new in renamed.items()}
            yield step.without(*LETTERS).with_args(key=key, **tensors)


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


def _known_indices(stage: Stage) -> dict[str, Array]:
    """Returns the positions in each index tensor, if the case gives them or leaves the default."""
    known = {}
    for name in lookup(stage.source.shape, stage.args).along.values():
        tensor, parameter = stage.args[name], stage.operator.parameters[name]
        assert isinstance(parameter, Index)
        if tensor.values is None:
            tensor = replace(tensor, values=parameter.default_values(stage, name))
        known[name] = tensor.array()
    return known


def _has_repeats(stage: Stage) -> bool:
    """Whether the step picks one element more than once."""
    wrapped = [values % _indexed_size(stage, n) for n, values in _known_indices(stage).items()]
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
    Feature("index tensors apart", lambda s: _are_apart(_along(s)), implies=(_SEVERAL.words,)),
    Feature("negative index", lambda s: any((v < 0).any() for v in _known_indices(s).values())),
    Feature(
        "index of rank > 1",
        lambda stage: any(len(stage.args[name].shape) > 1 for name in _along(stage).values()),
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
        "values": broadcast("values", _picked_shape, takes_number=False),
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
        adjoint=_read_adjoint,
    ),
    _keyed(
        "advanced_assign",
        {"value": broadcast("value", _picked_shape)},
        role="write",
        rule=_put,
        call=lambda operator, x, given: f"{_subscript(operator, x, given)} = {given['value']}",
        is_statement=True,
        plain={"key": "i", "value": 2},
        features=(*_FEATURES, WRITE),
        general_forms=plainer_writes,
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
            "index": Index(shape=_selection_shape, size=_indexed_size, counts_from_end=False),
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
            "index": Index(shape=_gathered_shape, size=_indexed_size, counts_from_end=False),
        },
        _gather,
        plain={"dim": 0},
        features=(_REPEATED,),
    ),
]
