"""A recording as cases: each group of connected calls whole, or else in a few pieces."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from poolfuzz.cases.errors import BadInput, Undefined
from poolfuzz.cases.model import Case, Transform
from poolfuzz.cases.modes import WITHOUT_AUTOGRAD
from poolfuzz.cases.parse import parse
from poolfuzz.cases.plan import Plan
from poolfuzz.cases.transforms import derivative_order, variants
from poolfuzz.fuzz.check.groups import connected
from poolfuzz.fuzz.check.recording import Call, Recording, Sighting
from poolfuzz.fuzz.check.wiring import wired
from poolfuzz.strategies.near import thinner, without_values

Transforms = tuple[Transform, ...]


@dataclass(frozen=True, eq=False)
class Piece:
    case: Case
    calls: tuple[Call, ...]  # one for each step
    caveat: str = ""  # how it differs from what the program did
    parts: tuple["Piece", ...] = ()  # its calls alone, if it has several

    @property
    def subject(self) -> Call:
        """The call to name it by: one with windows, if there is any."""
        return max(self.calls, key=lambda call: (call.has_windows, call.is_subject))


@dataclass
class Imported:
    recording: Recording
    pieces: list[Piece] = field(default_factory=list)  # a call's plain one comes first
    gaps: dict[Call, str] = field(default_factory=dict)  # why a call has none, or lacks one of them

    @property
    def calls(self) -> list[Call]:
        """Those that have a case, in the order in which they were first made."""
        covered = {call for piece in self.pieces for call in piece.calls}
        return [call for call in self.recording.calls if call in covered]

    @property
    def untested(self) -> list[Call]:
        covered = set(self.calls)
        return [call for call in self.recording.calls if call in self.gaps and call not in covered]

    @property
    def others(self) -> list[str]:
        """The names of the operators that have no case at all."""
        listed = {call.op for call in (*self.calls, *self.untested)}
        everything = self.recording.others | {call.op for call in self.recording.calls}
        return sorted(everything - listed)

    def to_json(self) -> dict[str, Any]:
        """Each call comes with the case that it is a step of, under all of its transforms."""
        recording, calls = self.recording, []
        places = {c: (piece, at) for piece in self.pieces for at, c in enumerate(piece.calls)}
        for call in self.calls:
            piece, at = places[call]
            calls.append(call.to_json() | {"case": piece.case.to_json(), "step": at})
        return {
            "calls": calls,
            "untested": [each.to_json() | {"reason": self.gaps[each]} for each in self.untested],
            "left_out": dict(recording.left_out),
            "other_operators": self.others,
            "notice": recording.notice,
        }


def _plan(case: Case) -> Plan:
    """Raises BadInput if it is past a limit, and Undefined if PyTorch leaves it open."""
    parse(without_values(case).to_json())
    return Plan(variants(case)[0])


def _ways(call: Call) -> list[Transforms]:
    """The transforms under which the call is checked: its own, and autograd around those."""
    backward = [(Transform("backward"), *call.transforms)] * call.has_gradient
    return [(), *[call.transforms] * bool(call.transforms), *backward]


def _names(transforms: Transforms) -> tuple[str, ...]:
    return tuple(transform.name for transform in transforms)


class _Cutter:
    def __init__(self, recording: Recording) -> None:
        self.made = Imported(recording)
        self._uses = Counter(each.tensor for one in recording.sightings for each in one.given)
        self._seen: set[Hashable] = set()
        self._alone: dict[tuple[Call, tuple[str, ...]], Piece | None] = {}
        self._refusals: dict[tuple[Call, tuple[str, ...]], str] = {}
        self._kept: set[Hashable] = set()

    def add(self, group: list[Sighting]) -> None:
        if not any(each.call.is_subject for each in group) or not self._is_new(group):
            return
        ways = {_names(way): way for each in group for way in _ways(each.call)}
        for names, transforms in ways.items():
            under = [each for each in group if names in map(_names, _ways(each.call))]
            for piece in self._cut(under, transforms):
                if (key := (piece.calls, without_values(piece.case))) not in self._kept:
                    self._kept.add(key)
                    self.made.pieces.append(piece)

    def finish(self) -> Imported:
        """A call that cannot stand alone is no gap if it is part of a larger piece."""
        made = self.made
        covered = {(c, _names(piece.case.transforms)) for piece in made.pieces for c in piece.calls}
        made.gaps = {call: call.refusal for call in made.recording.calls if call.refusal}
        for key, reason in self._refusals.items():
            if key not in covered:
                made.gaps.setdefault(key[0], reason)
        return made

    def _is_new(self, group: list[Sighting]) -> bool:
        """Whether other calls are in it, or are wired in another way, than in any earlier one."""
        numbers: dict[int, int] = {}
        serials = (n for each in group for pair in (*each.given, *each.results) for n in pair)
        wiring = tuple(numbers.setdefault(serial, len(numbers)) for serial in serials)
        needed = frozenset(numbers[tensor] for tensor in self._needed(group))
        key = (tuple(each.call for each in group), wiring, needed)
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def _needed(self, sightings: Sequence[Sighting]) -> set[int]:
        """Their results that something else takes, or that lead to nothing else among them."""
        inner = Counter(each.tensor for sighting in sightings for each in sighting.given)
        needed: set[int] = set()
        for sighting in sightings:
            own = [each.tensor for each in sighting.results]
            taken = [t for t in own if t in self.made.recording.used or self._uses[t] > inner[t]]
            needed.update(taken if taken or any(inner[tensor] for tensor in own) else own)
        return needed

    def _cut(self, sightings: list[Sighting], transforms: Transforms) -> Iterator[Piece]:
        for group in connected(sightings):
            for count in range(len(group), 1, -1):
                if piece := self._together(group[:count], transforms):
                    break
            else:
                count, piece = 1, self._single(group[0], transforms)
            yield from [piece] if piece else ()
            yield from self._cut(group[count:], transforms)

    def _together(self, sightings: list[Sighting], transforms: Transforms) -> Piece | None:
        calls = tuple(each.call for each in sightings)
        with suppress(BadInput, Undefined):
            plan = _plan(case := self._case(sightings, transforms))
            made = [tuple((f.shape, f.dtype) for f in stage.results) for stage in plan.stages]
            is_as_seen = made[:-1] == [call.results for call in calls[:-1]]
            # A step that is free to raise would excuse an error in any other.
            if is_as_seen and not (plan.trace.invalid or plan.trace.may_raise):
                parts = (self._single(each, transforms) for each in sightings)
                return Piece(case, calls, parts=tuple(filter(None, parts)))
        return None

    def _single(self, sighting: Sighting, transforms: Transforms) -> Piece | None:
        call = sighting.call
        if (key := (call, _names(transforms))) not in self._alone:
            try:
                self._alone[key] = _within_limits(self._case([sighting], transforms), call)
            except (BadInput, Undefined) as reason:
                self._alone[key] = None
                self._refusals[key] = str(reason)
        return self._alone[key]

    def _case(self, sightings: list[Sighting], transforms: Transforms) -> Case:
        case = wired(sightings, self._needed(sightings))
        if not transforms:
            return case
        # A transform gets operands of its own, and torch.func's derivatives hold in any mode.
        case = case.map_tensors(lambda tensor: replace(tensor, buffer=False, is_shared=False))
        case = replace(case, transforms=transforms)
        modes = [mode for mode in case.modes if mode not in WITHOUT_AUTOGRAD]
        return replace(case, modes=tuple(modes)) if derivative_order(case) else case


def _within_limits(case: Case, call: Call) -> Piece:
    """The call as it was made, or else on a smaller batch."""
    try:
        plan, caveat = _plan(case), ""
    except BadInput:
        pairs = tuple(replace(each, size=2) for each in case.transforms)
        for smaller in (paired := replace(case, transforms=pairs), *thinner(paired)):
            with suppress(BadInput, Undefined):
                case, plan = smaller, _plan(smaller)
                caveat = f"on {list(case.input.shape)}, as the real size is past a case's limits"
                break
        else:
            raise
    if plan.trace.invalid and call.results is None:
        raise Undefined(f"it breaks a rule of PyTorch's: {plan.trace.invalid}")
    return Piece(case, (call,), caveat)


def imported(recording: Recording) -> Imported:
    cutter = _Cutter(recording)
    for group in connected(recording.sightings):
        cutter.add(group)
    return cutter.finish()
