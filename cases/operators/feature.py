"""One way in which a case can differ from the plainest one."""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Generic, TypeVar

Subject = TypeVar("Subject")  # an argument, an axis, a layout, a stage, a plan or values


@dataclass(frozen=True)
class Feature(Generic[Subject]):
    """A named property of a part of a case, such as "dilation > 1" of an axis.

    `test` takes that part, and returns something true if it has the property.
    """

    words: str  # they go into the ids of findings, so they never change
    test: Callable[[Subject], object]
    _: KW_ONLY
    implies: tuple[str, ...] = ()  # wider features, which a report leaves out beside this one
    # Features that a minimal case may have only as a means to this one. They are left out of its
    # signature, so that a fault's identity does not depend on the means that a search found.
    prerequisites: tuple[str, ...] = ()
    is_unusual: bool = False  # a real model is unlikely to have it
    is_listed: bool = True  # in `extract.CATALOGUE`; if not, it only narrows one that is
    # Every case has it or its opposite, so it is essential only if the opposite passes.
    is_neutral: bool = False


def features_of(features: Iterable[Feature[Subject]], subject: Subject) -> list[str]:
    """Returns the words of those features that `subject` has."""
    return [feature.words for feature in features if feature.test(subject)]
