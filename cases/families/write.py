"""Writes in place: with a number, with a tensor, or with neither."""

from collections.abc import Iterator
from dataclasses import replace

from poolfuzz.cases.families.slices import index
from poolfuzz.cases.model.case import Name, Step, Tensor
from poolfuzz.cases.model.errors import Undefined
from poolfuzz.cases.model.layout import Layout, Shape, contiguous
from poolfuzz.cases.operators.feature import Feature
from poolfuzz.cases.operators.keys import Key
from poolfuzz.cases.operators.operands import broadcast, check_broadcast, check_number
from poolfuzz.cases.operators.operator import Flow, Operator, Outcome, Stage
from poolfuzz.cases.operators.parameters import Args, Parameter, Scalar

# The writes that the minimizer prefers. The first ignores the old values, so that those can be
# plain too. The second is for a bug that needs them to be read.
_PLAIN_WRITES = (Step("fill_", {"value": 2}), Step("mul_", {"other": 2}))
# Which write a minimal case ends with is an accident, so it is kept out of the finding's identity.
WRITE = Feature[Stage](
    "write",
    lambda stage: True,
    prerequisites=("several steps", *(f"with {step.op}" for step in _PLAIN_WRITES), "with copy_"),
)


def check_operand(value: object, destination: Layout, source: Flow) -> None:
    """Checks a write of `value`, a tensor or a number or None, to this part of `source`.

    Raises Invalid if a tensor does not broadcast, and Undefined if PyTorch leaves the write open.
    """
    if isinstance(value, Tensor):
        check_broadcast(value, destination.shape, source.dtype)
    if destination.shares_memory or source.layout.shares_memory:
        raise Undefined("a write goes to elements that share memory")
    if isinstance(value, int | float):
        check_number(value, source.dtype)


def _rule(operator: Operator, args: Args, source: Flow) -> Outcome:
    check_operand(next(iter(args.values()), None), source.layout, source)
    return Outcome((source,), aliases=True)


def _assignment(operator: Operator, args: Args, source: Flow) -> Outcome:
    region = index(source.layout, args["key"])
    check_operand(args["value"], region, source)
    return Outcome((source,), aliases=True, region=region)


def plainer_writes(stage: Stage) -> Iterator[Step]:
    """Yields the writes that are plainer than this one, the plainest first."""
    for plain in _PLAIN_WRITES:
        if (stage.step.op, stage.step.args) == (plain.op, plain.args):
            return
        yield plain
    given = [value for value in stage.step.args.values() if isinstance(value, Tensor | Name)]
    if given and stage.step.op != "copy_":
        yield Step("copy_", {"src": given[0]})


def _part(shape: Shape, args: Args) -> Shape:
    return index(contiguous(shape), args["key"]).shape


def _write(name: str, **parameters: Parameter) -> Operator:
    return Operator(
        name,
        "write",
        "write",
        parameters,
        _rule,
        plain={key: 2 for key in parameters if key != "src"},
        features=(WRITE,),
        general_forms=plainer_writes,
    )


OPERATORS = [
    *(_write(name, other=broadcast("other")) for name in ("add_", "sub_", "mul_")),
    _write("fill_", value=Scalar()),
    _write("zero_"),
    _write("neg_"),
    _write("copy_", src=broadcast("src", takes_number=False)),
    replace(
        _write("assign", key=Key(), value=broadcast("value", _part)),
        family="assign",
        rule=_assignment,
        call=lambda operator, x, given: f"{x}[{given['key']}] = {given['value']}",
        is_statement=True,
        plain={"key": "1:", "value": 2},
    ),
]
