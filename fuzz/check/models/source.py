"""Writes a graph as source text. Workers execute this text, and reproducers print it."""

import re
from collections.abc import Mapping, Sequence
from itertools import groupby
from textwrap import indent

from poolfuzz.backends.backend import Backend
from poolfuzz.backends.source.prelude import prelude
from poolfuzz.backends.stacks import TORCH
from poolfuzz.fuzz.check.capture.graph import Graph, Node

IMPORTS = "import math\nimport torch\nimport torch.nn.functional as F\n"


def plain(text: str) -> str:
    """Returns text that is harmless in a comment or a docstring, such as a user's file name."""
    return re.sub(r'[^ -~]|coding[:=]|["\\]', " ", text)


def _block(head: str, lines: Sequence[str]) -> str:
    return f"{head}\n" + indent("\n".join(lines or ["pass"]), "    ")


def _constructor(graph: Graph) -> str:
    lines = ["super().__init__()"]
    for name in graph.weights:
        if name in graph.parameters:
            is_learned = graph.is_differentiated(name)
            lines.append(f"self.{name} = torch.nn.Parameter({name}, requires_grad={is_learned})")
        else:
            lines.append(f'self.register_buffer("{name}", {name})')
    return _block(f"def __init__({', '.join(['self', *graph.weights])}):", lines)


def _forward(graph: Graph, kept_before: Mapping[Node, Sequence[str]]) -> str:
    names = {name: f"self.{name}" for name in graph.weights}
    lines = []
    for name in graph.written if graph.is_functional else ():
        lines.append(f"{name} = {names.pop(name, name)}.clone()")
    for modes, nodes in groupby(graph.nodes, lambda node: node.modes):
        statements = []
        for node in nodes:
            statements += [f"keep({name})" for name in kept_before.get(node, ())]
            statements.append(f"{node.written(names)}  # {plain(node.source)}")
        lines += [_block(f"with {', '.join(modes)}:", statements)] if modes else statements
    if any(re.search(r"\bdevice\b", line) for line in lines):
        anchor = next((names.get(name, name) for name in (*graph.inputs, *graph.weights)), None)
        lines.insert(0, f"device = {anchor}.device" if anchor else "device = torch.device(home)")
    returned = [names.get(name, name) for name in graph.returned]
    lines.append(f"return ({', '.join(returned)}{',' if len(returned) == 1 else ''})")
    return _block(f"def forward({', '.join(['self', *graph.inputs])}):", lines)


def _dynamic_shapes(graph: Graph) -> str:
    """Returns the source of `torch.export`'s argument, with the bounds that some runtimes need."""
    entries = []
    for name in graph.inputs:
        largest = {
            d: max(c[name].layout.shape[d] for c in graph.calls) for d in graph.varying_dims(name)
        }
        dims = (f"{dim}: torch.export.Dim.AUTO(max={most})" for dim, most in largest.items())
        entries.append(f"{{{', '.join(dims)}}}")
    return f"({', '.join(entries)},)"


def _route(graph: Graph, backend: Backend) -> str:
    """Returns the source of `routed(model)`, which gives the function that a user would call."""
    if backend.hooks.model_route:
        return backend.hooks.model_route
    run = "compiled(model)"
    if "def compiled(" not in backend.prelude:
        run = "model"
    elif backend.has_dynamic_shapes:
        # With None, torch.compile takes the first size as static, and later ones as dynamic.
        run = f"compiled(model, dynamic={None if graph.is_dynamic else False})"
    elif graph.is_dynamic and backend.traits.takes_dynamic_shapes:
        run = f"compiled(model, dynamic_shapes={_dynamic_shapes(graph)})"
    return _block("def routed(model):", [f"return {run}"])


def settings_of(graph: Graph) -> str:
    """Returns the last arguments of `results`, which say what is compared besides the outputs."""
    return f"gradients={graph.has_gradients}, state={not graph.is_functional}"


def model_source(
    graph: Graph, backend: Backend, kept_before: Mapping[Node, Sequence[str]] | None = None
) -> str:
    """Returns source that follows the backend's prelude, and defines what a driver needs.

    That is the class `Model`; `home`, the device for its tensors; `routed(model)`; and
    `call(run, model, inputs)`, which returns one call's results on the CPU. `kept_before` names
    the tensors to hand to `keep` before a statement.
    """
    methods = [_constructor(graph), "", _forward(graph, kept_before or {})]
    call = [f"found = results(run, model, inputs, {settings_of(graph)})"]
    if backend.hooks.before_results:
        call.append(backend.hooks.before_results)
    call.append("return [each.cpu() for each in found]")
    parts = [
        'home = "cpu"' if backend.traits.framework != TORCH else "home = device",
        _block("class Model(torch.nn.Module):", methods),
        _route(graph, backend),
        prelude("models/results"),
        _block("def call(run, model, inputs):", call),
    ]
    if graph.fix:
        parts += [graph.fix, "routed = lambda model, route=routed: route(apply(model))"]
    return IMPORTS + "\n\n".join(part.strip("\n") for part in parts) + "\n"
