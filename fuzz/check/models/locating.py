"""From a graph that a backend gets wrong to the smallest pieces of it that still fail.

To compare each intermediate value would stop the very fusion that may be at fault. So the graph is
cut instead, and each piece is run alone on the values that eager PyTorch gives it.
"""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from poolfuzz.fuzz.check.capture.graph import Graph, Node
from poolfuzz.fuzz.check.models.bench import Bench, Failure, Untestable

# A small piece shows a harmless approximation more plainly than the model does. So it is blamed
# only for an error of this share of its size, or of a quarter of the model's own if that is less.
TELLING_SHARE = 1e-4
MOST_TO_THIN = 12  # statements, of which each is then left out in turn

Nodes = tuple[Node, ...]


class Fault(NamedTuple):
    """A piece of a model that fails by itself."""

    piece: Graph
    failure: Failure
    is_smallest: bool = True  # if not, the time ran out first

    @property
    def lines(self) -> list[str]:
        return list(dict.fromkeys(node.source for node in self.piece.nodes))

    @property
    def operators(self) -> list[str]:
        return list(dict.fromkeys(node.op for node in self.piece.nodes))


class Locator:
    """Finds the faults of one adapted graph. Each try costs an export or a compilation."""

    def __init__(
        self, bench: Bench, graph: Graph, deadline: float, say: Callable[[str], None]
    ) -> None:
        """`deadline` is by `time.monotonic`. `say` is told what is being tried."""
        self._bench, self._graph, self._deadline, self._say = bench, graph, deadline, say
        self.is_rest_right = False  # whether the graph has passed with its faults cut out

    def faults(self, failure: Failure, suspects: Sequence[Node]) -> list[Fault]:
        """Returns every fault, given how the whole graph fails, and statements to try first.

        Once a fault is found, its statements are cut out and the rest is run again, until that
        passes. A fault among n statements takes about 1.5 log2(n) tries.
        """
        remaining = self._graph.nodes
        whole: Fault | None = Fault(self._graph, failure)
        found = [fault for node in suspects if (fault := self._try((node,)))]
        while whole:
            faulty = {node for fault in found for node in fault.piece.nodes}
            if not faulty.isdisjoint(remaining):
                remaining = tuple(node for node in remaining if node not in faulty)
                whole = self._rest(remaining, failure)
                continue
            fault = self._smallest(whole)
            found += [fault, *self._twins(fault, remaining)]
        return sorted(found, key=lambda each: _position(self._graph, each))

    def _rest(self, remaining: Nodes, first: Failure) -> Fault | None:
        """Runs what is left of the graph. Returns its failure, if that can be a further fault."""
        if self._is_late:
            return None
        try:
            piece = self._piece(remaining)
        except Untestable:
            return None
        if piece is None:
            self.is_rest_right = True
            return None
        judged = self._bench.judge(piece)
        self.is_rest_right = not (judged.failure or judged.gap)
        # A model that ran whole can raise in part only because of where we have cut it.
        if judged.failure and (judged.failure.difference or not first.difference):
            return Fault(piece, judged.failure)
        return None

    @property
    def _is_late(self) -> bool:
        return time.monotonic() > self._deadline

    def _piece(self, nodes: Nodes) -> Graph | None:
        """Returns the piece, or None if it has nothing to compare or only makes constants."""
        inputs, outputs = self._graph.boundary(dict.fromkeys(nodes))
        is_constant = self._graph.inputs and not inputs
        if is_constant or not (outputs or any(node.writes for node in nodes)):
            return None
        self._say(f"trying {len(nodes)} of its {len(self._graph.nodes)} calls")
        return self._bench.piece(self._graph, nodes)

    def _try(self, nodes: Nodes, like: Failure | None = None) -> Fault | None:
        """Returns the fault of these statements alone, if they fail in the same way as `like`."""
        try:
            piece = None if self._is_late else self._piece(nodes)
        except Untestable:
            return None
        if piece is None:
            return None
        share = like.difference.share / 4 if like and like.difference else TELLING_SHARE
        failure = self._bench.judge(piece, least_share=min(share, TELLING_SHARE)).failure
        if failure and (like is None or failure.error_type == like.error_type):
            return Fault(piece, failure)
        return None

    def _smallest(self, fault: Fault) -> Fault:
        """Halves a failing piece while a half fails. Then the fault lies across the middle."""
        like = fault.failure
        while len(nodes := fault.piece.nodes) > 1:
            middle = len(nodes) // 2
            half = self._try(nodes[:middle], like) or self._try(nodes[middle:], like)
            if half is None:
                fault = self._across(fault, middle, like)
                break
            fault = half
        return fault._replace(is_smallest=len(fault.piece.nodes) == 1 or not self._is_late)

    def _across(self, fault: Fault, middle: int, like: Failure) -> Fault:
        """Moves each end towards the middle by bisection, and then thins out what is between."""
        nodes = fault.piece.nodes
        passing_end, end = middle, len(nodes)
        while end - passing_end > 1:
            guess = (passing_end + end) // 2
            if smaller := self._try(nodes[:guess], like):
                fault, end = smaller, guess
            else:
                passing_end = guess
        start, passing_start = 0, middle
        while passing_start - start > 1:
            guess = (start + passing_start) // 2
            if smaller := self._try(nodes[guess:end], like):
                fault, start = smaller, guess
            else:
                passing_start = guess
        for node in nodes[start + 1 : end - 1] if end - start <= MOST_TO_THIN else ():
            others = tuple(each for each in fault.piece.nodes if each is not node)
            fault = self._try(others, like) or fault
        return fault

    def _twins(self, fault: Fault, remaining: Nodes) -> list[Fault]:
        """Returns the faults of the other calls that the same line makes of a faulty operator."""
        if len(fault.piece.nodes) != 1:
            return []
        (faulty,) = fault.piece.nodes
        same = (n for n in remaining if (n.op, n.source) == (faulty.op, faulty.source))
        twins = [node for node in same if node is not faulty]
        # A line in a library may make dozens of calls, of which only this one is wrong.
        if not twins or not (first := self._try((twins[0],), fault.failure)):
            return []
        return [first, *filter(None, (self._try((n,), fault.failure) for n in twins[1:]))]


def _position(graph: Graph, fault: Fault) -> int:
    return graph.nodes.index(fault.piece.nodes[0])
