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

FORMAT = 2
INPUT = "x"  # the name of a case's `input`


class Name(str):
    """In place of a tensor argument: the name of an input, or of an earlier step's result."""


@dataclass(frozen=True, eq=False)
class Tensor:
    shape: Shape
    dtype: str = "float32"
    strides: Shape | None = None
    offset: int = 0
    values: Array | None = None  # row-major; of rank 0 to fill with; None for the default pattern
    buffer: bool = False  # reached as a module's buffer
    is_abridged: bool = False  # a long list of values is written as its exceptions, if they are few
    is_shared: bool = False  # a further input that lies in the storage of the first

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.shape, self.strides or contiguous(self.shape).strides, self.offset)

    def laid_out(self, layout: Layout) -> "Tensor":
        strides = None if layout.strides == dense_strides(layout.shape) else layout.strides
        return replace(self, shape=layout.shape, strides=strides, offset=layout.offset)

    def array(self) -> Array:
        """The elements, as float64 or int64."""
        if self.values is None:
            values = default_values(self.layout.size, DTYPES[self.dtype])
        else:
            values = self.values.repeat(self.layout.size) if not self.values.ndim else self.values
        return self.layout.window(self.storage(values))

    def storage(self, values: Array) -> Array:
        return stored(values, self.layout, DTYPES[self.dtype])

    def to_json(self) -> dict[str, Any]:
        data: dict[str, Any] = {"shape": list(self.shape), "dtype": self.dtype}
        if self.strides is not None:
            data["strides"] = list(self.strides)
        if self.offset:
            data["offset"] = self.offset
        if self.buffer:
            data["buffer"] = True
        if self.is_shared:
            data["storage"] = INPUT
        if self.values is not None:
            data["values"] = self._written(self.values)
        return data

    def _written(self, values: Array) -> Any:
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
    op: str
    args: Mapping[str, Any] = field(default_factory=dict)  # as spelled; sequences are tuples
    take: int = 0
    on: str | None = None  # the name of what it applies to; None for the previous result
    names: tuple[str, ...] = ()  # of its results, for later steps
    repair: str | None = None  # from repairs/: how to write it. No case file holds this.

    @cached_property
    def references(self) -> dict[str, Name]:
        """The tensor arguments that are given by name."""
        return {key: value for key, value in self.args.items() if isinstance(value, Name)}

    @property
    def uses(self) -> list[str]:
        return [name for name in (self.on, *self.references.values()) if name]

    def in_place_of(self, old: "Step") -> "Step":
        """This step, which has one result, wired as `old` is."""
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
    """With `operands` or `in_dims` it is pinned; bare, it stands for all of its variants."""

    name: str
    operands: tuple[Tensor, ...] | None = None  # the cotangent, or one tangent for each operand
    in_dims: tuple[int | None, ...] | None = None
    size: int = 2  # of vmap's batch

    def to_json(self) -> dict[str, Any] | str:
        if self.in_dims is not None:
            return {"name": self.name, "in_dims": list(self.in_dims), "size": self.size}
        if self.operands is None:
            return self.name if self.size == 2 else {"name": self.name, "size": self.size}
        if self.name == "jvp":
            return {"name": self.name, "tangents": jsonable(self.operands)}
        return {"name": self.name, "cotangent": self.operands[0].to_json()}


@dataclass(frozen=True)
class Change:
    """The one thing in which an earlier call differs from the case. See earlier.py."""

    kind: str
    to: Any = None  # for a size, by how much it differs
    of: Any = None  # the name of an argument or an input, or a dimension

    def to_json(self) -> dict[str, Any]:
        data = {"change": self.kind} | ({} if self.of is None else {"of": self.of})
        if self.kind != "values":
            data["by" if self.kind == "size" else "to"] = jsonable(self.to)
        return data


@dataclass(frozen=True, eq=False)
class Case:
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
        has_names = any(step.names or step.uses for step in self.steps)
        return not (self.inputs or self.results or has_names)

    @property
    def is_repaired(self) -> bool:
        return any(step.repair for step in self.steps)

    @property
    def named_inputs(self) -> dict[str, Tensor]:
        return {INPUT: self.input, **self.inputs}

    def with_inputs(self, inputs: Mapping[str, Tensor]) -> "Case":
        """With other tensors for some of `named_inputs`."""
        further = self.named_inputs | dict(inputs)
        return replace(self, input=further.pop(INPUT), inputs=further)

    def tensors(self) -> Iterator[Tensor]:
        """The input, the steps' tensors, the further inputs, the transforms' from inside out."""
        yield self.input
        for step in self.steps:
            yield from (value for value in step.args.values() if isinstance(value, Tensor))
        yield from self.inputs.values()
        for transform in reversed(self.transforms):
            yield from transform.operands or ()

    def with_tensors(self, tensors: Sequence[Tensor]) -> "Case":
        """The case with other tensors, given in the order of `tensors()`."""
        new = iter(tensors)
        first = next(new)
        steps = []
        for step in self.steps:
            changed = {k: next(new) for k, v in step.args.items() if isinstance(v, Tensor)}
            steps.append(step.with_args(**changed) if changed else step)
        inputs = {name: next(new) for name in self.inputs}
        transforms = [
            replace(t, operands=tuple(next(new) for _ in t.operands)) if t.operands else t
            for t in reversed(self.transforms)
        ]
        outermost_first = tuple(reversed(transforms))
        return replace(
            self, input=first, steps=tuple(steps), transforms=outermost_first, inputs=inputs
        )

    def map_tensors(self, change: Callable[[Tensor], Tensor]) -> "Case":
        return self.with_tensors([change(tensor) for tensor in self.tensors()])

    def with_values(self, values: Sequence[Array | None]) -> "Case":
        return self.with_tensors([replace(t, values=v) for t, v in zip(self.tensors(), values)])

    def abridged(self) -> "Case":
        """The same case, to be written as briefly as the newest format allows."""
        return self.map_tensors(lambda tensor: replace(tensor, is_abridged=True))

    @property
    def format(self) -> int:
        """The oldest format that can say it."""
        abridged = (tensor.to_json() for tensor in self.tensors() if tensor.is_abridged)
        has_exceptions = any(isinstance(data.get("values"), dict) for data in abridged)
        return 1 if self.is_chain and not (has_exceptions or self.modes or self.earlier) else 2

    def with_step(self, index: int, *steps: Step) -> "Case":
        """The case with none, one or several steps in place of the one at `index`."""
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
    if isinstance(value, Tensor):
        return value.to_json()
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, tuple | list):
        return [jsonable(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value
