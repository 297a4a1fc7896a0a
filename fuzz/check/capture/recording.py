"""What a program has done with the operators that we know, gathered from the recorder's events."""

import base64
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from poolfuzz.backends.recording.values import UNREADABLE
from poolfuzz.backends.stacks import TORCH
from poolfuzz.cases.model.case import Step, Tensor, Transform
from poolfuzz.cases.model.dtypes import DTYPES, Array
from poolfuzz.cases.model.errors import BadInput
from poolfuzz.cases.model.layout import Layout, Shape
from poolfuzz.cases.operators.operator import Operator
from poolfuzz.cases.operators.restricted import Index
from poolfuzz.cases.plans.modes import read_modes
from poolfuzz.cases.table import OPERATORS
from poolfuzz.fuzz.check.capture.binding import bind, candidates, is_subject
from poolfuzz.fuzz.check.capture.graph import Model, Node, read_model
from poolfuzz.fuzz.check.gaps import SMALLER_INPUT, UNSEEN, Gap
from poolfuzz.fuzz.runtime.quota import memory_limit

MOST_CALLS = 50_000  # distinct ones; more would not fit into memory
MOST_SIGHTINGS = 200_000  # past these, a repeat on no new values is only counted
SHARE_FOR_VALUES = 0.25  # of the memory that a worker may have

Digests = Sequence[str | None]  # of the values of each of a call's tensors


@dataclass(eq=False)
class Call:
    """One distinct call: a line, an operator, its arguments, and the form of its tensors."""

    source: str  # such as model.py:12
    op: str
    step: Step | None = None  # None if no step can hold it, and `refusal` says why
    refusal: str | None = None
    on: int = 0  # the input's position among `tensors`
    tensors: tuple[Tensor, ...] = ()  # without values
    device: str = "cpu"
    exports_dim_order: bool = False  # whether an export would get its tensors in their memory order
    modes: tuple[str, ...] = ()
    transforms: tuple[Transform, ...] = ()  # torch.func's, outermost first
    results: tuple[tuple[Shape, str], ...] | None = None  # shapes and dtypes, if it returned
    has_gradient: bool = False  # in any of its sightings
    followed: set[int] = field(default_factory=set)  # the positions of the tensors that it flows to
    count: int = 0
    samples: list[Digests] = field(default_factory=list)  # the values that were kept
    spelling: str = ""  # see `spelling_of`
    sizes: str = ""  # see `_sizes_of`
    is_kernel: bool = False  # whether it is aten's, which another function may have reached
    # The numbers of the models' calls inside which it was made. None stands for outside any.
    models: set[str | None] = field(default_factory=set)

    @property
    def operator(self) -> Operator:
        return OPERATORS[self.op]

    @property
    def is_subject(self) -> bool:
        """Whether it is worth a case by itself, as a pool or a view is."""
        return self.step is not None and is_subject(self.operator)

    @property
    def stands_alone(self) -> bool:
        """Whether it is never joined with other calls in one case.

        A layer is too costly for that. An index tensor that another step has computed from made-up
        values would be out of range.
        """
        parameters = self.operator.parameters.values()
        return self.operator.is_layer or any(isinstance(each, Index) for each in parameters)

    @property
    def has_windows(self) -> bool:
        return self.step is not None and self.operator.rank > 0

    @property
    def was_cast(self) -> bool:
        """Whether autocast has changed its dtype. It leaves most pools and all views alone."""
        if "autocast" not in self.modes or not self.results:
            return False
        _, dtype = self.results[0]
        return dtype != self.tensors[self.on].dtype

    @property
    def setting(self) -> tuple[str, ...]:
        """The modes and transforms, which all the steps of one case must share."""
        return (*self.modes, *(transform.name for transform in self.transforms))

    def is_statement(self, node: Node) -> bool:
        """Whether a model's statement makes this very call, and not another one on its line."""
        if node.source != self.source or "name" not in node.noted:
            return False
        return (spelling_of(node.noted), _sizes_of(node.noted)) == (self.spelling, self.sizes)

    def is_needed_by(self, model: Model) -> bool:
        """Whether the model makes this call, and its results depend on each time that it does.

        A kernel that is reached inside another function has no statement of its own. It may have
        been in any on its line, so all of those must be needed.
        """
        if (graph := model.graph) is None:
            return False
        statements = [node for node in graph.nodes if self.is_statement(node)]
        if self.is_kernel and not statements:
            statements = [node for node in graph.nodes if node.source == self.source]
        return bool(statements) and graph.live.issuperset(statements)

    def to_json(self) -> dict[str, Any]:
        return {"source": self.source, "op": self.op, "count": self.count}


class Identity(NamedTuple):
    """The serial numbers of a tensor and of its storage. Views share the storage's."""

    tensor: int
    storage: int


@dataclass(eq=False)
class Sighting:
    """One occurrence of a call, with the very tensors that it took and returned."""

    call: Call
    given: list[Identity]
    results: list[Identity] = field(default_factory=list)
    values: Digests | None = None  # if they were kept


def short_name(file: str, roots: Sequence[str]) -> str:
    """Returns the file's path from the nearest of `roots`, the folders Python imports from."""
    below: list[Path] = []
    for path in (Path(file), Path(file).resolve()):
        below += [path.relative_to(root) for root in roots if root and path.is_relative_to(root)]
    return min(map(str, below), key=len, default=Path(file).name)


def _tensor(form: Mapping[str, Any]) -> Tensor:
    """Returns a noted tensor without values. Raises BadInput if no case can hold it."""
    if "unknown" in form:
        raise BadInput(f"it has {form['unknown']}")
    if (dtype := DTYPES.get(form["dtype"])) is None:
        raise BadInput(f"a case cannot hold a tensor of {form['dtype']}")
    if "strides" not in form:
        return Tensor(tuple(form["shape"]), dtype.name)
    layout = Layout(tuple(form["shape"]), tuple(form["strides"]), form["offset"])
    return Tensor((), dtype.name, buffer=form["buffer"]).laid_out(layout)


def spelling_of(noted: Mapping[str, Any]) -> str:
    """Returns a key for a noted call's function and arguments, whatever its line and tensors."""
    return json.dumps([noted[key] for key in ("name", "args", "options")])


def _sizes_of(noted: Mapping[str, Any]) -> str:
    """Returns a key for the shapes and dtypes of a noted call's tensors."""
    return json.dumps([(form.get("shape"), form.get("dtype")) for form in noted["tensors"]])


def _identity(process: int, tensor: int, storage: int) -> Identity:
    """Makes serial numbers unique across processes, each of which counts from 1."""
    return Identity(process << 48 | tensor, process << 48 | storage)


class Recording:
    """The calls of one program, built up by `add` from the recorder's events.

    The program's values are private. They are kept in memory, and never written from here.
    """

    def __init__(self, name_of: Callable[[str], str]) -> None:
        """`name_of` shortens a file's path."""
        self.name_of = name_of
        self.python = ""  # the interpreter that ran the program
        self.installed: dict[str, str] = {}  # its releases of the backends' packages
        self.calls: list[Call] = []
        self.sightings: list[Sighting] = []
        self.used: set[int] = set()  # the tensors that some other operator has taken
        self.others: set[str] = set()  # the names of the other operators, outside any model
        self.others_in_models: set[str] = set()
        self.models: list[Model] = []
        self.derivative_order = 0  # 1 after a backward pass, and 2 after one with create_graph
        self.repeats = 0  # since the last new call
        self.notice = ""  # how the program ended, if that was not in the usual way
        self.is_faulty = False  # whether that was by a fault of its own
        self._gaps: dict[Gap, None] = {}
        self._traced: dict[tuple[str, str], None] = {}  # an export's calls: line and spelling
        self._spellings: set[str] = set()  # of the calls that ran
        self._known: dict[str, Call] = {}
        self._running: dict[tuple[int, int], Sighting] = {}
        self._bytes: dict[str, bytes] = {}  # by digest
        self._arrays: dict[tuple[str, str], Array] = {}
        self._room_for_values = SHARE_FOR_VALUES * memory_limit()

    @property
    def gaps(self) -> list[Gap]:
        """What the program ran, or would have run, and the recording lacks."""
        # A traced call is no gap if it also ran. A Sequential's layers have no line of their own,
        # so its export and its call have different lines, and are matched by their spelling.
        ran = {*(call.source for call in self.calls), *self._spellings}
        lines = (line for line, spelling in self._traced if ran.isdisjoint((line, spelling)))
        return [*self._gaps, *(UNSEEN["traced"].at(line) for line in dict.fromkeys(lines))]

    def note_torch(self, loaded: str) -> None:
        """Notes the release of torch that was imported, if the metadata names another.

        A source checkout has no metadata, or hides an installed release that has.
        """
        if not loaded.startswith(self.installed.get(TORCH, "?")):
            self.installed[TORCH] = loaded

    def add_gap(self, gap: Gap) -> None:
        self._gaps[gap] = None

    def lacks_values_of(self, call: Call) -> bool:
        """Returns whether some of the call's values could not be read, or found no room."""
        digests = {digest for sample in call.samples for digest in sample if digest}
        return UNREADABLE in digests or not digests <= self._bytes.keys()

    def tensors_of(self, sighting: Sighting) -> list[Tensor]:
        """Returns the call's tensors, with this sighting's values or else the first that were kept.

        The arrays have the dtype in which they were sent, and are not widened to 64 bits.
        """
        call = sighting.call
        digests = sighting.values or next(iter(call.samples), [None] * len(call.tensors))
        return [
            replace(tensor, values=self._array(digest, tensor.dtype))
            for tensor, digest in zip(call.tensors, digests)
        ]

    def _array(self, digest: str | None, dtype: str) -> Array | None:
        """Returns the values with this digest, as the same array each time, or None."""
        if digest is None or digest not in self._bytes:
            return None
        if (digest, dtype) not in self._arrays:
            array = np.frombuffer(self._bytes[digest], DTYPES[dtype].carrier)
            if DTYPES[dtype].is_float:  # any backend may flush subnormal numbers to zero
                is_subnormal = (array != 0) & (np.abs(array) < np.finfo(array.dtype).tiny)
                array = np.where(is_subnormal, 0, array) if is_subnormal.any() else array
            self._arrays[digest, dtype] = array
        return self._arrays[digest, dtype]

    def add(self, event: Mapping[str, Any], process: int = 0) -> None:
        """Takes one event of the process with this number. An unknown event is ignored."""
        if "call" in event:
            self._called(event, process)
        elif "returned" in event:
            self._returned(event, process)
        elif "used" in event:
            self.used.update(_identity(process, each, 0).tensor for each in event["used"])
        elif "other" in event:
            (self.others_in_models if event["in_model"] else self.others).add(event["other"])
        elif "model" in event:
            self._add_model(read_model(event, self._source))
        elif "digest" in event:
            self._keep_values(event["digest"], base64.b64decode(event["bytes"]))
        elif "traced" in event:
            noted = event["traced"]
            if is_subject(candidates(noted)[0].operator):
                self._traced[self._source(noted["place"]), spelling_of(noted)] = None
        elif "unseen" in event:
            self.add_gap(UNSEEN[event["unseen"]].at(event["name"] or self._source(event["place"])))
        elif "derivative_order" in event:
            self.derivative_order = max(self.derivative_order, event["derivative_order"])

    def _source(self, place: Sequence[Any]) -> str:
        file, line = place
        return f"{self.name_of(file)}:{line}"

    def _add_model(self, model: Model) -> None:
        """Lists a model, unless it computes nothing or another stands for it."""
        if model.graph and not model.graph.live_nodes():
            return
        size = model.graph.bytes if model.graph else 0
        if size > self._room_for_values:
            gap = Gap("its weights and inputs found no room in memory", SMALLER_INPUT)
            model = Model(model.name, model.source, model.numbers, gap=gap)
        else:
            self._room_for_values -= size
        if not any(known.takes_up(model) for known in self.models):
            self.models.append(model)

    def _keep_values(self, digest: str, data: bytes) -> None:
        if digest not in self._bytes and len(data) <= self._room_for_values:
            self._bytes[digest] = data
            self._room_for_values -= len(data)

    def _called(self, event: Mapping[str, Any], process: int) -> None:
        """Counts a call, and keeps its sighting unless it is a repeat with no room left."""
        self.repeats += 1
        key = json.dumps(event["call"])
        if key not in self._known:
            if len(self._known) >= MOST_CALLS:
                return self.add_gap(UNSEEN["too many"].at(self._source(event["call"]["place"])))
            self._known[key] = self._new(event["call"], in_model=event["in_model"] is not None)
            self.repeats = 0
        call, values = self._known[key], event["values"]
        call.count += 1
        call.models.add(event["in_model"])
        given = [_identity(process, *each) for each in event["given"]]
        if call.step is None:
            self.used.update(each.tensor for each in given)
            return
        if values in call.samples:  # another process has had the same
            values = None
        if values:
            call.samples.append(values)
        if values or call.count == 1 or len(self.sightings) < MOST_SIGHTINGS:
            sighting = Sighting(call, given, values=values)
            self.sightings.append(sighting)
            self._running[process, event["serial"]] = sighting

    def _new(self, noted: Mapping[str, Any], *, in_model: bool) -> Call:
        """Returns the Call for a first occurrence, and lists it unless it is of no interest."""
        operator = candidates(noted)[0].operator
        call = Call(self._source(noted["place"]), operator.name, modes=read_modes(noted["modes"]))
        call.spelling, call.sizes = spelling_of(noted), _sizes_of(noted)
        call.is_kernel = noted["home"] == "aten"
        self._spellings.add(call.spelling)
        call.exports_dim_order = noted["exports_dim_order"]
        call.transforms = tuple(
            Transform(each["name"], size=each["size"] or 2) for each in noted["transforms"]
        )
        try:
            step, on = bind(noted)
            call.tensors = tuple(map(_tensor, noted["tensors"]))
            call.step, call.on, call.op = step, on, step.op
            call.device = noted["tensors"][on]["device"]
        except BadInput as error:
            call.refusal = str(error)
            if not is_subject(operator):
                (self.others_in_models if in_model else self.others).add(call.op)
                return call
        self.calls.append(call)
        return call

    def _returned(self, event: Mapping[str, Any], process: int) -> None:
        if sighting := self._running.pop((process, event["returned"]), None):
            results, call = event["results"], sighting.call
            sighting.results = [_identity(process, *numbers) for *numbers, _ in results]
            call.results = tuple((tuple(f.get("shape", ())), f.get("dtype")) for *_, f in results)
            call.has_gradient |= event["has_gradient"]
            call.followed.update(event["followed"])
