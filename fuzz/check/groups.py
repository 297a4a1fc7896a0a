"""Finds the recorded calls that belong in one case.

Two calls are connected if one takes the other's result, or writes to a storage that it uses.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from poolfuzz.cases.model import limits
from poolfuzz.fuzz.check.capture.recording import Call, Sighting


@dataclass(eq=False)
class _Group:
    """Connected calls, as a node of a union-find structure. A closed group is never joined."""

    members: dict[Call, tuple[int, Sighting]] = field(default_factory=dict)  # with its position
    merged_into: "_Group | None" = None
    is_open: bool = True

    @property
    def current(self) -> "_Group":
        return self.merged_into.current if self.merged_into else self

    def may_join(self, other: "_Group") -> bool:
        """Returns whether both groups fit in one case.

        A call that is in both starts the next round of a loop, which gets a case of its own.
        """
        call, other_call = next(iter(self.members)), next(iter(other.members))
        return (
            other.is_open
            and not (call.stands_alone or other_call.stands_alone)
            and call.setting == other_call.setting
            and self.members.keys().isdisjoint(other.members)
            and len(self.members) + len(other.members) <= limits.STEPS
        )


def _written(sighting: Sighting) -> set[int]:
    """Returns the storages that the call writes to.

    A call that is no view, and returns a storage that it was given, has written to it, as with
    `out=`.
    """
    operator = sighting.call.operator
    if operator.is_write:
        return {sighting.given[sighting.call.on].storage}
    given = {each.storage for each in sighting.given}
    return set() if operator.is_view else given & {each.storage for each in sighting.results}


def without_arithmetic(group: Sequence[Sighting]) -> list[Sighting]:
    """Returns the group without in-place arithmetic that no other call can observe.

    Unless another tensor shares the storage, `x += y` is just `x = x + y`, which is not checked.
    """
    kept = []
    for position, sighting in enumerate(group):
        is_arithmetic = sighting.call.operator.is_write and not sighting.call.is_subject
        if not is_arithmetic or _is_aliased(group, position):
            kept.append(sighting)
    return kept


def _is_aliased(group: Sequence[Sighting], position: int) -> bool:
    """Returns whether the storage written at `position` is used other than by the result."""
    (storage,) = _written(group[position])
    afterwards = {each.tensor for sighting in group[position:] for each in sighting.results}
    for sighting in group:
        older = [e for e in sighting.given if e.storage == storage and e.tensor not in afterwards]
        writes_there = storage in _written(sighting) and not sighting.call.is_subject
        if len(older) > (1 if writes_there else 0):
            return True
    return False


def connected(sightings: Iterable[Sighting]) -> Iterator[list[Sighting]]:
    """Splits sightings into groups of connected calls, each small enough to be one case.

    The groups, and the calls in each, are in the order in which the program made them.
    """
    groups: list[_Group] = []
    maker: dict[int, _Group] = {}  # by tensor
    writer: dict[int, _Group] = {}  # by storage: the last that wrote to it
    readers: dict[int, deque[_Group]] = defaultdict(lambda: deque(maxlen=limits.STEPS))
    for position, sighting in enumerate(sightings):
        group = _Group({sighting.call: (position, sighting)})
        groups.append(group)
        written = _written(sighting)
        before = [maker.get(each.tensor) for each in sighting.given]
        before += [writer.get(each.storage) for each in sighting.given]
        before += [reader for storage in written for reader in reversed(readers[storage])]
        for other in (each.current for each in before if each):
            if other is not group and group.may_join(other):
                group.members |= other.members
                other.merged_into = group
            elif other is not group and sighting.call in other.members:
                other.is_open = False  # its round of the loop is over
        maker |= {each.tensor: group for each in sighting.results}
        writer |= dict.fromkeys(written, group)
        for each in (*sighting.given, *sighting.results):
            readers[each.storage].append(group)
    whole = [sorted(group.members.values()) for group in groups if not group.merged_into]
    for members in sorted(whole):
        yield [sighting for _, sighting in members]
