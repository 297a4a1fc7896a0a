"""Cuts a recording into pieces: each group of connected calls as one case, or else as a few."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from poolfuzz.cases.model.case import Case, Transform
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.model.errors import BadInput, Undefined
from poolfuzz.cases.parsing import parse
from poolfuzz.cases.plans.modes import WITHOUT_AUTOGRAD
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.transforms import derivative_order, variants
from poolfuzz.cases.table import OPERATORS
from poolfuzz.fuzz.check.capture.recording import Call, Recording, Sighting
from poolfuzz.fuzz.check.gaps import SMALLER_INPUT, Gap
from poolfuzz.fuzz.check.groups import connected, without_arithmetic
from poolfuzz.fuzz.check.wiring import wired
from poolfuzz.fuzz.runtime.runner import Sample
from poolfuzz.strategies.near import thinner

MOST_SHARED_VALUES = 2**20  # of one tensor, in a case that is written out with --values
_ONE_GRADIENT = Gap("under torch.func, only the gradient of its first tensor was taken")

Transforms = tuple[Transform, ...]


@dataclass(eq=False)
class Piece:
    """One case, with the recorded calls that it stands for."""

    case: Case  # without values, so that it can be shown and stored
    calls: tuple[Call, ...]  # one for each step
    samples: list[Sample] = field(default_factory=list)  # the program's own values, kept private
    gap: Gap | None = None  # how the case differs from what the program did
    is_another_call: bool = False  # whether its result is not of the shape that the program got
    parts: tuple["Piece", ...] = ()  # its calls alone, if it has several

    def add_sample(self, valued: Case) -> None:
        """Keeps the values of `valued`, which is this piece's case with the script's values."""
        sample = [tensor.values for tensor in valued.tensors()]
        known = (list(map(id, each)) for each in self.samples)  # equal values are one array
        if any(each is not None for each in sample) and list(map(id, sample)) not in known:
            self.samples.append(sample)

    @cached_property
    def plan(self) -> Plan:
        return Plan(self.case)

    @cached_property
    def exported(self) -> "Piece":
        """The piece as an export would get it: contiguous, unless the user chose the dim order."""
        case = self.case
        reads_storage = any(OPERATORS[step.op].reads_storage for step in case.steps)
        if not reads_storage and not any(call.exports_dim_order for call in self.calls):
            case = case.map_tensors(lambda t: t if t.is_shared else replace(t, strides=None))
        return replace(self, case=case, parts=tuple(part.exported for part in self.parts))

    @property
    def subject(self) -> Call:
        """The call by which the piece is named: one with windows if it has any."""
        return max(self.calls, key=lambda call: (call.has_windows, call.is_subject))


@dataclass
class Imported:
    """A recording, with the pieces that were cut from it and the gaps that remain."""

    recording: Recording
    pieces: list[Piece] = field(default_factory=list)  # a call's plain one comes first
    gaps: dict[Call, Gap] = field(default_factory=dict)  # why a call has none, or lacks one of them
    shares_values: bool = False  # whether the user lets the program's values be shown and stored

    def shown(self, piece: Piece) -> Case:
        """Returns the piece's case for output. It has values only if the user asked for that."""
        if not (self.shares_values and piece.samples):
            return piece.case
        tensors = list(piece.case.tensors())
        for slot, values in enumerate(piece.samples[0]):
            if values is not None and values.size <= MOST_SHARED_VALUES:
                wide = values.astype(DTYPES[tensors[slot].dtype].wide)
                tensors[slot] = replace(tensors[slot], values=wide)
        return piece.case.with_tensors(tensors)

    @property
    def calls(self) -> list[Call]:
        """The calls that have a case, in the order in which they were first made."""
        covered = {call for piece in self.pieces for call in piece.calls}
        return [call for call in self.recording.calls if call in covered]

    @property
    def untested(self) -> list[Call]:
        """The calls that should have a case, and have none."""
        covered = set(self.calls)
        return [call for call in self.recording.calls if call in self.gaps and call not in covered]

    @property
    def gaps_without_case(self) -> list[Gap]:
        """A gap for each thing that the program ran, or would have run, and no case holds."""
        calls = (self.gaps[call].at(f"{call.source}: {call.op}") for call in self.untested)
        return list(dict.fromkeys([*self.recording.gaps, *calls]))

    def others(self, *, in_models_too: bool = True) -> list[str]:
        """Returns the names of the operators that have no case at all."""
        recording = self.recording
        listed = {call.op for call in (*self.calls, *self.untested)}
        names = recording.others | {call.op for call in recording.calls if None in call.models}
        if in_models_too:
            names |= recording.others_in_models | {call.op for call in recording.calls}
        return sorted(names - listed)

    def to_json(self) -> dict[str, Any]:
        """Each call comes with the case that it is a step of, under all of its transforms."""
        recording, calls = self.recording, []
        places = {c: (piece, at) for piece in self.pieces for at, c in enumerate(piece.calls)}
        for call in self.calls:
            piece, at = places[call]
            calls.append(call.to_json() | {"case": self.shown(piece).to_json(), "step": at})
        return {
            "calls": calls,
            "untested": [
                each.to_json() | {"reason": self.gaps[each].reason} for each in self.untested
            ],
            "other_operators": self.others(),
            "notice": recording.notice,
        }


def _plan(case: Case) -> Plan:
    """Returns the case's plan. Raises BadInput past a limit, and Undefined for an open result."""
    parse(case.to_json())
    return Plan(variants(case)[0])


def _result_shapes(plan: Plan) -> list[list[tuple[int, ...]]]:
    return [[flow.shape for flow in stage.results] for stage in plan.stages]


def _shapes_seen(call: Call) -> list[tuple[int, ...]]:
    return [shape for shape, _ in call.results or ()]


def _names(transforms: Transforms) -> tuple[str, ...]:
    return tuple(transform.name for transform in transforms)


class _Cutter:
    """Takes groups of connected calls through `add`, and gives their pieces through `finish`.

    A loop makes the same calls again. They give the same piece, which gains their values as a
    further sample.
    """

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self._uses = Counter(each.tensor for one in recording.sightings for each in one.given)
        self._seen: set[Hashable] = set()
        self._single_pieces: dict[tuple[Call, tuple[str, ...]], Piece] = {}
        self._connected_pieces: dict[tuple[tuple[Call, ...], Case], Piece] = {}
        self._refusals: dict[tuple[Call, tuple[str, ...]], Gap] = {}
        self._pieces: dict[Piece, None] = {}

    def add(self, group: list[Sighting]) -> None:
        if not any(each.call.is_subject for each in group):
            return
        if not self._is_new(group) and not any(each.values for each in group):
            return
        wanted = [nesting for each in group for nesting in self._transforms_of(each.call)]
        for names, transforms in {_names(nesting): nesting for nesting in wanted}.items():
            under = [each for each in group if names in map(_names, self._transforms_of(each.call))]
            self._pieces.update(dict.fromkeys(self._cut(under, transforms)))

    def _transforms_of(self, call: Call) -> list[Transforms]:
        """Returns each nesting of transforms to check the call under. The first is empty."""
        nestings = [(), call.transforms]
        # Weights ask for a gradient by default, so that alone does not say that one is wanted.
        is_wanted = self.recording.derivative_order > 0 or not call.operator.weight
        if call.has_gradient and is_wanted:
            nestings.append((Transform("backward"), *call.transforms))
            if self.recording.derivative_order > 1:
                nestings.append((Transform("backward"), *nestings[-1]))
        return nestings

    def finish(self, shares_values: bool) -> Imported:
        """Returns all the pieces, and a gap for each call that lacks one.

        A call that cannot stand alone is no gap if it is part of a larger piece. Nor is a gradient
        that no case can take, unless the program has run a backward pass.
        """
        pieces = [each for piece in self._pieces for each in _for_each_result(piece)]
        covered = {(c, _names(piece.case.transforms)) for piece in pieces for c in piece.calls}
        gaps = {call: Gap(call.refusal) for call in self.recording.calls if call.refusal}
        trains = self.recording.derivative_order > 0
        for (call, names), gap in self._refusals.items():
            if (call, names) not in covered and (trains or "backward" not in names):
                gaps.setdefault(call, gap.at(f"under {', '.join(names)}") if names else gap)
        result = Imported(self.recording, pieces, gaps, shares_values)
        for call in result.calls:
            if trains and call.transforms and call.followed - {call.on}:
                result.gaps.setdefault(call, _ONE_GRADIENT)
        return result

    def _is_new(self, group: list[Sighting]) -> bool:
        """Notes the group, and returns whether no earlier one had these calls and this wiring."""
        numbers: dict[int, int] = {}
        serials = (n for each in group for pair in (*each.given, *each.results) for n in pair)
        wiring = tuple(numbers.setdefault(serial, len(numbers)) for serial in serials)
        needed = frozenset(numbers[tensor] for tensor in self._needed(group))
        key = (tuple(each.call for each in group), wiring, needed)
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def _needed(self, sightings: Sequence[Sighting]) -> set[int]:
        """Returns the tensors that a case of these calls must give as results.

        Those are the ones that another part of the program takes, and the ones that nothing takes.
        """
        inner = Counter(each.tensor for sighting in sightings for each in sighting.given)
        needed: set[int] = set()
        for sighting in sightings:
            results = [each.tensor for each in sighting.results]
            taken = [t for t in results if t in self.recording.used or self._uses[t] > inner[t]]
            is_dead_end = not taken and not any(inner[tensor] for tensor in results)
            needed.update(results if is_dead_end else taken)
        return needed

    def _cut(self, sightings: list[Sighting], transforms: Transforms) -> Iterator[Piece]:
        """Yields pieces for the calls: the longest start that one case holds, and so on."""
        for group in connected(sightings):
            for count in range(len(group), 1, -1):
                if piece := self._connected_piece(group[:count], transforms):
                    break
            else:
                count, piece = 1, self._single_piece(group[0], transforms)
            if piece:
                yield piece
            yield from self._cut(group[count:], transforms)

    def _connected_piece(self, sightings: list[Sighting], transforms: Transforms) -> Piece | None:
        """Returns one piece for all the calls, or None if no case does what the program did."""
        calls = tuple(each.call for each in sightings)
        with suppress(BadInput, Undefined):
            valued = self._case(sightings, transforms)
            case = valued.without_values()
            plan = _plan(case)
            forms = [tuple((f.shape, f.dtype) for f in stage.results) for stage in plan.stages]
            has_dtypes = forms[:-1] == [call.results for call in calls[:-1]]
            is_as_seen = has_dtypes and _result_shapes(plan) == list(map(_shapes_seen, calls))
            # A step that is free to raise would excuse an error in any other.
            if is_as_seen and not (plan.trace.invalid or plan.trace.may_raise):
                piece = self._connected_pieces.setdefault((calls, case), Piece(case, calls))
                singles = (self._single_piece(each, transforms) for each in sightings)
                piece.parts = tuple(filter(None, singles))
                piece.add_sample(valued)
                return piece
        return None

    def _single_piece(self, sighting: Sighting, transforms: Transforms) -> Piece | None:
        """Returns the call's own piece. If there is none, notes why and returns None."""
        call = sighting.call
        if (key := (call, _names(transforms))) in self._refusals:
            return None
        try:
            valued = self._case([sighting], transforms)
            if key not in self._single_pieces:
                self._single_pieces[key] = _within_limits(valued.without_values(), call)
        except BadInput as limit:
            self._refusals[key] = Gap(str(limit), SMALLER_INPUT)
            return None
        except Undefined as reason:
            self._refusals[key] = Gap(str(reason))
            return None
        piece = self._single_pieces[key]
        if piece.case.input.shape == valued.input.shape:
            piece.add_sample(valued)
        return piece

    def _case(self, sightings: list[Sighting], transforms: Transforms) -> Case:
        case = wired(sightings, self._needed(sightings), self.recording.tensors_of, transforms)
        if not transforms:
            return case
        # A transform gets operands of its own, and torch.func's derivatives hold in any mode.
        case = case.map_tensors(lambda tensor: replace(tensor, buffer=False, is_shared=False))
        irrelevant = set(WITHOUT_AUTOGRAD if derivative_order(case) else ())
        if not any(each.call.was_cast for each in sightings):
            irrelevant.add("autocast")  # no case has it beside a transform of 16-bit floats
        return replace(case, modes=tuple(mode for mode in case.modes if mode not in irrelevant))


def _for_each_result(piece: Piece) -> Iterator[Piece]:
    """Yields the piece, and under a transform a copy for each further result, as of `split`.

    A transform follows only one result of the last step.
    """
    yield piece
    case, last = piece.case, piece.case.steps[-1]
    results = piece.calls[-1].results if case.transforms else ()
    for take in range(1, len(results or ())):
        with suppress(BadInput, Undefined):  # indices have no derivative
            _plan(other := case.with_step(len(case.steps) - 1, replace(last, take=take)))
            yield replace(piece, case=other)


def _within_limits(case: Case, call: Call) -> Piece:
    """Returns the piece of one call, on a smaller batch if need be. Raises as `_plan` does.

    The piece has a gap if it is smaller, or gives another shape than the script got.
    """
    try:
        plan = _plan(case)
    except BadInput:
        pairs = tuple(replace(each, size=2) for each in case.transforms)
        paired = replace(case, transforms=pairs)
        for smaller in (paired, *thinner(paired)):
            with suppress(BadInput, Undefined):
                _plan(smaller)
                size = list(smaller.input.shape)
                reason = f"it was run on {size} only, as the real size is past a case's limits"
                return Piece(smaller, (call,), gap=Gap(reason, SMALLER_INPUT))
        raise
    if call.results is None:  # it raised, or was never finished
        if plan.trace.invalid:
            raise Undefined(f"it breaks a rule of PyTorch's: {plan.trace.invalid}")
    elif _result_shapes(plan) != [_shapes_seen(call)]:
        got = " and ".join(str(list(shape)) for shape in _shapes_seen(call))
        shapes = [str(list(flow.shape)) for stage in plan.stages for flow in stage.results]
        reason = f"the script got {got}, and the case gives {' and '.join(shapes) or 'an error'}"
        gap = Gap(reason, "write the call with torch.nn.functional and plain arguments")
        return Piece(case, (call,), gap=gap, is_another_call=True)
    return Piece(case, (call,))


def cut_into_pieces(recording: Recording, *, shares_values: bool = False) -> Imported:
    """Returns the recording as pieces. `shares_values` lets its values be shown and stored."""
    cutter = _Cutter(recording)
    for whole in connected(recording.sightings):
        for group in connected(without_arithmetic(whole)):
            cutter.add(group)
    return cutter.finish(shares_values)
