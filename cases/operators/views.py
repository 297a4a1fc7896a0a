"""What the views share. A view's rule takes a layout and the arguments, and gives layouts."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from poolfuzz.cases.model import limits
from poolfuzz.cases.model.errors import Undefined, require
from poolfuzz.cases.model.layout import Layout, Shape
from poolfuzz.cases.operators.feature import Feature
from poolfuzz.cases.operators.operator import Flow, Operator, Outcome, Stage, fresh
from poolfuzz.cases.operators.parameters import Args, Parameter, as_tuple

NOT_VIEWABLE = "strides do not allow the view"
Dims = list[tuple[int, int]]  # size and stride


class Copy(NamedTuple):
    """What a rule gives if the result has storage of its own."""

    shape: Shape


def dims_of(x: Layout) -> Dims:
    return list(zip(x.shape, x.strides))


def layout_of(dims: Dims, offset: int) -> Layout:
    return Layout(tuple(size for size, _ in dims), tuple(stride for _, stride in dims), offset)


def wrap(dim: int, rank: int) -> int:
    """Returns `dim` counted from the front. Raises Invalid if it is out of range."""
    if not rank:
        raise Undefined("operators differ in which dimensions a scalar has")
    require(-rank <= dim < rank, "dimension out of range")
    return dim % rank


def reduced_dims(args: Args, rank: int) -> tuple[int, ...]:
    """Returns the dimensions that the argument "dim" names, or all if it names none."""
    wrapped = tuple(wrap(dim, rank) for dim in as_tuple(args["dim"]))
    require(len(set(wrapped)) == len(wrapped), "dimension repeated")
    return wrapped or tuple(range(rank))


_FEATURES: tuple[Feature[Stage], ...] = (
    Feature("rank > 1", lambda stage: len(stage.source.shape) > 1),
    Feature("rank > 2", lambda stage: len(stage.source.shape) > 2, implies=("rank > 1",)),
)


def view_operator(
    rule: Callable[..., Layout | list[Layout] | Copy],
    parameters: Mapping[str, Parameter],
    *,
    checked: Callable[[Flow, Outcome], Outcome] = lambda source, outcome: outcome,
    features: tuple[Feature[Stage], ...] = (),
    may_copy: bool = False,
    **traits: Any,
) -> Operator:
    """Returns the operator for the tensor method that has the name of the function `rule`.

    `rule(layout, **args)` returns one layout, a list of them, or a `Copy`. `checked` may amend or
    refuse the outcome by what a layout does not tell, such as the storage's length. `may_copy` says
    that the strides decide between a view and a copy. `traits` are further fields of the operator.
    """

    def outcome(operator: Operator, args: Args, source: Flow) -> Outcome:
        viewed = rule(source.layout, **args)
        if isinstance(viewed, Copy):
            copy = fresh(viewed.shape, source.dtype, promised=source.promised)
            return checked(source, Outcome((copy,), is_unsure=True))
        layouts = viewed if isinstance(viewed, list) else [viewed]
        results = tuple(source._replace(layout=layout) for layout in layouts)
        is_unsure = may_copy and not source.promised
        return checked(source, Outcome(results, aliases=True, is_unsure=is_unsure))

    name = rule.__name__
    features = (*_FEATURES, *features)
    return Operator(name, name, "view", parameters, outcome, features=features, **traits)


def usable_stride(size: int, stride: int) -> int:
    """Returns `stride`, or 1 if it is never used and may be too large for NumPy to hold."""
    return stride if size > 1 or stride <= limits.STORAGE else 1


def refusing_long_steps(operator: Operator, steps: Callable[[Args], Iterable[int]]) -> Operator:
    """Returns the operator, changed so that a backend may raise if any of `steps(args)` is huge.

    PyTorch turns a step into bytes even if it is never taken, and raises if those overflow.
    """

    def rule(called: Operator, args: Args, source: Flow) -> Outcome:
        outcome = operator.rule(called, args, source)
        is_long = max(steps(args), default=0) > limits.PLAIN_INTEGER
        return outcome._replace(may_raise=True) if is_long else outcome

    return replace(operator, rule=rule)
