"""The `via` argument: a pool on a oneDNN or quantized tensor, which has kernels of its own."""

from dataclasses import replace
from typing import Any

from poolfuzz.cases.model.errors import Invalid, Undefined
from poolfuzz.cases.model.windows import Axis, Sliding
from poolfuzz.cases.operators.feature import Feature
from poolfuzz.cases.operators.operands import VIA
from poolfuzz.cases.operators.operator import OUT, Flow, Operator, Outcome
from poolfuzz.cases.operators.parameters import Args, Choice, Given

SCALE = 0.25  # a quantized tensor holds the values (integer - zero point) * SCALE
ZERO_POINTS = {"quint8": 100, "qint8": 4}
_FAMILIES = ("max_pool", "avg_pool", "adaptive_avg_pool")


class _TensorType(Choice):
    """The `via` argument. Its source is the bare name, which only `extended` reads."""

    def source(self, value: Any) -> str:
        return super().source(value).strip('"') if value else "None"

    def features_as(self, name: str) -> tuple[Feature[Given], ...]:
        return (
            Feature("oneDNN tensor", lambda given: given.value == "mkldnn"),
            Feature("quantized", lambda given: given.value in ZERO_POINTS),
            Feature("qint8", lambda given: given.value == "qint8", implies=("quantized",)),
        )

    def plainer(self, value: Any, rank: int) -> Any:
        return iter(["quint8"] if value == "qint8" else [])

    def can_spoil(self, value: Any) -> bool:
        return False


def quantized_source(x: str, dtype: str) -> str:
    """Returns the expression `x`, quantized to "quint8" or "qint8"."""
    return f"torch.quantize_per_tensor({x}, {SCALE}, {ZERO_POINTS[dtype]}, torch.{dtype})"


def _is_plain(axis: Axis) -> bool:
    if isinstance(axis, Sliding):
        return axis.dilation == 1 and not axis.ceil_mode and axis.kernel <= axis.size < 2**10
    return axis.windows > 0 and axis.size % axis.windows == 0


def _must_work(operator: Operator, args: Args, source: Flow, outcome: Outcome) -> bool:
    """Whether the call is of the sort that models use most, so that an error is a failure.

    These kernels refuse many other calls, and do not document which.
    """
    is_spelled_out = all(len(value) == 2 for value in args.values() if isinstance(value, tuple))
    is_image = operator.rank == 2 and len(source.shape) == 4 and source.layout.size > 0
    has_options = args.get("divisor_override") or any(max(axis) >= 2**10 for axis in outcome.axes)
    return is_spelled_out and is_image and not has_options and all(map(_is_plain, outcome.axes))


def extended(operator: Operator) -> Operator:
    """Returns the operator with a `via` argument, or unchanged if it has no such kernels.

    With `via`, the call converts its float32 input, pools it, and converts the result back.
    """

    def rule(_: Operator, args: Args, source: Flow) -> Outcome:
        if not args[VIA]:
            return operator.rule(operator, args, source)
        if source.dtype != "float32" or args.get("return_indices") or args.get(OUT):
            raise Undefined(f"{args[VIA]} is made from float32, and gives one result of its own")
        try:
            outcome = operator.rule(operator, args, source)
        except Invalid as error:
            raise Undefined(f"the rules of {args[VIA]} tensors are their own: {error}") from None
        return outcome._replace(
            results=(outcome.results[0]._replace(promised=False),),
            may_raise=outcome.may_raise or not _must_work(operator, args, source, outcome),
        )

    def call(_: Operator, x: str, given: dict[str, str]) -> str:
        if (via := given.get(VIA, "None")) == "None":
            return operator.call(operator, x, given)
        if via not in ZERO_POINTS:
            return f"{operator.call(operator, f'{x}.to_mkldnn()', given)}.to_dense()"
        return f"{operator.call(operator, quantized_source(x, via), given)}.dequantize()"

    if operator.family not in _FAMILIES or operator.forward is not operator:
        return operator
    via = _TensorType(options=("mkldnn", *ZERO_POINTS), default=None)
    return replace(operator, parameters={**operator.parameters, VIA: via}, rule=rule, call=call)
