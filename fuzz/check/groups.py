"""Which of a recording's calls are connected: by a result, or by a storage that is written to."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from poolfuzz.cases.model import limits
from poolfuzz.cases.table import OPERATORS
from poolfuzz.fuzz.check.capture.recording import Call, Sighting


@dataclass(eq=False)
class _Group:
    members: dict[Call, tuple[int, Sighting]] = field(default_factory=dict)  # with its position
    merged_into: "_Group | None" = None
    is_open: bool = True

    @property
    def current(self) -> "_Group":
        return self.merged_into.current if self.merged_into else self

    def may_join(self, other: "_Group") -> bool:
        """A call that comes again starts the next round of a loop."""
        mine, theirs = next(iter(self.members)), next(iter(other.members))
        return (
            other.is_open
            and mine.setting == theirs.setting
            and self.members.keys().isdisjoint(other.members)
            and len(self.members) + len(other.members) <= limits.STEPS
        )


def _written(sighting: Sighting) -> set[int]:
    """Its storages that it writes to: a call that is no view, and hands one back, has done so."""
    assert sighting.call.step
    role = OPERATORS[sighting.call.step.op].role
    if role == "write":
        return {sighting.given[sighting.call.on].storage}
    given, made = ({each.storage for each in side} for side in (sighting.given, sighting.results))
    return set() if role == "view" else given & made


def without_arithmetic(group: Sequence[Sighting]) -> list[Sighting]:
    """Without the writes that no view and no other reader can tell from `x = x + y`."""
    kept = []
    for position, sighting in enumerate(group):
        call = sighting.call
        assert call.step
        is_arithmetic = OPERATORS[call.step.op].is_write and not call.is_subject
        if not is_arithmetic or _is_aliased(group, position):
            kept.append(sighting)
    return kept


def _is_aliased(group: Sequence[Sighting], position: int) -> bool:
    """Whether another call reaches the storage that this one writes to, but not by its result."""
    (storage,) = _written(group[position])
    afterwards = {each.tensor for sighting in group[position:] for each in sighting.results}
    for sighting in group:
        older = [e for e in sighting.given if e.storage == storage and e.tensor not in afterwards]
        writes_there = storage in _written(sighting) and not sighting.call.is_subject
        if len(older) > (1 if writes_there else 0):
            return True
    return False


def connected(sightings: Iterable[Sighting]) -> Iterator[list[Sighting]]:
    """Each group in the order of its calls, and each small enough to be one case."""
    groups: list[_Group] = []
    maker: dict[int, _Group] = {}
    writer: dict[int, _Group] = {}
    readers: dict[int, deque[_Group]] = defaultdict(lambda: deque(maxlen=limits.STEPS))
    for position, sighting in enumerate(sightings):
        groups.append(group := _Group({sighting.call: (position, sighting)}))
        written = _written(sighting)
        before = [maker.get(each.tensor) for each in sighting.given]
        before += [writer.get(each.storage) for each in sighting.given]
        before += [reader for storage in written for reader in reversed(readers[storage])]
        for other in (each.current for each in before if each):
            if other is not group and group.may_join(other):
                group.members |= other.members
                other.merged_into = group
            elif other is not group:
                other.is_open &= sighting.call not in other.members
        maker |= {each.tensor: group for each in sighting.results}
        writer |= dict.fromkeys(written, group)
        for each in (*sighting.given, *sighting.results):
            readers[each.storage].append(group)
    whole = [sorted(group.members.values()) for group in groups if not group.merged_into]
    for members in sorted(whole):
        yield [sighting for _, sighting in members]
