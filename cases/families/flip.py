"""`flip`. It copies, since a tensor of PyTorch's has no negative strides."""

from collections.abc import Iterator

from poolfuzz.cases.model.case import Step
from poolfuzz.cases.model.errors import require
from poolfuzz.cases.operators.feature import Feature
from poolfuzz.cases.operators.operator import Flow, Operator, Outcome, fresh
from poolfuzz.cases.operators.parameters import Args, Dimensions, as_tuple
from poolfuzz.cases.operators.views import wrap


def _rule(operator: Operator, args: Args, source: Flow) -> Outcome:
    dims = [wrap(dim, len(source.shape)) for dim in as_tuple(args["dims"])]
    require(len(set(dims)) == len(dims), "dimension repeated")
    return Outcome((fresh(source.shape, source.dtype),))


def _fewer_dimensions(step: Step) -> Iterator[Step]:
    dims = as_tuple(step.args["dims"])
    for at in range(len(dims)) if len(dims) > 1 else ():
        yield step.with_args(dims=dims[:at] + dims[at + 1 :])


OPERATORS = [
    Operator(
        "flip",
        "flip",
        "rearrangement",
        {"dims": Dimensions()},
        _rule,
        plain={"dims": (0,)},
        plainer_steps=_fewer_dimensions,
        features=(
            Feature("flip of nothing", lambda stage: stage.args["dims"] == (), is_unusual=True),
            Feature("flip of several dimensions", lambda s: len(as_tuple(s.args["dims"])) > 1),
        ),
    )
]
