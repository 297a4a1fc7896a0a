"""A case as immutable data, and its JSON form."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from poolfuzz.cases.model import limits
from poolfuzz.cases.model.dtypes import DTYPES, Array
from poolfuzz.cases.model.layout import Layout, Shape, contiguous, dense_strides
from poolfuzz.cases.model.values import LONG, background, default_values, differing, stored

FORMAT = 3
INPUT = "x"  # the name of a case's `input`


class Name(str):
    """A tensor argument that is given as the name of an input or of an earlier step's result."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """A tensor that a case supplies: an input, a step's argument, a cotangent or a tangent.

    Strides and offset count elements. If `strides` is None, the tensor is contiguous.
    """

    shape: Shape
    dtype: str = "float32"
    strides: Shape | None = None
    offset: int = 0
    # In row-major order. An array of rank 0 fills the tensor, and None means `default_values`.
    values: Array | None = None
    buffer: bool = False  # reached as a module's buffer
    is_abridged: bool = False  # a long list of values is written as its exceptions, if they are few
    is_shared: bool = False  # a further input that lies in the storage of the first

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.shape, self.strides or contiguous(self.shape).strides, self.offset)

    def laid_out(self, layout: Layout) -> "Tensor":
        """Returns the tensor with another shape, strides and offset. Its values are not adapted."""
        strides = None if layout.strides == dense_strides(layout.shape) else layout.strides
        return replace(self, shape=layout.shape, strides=strides, offset=layout.offset)

    def array(self) -> Array:
        """Returns the elements as float64 or int64, in an array with the tensor's strides."""
        if self.values is None:
            values = default_values(self.layout.size, DTYPES[self.dtype])
        else:
            values = self.values.repeat(self.layout.size) if not self.values.ndim else self.values
        return self.layout.window(self.storage(values))

    def storage(self, values: Array) -> Array:
        """Returns the flat storage that holds `values` in this tensor's layout."""
        return stored(values, self.layout, DTYPES[self.dtype])

    def to_json(self) -> dict[str, Any]:
        data: dict[str, Any] = {"shape": list(self.shape), "dtype": self.dtype}
        if self.strides is not None:
            data["strides"] = list(self.strides)
        storage = INPUT if self.is_shared else None
        optional = {"offset": self.offset, "buffer": self.buffer, "storage": storage}
        data |= {key: value for key, value in optional.items() if value}
        if self.values is not None:
            data["values"] = self._values_json(self.values)
        return data

    def _values_json(self, values: Array) -> Any:
        """Returns the values as a number or a list, or abridged to a fill and its exceptions."""
        if not values.ndim:
            return jsonable(values)
        values = values.ravel()
        if not (self.is_abridged and LONG < len(values) <= limits.ABRIDGED):
            return jsonable(values)
        usual = background(values, DTYPES[self.dtype])
        places = np.flatnonzero(differing(values, usual))
        if len(places) > len(values) // 4:
            return jsonable(values)
        exceptions = {"except": dict(zip(map(str, places), jsonable(values[places])))}
        if usual.ndim:
            return exceptions
        return {"fill": jsonable(usual), **exceptions} if len(places) else jsonable(usual)


@dataclass(frozen=True, eq=False)
class Step:
    """One call of the operator named `op`.

    Without `on`, `names` and `Name` arguments, a step simply continues from the one before it.
    """

    op: str
    args: Mapping[str, Any] = field(default_factory=dict)  # as spelled; sequences are tuples
    take: int = 0  # which of several results goes on to the next step
    on: str | None = None  # the name of what it applies to; None for the previous result
    names: tuple[str, ...] = ()  # of its results, for later steps
    repair: str | None = None  # from repairs/: how to write it. No case file holds this.

    @cached_property
    def references(self) -> dict[str, Name]:
        """The tensor arguments that are given by name."""
        return {key: value for key, value in self.args.items() if isinstance(value, Name)}

    @property
    def uses(self) -> list[str]:
        """The names of the tensors that the step reads, as its source or as arguments."""
        return [name for name in (self.on, *self.references.values()) if name]

    def in_place_of(self, old: "Step") -> "Step":
        """Returns this step with the source of `old`, and the name of the result that `old` takes.

        This step must have only one result.
        """
        return replace(self, on=old.on, names=old.names[old.take : old.take + 1])

    def with_args(self, **changed: Any) -> "Step":
        return replace(self, args={**self.args, **changed})

    def without(self, *names: str) -> "Step":
        return replace(self, args={k: v for k, v in self.args.items() if k not in names})

    def to_json(self) -> dict[str, Any]:
        data = {"op": self.op, "args": {name: jsonable(v) for name, v in self.args.items()}}
        optional = {"take": self.take, "on": self.on, "as": list(self.names)}
        return {**data, **{key: value for key, value in optional.items() if value}}


@dataclass(frozen=True, eq=False)
class Transform:
    """A transform of the whole program, such as `vjp` or `vmap`.

    It is "pinned" if it gives its `operands` or `in_dims`. Otherwise it is "bare", and stands for
    each of the pinned forms that `transforms.variants` lists.

    `wrt` names the inputs that it acts on: those by which a derivative is taken, or those that a
    vmap may batch. It holds the other inputs fixed.
    """

    name: str
    operands: tuple[Tensor, ...] | None = None  # the cotangent, or one tangent for each operand
    in_dims: tuple[int | None, ...] | None = None
    size: int = 2  # of vmap's batch
    wrt: tuple[str, ...] = (INPUT,)

    def to_json(self) -> dict[str, Any] | str:
        data: dict[str, Any] = {"name": self.name}
        if self.wrt != (INPUT,):
            names = self.wrt[0] if len(self.wrt) == 1 else list(self.wrt)
            data["over" if self.name == "vmap" else "wrt"] = names
        if self.in_dims is not None:
            return data | {"in_dims": list(self.in_dims), "size": self.size}
        if self.operands is None:
            if self.size != 2:
                data["size"] = self.size
            return data if len(data) > 1 else self.name
        if self.name == "jvp":
            return data | {"tangents": jsonable(self.operands)}
        return data | {"cotangent": self.operands[0].to_json()}


@dataclass(frozen=True)
class Change:
    """The one thing in which an earlier call differs from the case. See plans/earlier.py."""

    kind: str  # what changes: a key of `earlier.CHANGES`
    to: Any = None  # the earlier call's value, or for a size the difference
    of: Any = None  # the name of an argument or an input, or a dimension

    def to_json(self) -> dict[str, Any]:
        data = {"change": self.kind}
        if self.of is not None:
            data["of"] = self.of
        if self.kind != "values":
            data["by" if self.kind == "size" else "to"] = jsonable(self.to)
        return data


@dataclass(frozen=True, eq=False)
class Case:
    """A program to test: its inputs, its steps, and the circumstances in which it runs.

    Two cases are equal if their JSON is. A case need not be valid: `Plan` finds that out.
    """

    input: Tensor
    steps: tuple[Step, ...]
    transforms: tuple[Transform, ...] = ()  # outermost first
    dynamic: bool | None = None  # for torch.compile; None stands for both
    inputs: Mapping[str, Tensor] = field(default_factory=dict)  # further ones
    results: tuple[str, ...] = ()  # the names of values that are compared too, at the very end
    modes: tuple[str, ...] = ()  # from modes.py
    earlier: tuple[Change, ...] = ()  # the calls that come first

    @cached_property
    def is_chain(self) -> bool:
        """Whether each step continues from the one before, and nothing is used by name."""
        has_names = any(step.names or step.uses for step in self.steps)
        return not (self.inputs or self.results or has_names)

    @property
    def is_repaired(self) -> bool:
        return any(step.repair for step in self.steps)

    @property
    def named_inputs(self) -> dict[str, Tensor]:
        return {INPUT: self.input, **self.inputs}

    def with_inputs(self, inputs: Mapping[str, Tensor]) -> "Case":
        """Returns the case with the given tensors in place of the inputs of those names."""
        further = self.named_inputs | dict(inputs)
        return replace(self, input=further.pop(INPUT), inputs=further)

    def tensors(self) -> Iterator[Tensor]:
        """Yields every tensor that the case supplies, in the order that value lists follow.

        The input comes first, then the steps' tensor arguments, the further inputs, and the
        transforms' operands from the innermost transform outwards.
        """
        yield self.input
        for step in self.steps:
            yield from (value for value in step.args.values() if isinstance(value, Tensor))
        yield from self.inputs.values()
        for transform in reversed(self.transforms):
            yield from transform.operands or ()

    def with_tensors(self, tensors: Sequence[Tensor]) -> "Case":
        """Returns the case with other tensors, which are given in the order of `tensors()`."""
        new = iter(tensors)
        first = next(new)
        steps = []
        for step in self.steps:
            changed = {k: next(new) for k, v in step.args.items() if isinstance(v, Tensor)}
            steps.append(step.with_args(**changed) if changed else step)
        inputs = {name: next(new) for name in self.inputs}
        inside_out = tuple(
            replace(t, operands=tuple(next(new) for _ in t.operands)) if t.operands else t
            for t in reversed(self.transforms)
        )
        transforms = inside_out[::-1]
        return replace(self, input=first, steps=tuple(steps), transforms=transforms, inputs=inputs)

    def map_tensors(self, change: Callable[[Tensor], Tensor]) -> "Case":
        return self.with_tensors([change(tensor) for tensor in self.tensors()])

    def with_values(self, values: Sequence[Array | None]) -> "Case":
        """Returns the case with other values, which are given in the order of `tensors()`."""
        return self.with_tensors([replace(t, values=v) for t, v in zip(self.tensors(), values)])

    def without_values(self) -> "Case":
        """Returns the same program, with the default pattern in every tensor."""
        return self.map_tensors(lambda tensor: replace(tensor, values=None))

    def abridged(self) -> "Case":
        """Returns the same case, marked so that `to_json` shortens its long lists of values."""
        return self.map_tensors(lambda tensor: replace(tensor, is_abridged=True))

    @property
    def format(self) -> int:
        """The oldest file format that can express the case, so that old releases can read it."""
        if any(transform.wrt != (INPUT,) for transform in self.transforms):
            return 3
        abridged = (tensor.to_json() for tensor in self.tensors() if tensor.is_abridged)
        has_exceptions = any(isinstance(data.get("values"), dict) for data in abridged)
        return 1 if self.is_chain and not (has_exceptions or self.modes or self.earlier) else 2

    def with_step(self, index: int, *steps: Step) -> "Case":
        """Returns the case with none, one or several steps in place of the one at `index`."""
        return replace(self, steps=(*self.steps[:index], *steps, *self.steps[index + 1 :]))

    def to_json(self) -> dict[str, Any]:
        data: dict[str, Any] = {"format": self.format, "input": self.input.to_json()}
        if self.inputs:
            data["inputs"] = {name: tensor.to_json() for name, tensor in self.inputs.items()}
        data["steps"] = [step.to_json() for step in self.steps]
        if self.transforms:
            data["transforms"] = [transform.to_json() for transform in self.transforms]
        if self.dynamic is not None:
            data["dynamic"] = self.dynamic
        earlier = [change.to_json() for change in self.earlier]
        lists = {"results": list(self.results), "modes": list(self.modes), "earlier": earlier}
        return data | {key: value for key, value in lists.items() if value}

    def dumps(self) -> str:
        return json.dumps(self.to_json(), allow_nan=False)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Case) and self.to_json() == other.to_json()

    def __hash__(self) -> int:
        return hash((self.input.shape, self.input.strides, *(step.op for step in self.steps)))

    def __repr__(self) -> str:
        return f"parse({self.to_json()!r})"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))  # Hypothesis prints a falsifying example through this


def jsonable(value: Any) -> Any:
    """Returns a value as strict JSON data, in which NaN and the infinities are strings."""
    if isinstance(value, Tensor):
        return value.to_json()
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, tuple | list):
        return [jsonable(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value
