"""What a program has done with the operators that we know, gathered from the recorder's events."""

import json
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from poolfuzz.cases.dtypes import DTYPES
from poolfuzz.cases.errors import BadInput
from poolfuzz.cases.layout import Layout
from poolfuzz.cases.model import Step, Tensor, Transform
from poolfuzz.cases.modes import read_modes
from poolfuzz.cases.operators import OPERATORS
from poolfuzz.fuzz.check.binding import bind, candidates, is_subject

TINY = 16  # the elements of a tensor whose values are kept unasked: a literal, and nobody's data
MOST_VALUES = 2**20  # when they are asked for
MOST_CALLS, MOST_SIGHTINGS = 2000, 200_000
# A loop makes ever new calls at one line, as `data[i : i + 64]` does. A few stand for the rest.
MOST_AT_ONE_LINE, MOST_ON_ONE_SHAPE, MOST_ON_ONE_LARGE_SHAPE = 64, 12, 2
LARGE = 2**20


@dataclass(eq=False)
class Call:
    """One distinct call: a line, an operator, its arguments, and the form of its tensors."""

    source: str  # such as model.py:12
    op: str
    step: Step | None = None  # None if no step can say it, and `refusal` says why
    refusal: str = ""
    on: int = 0
    tensors: tuple[Tensor, ...] = ()
    modes: tuple[str, ...] = ()
    transforms: tuple[Transform, ...] = ()  # torch.func's, outermost first
    results: tuple[tuple[tuple[int, ...], str], ...] | None = (
        None  # shapes and dtypes, if it returned
    )
    has_gradient: bool = False  # in any of its sightings
    count: int = 0

    @property
    def is_subject(self) -> bool:
        return self.step is not None and is_subject(OPERATORS[self.step.op])

    @property
    def has_windows(self) -> bool:
        return self.step is not None and OPERATORS[self.step.op].rank > 0

    @property
    def setting(self) -> tuple[str, ...]:
        """What all the steps of one case have in common."""
        return (*self.modes, *(transform.name for transform in self.transforms))

    def to_json(self) -> dict[str, Any]:
        return {"source": self.source, "op": self.op, "count": self.count}


class Identity(NamedTuple):
    tensor: int
    storage: int


@dataclass(eq=False)
class Sighting:
    """One time that a call was made."""

    call: Call
    given: list[Identity]
    results: list[Identity] = field(default_factory=list)


def short_name(file: str, roots: Sequence[str]) -> str:
    """The path from the nearest of the folders that Python imports from."""
    paths = (Path(file), Path(file).resolve())
    below = (p.relative_to(r) for p in paths for r in filter(None, roots) if p.is_relative_to(r))
    return min(map(str, below), key=len, default=Path(file).name)


def _tensor(form: Mapping[str, Any], values: list[Any] | None) -> Tensor:
    if "unknown" in form:
        raise BadInput(f"it has {form['unknown']}")
    if (dtype := DTYPES.get(form["dtype"])) is None:
        raise BadInput(f"a case cannot hold a tensor of {form['dtype']}")
    if "strides" not in form:
        return Tensor(tuple(form["shape"]), dtype.name)
    layout = Layout(tuple(form["shape"]), tuple(form["strides"]), form["offset"])
    made = Tensor((), dtype.name, buffer=form["buffer"]).laid_out(layout)
    if not values:
        return made
    return replace(made, values=np.array(values, dtype.wide).reshape(layout.shape or (1,)))


class Recording:
    def __init__(self, name_of: Callable[[str], str]) -> None:
        """`name_of` shortens a file's path."""
        self.name_of = name_of
        self.calls: list[Call] = []
        self.sightings: list[Sighting] = []
        self.used: set[int] = set()  # the tensors that some other operator has taken
        self.others: set[str] = set()  # the names of the other operators
        self.left_out: Counter[str] = Counter()  # by line: calls past its limit
        self.repeats = 0  # since the last new call
        self.notice = ""  # how the program ended, if that was not in the usual way
        self.is_faulty = False  # whether that was by a fault of its own
        self._known: dict[str, Call] = {}
        self._variants: Counter[tuple[Any, ...]] = Counter()
        self._running: dict[int, Sighting] = {}

    @property
    def is_full(self) -> bool:
        return len(self.calls) >= MOST_CALLS or len(self.sightings) >= MOST_SIGHTINGS

    def add(self, event: Mapping[str, Any]) -> None:
        if "call" in event:
            self._called(event)
        elif "returned" in event:
            self._returned(event)
        elif "used" in event:
            self.used.update(event["used"])
        elif "other" in event:
            self.others.add(event["other"])

    def _called(self, event: Mapping[str, Any]) -> None:
        self.repeats += 1
        key = json.dumps(event["call"])
        if (call := self._known.get(key) or self._new(event["call"], event["values"])) is None:
            return
        self._known[key] = call
        call.count += 1
        given = [Identity(*each) for each in event["given"]]
        if call.step is None:
            self.used.update(each.tensor for each in given)
        else:
            self.sightings.append(sighting := Sighting(call, given))
            self._running[event["serial"]] = sighting

    def _new(self, noted: Mapping[str, Any], values: list[Any]) -> Call | None:
        file, line = noted["place"]
        operator = candidates(noted)[0].operator
        call = Call(f"{self.name_of(file)}:{line}", operator.name, modes=read_modes(noted["modes"]))
        if not self._has_room(call, [tuple(form.get("shape", ())) for form in noted["tensors"]]):
            self.left_out[call.source] += 1
            return None
        call.transforms = tuple(
            Transform(t["name"], size=t["size"] or 2) for t in noted["transforms"]
        )
        self.repeats = 0
        try:
            bound = bind(noted)
            call.tensors = tuple(map(_tensor, noted["tensors"], values))
            call.step, call.on, call.op = bound.step, bound.on, bound.step.op
        except BadInput as error:
            call.refusal = str(error)
            if not is_subject(operator):
                self.others.add(call.op)
                return call
        self.calls.append(call)
        return call

    def _has_room(self, call: Call, shapes: list[tuple[int, ...]]) -> bool:
        line = (call.source, call.op)
        alike = (*line, *shapes)
        is_large = any(math.prod(shape) > LARGE for shape in shapes)
        most = MOST_ON_ONE_LARGE_SHAPE if is_large else MOST_ON_ONE_SHAPE
        if self._variants[line] >= MOST_AT_ONE_LINE or self._variants[alike] >= most:
            return False
        self._variants.update({line, alike})
        return True

    def _returned(self, event: Mapping[str, Any]) -> None:
        if sighting := self._running.pop(event["returned"], None):
            results, call = event["results"], sighting.call
            sighting.results = [Identity(tensor, storage) for tensor, storage, _ in results]
            call.results = tuple((tuple(f.get("shape", ())), f.get("dtype")) for *_, f in results)
            call.has_gradient |= event["has_gradient"]
