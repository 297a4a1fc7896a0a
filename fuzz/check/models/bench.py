"""Runs a graph on the reference and on one backend, and says whether the backend is right."""

import hashlib
import re
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np

from poolfuzz.backends.registry import Unavailable
from poolfuzz.backends.source.prelude import prelude
from poolfuzz.cases.model.layout import Layout
from poolfuzz.fuzz.check.capture.graph import Data, Graph, Node
from poolfuzz.fuzz.check.gaps import SMALLER_INPUT, Gap
from poolfuzz.fuzz.check.models.comparing import Comparison, Difference, Result, Run
from poolfuzz.fuzz.check.models.source import model_source
from poolfuzz.fuzz.check.trials import LEAVE_OUT
from poolfuzz.fuzz.runtime.process import Lost
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.running.exchange import require_sound_environment
from poolfuzz.fuzz.runtime.target import Target

LEAST_TIMEOUT = 600.0  # a whole model may take minutes to compile
KEPT_BYTES = 2**28  # of the reference's results, which further backends may ask for again
_prelude = cache(prelude)


class Untestable(Exception):
    """The graph could not be judged, for a reason that is no fault of the backend's."""

    def __init__(self, gap: Gap) -> None:
        super().__init__(gap.reason)
        self.gap = gap


class Failure(NamedTuple):
    """How a backend got a graph wrong."""

    stage: Literal["export", "run", "result"]  # at which it went wrong
    words: str
    difference: Difference | None = None  # of a wrong result

    @property
    def error_type(self) -> str | None:
        return None if self.difference else self.words.partition(":")[0]


class Judged(NamedTuple):
    """What came of a graph on a backend. It is right if there is no `failure` and no `gap`."""

    failure: Failure | None = None
    gap: Gap | None = None
    seconds: float | None = None  # for one call, if that was asked for


def _request(graph: Graph, keeps_layouts: bool) -> dict[str, Any]:
    """Returns a graph's tensors as the driver's `built` takes them. Each storage goes once."""
    tensors = graph.tensors
    storages = {id(data.storage): data for data in tensors}
    numbers = {key: number for number, key in enumerate(storages)}
    users = Counter(id(data.storage) for data in tensors)

    def form(name: str, data: Data) -> tuple[Any, ...]:
        is_whole = data.is_whole and users[id(data.storage)] == 1
        requires_grad = name not in graph.weights and graph.is_differentiated(name)
        return numbers[id(data.storage)], tuple(data.layout), is_whole, requires_grad

    return {
        "storages": [
            (d.storage.dtype.name, d.storage.tobytes(), d.dtype) for d in storages.values()
        ],
        "weights": [form(*pair) for pair in graph.weights.items()],
        "calls": [[form(*pair) for pair in call.items()] for call in graph.calls],
        "keeps_layouts": keeps_layouts,
    }


def _ask(runner: Runner, source: str, function: str, *arguments: Any) -> dict[str, Any]:
    """Calls a function of `source` in the runner's worker. Raises Lost, and Unavailable."""
    runner.ensure_started()
    request = {"source": source, "function": function, "arguments": arguments}
    try:
        return runner.worker.ask(request, max(runner.target.timeout, LEAST_TIMEOUT))
    except Lost:
        runner.worker.stop()
        raise


def _fingerprint(source: str, request: dict[str, Any]) -> bytes:
    """Returns a digest of a model's source and of its `_request`, the values included."""
    storages = [(a, hashlib.sha256(data).digest(), b) for a, data, b in request["storages"]]
    return hashlib.sha256(repr((source, request | {"storages": storages})).encode()).digest()


def _run(packed: Sequence[Sequence[Any]]) -> Run:
    return [[Result.unpacked(each) for each in call] for call in packed]


def _first_line(error: str) -> str:
    return " ".join(error.partition("\n\n")[0].split())[:400]


class Reference:
    """Eager PyTorch on the CPU, in the script's own release and with no --preload.

    All backends share it, from any thread. Make it in the main thread, and `close` it.
    """

    def __init__(self, python: str, *, starts: bool = True) -> None:
        """Unless it `starts`, it costs nothing and must not be used."""
        self._stack, self._lock = ExitStack(), threading.RLock()
        self._kept: dict[bytes, tuple[Run, Run]] = {}  # by a fingerprint
        self._room = KEPT_BYTES
        if starts:
            self._runner = self._stack.enter_context(Runner(Target(python=python), lazy=True))

    def close(self) -> None:
        self._stack.close()

    def _call(self, function: str, graph: Graph, source: str = "") -> Any:
        """Returns what a function of the reference's prelude gives. Raises Untestable."""
        source = source or model_source(replace(graph, fix=""), self._runner.backend)
        source += _prelude("models/reference")
        try:
            with self._lock:
                reply = _ask(self._runner, source, function, _request(graph, keeps_layouts=True))
        except Lost as lost:
            raise Untestable(Gap(f"the reference {lost.cause}", SMALLER_INPUT)) from None
        except Unavailable as error:
            way_out = "install NumPy beside the script's torch"
            raise Untestable(Gap(f"the reference does not start: {error}", way_out)) from None
        if "result" not in reply:
            said = _first_line(reply.get("error") or reply["crash"])
            raise Untestable(Gap(f"eager PyTorch cannot replay it on the CPU in float64: {said}"))
        return reply["result"]

    def _eager_and_exact(self, graph: Graph) -> tuple[Run, Run]:
        """Runs the graph as it is and in float64, once for all backends that ask for the same."""
        source = model_source(replace(graph, fix=""), self._runner.backend)
        key = _fingerprint(source, _request(graph, keeps_layouts=True))
        with self._lock:
            if key in self._kept:
                return self._kept[key]
            eager, exact = map(_run, self._call("reference", graph, source))
            size = sum(each.array.nbytes for call in (*eager, *exact) for each in call)
            if size <= self._room:
                self._kept[key] = eager, exact
                self._room -= size
            return eager, exact

    def comparison(self, graph: Graph) -> Comparison:
        """Returns what the graph must give. It has fewer calls if eager refuses a later one."""
        eager, exact = self._eager_and_exact(graph)
        gradients = sum(name.startswith("the gradient") for name in graph.result_names())
        return Comparison(eager[: len(exact)], exact[: len(eager)], gradients)

    def nudged(self, graph: Graph) -> list[Run]:
        return [_run(each) for each in self._call("nudged", graph)]

    def piece(self, graph: Graph, kept: Sequence[Node]) -> Graph:
        """Returns the graph of only these statements, on the values that eager gives them."""
        inputs, outputs = graph.boundary(dict.fromkeys(kept))
        first_readers = {name: next(n for n in kept if name in n.reads) for name in inputs}
        kept_before = {node: [n for n in inputs if first_readers[n] is node] for node in kept}
        end = graph.nodes.index(kept[-1]) + 1
        start = replace(graph, nodes=graph.nodes[:end], outputs=(), fix="")
        source = model_source(start, self._runner.backend, kept_before)
        packed, places = self._call("values_at_cut", start, source)
        storages = [Result.unpacked(each) for each in packed]
        calls = tuple(
            {
                name: Data(storages[number].array, storages[number].dtype, Layout(*layout))
                for name, (number, layout) in zip(inputs, call)
            }
            for call in places
        )
        return replace(graph, calls=calls, outputs=tuple(outputs)).with_nodes(kept)


class Bench:
    """One backend beside the reference."""

    def __init__(self, runner: Runner, reference: Reference) -> None:
        self.runner, self.reference, self.backend = runner, reference, runner.backend

    def adapted(self, graph: Graph) -> Graph:
        """Returns a whole model as this backend's users would hand it over."""
        backend = self.backend
        if "backward" not in backend.transforms:  # it is exported for inference
            nodes = [replace(node, text=node.in_evaluation) for node in graph.nodes]
            graph = replace(graph.with_nodes(nodes), has_gradients=False)
        if backend.layouts == "none":
            graph = replace(graph.with_nodes(graph.live_nodes()), is_functional=True)
        if backend.layouts != "strides":
            graph = self._dense(graph, graph)
        return graph

    def _dense(self, graph: Graph, whole: Graph) -> Graph:
        """Gives each tensor a storage of its own, and only a dim order that `whole` is given.

        Inside an export, what eager PyTorch holds as a permuted view is a contiguous copy.
        """
        given = {
            tuple(data.layout.dim_order())
            for data in (*whole.calls[0].values(), *whole.weights.values())
            if self.backend.traits.keeps_dim_order and not data.layout.is_contiguous
        }

        def dense(tensors: Any) -> dict[str, Data]:
            return {
                name: data.dense(keeps_dim_order=tuple(data.layout.dim_order()) in given)
                for name, data in tensors.items()
            }

        return replace(graph, weights=dense(graph.weights), calls=tuple(map(dense, graph.calls)))

    def piece(self, graph: Graph, kept: Sequence[Node]) -> Graph:
        """Returns a piece of an adapted graph, adapted too. Raises Untestable."""
        piece = self.reference.piece(graph, kept)
        return piece if self.backend.layouts == "strides" else self._dense(piece, graph)

    def judge(
        self,
        graph: Graph,
        comparison: Comparison | None = None,
        *,
        least_share: float = 0.0,
        is_timed: bool = False,
    ) -> Judged:
        """Runs an adapted graph. A result counts as wrong only if it is off by `least_share`.

        Raises Unavailable if the backend or its environment breaks.
        """
        try:
            comparison = comparison or self.reference.comparison(graph)
            graph = replace(graph, calls=graph.calls[: len(comparison.eager)])
            source = model_source(graph, self.backend) + _prelude("models/driver")
            tensors = _request(graph, keeps_layouts=self.backend.layouts == "strides")
            try:
                reply = _ask(self.runner, source, "on_backend", tensors, is_timed)
            except Lost as lost:
                if lost.check == "hang" or "out of memory" in lost.cause:
                    return Judged(gap=Gap(f"the worker {lost.cause}", SMALLER_INPUT))
                return Judged(Failure("run", f"crash: the worker {lost.cause}"))
            if "result" not in reply:
                return self._of_error(reply)
            packed, seconds = reply["result"]
            with np.errstate(all="ignore"):
                judged = self._of_results(graph, _run(packed), comparison, least_share)
            return judged._replace(seconds=seconds)
        except Untestable as error:
            return Judged(gap=error.gap)

    def _of_error(self, reply: dict[str, Any]) -> Judged:
        self.runner.worker.stop()  # a failed export leaves state behind
        text = reply.get("error") or f"crash: {reply['crash']}"
        require_sound_environment(self.runner.target, [*reply.get("causes", ()), text])
        traits = self.backend.traits
        if any(
            re.search(each, text) for each in (traits.excused_errors, traits.graph_breaks) if each
        ):
            return Judged(gap=Gap(f"poolfuzz cannot run it whole: {_first_line(text)}", LEAVE_OUT))
        is_export = traits.keeps_dim_order and "build" in reply.get("frames", ["build"])
        return Judged(Failure("export" if is_export else "run", _first_line(text)))

    def _of_results(self, graph: Graph, run: Run, comparison: Comparison, least: float) -> Judged:
        names = graph.result_names()
        if any(len(results) < len(names) for results in run):
            return Judged(Failure("run", f"it gives {len(run[0])} results, and not {len(names)}"))
        difference = next(comparison.differences(run, least), None)
        if difference and not comparison.nudged:  # few models need these runs
            comparison.nudged = self.reference.nudged(graph)
            difference = next(comparison.differences(run, least), None)
        if difference:
            words = f"{names[difference.position]} {difference.words}"
            if graph.is_dynamic:
                shapes = (list(data.layout.shape) for data in graph.calls[difference.call].values())
                words += f", at the size {', '.join(map(str, shapes))}"
            return Judged(Failure("result", words, difference))
        if comparison.is_blind(run):
            reason = "eager's own result is too far from float64 to judge another by"
            return Judged(gap=Gap(reason, "check it in a wider dtype"))
        return Judged()
