"""Writes in place, with a number or with none."""

from collections.abc import Iterator

from poolfuzz.cases.dtypes import DTYPES
from poolfuzz.cases.errors import Undefined
from poolfuzz.cases.family import Flow, Operator, Outcome, Stage
from poolfuzz.cases.feature import Feature
from poolfuzz.cases.model import Step
from poolfuzz.cases.parameters import Args, Scalar

# One that ignores the old values, so that they can be plain; or else one that reads them.
_PLAIN_WRITES = (Step("fill_", {"value": 2}), Step("mul_", {"other": 2}))
# Which write it is seldom matters, and the minimizer has tried these.
_WRITE = Feature[Stage](
    "write",
    lambda stage: True,
    prerequisites=("several steps", *(f"with {step.op}" for step in _PLAIN_WRITES)),
)


def _rule(operator: Operator, args: Args, source: Flow) -> Outcome:
    if source.layout.shares_memory:
        raise Undefined("a write goes to elements that share memory")
    dtype = DTYPES[source.dtype]
    for number in args.values():
        is_fraction = isinstance(number, float) and not dtype.is_float
        if is_fraction or not dtype.lowest <= number <= dtype.highest:
            raise Undefined(f"{number} does not fit {source.dtype}")
    return Outcome((source,), aliases=True)


def _plainer_writes(stage: Stage) -> Iterator[Step]:
    for plain in _PLAIN_WRITES:
        if (stage.step.op, stage.step.args) == (plain.op, plain.args):
            return
        yield plain


def _write(name: str, *numbers: str) -> Operator:
    return Operator(
        name,
        "write",
        "write",
        dict.fromkeys(numbers, Scalar()),
        _rule,
        plain=dict.fromkeys(numbers, 2),
        features=(_WRITE,),
        general_forms=_plainer_writes,
    )


OPERATORS = [
    *(_write(name, "other") for name in ("add_", "sub_", "mul_")),
    _write("fill_", "value"),
    _write("zero_"),
    _write("neg_"),
]
