"""Which of a minimal case's features identify its fault, and which are worth saying."""

from collections.abc import Iterable

from poolfuzz.cases.features.extract import FEATURES, TRANSFORM_FEATURES, Features
from poolfuzz.cases.model.case import Case, Name, Step, Tensor
from poolfuzz.cases.table import OPERATORS

_PROMINENCE = {"pool": 3, "backward": 3, "layer": 3, "rearrangement": 2, "view": 1}
_UNUSUAL = {words for words, feature in FEATURES.items() if feature.is_unusual}
_TOLD_BY_TRANSFORMS = set(TRANSFORM_FEATURES) - {"unbatched operand", "inner batch dimension"}


def _prominence(step: Step) -> int:
    operator = OPERATORS[step.op]
    if operator.is_consumer:  # one that takes tensors, such as a norm, is a kernel of its own
        return 2 if any(isinstance(value, Tensor | Name) for value in step.args.values()) else 0
    return _PROMINENCE.get(operator.role, 0)


def main_op(case: Case) -> str:
    """Returns the operator that a report names: the last kernel, else rearrangement, else view."""
    return max(reversed(case.steps), key=_prominence).op


def signature(case: Case, needed: Features) -> tuple[str, ...]:
    """Returns the sorted features that identify a fault, from those that its minimal case needs.

    It leaves out the main operator, and the features that are only prerequisites of others.
    """
    means = {words for one in needed & FEATURES.keys() for words in FEATURES[one].prerequisites}
    kept = set(needed) - means - {f"with {main_op(case)}"}
    if any(feature.startswith("with ") for feature in kept):
        kept.discard("several steps")
    return tuple(sorted(kept))


def conditions(features: Iterable[str]) -> list[str]:
    """Returns the features that are worth showing, sorted.

    It leaves out those that another implies, "invalid", and those that the transforms' names tell.
    """
    present = set(features)
    implied = {words for one in present & FEATURES.keys() for words in FEATURES[one].implies}
    return sorted(present - implied - _TOLD_BY_TRANSFORMS - {"invalid"})


def essential(case: Case, features: Iterable[str]) -> list[str]:
    """Returns a signature as it is shown: its `conditions`, and then the transforms' names."""
    return [*conditions(features), *(transform.name for transform in case.transforms)]


def is_ordinary(features: Features) -> bool:
    """Whether a model could make a call with these features."""
    return features.isdisjoint(_UNUSUAL)
