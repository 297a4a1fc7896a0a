"""One way in which a case can differ from the plainest one."""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Generic, TypeVar

Subject = TypeVar("Subject")  # an argument, an axis, a layout, a stage, a plan or values


@dataclass(frozen=True)
class Feature(Generic[Subject]):
    words: str  # they go into the ids of findings, so they never change
    test: Callable[[Subject], object]
    _: KW_ONLY
    implies: tuple[str, ...] = ()  # what goes without saying once this is named
    # What a minimal case needs only in order to have this. There are often several ways to get
    # there, and which one a search happens to take must not change a fault's identity.
    prerequisites: tuple[str, ...] = ()
    is_unusual: bool = False  # for a real model
    is_listed: bool = True  # in the catalogue; if not, it only narrows one that is
    # Every case has it or its opposite, so it is essential only if the opposite passes.
    is_neutral: bool = False


def holding(features: Iterable[Feature[Subject]], subject: Subject) -> list[str]:
    return [feature.words for feature in features if feature.test(subject)]
