"""`relu`, `batch_norm` in evaluation, `add` and `mul`: what compilers fuse with a layer."""

from math import inf, prod
from typing import Any

from poolfuzz.cases.model.case import Tensor
from poolfuzz.cases.model.dtypes import FLOATS
from poolfuzz.cases.model.errors import BadInput, Undefined, require
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.operators.feature import Feature
from poolfuzz.cases.operators.operands import (
    Operand,
    broadcast_together,
    broadcastable,
    check_dtype,
    check_number,
)
from poolfuzz.cases.operators.operator import Flow, Operator, Outcome, Stage, fresh, functional
from poolfuzz.cases.operators.parameters import Args, Parameter, Scalar, TensorParameter
from poolfuzz.cases.operators.pools import MISMATCHED
from poolfuzz.cases.operators.restricted import NonNegative
from poolfuzz.cases.reading.plain import flag

PER_CHANNEL = ("running_mean", "running_var", "weight", "bias")
USUAL_EPS = 1e-5


class _Off(Parameter):
    """A flag that a call may spell out, but only as False. `hint` says why."""

    def read(self, data: Any, dtype: str) -> Any:
        if flag(data):
            raise BadInput(f"only false is supported; {self.hint}")
        return False

    def can_spoil(self, value: Any) -> bool:
        return False


def _relu(operator: Operator, args: Args, source: Flow) -> Outcome:
    return Outcome((fresh(source.shape, source.dtype),))


def _foldable(shape: Shape, source: Flow) -> Flow:
    """Returns the result of a step that a compiler may fold into the layer before it."""
    return fresh(shape, source.dtype)._replace(terms=source.terms)


def _channels(shape: Shape, rank: int, args: Args) -> Shape:
    return shape[1:2]


def _batch_norm(operator: Operator, args: Args, source: Flow) -> Outcome:
    given = [args[name] for name in PER_CHANNEL if args[name] is not None]
    channels = source.shape[1:2]
    if source.layout.size:
        require(channels, "wrong rank")
        require(all(prod(tensor.shape) == channels[0] for tensor in given), MISMATCHED)
    if not (channels and channels[0]):
        raise Undefined("batch_norm of a tensor without channels")
    if any(tensor.shape != channels for tensor in given):
        raise Undefined("some kernels only count a statistic's elements, or skip an empty input")
    for tensor in given:
        check_dtype(tensor, source.dtype)
    if not 0 <= args["eps"] < inf:
        raise Undefined("eps is documented as a small positive number")
    return Outcome((_foldable(source.shape, source),), may_raise=not args["eps"])


def _other_shape(shape: Shape, rank: int, args: Args) -> Shape:
    old = args.get("other")
    return broadcastable(old.shape, shape) if isinstance(old, Tensor) else shape


def _arithmetic(operator: Operator, args: Args, source: Flow) -> Outcome:
    other, shape = args["other"], source.shape
    if isinstance(other, Tensor):
        shape = broadcast_together(shape, other.shape)
        check_dtype(other, source.dtype)
    else:
        check_number(other, source.dtype)
    check_number(args.get("alpha", 1), source.dtype)
    return Outcome((_foldable(shape, source),))


def _is_other_broadcast(stage: Stage) -> bool:
    other = stage.args["other"]
    return isinstance(other, Tensor) and other.shape != stage.result.shape


_OTHER = Operand(shape=_other_shape)
_BROADCASTS: tuple[Feature[Stage], ...] = (
    Feature("operand broadcast", _is_other_broadcast, implies=("tensor operand",)),
    Feature(
        "input broadcast",
        lambda stage: stage.source.shape != stage.result.shape,
        implies=("tensor operand",),
    ),
)
_ALPHA = Scalar(default=1, features=(Feature("alpha", lambda given: given.value not in (None, 1)),))
_EPS = Scalar(
    default=USUAL_EPS,
    features=(Feature("other eps", lambda given: given.value not in (None, USUAL_EPS)),),
)

OPERATORS = [
    Operator(
        "relu",
        "relu",
        "consumer",
        {"inplace": _Off(default=False, hint="relu is checked as a new tensor")},
        _relu,
        call=functional("relu"),
    ),
    Operator(
        "batch_norm",
        "batch_norm",
        "consumer",
        {
            "running_mean": TensorParameter(shape=_channels, is_differentiable=False),
            "running_var": NonNegative(shape=_channels, is_differentiable=False),
            "weight": TensorParameter(shape=_channels, default=None),
            "bias": TensorParameter(shape=_channels, default=None),
            "training": _Off(default=False, hint="batch_norm is checked in evaluation"),
            "momentum": Scalar(default=0.1),  # evaluation ignores it
            "eps": _EPS,
        },
        _batch_norm,
        call=functional("batch_norm"),
        dtypes=FLOATS,
        plain_shape=(1, 2, 2, 2),
        features=(
            Feature("norm with weight", lambda stage: stage.args["weight"] is not None),
            Feature("norm with bias", lambda stage: stage.args["bias"] is not None),
        ),
    ),
    Operator(
        "add",
        "add",
        "consumer",
        {"other": _OTHER, "alpha": _ALPHA},
        _arithmetic,
        plain={"other": 2},
        features=_BROADCASTS,
    ),
    Operator(
        "mul",
        "mul",
        "consumer",
        {"other": _OTHER},
        _arithmetic,
        plain={"other": 2},
        features=_BROADCASTS,
    ),
]
