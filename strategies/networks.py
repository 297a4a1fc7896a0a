"""Draws the chains that models have, such as pad, convolution, norm, activation and pool.

Compilers match such chains by pattern, fold one step into another, and choose a layout for the
whole. families/succession.py says which part follows which.
"""

from collections import defaultdict
from contextlib import suppress
from math import prod

from poolfuzz.cases.model.case import INPUT, Case, Name, Step, Tensor
from poolfuzz.cases.model.errors import BadInput, Invalid, Undefined
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.operators.operator import Flow
from poolfuzz.cases.plans.trace import apply
from poolfuzz.cases.table import OPERATORS
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.families.succession import FIRST_PARTS, PARTS, Part
from poolfuzz.strategies.graphs import Graph
from poolfuzz.strategies.space import Space, Weights, takes_rank
from poolfuzz.strategies.steps import step_on
from poolfuzz.strategies.windows import CHANNELS

LENGTHS = (3, 4, 2, 3, 4, 5, 5, 6, 7)
TRIES = 5  # for a step whose result is as its part tends to be
WIDE_SHARE = 0.45  # of the inputs have channels on or around the width of a vector
MOST_INPUT_ELEMENTS = 2**10
_SIDES = (4, 6, 8, 5, 7, 3, 9)


def _input_shape(dice: Dice) -> Shape:
    """Draws a batch of images. The more channels they have, the smaller they are."""
    channels = dice.pick(CHANNELS[:-1]) if dice.chance(WIDE_SHARE) else dice.between(1, 4)
    planes = (dice.pick((1, 2, 1, 3)), channels)
    rank = dice.pick((2, 2, 2, 2, 2, 1, 3))
    sides = [dice.pick(_SIDES) for _ in range(rank)]
    sides = sides[:1] * rank if dice.chance(0.5) else sides
    while prod(planes) * prod(sides) > MOST_INPUT_ELEMENTS and max(sides) > 2:
        sides[sides.index(max(sides))] -= 1
    return (*planes, *sides)


def _players(space: Space, part: Part, x: Flow) -> Weights:
    """Returns the space's operators that can play the part on `x`, with their weights."""
    by_family: defaultdict[str, Weights] = defaultdict(dict)
    for name, weight in space.weights.items():
        operator = OPERATORS[name]
        is_player = operator.family in part.families and not operator.is_backward
        is_batched = operator.rank in (0, len(x.shape) - 2)  # as a model's tensors are
        if is_player and is_batched and takes_rank(operator, len(x.shape)):
            by_family[operator.family][name] = weight
    return {
        name: part.families[family] * weight / sum(weights.values())
        for family, weights in by_family.items()
        for name, weight in weights.items()
    }


def _is_as_wanted(graph: Graph, part: Part, result: Flow) -> bool:
    source = graph.flows[graph.last]
    if part.tends_to == "smaller":
        return result.layout.size < source.layout.size
    if part.tends_to == "larger":
        return result.layout.size > source.layout.size
    return any(flow.shape[2:] == result.shape[2:] for flow in graph.flows.values())


def _merging(graph: Graph, step: Step) -> Step:
    """Gives the step an earlier tensor in place of a constant, as a skip connection does.

    It takes one that fits as it is, or else a crop of one. Otherwise the constants stay.
    """
    last = graph.last
    x, earlier = graph.flows[last], [name for name in graph.flows if name != last]
    constants = [(key, value) for key, value in step.args.items() if isinstance(value, Tensor)]
    for key, wanted in constants:
        fitting = []
        for name in earlier:
            with suppress(Invalid, Undefined, BadInput):
                flow = graph.flows[name]
                apply(step.with_args(**{key: Tensor(flow.shape, flow.dtype)}), x)
                fitting.append(name)
        if fitting:
            return step.with_args(**{key: Name(graph.dice.pick(fitting))})
        if donors := [name for name in graph.donors(wanted) if name != last]:
            return step.with_args(**{key: Name(graph.part(graph.dice.pick(donors), wanted.shape))})
    return step


def _add_part(graph: Graph, part: Part) -> bool:
    """Appends a step that plays the part, and returns whether one was found."""
    dice, source = graph.dice, graph.last
    x = graph.flows[source]
    if not (options := _players(graph.space, part, x)):
        return False
    operator = OPERATORS[dice.weighted(options)]
    is_choosy = bool(part.tends_to) and dice.chance(0.7)
    for tries_left in reversed(range(TRIES)):
        with graph.attempt():
            step = step_on(dice, operator, x)
            if is_choosy and tries_left and not _is_as_wanted(graph, part, apply(step, x).result):
                continue
            graph.add(_merging(graph, step) if part.merges else step, source)
            return True
    return False


def network(dice: Dice, space: Space, dtype: str) -> Case:
    """Draws a valid chain of a model's parts. Raises Undefined if no step fits.

    A part that the space lacks, or that does not fit, is skipped, and one of its followers is next.
    """
    graph = Graph(dice, space, Tensor(_input_shape(dice), dtype))
    length, options = dice.pick(LENGTHS), FIRST_PARTS
    added = 0
    for _ in range(3 * length):
        part = PARTS[dice.weighted(options)]
        added += _add_part(graph, part)
        options = part.followers
        if added == length:
            break
    if graph.last == INPUT:
        raise Undefined("no step fits")
    return graph.finished(further_results=0.05)
