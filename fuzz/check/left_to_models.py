"""Chooses the convolutions and interpolations that are tested only as part of their model.

A network has dozens of them, and nearly all of its work is theirs. To compile each alone, and to
compute its exact reference, would take many times as long as to test the whole network.
"""

from collections import Counter
from collections.abc import Mapping

from poolfuzz.fuzz.check.capture.graph import Model
from poolfuzz.fuzz.check.capture.recording import Call
from poolfuzz.fuzz.check.models.judging import ModelOutcome
from poolfuzz.fuzz.check.pieces import Imported, Piece
from poolfuzz.fuzz.check.trials import cost

MOST_ALONE = 4  # of the calls that a model would vouch for, on each backend
MOST_WORK = 2**20  # of one of those; see `trials.cost`


def is_large_layer(piece: Piece) -> bool:
    """Whether the piece is a convolution or an interpolation that is slow to test alone."""
    if not piece.subject.operator.is_layer:
        return False
    was_cut_down = piece.gap is not None and not piece.is_another_call
    return was_cut_down or cost(piece.case) > MOST_WORK


def _is_covered(call: Call, outcomes: Mapping[Model, ModelOutcome]) -> bool:
    """Whether the call was made only inside models that were run whole, and that depend on it."""
    covering: set[str | None] = set()
    for model, outcome in outcomes.items():
        if outcome.graph and call.is_needed_by(model):
            covering.update(model.numbers)
    return call.models <= covering


def left_to_models(imported: Imported, outcomes: Mapping[Model, ModelOutcome]) -> set[Call]:
    """Returns the calls that need no test of their own on a backend with these `outcomes`.

    A few small ones are still tested alone, on harder values and against the exact reference. Those
    with different arguments are preferred, and then those without weights.
    """
    layers = (call for call in imported.calls if call.operator.is_layer)
    covered = {call: None for call in layers if _is_covered(call, outcomes)}
    large = {each.subject for each in imported.pieces if is_large_layer(each)}
    spellings: Counter[str] = Counter()
    ranks: dict[Call, tuple[int, bool]] = {}
    for call in (each for each in covered if each not in large):
        ranks[call] = spellings[call.spelling], call.operator.weight is not None
        spellings[call.spelling] += 1
    return covered.keys() - sorted(ranks, key=ranks.__getitem__)[:MOST_ALONE]
