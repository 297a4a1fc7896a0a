"""Simpler versions of a pooling step: its operator, flags, spelling and geometry."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import product
from typing import Any

from poolfuzz.cases.errors import Invalid
from poolfuzz.cases.features import WINDOW_ARGUMENTS, axis_features
from poolfuzz.cases.model import Case, Step, Tensor, Transform
from poolfuzz.cases.operators import OPERATORS, REQUIRED, Operator, sibling
from poolfuzz.cases.plan import Plan
from poolfuzz.cases.pools import per_axis
from poolfuzz.cases.trace import Stage
from poolfuzz.cases.windows import Adaptive, Axis, Fractional, Sliding
from poolfuzz.fuzz.reduce.move import Leap
from poolfuzz.fuzz.reduce.refit import full_arguments, resized, with_dim, without_dim

_PER_AXIS = (*WINDOW_ARGUMENTS, "output_size", "output_ratio")


def _pools(case: Case) -> Iterator[tuple[int, Step, Operator]]:
    for position, step in enumerate(case.steps):
        if OPERATORS[step.op].rank:
            yield position, replace(step, args=full_arguments(step)), OPERATORS[step.op]


def _respelled(old: Any, values: Sequence[Any]) -> Any:
    """`values` in the spelling of `old`, if that can say them."""
    if len(set(values)) > 1 or values[0] is None:
        return tuple(values)
    if isinstance(old, tuple) and len(old) == 1:
        return (values[0],)
    return tuple(values) if isinstance(old, tuple) and len(set(old)) == 1 else values[0]


def _as(operator: Operator, step: Step) -> Step:
    kept = (*operator.defaults, "output_size")
    return Step(operator.name, {k: v for k, v in step.args.items() if k in kept}, step.take)


def siblings(plan: Plan) -> Iterator[Case | Leap]:
    """Towards the plain 2-d function, so that operators with one cause meet in one finding."""
    case = plan.case
    for position, step, operator in _pools(case):
        if operator.is_module:
            yield case.with_step(position, _as(operator.forward, step))
        if operator.family == "lp_pool" and (average := sibling(operator, family="avg_pool")):
            yield case.with_step(position, _as(average, step))
        if operator.role == "backward" and not case.transforms and position == len(case.steps) - 1:
            autograd = Transform("backward", (step.args["grad_output"],))
            yield replace(
                case.with_step(position, _as(operator.forward, step)), transforms=(autograd,)
            )
        fixed = sibling(operator, family=operator.family.removeprefix("adaptive_"))
        if fixed and fixed is not operator and position < len(plan.stages):
            axes = plan.stages[position].axes
            if all(axis.windows and axis.size % axis.windows == 0 for axis in axes):
                kernel = _respelled(0, [axis.size // axis.windows for axis in axes])
                yield case.with_step(position, _as(fixed, step.with_args(kernel_size=kernel)))
        if (
            not position
            and len(case.input.shape) > operator.rank
            and (flat := sibling(operator, rank=2))
        ):
            with suppress(Invalid):
                yield from _in_two_dimensions(case, _as(flat, step), operator.rank)
                if step.op == "max_pool1d" and plan.order:  # the call that PyTorch then makes
                    indexed = _as(flat, step.with_args(return_indices=True))
                    for lifted in _in_two_dimensions(case, indexed, 1):
                        yield Leap(lifted, adds=frozenset({"return_indices"}))


def _in_two_dimensions(case: Case, step: Step, rank: int) -> Iterator[Case]:
    given = {n: v for n, v in step.args.items() if n in _PER_AXIS and v not in (None, ())}
    spread = {name: per_axis(value, rank) for name, value in given.items()}

    def changed(edit: Any, args: dict[str, Any]) -> Case:
        tensors = {
            name: edit(replace(value, values=None))
            for name, value in step.args.items()
            if isinstance(value, Tensor) and name != "_random_samples" and len(value.shape) > rank
        }
        return replace(case.with_step(0, step.with_args(**args, **tensors)), input=edit(case.input))

    if rank == 1:  # as PyTorch does it
        lifted = {n: _respelled(0, (int(n != "padding"), *v)) for n, v in spread.items()}
        yield changed(lambda tensor: with_dim(tensor, len(tensor.shape) - 1), lifted)
    for axis in range(3) if rank == 3 else ():
        kept = {n: _respelled(given[n], v[:axis] + v[axis + 1 :]) for n, v in spread.items()}
        yield changed(
            lambda tensor, axis=axis: without_dim(tensor, len(tensor.shape) - 3 + axis), kept
        )


def arguments(plan: Plan) -> Iterator[Case]:
    """Leaves out an argument, or spells it more plainly."""
    case = plan.case
    for position, step, operator in _pools(case):
        steps = []
        for name, value in step.args.items():
            if operator.defaults.get(name, REQUIRED) is not REQUIRED and not (
                step.take and name == "return_indices"
            ):
                steps.append(step.without(name))
            if isinstance(value, tuple) and len(set(value)) == 1 and isinstance(value[0], int):
                steps.append(step.with_args(**{name: value[0]}))
                if len(value) == 1 < operator.rank:
                    steps.append(step.with_args(**{name: value * operator.rank}))
        if "output_ratio" in step.args:
            steps.append(step.without("output_ratio").with_args(output_size=1))
        plain = {"norm_type": 2, "divisor_override": 2}
        steps += [
            step.with_args(**{n: v})
            for n, v in plain.items()
            if step.args.get(n, v) not in (v, None)
        ]
        yield from (case.with_step(position, changed) for changed in steps)


def _with_axes(case: Case, position: int, stage: Stage, axes: Sequence[Axis]) -> Case:
    """Only a first step's input can be resized; a later one keeps the sizes that it is given."""
    operator, args = stage.operator, full_arguments(stage.step)
    is_unpool = operator.family == "max_unpool"
    wanted: dict[str, list[Any]] = {}
    sliding = [axis for axis in axes if isinstance(axis, Sliding)]
    if sliding:
        wanted = {
            name: [getattr(a, name.removesuffix("_size")) for a in sliding]
            for name in WINDOW_ARGUMENTS
        }
        usual = {
            "stride": wanted["kernel_size"],
            "padding": [0] * len(axes),
            "dilation": [1] * len(axes),
        }
        wanted = {n: v for n, v in wanted.items() if args.get(n) or v != usual.get(n)}
        if args.get("ceil_mode") and not any(axis.ceil_mode for axis in sliding):
            del args["ceil_mode"]
        if is_unpool and args.get("output_size"):
            args["output_size"] = tuple(axis.size for axis in axes)
    else:
        args.pop("output_ratio", None)
        wanted["output_size"] = [axis.windows for axis in axes]
        if "kernel_size" in args:
            wanted["kernel_size"] = [axis.width for axis in axes]
    args |= {name: _respelled(args.get(name), values) for name, values in wanted.items()}
    changed = case.with_step(position, replace(stage.step, args=args))
    if position:
        return changed
    sizes = tuple(axis.windows if is_unpool else axis.size for axis in axes)
    return replace(changed, input=resized(case.input, case.input.shape[: -len(axes)] + sizes))


def _is_sound(axis: Axis) -> bool:
    if isinstance(axis, Sliding):
        positive = min(axis.size, axis.kernel, axis.stride, axis.dilation) > 0
        return positive and 0 <= axis.padding <= axis.kernel // 2 and axis.windows > 0
    return axis.size > 0 and axis.windows >= 0 and axis.width > 0


def _weight(axis: Axis) -> tuple[int, int]:
    return len(set(axis_features(axis))), sum(axis)


@cache
def _examples() -> dict[frozenset[str], Sliding]:
    """For each set of features, a small axis that has just those, and room to go wrong in."""
    ranges = (range(1, 12), range(1, 5), range(1, 6), range(3), range(1, 3), (False, True))
    axes = [axis for values in product(*ranges) if _is_sound(axis := Sliding(*values))]
    axes.sort(key=lambda axis: (axis.kernel < 2, axis.windows < 2, sum(axis)), reverse=True)
    return {frozenset(axis_features(axis)): axis for axis in axes}


def smaller(number: int, least: int = 1) -> list[int]:
    steps = (least, least + 1, number // 2, number * 3 // 4, number - 1)
    return [n for n in dict.fromkeys(steps) if least <= n < number]


def _resized(axis: Sliding, windows: int, overhang: int, **changed: Any) -> Sliding:
    new = axis._replace(**changed)
    return new._replace(size=(windows - 1) * new.stride + new.extent - 2 * new.padding - overhang)


def _plainer(axis: Axis) -> Iterator[Axis]:
    """The axis without one of its features."""
    if isinstance(axis, Adaptive):
        yield Adaptive(axis.size, max(axis.windows, 1))
        yield Adaptive(max(axis.size // max(axis.windows, 1), 1) * axis.windows, axis.windows)
        yield Adaptive(axis.windows + 1, axis.windows)
    if not isinstance(axis, Sliding):
        return
    count, overhang = axis.windows, axis.overhang
    for changed in ({"dilation": 1}, {"padding": 0}, {"stride": axis.kernel}):
        if getattr(axis, *changed) not in changed.values():
            yield _resized(axis, count, overhang, **changed)
    yield _resized(axis, count, 0)
    yield _resized(axis, count + 1, overhang)
    own = frozenset(axis_features(axis))
    for feature in sorted(own):
        if options := [found for found in _examples() if found <= own - {feature}]:
            yield _examples()[max(options, key=lambda found: (len(found), sorted(found)))]


def _shorter(axis: Axis) -> Iterator[Axis]:
    if isinstance(axis, Sliding):
        count, overhang = axis.windows, axis.overhang
        if example := _examples().get(frozenset(axis_features(axis))):
            yield example
        yield from (_resized(axis, n, overhang) for n in smaller(count))
        tail = max(-1, min(overhang, 1))
        for kernel in smaller(axis.kernel):
            stride = kernel + max(-1, min(axis.stride - axis.kernel, 1))
            padding = min(axis.padding, kernel // 2)
            yield _resized(axis, count, tail, kernel=kernel, stride=stride, padding=padding)
        for name in ("stride", "padding", "dilation"):
            yield from (
                _resized(axis, count, tail, **{name: n}) for n in smaller(getattr(axis, name))
            )
    else:
        for count in smaller(axis.windows):
            yield axis._replace(windows=count, size=max(1, axis.size * count // axis.windows))
            yield axis._replace(windows=count)
        if isinstance(axis, Fractional):
            yield from (axis._replace(kernel=n) for n in smaller(axis.kernel))
    yield from (axis._replace(size=size) for size in smaller(axis.size))


def _trivial(axis: Axis) -> Axis:
    if isinstance(axis, Sliding):
        return Sliding(1, 1, 1, ceil_mode=axis.ceil_mode)
    return Adaptive(1, 1) if isinstance(axis, Adaptive) else Fractional(2, 1, 1)


def _edited(plan: Plan, edits: Any, *, fewer_features: bool) -> Iterator[Case]:
    for position, stage in enumerate(plan.stages):
        axes = stage.axes
        # A spelling such as [3] says one thing for all axes, so they also change together.
        groups = [range(len(axes)), *([dim] for dim in range(len(axes) * (len(axes) > 1)))]
        for group in groups if axes else ():
            model = max((axes[dim] for dim in group), key=_weight)
            for new in filter(_is_sound, edits(model)):
                changed = [new if dim in group else axis for dim, axis in enumerate(axes)]
                before, after = (
                    sum(_weight(a)[not fewer_features] for a in each) for each in (axes, changed)
                )
                is_empty = fewer_features and not model.windows and new.windows
                if (
                    after < before
                    or is_empty
                    or (fewer_features and _weight(new)[0] < _weight(model)[0])
                ):
                    yield _with_axes(plan.case, position, stage, changed)


def single_axis(plan: Plan) -> Iterator[Case]:
    """Most faults need one axis, and show on a square of it too."""
    for position, stage in enumerate(plan.stages):
        axes = stage.axes
        options = [[_trivial(axis) for axis in axes]] if axes else []
        for kept in reversed(range(len(axes))):
            options.append([a if dim == kept else _trivial(a) for dim, a in enumerate(axes)])
        yield from (_with_axes(plan.case, position, stage, o) for o in options if tuple(o) != axes)


def plainer_windows(plan: Plan) -> Iterator[Case]:
    for position, stage in enumerate(plan.stages):
        if stage.args.get("ceil_mode"):  # with the input grown to hold the same windows
            sliding = [axis for axis in stage.axes if isinstance(axis, Sliding)]
            floored = [_resized(axis, axis.windows, 0, ceil_mode=False) for axis in sliding]
            if all(map(_is_sound, floored)):
                yield _with_axes(plan.case, position, stage, floored)
    yield from _edited(plan, _plainer, fewer_features=True)


def smaller_windows(plan: Plan) -> Iterator[Case]:
    return _edited(plan, _shorter, fewer_features=False)


def planes(plan: Plan) -> Iterator[Case]:
    """One batch entry and one channel, or else fewer; and a batch dimension, which is usual."""
    case = plan.case
    rank, shape = OPERATORS[case.steps[0].op].rank, case.input.shape
    if not rank or len(shape) <= rank:
        return
    if len(shape) == rank + 1:
        yield replace(case, input=with_dim(case.input, 0))
    leading = [(1,) * (len(shape) - rank)]
    for dim, size in enumerate(shape[:-rank]):
        leading += [(*shape[:dim], n, *shape[dim + 1 : -rank]) for n in smaller(size) or [1]]
    for sizes in dict.fromkeys(leading):
        yield replace(case, input=resized(case.input, sizes + shape[-rank:]))


def opposites(plan: Plan) -> Iterator[tuple[str, Case]]:
    """Each neutral feature of the pools, with a case that has its opposite."""
    case = plan.case
    for position, step, operator in _pools(case):
        if "stride" in operator.defaults and not step.args.get("stride"):
            yield (
                "stride omitted",
                case.with_step(position, step.with_args(stride=step.args["kernel_size"])),
            )
        spelled = {name: step.args[name] for name in _PER_AXIS if name in step.args}
        if tuples := {n: (v,) * operator.rank for n, v in spelled.items() if isinstance(v, int)}:
            yield "int spelling", case.with_step(position, step.with_args(**tuples))
        full = {
            n: v for n, v in spelled.items() if isinstance(v, tuple) and len(v) == operator.rank
        }
        if ints := {n: v[0] for n, v in full.items() if len(set(v)) == 1 and isinstance(v[0], int)}:
            yield "tuple spelling", case.with_step(position, step.with_args(**ints))
        if position < len(plan.stages) and any(len(set(v)) > 1 for v in full.values()):
            stage = plan.stages[position]
            squares: list[list[Axis]] = [[axis] * operator.rank for axis in stage.axes]
            if isinstance(stage.axes[0], Adaptive):  # the same windows, and as many along each axis
                most = max(axis.windows for axis in stage.axes)
                squares.append(
                    [Adaptive(a.size * most // max(a.windows, 1), most) for a in stage.axes]
                )
            for square in squares:
                yield "non-square window", _with_axes(case, position, stage, square)
