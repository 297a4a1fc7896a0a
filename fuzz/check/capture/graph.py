"""A model as the recorder has traced it: statements over named tensors, with the tensors' values.

The values are the user's. They stay in memory, and nothing here writes them anywhere.
"""

import base64
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from string import Template
from typing import Any, NamedTuple

import numpy as np

from poolfuzz.cases.model.dtypes import Array
from poolfuzz.cases.model.layout import Layout, contiguous, dense_strides
from poolfuzz.fuzz.check.gaps import Gap


@dataclass(frozen=True, eq=False)
class Data:
    """One tensor's values. Tensors that share a storage have the same `storage` array."""

    storage: Array  # flat; floats of under 32 bits are held as float32
    dtype: str  # as PyTorch names it
    layout: Layout

    @property
    def is_float(self) -> bool:
        return self.storage.dtype.kind in "fc"

    @property
    def is_whole(self) -> bool:
        """Whether it has every element of its storage once, so that it need not be a view."""
        layout = self.layout
        dense = dense_strides(layout.shape, layout.dim_order())
        is_dense = layout.is_contiguous or layout.strides == dense
        return is_dense and not layout.offset and layout.size == self.storage.size

    def array(self) -> Array:
        return self.layout.window(self.storage)

    def dense(self, *, keeps_dim_order: bool) -> "Data":
        """Returns the same values in a storage of their own, with no gaps."""
        layout = contiguous(self.layout.shape)
        if keeps_dim_order and not (self.layout.is_contiguous or self.layout.is_expanded):
            layout = layout._replace(strides=dense_strides(layout.shape, self.layout.dim_order()))
        if layout == self.layout and self.is_whole:
            return self
        copy = Data(np.empty(layout.size, self.storage.dtype), self.dtype, layout)
        layout.window(copy.storage)[...] = self.array()
        return copy


class Value(NamedTuple):
    """What the trace says of a named tensor, whatever the call."""

    dtype: str
    storage: int  # views share this number
    requires_grad: bool
    device: str


@dataclass(frozen=True, eq=False)
class Node:
    """One statement of a model. In `text`, `$name` stands for a tensor."""

    op: str
    function: str  # such as F.max_pool2d
    text: str
    in_evaluation: str  # the text once the model is put in evaluation mode
    reads: Sequence[str]
    defines: Sequence[str]
    writes: Sequence[str]  # the tensors that it changes in place
    modes: Sequence[str]  # the source of each context that it runs in
    source: str  # such as model.py:12
    noted: Mapping[str, Any]  # the call as `binding.bind` reads it, if its operator is known

    def written(self, names: Mapping[str, str] | None = None) -> str:
        """Returns the statement as source. A tensor that `names` lacks keeps its own name."""
        own = {name: name for name in (*self.reads, *self.defines)}
        return Template(self.text).substitute(own | dict(names or {}))


Inputs = Mapping[str, Data]


@dataclass(frozen=True, eq=False)
class Graph:
    """A function that can be run: a whole model, or a piece of one, and the calls to make of it."""

    nodes: tuple[Node, ...]
    values: Mapping[str, Value]
    weights: Mapping[str, Data]
    parameters: frozenset[str]  # the weights that are learned; the others are buffers
    calls: tuple[Inputs, ...]  # made in this order, on one compiled or exported model
    outputs: tuple[str, ...]
    has_gradients: bool = False
    # Whether it gets dense tensors, and returns the inputs that it writes to, as an export must.
    is_functional: bool = False
    fix: str = ""  # source with an `apply(model)`, for the backend's run alone

    @property
    def inputs(self) -> list[str]:
        return list(self.calls[0])

    @property
    def tensors(self) -> list[Data]:
        """The weights, and the inputs of every call."""
        return [*self.weights.values(), *(data for call in self.calls for data in call.values())]

    @property
    def bytes(self) -> int:
        return sum(data.storage.nbytes for data in self.tensors)

    @cached_property
    def written(self) -> list[str]:
        """The inputs and weights that some statement changes, directly or through a view."""
        storages = {self.values[name].storage for node in self.nodes for name in node.writes}
        leaves = (*self.inputs, *self.weights)
        return [name for name in leaves if self.values[name].storage in storages]

    @property
    def returned(self) -> list[str]:
        changed = [name for name in self.written if name in self.calls[0]]
        return list(dict.fromkeys([*self.outputs, *(changed if self.is_functional else ())]))

    def is_differentiated(self, name: str) -> bool:
        """Whether the gradient for this input or weight is compared."""
        return self.has_gradients and self.values[name].requires_grad and name not in self.written

    def varying_dims(self, name: str) -> list[int]:
        """Returns the dimensions of an input whose size is not the same in every call."""
        sizes = zip(*(call[name].layout.shape for call in self.calls))
        return [dim for dim, each in enumerate(sizes) if len(set(each)) > 1]

    @property
    def is_dynamic(self) -> bool:
        return any(map(self.varying_dims, self.inputs))

    def result_names(self) -> list[str]:
        """Says in words what each result of a call is, in a worker's order."""
        count = len(self.returned)
        names = [f"result {at}" if count > 1 else "the result" for at in range(count)]
        buffers = [name for name in self.weights if name not in self.parameters]
        if not self.is_functional:
            names += [f"{name} after the call" for name in (*self.inputs, *buffers)]
        learned = [name for name in self.weights if name in self.parameters]
        starts = filter(self.is_differentiated, (*self.inputs, *learned))
        return names + [f"the gradient of {name}" for name in starts]

    def live_nodes(self) -> list[Node]:
        """Returns the statements on which a result or a changed input depends."""
        needed = set(self.outputs)
        storages = {self.values[name].storage for name in (*self.outputs, *self.inputs)}
        live = []
        for node in reversed(self.nodes):
            changes = {self.values[name].storage for name in node.writes}
            if not needed.isdisjoint(node.defines) or not storages.isdisjoint(changes):
                live.append(node)
                needed.update(node.reads)
                storages.update(self.values[name].storage for name in node.reads)
        return live[::-1]

    @cached_property
    def live(self) -> frozenset[Node]:
        """`live_nodes` as a set, which is worked out once."""
        return frozenset(self.live_nodes())

    def with_nodes(self, nodes: Sequence[Node]) -> "Graph":
        """Returns the graph with these statements, and only the tensors that it then needs."""
        used = {*self.outputs, *(name for node in nodes for name in node.reads)}
        return replace(
            self,
            nodes=tuple(nodes),
            weights={name: data for name, data in self.weights.items() if name in used},
            calls=tuple({n: data for n, data in call.items() if n in used} for call in self.calls),
        )

    def boundary(self, kept: Collection[Node]) -> tuple[list[str], list[str]]:
        """Returns the inputs and the outputs of the piece that has only the `kept` statements.

        It takes what they read and do not make, but for weights. It gives what the model returns,
        and what another statement reads.
        """
        defined = [name for node in kept for name in node.defines]
        read = dict.fromkeys(name for node in kept for name in node.reads)
        inputs = [name for name in read if name not in defined and name not in self.weights]
        wanted = {name for node in self.nodes if node not in kept for name in node.reads}
        return inputs, [name for name in defined if name in wanted or name in self.outputs]


@dataclass(eq=False)
class Model:
    """A model that the program has called. It has a graph, or else `gap` says why not."""

    name: str
    source: str  # the line that calls it
    numbers: set[str]  # by which the recorder tells which other calls were made inside it
    graph: Graph | None = None
    gap: Gap | None = None
    # For each call of the graph, the outputs that the script got, where a replay must give them.
    results: list[list[Data] | None] = field(default_factory=list)
    caveats: dict[str, Gap] = field(default_factory=dict)  # by the recorder's word for each

    def __str__(self) -> str:
        return f"{self.name} at {self.source}"

    def takes_up(self, other: "Model") -> bool:
        """Adds the other's call to this model's, if it is the same one on other views of memory."""
        mine, theirs = self.graph, other.graph
        if self.gap and (self.name, self.source, self.gap) == (other.name, other.source, other.gap):
            return True
        if not (mine and theirs) or _likeness(mine) != _likeness(theirs):
            return False
        pairs = zip(mine.weights.values(), theirs.weights.values())
        if not all(a.storage.tobytes() == b.storage.tobytes() for a, b in pairs):
            return False
        self.graph = replace(mine, calls=(*mine.calls, *theirs.calls))
        self.results += [None for _ in theirs.calls]
        self.numbers |= other.numbers
        return True


def _likeness(graph: Graph) -> tuple[Any, ...]:
    forms = [
        (data.dtype, data.layout.shape, data.layout.strides) for data in graph.calls[0].values()
    ]
    statements = [(node.text, node.source, node.modes) for node in graph.nodes]
    flags = [value.requires_grad for value in graph.values.values()]
    return statements, graph.outputs, graph.has_gradients, forms, flags


_CAVEATS = {
    "reads values": Gap(
        "it reads a tensor's values into Python, so only the path that they took was tested",
        "keep such decisions out of the model",
    ),
    "own gradient": Gap("the gradient of a custom autograd.Function was not taken"),
    "random": Gap("this call draws random numbers, so its result was taken as given"),
    "no such dimension": Gap("it has no input with such a dimension", "give --dynamic another"),
    "one size": Gap("it was tested at one size only", "mend that, or leave out --dynamic"),
}


def read_model(event: Mapping[str, Any], source_of: Callable[[Sequence[Any]], str]) -> Model:
    """Returns the model of a recorder's event. `source_of` turns a file and a line into text."""
    model = Model(event["name"], source_of(event["place"]), {event["model"]})
    if problem := event.get("problem"):
        subject = source_of(problem["place"]) if problem["place"] else "it"
        reason = f"it cannot be captured, as {subject} {problem['reason']}"
        model.gap = Gap(reason, "check its parts with poolfuzz.check")
        return model
    traced = event["graph"]
    storages = [
        np.frombuffer(base64.b64decode(s["bytes"]), s["carrier"]) for s in event["storages"]
    ]

    def data(place: Mapping[str, Any]) -> Data:
        layout = Layout(tuple(place["shape"]), tuple(place["strides"]), place["offset"])
        return Data(storages[place["storage"]], place["dtype"], layout)

    nodes = [Node(**each, source=source_of(each["noted"]["place"])) for each in traced["nodes"]]
    outputs = [*traced["outputs"], *traced["further_outputs"]]
    if not outputs:  # it hands its results over in some other way, so all loose ends are compared
        read = {name for node in nodes for name in node.reads}
        outputs = [name for node in nodes for name in node.defines if name not in read]
    graph = Graph(
        nodes=(),
        values={name: Value(**value) for name, value in traced["values"].items()},
        weights={name: data(place) for name, place in traced["weights"].items()},
        parameters=frozenset(n for n, place in traced["weights"].items() if place["is_parameter"]),
        calls=tuple(dict(zip(traced["inputs"], map(data, c["inputs"]))) for c in traced["calls"]),
        outputs=tuple(dict.fromkeys(outputs)),
        has_gradients=event["has_autograd"],
    )
    model.graph = graph.with_nodes(nodes)
    model.results = [
        list(map(data, c["results"])) if "results" in c else None for c in traced["calls"]
    ]
    for caveat in traced["caveats"]:
        gap = _CAVEATS[caveat["caveat"]]
        if reason := caveat.get("reason"):
            gap = gap._replace(reason=f"{gap.reason}, as it {reason}")
        gap = gap.at(source_of(caveat["place"])) if caveat["place"] else gap
        model.caveats.setdefault(caveat["caveat"], gap)
    return model
