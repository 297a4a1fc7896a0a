"""What the pools share: a function, its module and its aten backward call, from one shape rule."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, NamedTuple

from poolfuzz.cases.model.case import Tensor
from poolfuzz.cases.model.dtypes import FLOATS
from poolfuzz.cases.model.errors import Undefined, require
from poolfuzz.cases.model.layout import Shape, channels_last
from poolfuzz.cases.model.windows import Axis, may_overflow
from poolfuzz.cases.operators.operator import (
    Call,
    Flow,
    Operator,
    Outcome,
    Stage,
    argument_list,
    fresh,
    functional,
)
from poolfuzz.cases.operators.parameters import Args, Parameter, TensorParameter, literal
from poolfuzz.cases.operators.per_axis import KERNEL, STRIDE, PerAxis, sliding_axes

MISMATCHED = "operand's shape mismatched"
WINDOW = {"kernel_size": KERNEL, "stride": STRIDE}
OUTPUT_SIZE = PerAxis(means="windows", has_holes=True)
_POOLED = ', a tensor whose "shape" is the pooled one'
INDICES = TensorParameter(
    shape=lambda shape, rank, args: args["grad_output"].shape,
    dtype="int64",
    is_implied=True,
    hint=_POOLED,
)


class Pooling(NamedTuple):
    """What a pool's shape rule returns."""

    shape: Shape  # of the result
    axes: tuple[Axis, ...]  # for an unpool, of the pool that it undoes
    may_raise: bool = False


# Takes the input's shape, the number of axes and the arguments. Raises Invalid.
ShapeRule = Callable[[Shape, int, Args], Pooling]


def spatial(shape: Shape, rank: int) -> Shape:
    """Returns the sizes of the `rank` pooled dimensions. Raises Invalid for an unfit shape."""
    require(len(shape) in (rank + 1, rank + 2), "wrong rank")
    require(all(shape[-rank:]), "empty dimension")
    return shape[-rank:]


def pooling(shape: Shape, axes: tuple[Axis, ...], may_raise: bool = False) -> Pooling:
    """Returns the `Pooling` that turns each axis of an input of `shape` into its windows."""
    return Pooling(shape[: -len(axes)] + tuple(axis.windows for axis in axes), axes, may_raise)


def sliding_pool(shape: Shape, rank: int, args: Args) -> Pooling:
    """The shape rule of the pools that have a kernel, a stride and a padding."""
    require(all(shape[-rank - 1 :]), "empty dimension")
    return pooling(shape, sliding_axes(spatial(shape, rank), args, bounds_padding=True))


def _check_defined(operator: Operator, args: Args, source: Flow) -> None:
    """Raises Undefined for an open case. Call it after the rule, so that Invalid comes first."""
    if not source.shape[-operator.rank - 1]:
        raise Undefined("this operator's kernels disagree on an input without channels")
    for name, parameter in operator.parameters.items():
        if isinstance(parameter, TensorParameter):
            dtype = parameter.dtype or source.dtype
            if args[name].dtype != dtype:
                raise Undefined(f"{name} must be {dtype}, and is {args[name].dtype}")


def _forward(rule: ShapeRule, operator: Operator, args: Args, source: Flow) -> Outcome:
    pooled = rule(source.shape, operator.rank, args)
    layout = source.layout
    _check_defined(operator, args, source)
    # A plane of one element is channels-last too, and kernels may read it either way.
    is_plain = layout.is_contiguous and prod(layout.shape[-operator.rank :]) > 1 and layout.size > 0
    # The indices of an unpool may be in any layout, and the result may follow them.
    promised = source.promised and is_plain and "indices" not in args
    results = [fresh(pooled.shape, source.dtype, promised=promised)]
    if args.get("return_indices"):
        results.append(fresh(pooled.shape, "int64"))
    may_raise = pooled.may_raise or may_overflow(pooled.axes)
    return Outcome(tuple(results), pooled.axes, may_raise=may_raise)


def _backward(rule: ShapeRule, operator: Operator, args: Args, source: Flow) -> Outcome:
    if inferred_args := operator.inferred_args(args):
        require(len(args["grad_output"].shape) == len(source.shape), MISMATCHED)
    pooled = rule(source.shape, operator.rank, {**args, **inferred_args})
    tensors = [value for value in args.values() if isinstance(value, Tensor)]
    require(all(tensor.shape == pooled.shape for tensor in tensors), MISMATCHED)
    _check_defined(operator, args, source)
    is_empty = 0 in pooled.shape[-operator.rank :]  # the kernels check for this
    may_raise = pooled.may_raise or is_empty or may_overflow(pooled.axes)
    return Outcome((fresh(source.shape, source.dtype),), pooled.axes, may_raise=may_raise)


def _module_call(operator: Operator, x: str, given: dict[str, str]) -> str:
    return f"torch.nn.{operator.name}({argument_list(operator, given)})({x})"


def _aten_call(operator: Operator, x: str, given: dict[str, str]) -> str:
    """Writes a backward call. aten takes every argument by position, and lists for all axes."""

    def written(name: str, parameter: Parameter) -> str:
        if given.get(name, "None") != "None":
            return given[name]
        if isinstance(parameter, PerAxis):
            default = parameter.default
            return literal(() if default is None else (default,) * operator.rank)
        return literal(parameter.default)

    gradient, *rest = (written(*item) for item in operator.parameters.items())
    return f"torch.ops.aten.{operator.name}({', '.join([gradient, x, *rest])})"


def pool(
    family: str, rank: int, rule: ShapeRule, parameters: Mapping[str, Parameter], **traits: Any
) -> Operator:
    """Returns the operator for a function of `torch.nn.functional`, such as `max_pool2d`.

    `traits` are further fields of the operator.
    """
    name = f"{family}{rank}d"
    twos = (2,) * rank
    usual: dict[str, Any] = {
        "call": functional(name),
        "dtypes": FLOATS,
        "plain": {"kernel_size": twos, "stride": twos, "output_size": twos},
        "plain_shape": (1, 2, *[4] * rank),
        "has_several_results": lambda args: bool(args.get("return_indices")),
    }
    rule_of_stage = partial(_forward, rule)
    return Operator(name, family, "pool", parameters, rule_of_stage, rank=rank, **usual | traits)


def module(function: Operator, name: str, call: Call = _module_call) -> Operator:
    """Returns the `torch.nn` module of a pool's function. `name` lacks the rank: "MaxPool"."""
    name = f"{name}{function.rank}d"
    return replace(function, name=name, call=call, is_module=True, function=function)


def backward(
    function: Operator, name: str, rule: ShapeRule, parameters: Mapping[str, Parameter]
) -> Operator:
    """Returns the operator for aten's backward kernel `name` of a pool's function.

    `rule` is the forward shape rule. `parameters` are those that follow grad_output and the input.
    """
    gradient = TensorParameter(shape=lambda *given: rule(*given).shape, hint=_POOLED)
    return replace(
        function,
        name=name,
        role="backward",
        parameters={"grad_output": gradient, **parameters},
        rule=partial(_backward, rule),
        call=_aten_call,
        dtypes=FLOATS,
        keeps_channels_last=False,
        function=function,
    )


def keeps_channels_last(stage: Stage) -> bool:
    """Whether the stage is one for which PyTorch documents that the memory format is kept."""
    shape, strides, _ = stage.source.layout
    return (
        stage.operator.keeps_channels_last
        and (stage.operator.rank, len(shape)) == (2, 4)
        and min(shape[1:]) > 1
        and strides == channels_last(shape).strides
    )
