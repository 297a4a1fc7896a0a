"""`clone` and `contiguous`; and `view_dtype`, which is `x.view(dtype)`."""

from string import ascii_lowercase
from typing import Any

from poolfuzz.cases.model.case import Step
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.model.errors import Undefined, require
from poolfuzz.cases.operators.feature import Feature
from poolfuzz.cases.operators.operator import Flow, Operator, Outcome, Stage, fresh
from poolfuzz.cases.operators.parameters import Args, Choice, Given
from poolfuzz.cases.reading.plain import bare, dtype_name

CLONE = Step("clone")
_RANKS = {"channels_last": 4, "channels_last_3d": 5}
# The size of an element. Each dtype's name ends in its number of bits.
BYTES = {name: int(name.lstrip(ascii_lowercase)) // 8 for name in DTYPES}


class _Constant(Choice):
    """One of torch's own constants, such as a memory format."""

    def read(self, data: Any, dtype: str) -> Any:
        return super().read(bare(data), dtype)

    def source(self, value: Any) -> str:
        return "torch." + super().source(value).strip('"')


class _Dtype(_Constant):
    """The `dtype` of `view_dtype`. Which one it is makes no feature."""

    def read(self, data: Any, dtype: str) -> Any:
        return dtype_name(data)

    def features_as(self, name: str) -> tuple[Feature[Given], ...]:
        return ()


def _is_row_major(args: Args, source: Flow) -> bool:
    """Whether PyTorch promises a contiguous result.

    Raises Invalid if the memory format is for another rank.
    """
    wanted = args["memory_format"]
    require(len(source.shape) == _RANKS.get(wanted, len(source.shape)), "wrong rank")
    keeps_it = wanted == "preserve_format" and source.promised and source.layout.is_plain
    return wanted == "contiguous_format" or keeps_it


def _is_batchable(args: Args) -> bool:
    """Whether vmap takes the call. It refuses the formats that are for one rank only."""
    return args["memory_format"] not in _RANKS


def _clone(operator: Operator, args: Args, source: Flow) -> Outcome:
    return Outcome((fresh(source.shape, source.dtype, promised=_is_row_major(args, source)),))


def _contiguous(operator: Operator, args: Args, source: Flow) -> Outcome:
    """The result is the input itself if that is known to be contiguous, and else a copy."""
    is_sure = _is_row_major(args, source) and source.promised
    if is_sure and source.layout.is_contiguous:
        return Outcome((source,), aliases=True)
    return Outcome((fresh(source.shape, source.dtype, promised=is_sure),), is_unsure=not is_sure)


def _view_dtype(operator: Operator, args: Args, source: Flow) -> Outcome:
    dtype, stored_as = args["dtype"], source.stored_as or source.dtype
    if BYTES[dtype] == BYTES[source.dtype]:
        return Outcome((source._replace(dtype=dtype, stored_as=stored_as),), aliases=True)
    require(source.shape, "wrong rank")
    length, spare = divmod(source.shape[-1] * BYTES[source.dtype], BYTES[dtype])
    require(not spare, "last dimension is no whole number of elements")
    if not (source.promised and source.layout.is_plain and source.layout.size):
        raise Undefined("the reference changes the size of elements only in a plain tensor")
    # It is a view, but the reference keeps one size of element in each storage.
    result = fresh((*source.shape[:-1], length), dtype)
    has_open_strides = 1 in source.shape  # PyTorch checks even those that are never taken
    return Outcome((result,), may_raise=has_open_strides, is_unsure=True)


_FORMATS = ("contiguous_format", *_RANKS)
_CLONE_FORMAT = _Constant(options=("preserve_format", *_FORMATS), default="preserve_format")
_OTHER_SIZE = Feature[Stage](
    "elements of another size", lambda s: BYTES[s.source.dtype] != BYTES[s.result.dtype]
)

OPERATORS = [
    Operator(
        "clone",
        "clone",
        "consumer",
        {"memory_format": _CLONE_FORMAT},
        _clone,
        is_batchable=_is_batchable,
    ),
    Operator(
        "contiguous",
        "contiguous",
        "view",
        {"memory_format": _Constant(options=_FORMATS, default="contiguous_format")},
        _contiguous,
        copy_depends_on_strides=True,
        is_batchable=_is_batchable,
    ),
    Operator(
        "view_dtype",
        "view_dtype",
        "view",
        {"dtype": _Dtype(options=("int32", "float32", *(d for d in DTYPES if "32" not in d)))},
        _view_dtype,
        call=lambda operator, x, given: f"{x}.view({given['dtype']})",
        features=(
            _OTHER_SIZE,
            Feature("bits as another dtype", lambda stage: True, is_unusual=True),
        ),
        plain={"dtype": "uint8"},
        is_transformable=False,
    ),
]
