"""`cat` of the input and any number of other tensors.

Each of the others is an optional argument of its own: `other`, `other2`, `other3` and so on. So the
code that names, resizes, lays out or differentiates a tensor argument needs no notion of a list.
`position` says where the input stands among them, and may name several places.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from json import loads
from typing import Any

from poolfuzz.cases.model.case import Name, Step, Tensor
from poolfuzz.cases.model.errors import BadInput, Undefined, quoted, require
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.operators.feature import Feature
from poolfuzz.cases.operators.operands import check_dtype
from poolfuzz.cases.operators.operator import Flow, Operator, Outcome, Stage, fresh
from poolfuzz.cases.operators.parameters import (
    Args,
    Dimension,
    Parameter,
    TensorParameter,
    as_tuple,
)
from poolfuzz.cases.operators.pools import MISMATCHED
from poolfuzz.cases.operators.views import wrap
from poolfuzz.cases.reading.plain import items, natural

MOST_OTHERS = 32
OTHERS = ("other", *(f"other{number}" for number in range(2, MOST_OTHERS + 1)))


def members(args: Mapping[str, Any]) -> list[str | None]:
    """Returns the list that `cat` takes: the name of each argument, and None for the input."""
    listed: list[str | None] = [name for name in OTHERS if args.get(name) is not None]
    for place in sorted(as_tuple(args.get("position", 0))):
        listed.insert(place, None)
    return listed


def is_plain_pair(step: Step) -> bool:
    """Whether the step is no `cat`, or is `torch.cat([x, other], dim)`."""
    return step.op != "cat" or members(step.args) == [None, "other"]


class _Places(Parameter):
    """One place in a list, or several. It shapes the call's source, and is not passed to it."""

    def read(self, data: Any, dtype: str) -> Any:
        if not isinstance(data, list | tuple):
            return natural(data)
        places = items(data, natural, MOST_OTHERS)
        if not places or len(set(places)) < len(places):
            raise BadInput(f"expected one or more different places, got {quoted(data)}")
        return places

    def can_spoil(self, value: Any) -> bool:
        return False


def _other(name: str) -> TensorParameter:
    def fitting(shape: Shape, rank: int, args: Args) -> Shape:
        """Returns the input's shape, with the size that the tensor has along `dim`, if any."""
        dim, old = wrap(args["dim"], len(shape)), args.get(name)
        if isinstance(old, Tensor) and len(old.shape) == len(shape):
            return (*shape[:dim], old.shape[dim], *shape[dim + 1 :])
        return shape

    return TensorParameter(shape=fitting, default=None)


def _rule(operator: Operator, args: Args, source: Flow) -> Outcome:
    listed = members(args)
    if (last := max(as_tuple(args["position"]))) >= len(listed):
        raise BadInput(f"position is {last}, but the last place in the list is {len(listed) - 1}")
    shapes = [args[name].shape if name else source.shape for name in listed]
    if (0,) in shapes:
        raise Undefined("cat skips a tensor of shape [0], whatever the other is")
    require(source.shape, "wrong rank")
    dim = wrap(args["dim"], len(source.shape))
    before, after = source.shape[:dim], source.shape[dim + 1 :]
    for shape in shapes:
        is_alike = (shape[:dim], shape[dim + 1 :]) == (before, after)
        require(is_alike and len(shape) == len(source.shape), MISMATCHED)
    for name in filter(None, listed):
        check_dtype(args[name], source.dtype)
    return Outcome((fresh((*before, sum(shape[dim] for shape in shapes), *after), source.dtype),))


def _call(operator: Operator, x: str, given: dict[str, str]) -> str:
    tensors = {name: source for name, source in given.items() if source != "None"}
    position = loads(given.get("position", "0"))
    places = tuple(position) if isinstance(position, list) else position
    listed = members({**tensors, "position": places})
    sources = ", ".join(given[name] if name else x for name in listed)
    return f"torch.cat([{sources}], {given.get('dim', '0')})"


def _listing(step: Step, listed: list[str | None]) -> Step:
    """Returns the step for another list of its members, with the arguments numbered afresh."""
    args: dict[str, Any] = dict(zip(OTHERS, (step.args[name] for name in listed if name)))
    places = tuple(place for place, name in enumerate(listed) if not name)
    if places != (0,):
        args["position"] = places if len(places) > 1 else places[0]
    return replace(step, args=args | dict(step.without(*OTHERS, "position").args))


def _shorter_lists(step: Step) -> Iterator[Step]:
    """Yields the step without each member in turn, and then with its arguments renumbered."""
    listed = members(step.args)
    for place in reversed(range(len(listed))):
        if None in (rest := listed[:place] + listed[place + 1 :]):
            yield _listing(step, rest)
    names = [name for name in OTHERS if isinstance(step.args.get(name), Tensor | Name)]
    if names != list(OTHERS[: len(names)]):
        yield _listing(step, listed)


_SEVERAL = Feature[Stage]("more than two tensors", lambda stage: len(members(stage.args)) > 2)
_FEATURES: tuple[Feature[Stage], ...] = (
    _SEVERAL,
    Feature("many tensors", lambda stage: len(members(stage.args)) > 4, implies=(_SEVERAL.words,)),
    Feature("input not first", lambda stage: members(stage.args)[0] is not None),
    Feature("input repeated", lambda stage: members(stage.args).count(None) > 1),
)

OPERATORS = [
    Operator(
        "cat",
        "cat",
        "rearrangement",
        {
            **{name: _other(name) for name in OTHERS},
            "dim": Dimension(default=0),
            "position": _Places(default=0),
        },
        _rule,
        call=_call,
        features=_FEATURES,
        plain={"other": Tensor((2, 2))},
        plainer_steps=_shorter_lists,
    )
]
