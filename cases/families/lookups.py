"""Which elements a step with index tensors addresses. Its operators are in index_tensors.py."""

from functools import lru_cache
from math import prod
from typing import NamedTuple

from poolfuzz.cases.families.slices import index
from poolfuzz.cases.model import limits
from poolfuzz.cases.model.errors import BadInput, Undefined
from poolfuzz.cases.model.layout import Layout, Shape, contiguous
from poolfuzz.cases.operators.keys import (
    ARANGE,
    LETTERS,
    WHOLE,
    format_key,
    letters_in,
    parse_key,
)
from poolfuzz.cases.operators.operands import (
    broadcast_together,
)
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.cases.operators.parameters import Args
from poolfuzz.cases.operators.views import wrap


class Lookup(NamedTuple):
    """How a step addresses its input: it takes a view, and indexes some dimensions of that."""

    view: Layout  # within the input, as if that were contiguous
    along: dict[int, str]  # for each indexed dimension of the view, its tensor's name or ARANGE

    def index_shapes(self, args: Args) -> list[Shape]:
        """Returns the shape of the tensor that indexes each of those dimensions."""
        pairs = self.along.items()
        return [(self.view.shape[d],) if name == ARANGE else args[name].shape for d, name in pairs]


@lru_cache(maxsize=64)
def _by_key(shape: Shape, key: str) -> Lookup:
    """Applies a key's integers, slices and Nones.

    PyTorch does that first. NumPy counts an integer among the index tensors instead, which can
    put the result's dimensions in another order.
    """
    items = parse_key(key)
    view = index(contiguous(shape), format_key([WHOLE if isinstance(i, str) else i for i in items]))
    kept = [item for item in items if not isinstance(item, int)]
    if ... in kept:
        at = kept.index(...)
        kept[at : at + 1] = [WHOLE] * (len(view.shape) - len(kept) + 1)
    return Lookup(view, {dim: item for dim, item in enumerate(kept) if isinstance(item, str)})


def given_letters(args: Args) -> list[str]:
    return [name for name in LETTERS if args.get(name) is not None]


def lookup(shape: Shape, args: Args) -> Lookup:
    """Returns how any of these operators addresses an input of `shape`. Raises as a rule does."""
    if "dim" in args:
        return Lookup(contiguous(shape), {wrap(args["dim"], len(shape)): "index"})
    return _by_key(shape, args.get("key") or format_key(given_letters(args)))


def indexed_size(stage: Stage, name: str) -> int:
    """Returns the size of the dimension that a tensor indexes, or of the shortest of several."""
    view, along = lookup(stage.source.shape, stage.args)
    return min(view.shape[dim] for dim, used in along.items() if used == name)


def are_apart(along: dict[int, str]) -> bool:
    return max(along) - min(along) >= len(along)


def picked_shape(shape: Shape, args: Args) -> Shape:
    """Returns the shape of the elements that the index tensors pick.

    The tensors are broadcast together. Their shape stands in place of the dimensions that they
    index if those are adjacent, and otherwise first.
    """
    if "key" in args and (used := sorted(set(letters_in(args["key"])))) != given_letters(args):
        given = ", ".join(given_letters(args))
        raise BadInput(f"the key uses {', '.join(used)}, but the tensors given are {given}")
    view, along = found = lookup(shape, args)
    common = broadcast_together(*found.index_shapes(args))
    rest = tuple(size for dim, size in enumerate(view.shape) if dim not in along)
    at = 0 if are_apart(along) else min(along)
    picked = (*rest[:at], *common, *rest[at:])
    limits.within(prod(max(n, 1) for n in picked), limits.ELEMENTS, "the number of elements picked")
    return picked


def check_indices(shape: Shape, args: Args) -> None:
    """Raises Undefined for index tensors that follow other rules, or cannot be in range."""
    view, along = lookup(shape, args)
    if not all(view.shape[dim] for dim in along):
        raise Undefined("no index into an empty dimension is in range")
    for name in (name for name in along.values() if name != ARANGE):
        if args[name].dtype not in ("int64", "int32"):
            raise Undefined(f"an index tensor must be int64 or int32, and is {args[name].dtype}")
        if "key" in args and not args[name].shape:
            raise Undefined("in a key, a tensor of rank 0 acts as an integer")
