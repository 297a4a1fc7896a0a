"""Scores "same cause" against "cured by the same fix", over pairs of findings."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from itertools import combinations

Pair = tuple[str, str]


@dataclass
class Score:
    """Each pair of findings is in one of these, unless it is rightly kept apart."""

    joined: list[Pair] = field(default_factory=list)  # one cause, and one bug
    wrongly_joined: list[Pair] = field(default_factory=list)  # one cause, but two bugs
    wrongly_split: list[Pair] = field(default_factory=list)  # two causes, but one bug
    undecided: list[Pair] = field(default_factory=list)  # no fix cures either finding

    @property
    def precision(self) -> float | None:
        """The share of the pairs in one cause that are one bug, or None if there is none."""
        in_one_cause = len(self.joined) + len(self.wrongly_joined)
        return len(self.joined) / in_one_cause if in_one_cause else None

    @property
    def recall(self) -> float | None:
        """The share of the pairs of one bug that are in one cause, or None if there is none."""
        of_one_bug = len(self.joined) + len(self.wrongly_split)
        return len(self.joined) / of_one_bug if of_one_bug else None


def score(causes: Mapping[str, str], cures: Mapping[str, Set[str]]) -> Score:
    """Scores the findings in `cures`, which gives the fixes that cure each. `causes` has its cause.

    Two findings are one bug if some fix cures both, whatever else cures either. They are two bugs
    if a fix cures one and none cures both. If no fix cures either, nothing is known of the pair.
    """
    result = Score()
    for pair in combinations(sorted(cures), 2):
        first, second = pair
        is_one_cause = causes[first] == causes[second]
        is_one_bug = bool(cures[first] & cures[second])
        if not cures[first] and not cures[second]:
            result.undecided.append(pair)
        elif is_one_cause and is_one_bug:
            result.joined.append(pair)
        elif is_one_cause:
            result.wrongly_joined.append(pair)
        elif is_one_bug:
            result.wrongly_split.append(pair)
    return result
