"""Which of a minimal case's features identify its fault, and which are worth saying."""

from collections.abc import Iterable

from poolfuzz.cases.features.extract import FEATURES, TRANSFORM_FEATURES, Features
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.table import OPERATORS

_UNUSUAL = {words for words, feature in FEATURES.items() if feature.is_unusual}


def main_op(case: Case) -> str:
    """The operator to name: the last pool, or else the last rearrangement, or the last view."""
    order = {"pool": 3, "backward": 3, "rearrangement": 2, "view": 1}
    return max(reversed(case.steps), key=lambda step: order.get(OPERATORS[step.op].role, 0)).op


def signature(case: Case, needed: Features) -> tuple[str, ...]:
    """The features that identify a fault, from those that its minimal case needs."""
    means = {words for one in needed & FEATURES.keys() for words in FEATURES[one].prerequisites}
    kept = set(needed) - means - {f"with {main_op(case)}"}
    if any(feature.startswith("with ") for feature in kept):
        kept.discard("several steps")
    return tuple(sorted(kept))


def conditions(features: Iterable[str]) -> list[str]:
    found = set(features)
    unsaid = {words for one in found & FEATURES.keys() for words in FEATURES[one].implies}
    named = {*TRANSFORM_FEATURES, "invalid"} - {"unbatched operand", "inner batch dimension"}
    return sorted(found - unsaid - named)


def essential(case: Case, features: Iterable[str]) -> list[str]:
    """A signature as it is shown: the transforms by their names."""
    return [*conditions(features), *(transform.name for transform in case.transforms)]


def is_ordinary(has: Features) -> bool:
    """Whether a model could make a call with these features."""
    return has.isdisjoint(_UNUSUAL)
