"""`conv1d` to `3d`, `conv_transpose1d` to `3d`, and their modules.

The kernel's sizes are the weight's last ones. A transposed convolution has the axes of the
convolution that it transposes, so its result is the image and its input has the windows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from poolfuzz.cases.families import conv_arguments as arguments
from poolfuzz.cases.families.conv_arguments import SAME
from poolfuzz.cases.families.pad import widest
from poolfuzz.cases.model.case import Step, Tensor
from poolfuzz.cases.model.dtypes import DTYPES, FLOATS
from poolfuzz.cases.model.errors import Undefined, require
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.model.windows import Axis, Sliding, may_overflow
from poolfuzz.cases.operators.operands import check_dtype
from poolfuzz.cases.operators.operator import Flow, Operator, Outcome, Stage, fresh, functional
from poolfuzz.cases.operators.parameters import Args
from poolfuzz.cases.operators.per_axis import DILATION, per_axis

_WIDE_DTYPES = (*FLOATS, "int64")  # the dilated and the transposed kernels have no others


def _output_channels(operator: Operator, args: Args, shape: Shape) -> int:
    """Checks the ranks and the channels of all tensors, and returns the result's channels."""
    rank, weight, groups = operator.rank, args["weight"].shape, args["groups"]
    require(len(shape) in (rank + 1, rank + 2), "wrong rank")
    require(len(weight) == rank + 2, "weight's rank mismatched")
    require(groups > 0, "groups not positive")
    require(weight[0] % groups == 0, "weight and groups mismatched")
    inputs, outputs = weight[1] * groups, weight[0]
    if not operator.takes_image:
        inputs, outputs = outputs, inputs
    require(shape[-rank - 1] == inputs, "weight's channels mismatched")
    require(args["bias"] is None or args["bias"].shape == (outputs,), "bias's shape mismatched")
    return int(outputs)


def _axes(sizes: Shape, args: Args) -> list[Sliding]:
    """Returns the axes over `sizes`, with the padding that a word stands for. Raises Invalid."""
    rank, is_word = len(sizes), isinstance(args["padding"], str)
    strides, dilations = per_axis(args["stride"], rank), per_axis(args["dilation"], rank)
    paddings = per_axis(0 if is_word else args["padding"], rank)
    require(min(strides) > 0, "stride not positive")
    require(min(paddings) >= 0, "negative padding")
    numbers = zip(sizes, args["weight"].shape[2:], strides, paddings, dilations)
    axes = [Sliding(*one, is_weighted=True) for one in numbers]
    if args["padding"] != SAME:
        return axes
    require(max(strides) == 1, "same padding with a stride")
    return [axis.padded_to_same() for axis in axes]


def _require_of_kernel(condition: object, rule: str, source: Flow, rank: int) -> None:
    """Like `require`, for a rule that only kernels check. None runs without a batch or channels."""
    if not condition and 0 in source.shape[:-rank]:
        raise Undefined(f"{rule}, which goes unchecked for an empty input")
    require(condition, rule)


def _check_windows(axes: Sequence[Sliding], source: Flow) -> None:
    check = partial(_require_of_kernel, source=source, rank=len(axes))
    check(all(axis.size for axis in axes), "empty dimension")
    check(all(axis.kernel for axis in axes), "kernel not positive")
    check(all(axis.dilation > 0 for axis in axes), "dilation not positive")


def _check_module(operator: Operator, args: Args) -> None:
    """Raises Undefined if a module's own arguments contradict its weight, or each other."""
    if len(args["weight"].shape) != operator.rank + 2:
        raise Undefined("a module has no weight of that rank")
    for name, value in operator.repeated_args(args).items():
        if args[name] != value and (args[name],) * operator.rank != value:
            raise Undefined(f"{name} must be {value}, as the weight has it")
    spelled = [args[name] for name in ("padding", "dilation") if isinstance(args[name], tuple)]
    if _is_padded_first(args) and any(len(value) != operator.rank for value in spelled):
        raise Undefined("a module with a padding mode pads as many axes as its tuples have items")
    if _is_padded_first(args) and min(arguments.PADDING.numbers(args["padding"]), default=0) < 0:
        raise Undefined("a module with a padding mode crops for a negative padding")


def _is_padded_first(args: Args) -> bool:
    return bool(args.get("padding_mode", "zeros") != "zeros")


def _outcome(
    args: Args, source: Flow, outputs: int, sizes: Sequence[int], axes: Sequence[Sliding]
) -> Outcome:
    """Returns the outcome of a step that breaks no rule, unless PyTorch leaves it open."""
    batch = source.shape[: -len(axes) - 1]
    if 0 in args["weight"].shape:
        raise Undefined("the kernels disagree on a convolution without channels")
    for tensor in (args["weight"], args["bias"]):
        if tensor is not None:
            check_dtype(tensor, source.dtype)
    if source.dtype not in _WIDE_DTYPES and any(axis.dilation > 1 for axis in axes):
        raise Undefined(f"PyTorch does not define a dilated convolution for {source.dtype}")
    result = fresh((*batch, outputs, *sizes), source.dtype)
    return Outcome((result,), tuple(axes), may_raise=may_overflow(axes))


def _conv(operator: Operator, args: Args, source: Flow) -> Outcome:
    if operator.is_module:
        _check_module(operator, args)
    outputs = _output_channels(operator, args, source.shape)
    axes = _axes(source.shape[-operator.rank :], args)
    _check_windows(axes, source)
    require(all(axis.windows > 0 for axis in axes), "no window fits")
    mode = args.get("padding_mode", "zeros")
    require(all(a.padding + a.extra <= widest(mode, a.size) for a in axes), "pad wider than input")
    return _outcome(args, source, outputs, [axis.windows for axis in axes], axes)


def _conv_transpose(operator: Operator, args: Args, source: Flow) -> Outcome:
    if operator.is_module:
        _check_module(operator, args)
    outputs = _output_channels(operator, args, source.shape)
    over_input = _axes(source.shape[-operator.rank :], args)
    spares = per_axis(args["output_padding"], operator.rank)
    require(min(spares) >= 0, "negative output_padding")
    _check_windows(over_input, source)
    fits = all(spare < max(a.stride, a.dilation) for a, spare in zip(over_input, spares))
    _require_of_kernel(fits, "output_padding too large", source, operator.rank)
    axes = [axis.holding(axis.size, spare) for axis, spare in zip(over_input, spares)]
    sizes = [axis.size for axis in axes]
    require(min(sizes) >= 0, "negative size")
    if 0 in sizes:
        raise Undefined("some kernels refuse an empty result, and others give it")
    return _outcome(args, source, outputs, sizes, axes)


def _windows_shape(planes: Shape, axes: Sequence[Axis]) -> Shape:
    return planes + tuple(axis.windows for axis in axes)


def _adjoint(stage: Stage) -> tuple[Step, Shape] | None:
    """Returns the step that gives the input's gradient, and its input's shape. Each is the other's.

    There is none where the step pads its input in a call of its own.
    """
    axes = [axis for axis in stage.axes if isinstance(axis, Sliding)]
    if _is_padded_first(stage.args) or any(axis.extra for axis in axes):
        return None
    given = stage.step.args
    args = {name: given[name] for name in ("stride", "dilation", "groups") if name in given}
    args["weight"] = Tensor(stage.args["weight"].shape, stage.source.dtype)
    if any(axis.padding for axis in axes):
        args["padding"] = tuple(axis.padding for axis in axes)
    if not stage.operator.takes_image:
        return Step(f"conv{len(axes)}d", args), stage.result.shape
    if any(axis.spare for axis in axes):
        args["output_padding"] = tuple(axis.spare for axis in axes)
    return Step(f"conv_transpose{len(axes)}d", args), stage.result.shape


def _general_forms(stage: Stage) -> Iterator[Step]:
    """Yields the `pad` that a module calls first, and the step with numbers in place of "same"."""
    axes = [axis for axis in stage.axes if isinstance(axis, Sliding)]
    if _is_padded_first(stage.args):
        amounts = tuple(n for a in reversed(axes) for n in (a.padding, a.padding + a.extra))
        yield Step("pad", {"pad": amounts, "mode": stage.args["padding_mode"]})
    if stage.args["padding"] == SAME and not any(axis.extra for axis in axes):
        yield stage.step.with_args(padding=tuple(axis.padding for axis in axes))


def _repeated_args(args: Args, *, is_transposed: bool) -> Args:
    """Returns the sizes that a module must be built with to have the weight in `args`."""
    first, second, *kernel = args["weight"].shape
    inputs, outputs = second * args["groups"], first
    if is_transposed:
        inputs, outputs = outputs, inputs
    return {"in_channels": inputs, "out_channels": outputs, "kernel_size": tuple(kernel)}


def _module_call(operator: Operator, x: str, given: dict[str, str]) -> str:
    """Writes the call of a module with the case's tensors in place of its own.

    A program builds the module beforehand; see backends/source/modules.py.
    """
    tensors = {n: given[n] for n in ("weight", "bias") if given.get(n, "None") != "None"}
    sizes = [given[name] for name in arguments.REPEATED]
    others = [name for name in given if name not in ("weight", "bias", *arguments.REPEATED)]
    options = [f"{name}={given[name]}" for name in others]
    if "bias" not in tensors:
        options.append("bias=False")
    module = f"torch.nn.{operator.name}({', '.join([*sizes, *options])})"
    state = ", ".join(f'"{name}": {source}' for name, source in tensors.items())
    return f"torch.func.functional_call({module}, {{{state}}}, {x})"


def _module(function: Operator, name: str) -> Operator:
    modes = {"padding_mode": arguments.PADDING_MODE} if function.takes_image else {}
    return replace(
        function,
        name=f"{name}{function.rank}d",
        parameters={**arguments.REPEATED, **function.parameters, **modes},
        call=_module_call,
        is_module=True,
        function=function,
        repeated_args=partial(_repeated_args, is_transposed=not function.takes_image),
    )


def _operators(rank: int) -> Iterator[Operator]:
    conv = Operator(
        f"conv{rank}d",
        "conv",
        "layer",
        {
            "weight": arguments.WEIGHT,
            "bias": arguments.BIAS,
            "stride": arguments.STRIDE,
            "padding": arguments.PADDING,
            "dilation": DILATION,
            "groups": arguments.GROUPS,
        },
        _conv,
        call=functional(f"conv{rank}d"),
        dtypes=tuple(DTYPES),
        features=arguments.FEATURES,
        plain={"weight": Tensor((2, 2, *[2] * rank))},
        plain_shape=(1, 2, *[3] * rank),
        is_narrowed_by_autocast=True,
        rank=rank,
        weight="weight",
        general_forms=_general_forms,
        adjoint=_adjoint,
    )
    transposed = replace(
        conv,
        name=f"conv_transpose{rank}d",
        family="conv_transpose",
        parameters={
            "weight": arguments.TRANSPOSED_WEIGHT,
            "bias": arguments.TRANSPOSED_BIAS,
            "stride": arguments.STRIDE,
            "padding": arguments.TRANSPOSED_PADDING,
            "output_padding": arguments.OUTPUT_PADDING,
            "groups": arguments.GROUPS,
            "dilation": DILATION,
        },
        rule=_conv_transpose,
        call=functional(f"conv_transpose{rank}d"),
        dtypes=_WIDE_DTYPES,
        features=(*arguments.FEATURES, arguments.LONG_OUTPUT_PADDING),
        plain_shape=(1, 2, *[2] * rank),
        takes_image=False,
        input_shape=_windows_shape,
    )
    yield from (conv, _module(conv, "Conv"), transposed, _module(transposed, "ConvTranspose"))


OPERATORS = [operator for rank in (1, 2, 3) for operator in _operators(rank)]
