"""A program as a graph of links, which is what the reference differentiates."""

from collections.abc import Callable
from typing import NamedTuple

from poolfuzz.cases.model.dtypes import Array
from poolfuzz.oracles.links import Either, Link, Piece


class Node:
    """A flat vector, which comes of joining `parts` end to end and applying a chain of links.

    A part is another node, a constant, or the name of an input. `links` builds the chain on demand,
    since only derivatives need it.
    """

    def __init__(self, parts: "list[Part]", links: Callable[[], list[Link]]) -> None:
        self.parts, self.links = parts, links


Part = Node | Array | str


class Chain(NamedTuple):
    """A node with its links built. A part that is a number stands for an earlier chain."""

    parts: list[int | Array | str]
    pieces: list[Piece]
    has_readings: bool  # whether the node has an `Either`, of which `pieces` holds one side


def chains(result: Part, reading: int) -> list[Chain]:
    """Returns the chains that lead to `result`, each once and after its parts. The last gives it.

    `reading` chooses a side of each `Either`.
    """
    found: list[Chain] = []
    positions: dict[Node, int] = {}

    def visit(node: Node) -> int:
        if node not in positions:
            parts = [visit(part) if isinstance(part, Node) else part for part in node.parts]
            links = node.links()
            pieces: list[Piece] = []
            for link in links:
                pieces += link.readings[reading] if isinstance(link, Either) else [link]
            positions[node] = len(found)
            found.append(Chain(parts, pieces, any(isinstance(link, Either) for link in links)))
        return positions[node]

    visit(result if isinstance(result, Node) else Node([result], list))
    return found
