"""One backend's verdict on each of a program's own calls."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from poolfuzz.cases.model.errors import BadInput, Undefined
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.table import OPERATORS
from poolfuzz.findings.finding import Finding
from poolfuzz.fuzz.check.advice import Advisor
from poolfuzz.fuzz.check.capture.recording import Call
from poolfuzz.fuzz.check.causes import Explainer
from poolfuzz.fuzz.check.gaps import OUT_OF_TIME, SMALLER_INPUT, Gap
from poolfuzz.fuzz.check.outcome import Outcome, joined
from poolfuzz.fuzz.check.packing import packs
from poolfuzz.fuzz.check.pieces import Imported, Piece
from poolfuzz.fuzz.check.stand_ins import stand_ins
from poolfuzz.fuzz.check.trials import LEAVE_OUT, Tried, try_case, what_is_lost
from poolfuzz.fuzz.runtime.runner import ON_SAMPLE, Runner
from poolfuzz.fuzz.runtime.verdict import PASS, Verdict

ON_STAND_IN = "on made-up values like the script's own"
_OPEN_VALUES = Gap("PyTorch promises no result on the script's own values")
_UNREAD_VALUES = Gap("the script's own values could not be read, or were too many", SMALLER_INPUT)
_ONLY_ALONE = Gap("it was run only alone, and not with the calls around it", LEAVE_OUT)
_BESIDE_WRONG = Gap("it cannot run alone, and a call beside it is wrong", "mend that call")
# If the script got another shape than its case gives, only these can be the backend's fault.
_OF_SHAPES = ("shape", "accepts-invalid")


class Judge:
    """Runs a program's pieces on one backend, and gives an outcome for each call."""

    def __init__(
        self, runner: Runner, explainer: Explainer, imported: Imported, seconds: float
    ) -> None:
        """`seconds` is the budget for testing the calls. The explainer has its own."""
        self.runner, self.explainer, self.imported = runner, explainer, imported
        is_export = runner.backend.traits.keeps_dim_order
        self._pieces = [each.exported if is_export else each for each in imported.pieces]
        self._seconds_left = seconds
        self._tried: dict[Piece, Tried] = {}
        self._failures: dict[Piece, dict[Call, Outcome]] = {}
        self._advised: set[tuple[str, str | None]] = set()  # lines, each with a cause's id

    def outcomes(self) -> Iterator[tuple[Call, Outcome]]:
        """Yields each call with its outcome, as soon as all the pieces that hold it are judged.

        A piece is skipped if all its calls are already known to be wrong.
        """
        pieces = _in_turns(self._pieces)
        waiting = Counter(call for piece in pieces for call in piece.calls)
        so_far: dict[Call, Outcome] = {}
        packed = self._packs()
        for piece in pieces:
            if not all(call in so_far and so_far[call].status == "fail" for call in piece.calls):
                for each in (piece, *piece.parts):
                    if each in packed:
                        self._run_pack(packed[each])
                for call, outcome in self._of_piece(piece).items():
                    so_far[call] = joined(so_far[call], outcome) if call in so_far else outcome
            waiting.subtract(piece.calls)
            for call in (each for each in piece.calls if not waiting[each]):
                yield call, so_far[call].but_for(self._gap_of(call))

    def _gap_of(self, call: Call) -> Gap | None:
        """Returns what leaves a call incomplete even if all its pieces pass, or None."""
        backend, device = self.runner.backend, self.runner.target.device.partition(":")[0]
        has_own_device = backend.devices is not None or not backend.traits.has_values
        if call.device not in ("cpu", "meta", device) and not has_own_device:
            reason = f"the script ran it on {call.device}, and it was tested on {device}"
            return Gap(reason, f"pass --device {call.device}")
        if backend.traits.has_values and self.imported.recording.lacks_values_of(call):
            return _UNREAD_VALUES
        # What cannot be said of a gradient does not matter to a backend that has none.
        return self.imported.gaps.get(call) if backend.transforms or call.transforms else None

    def _packs(self) -> dict[Piece, Piece]:
        """Returns the pack of each piece that can share a compilation on this backend."""
        backend = self.runner.backend
        if not backend.compiles or backend.layouts == "strides":  # a pack's layouts go unchecked
            return {}

        def runs(piece: Piece) -> bool:
            with suppress(Undefined):  # it may have needed a layout that does not arrive
                return not backend.cannot_run(Plan(backend.adapt(piece.case)))
            return False

        plain = [piece for piece in self._pieces if not piece.case.transforms]
        to_run: list[Piece] = []
        for piece in plain:
            to_run += [piece] if runs(piece) else piece.parts
        return {member: pack for pack in packs(filter(runs, to_run)) for member in pack.parts}

    def _run_pack(self, pack: Piece) -> None:
        """Runs a pack. A pass counts for all its members; otherwise each is later run alone."""
        tried = self._try(pack)
        if tried and tried.verdict == PASS and not tried.verdict.fell_back:
            for member in pack.parts:
                self._tried.setdefault(member, tried)

    def _try(self, piece: Piece) -> Tried | None:
        """Runs the piece, unless it has been run. Returns None if the time ran out before that."""
        if piece not in self._tried and self._seconds_left > 0:
            started = time.monotonic()
            self._tried[piece] = try_case(self.runner, piece.case, piece.samples)
            self._seconds_left -= time.monotonic() - started
        return self._tried.get(piece)

    def _of_piece(self, piece: Piece) -> dict[Call, Outcome]:
        """Returns the outcome that this piece gives each of its calls.

        If the piece does not pass, each call is tried alone to see which are to blame. Only if none
        of them fails alone is the failure of the whole piece examined.
        """
        backend, names = self.runner.backend, {each.name for each in piece.case.transforms}
        if names == {"backward"} and not backend.transforms:
            return dict.fromkeys(piece.calls, Outcome("pass", "forward: it has no gradients"))
        if (tried := self._try(piece)) is None:
            return dict.fromkeys(piece.calls, Outcome.untested(OUT_OF_TIME))
        if tried.verdict == PASS:
            return dict.fromkeys(piece.calls, self._passed(piece, tried))
        if piece.is_another_call and piece.gap and tried.verdict.check not in _OF_SHAPES:
            return dict.fromkeys(piece.calls, Outcome.untested(piece.gap))
        alone = {call: each for part in piece.parts for call, each in self._of_piece(part).items()}
        if not tried.is_wrong:
            gap = None if tried.is_on_own_values else _ONLY_ALONE
            alone = {call: outcome.but_for(gap) for call, outcome in alone.items()}
            return dict.fromkeys(piece.calls, _not_tested(tried)) | alone
        rest = dict.fromkeys(piece.calls, Outcome.untested(_BESIDE_WRONG)) | alone
        if any(outcome.status == "fail" for outcome in alone.values()):
            return rest
        if piece not in self._failures:
            self._failures[piece] = self._blame(piece, tried)
        return rest | self._failures[piece]

    def _passed(self, piece: Piece, tried: Tried) -> Outcome:
        backend, note = self.runner.backend, ""
        if not backend.traits.has_values:
            note = "in shape and dtype: it has no values"
        elif tried.verdict.fell_back:
            note = "by falling back to the CPU"
        return Outcome("pass", note).but_for(piece.gap or what_is_lost(backend, piece))

    def _blame(self, piece: Piece, tried: Tried) -> dict[Call, Outcome]:
        """Returns the failure, with its cause and any workaround, for each call that it needs.

        A failure that has no finding and does not recur makes the calls incomplete, and not wrong.
        """
        cause, finding, verdict = None, None, tried.verdict
        if verdict.is_refusal:
            reason = f"{self.runner.target.name} refuses it: {verdict.reason}"
        elif (public := self._without_secrets(tried)) is None:
            reason = f"{verdict.check}: only {ON_SAMPLE}, which are private; --values shows them"
        else:
            reason = f"{public.mismatch} {public.reason}".rstrip()
            cause, finding = self.explainer.explain(public, verdict.earlier) or (None, None)
            if finding is None and self.explainer.is_out_of_time:
                reason += " (--minimize-time ran out)"
            elif finding is None and not try_case(self.runner, piece.case, piece.samples).is_wrong:
                # Any call may be the one on which a worker is lost.
                once = Outcome("incomplete", f"it failed once and then passed: {reason}", "retry")
                return dict.fromkeys(piece.calls, once)
        outcome = Outcome("fail", reason, case=tried.case, finding=finding, cause=cause)
        blamed = dict.fromkeys(_needed_calls(piece, finding), outcome)
        for call, advice in self._advice(piece, tried, outcome):
            blamed[call] = replace(outcome, workaround=advice)
        return blamed

    def _without_secrets(self, tried: Tried) -> Verdict | None:
        """Returns the same failure on values that may be shown and stored, or None."""
        verdict = tried.verdict
        if not tried.is_on_own_values or self.imported.shares_values:
            return verdict
        assert verdict.case
        for case in stand_ins(verdict.case):
            if (again := self.runner.replay(case)).check == verdict.check:
                return replace(again, reason=ON_STAND_IN)
        return None

    def _advice(self, piece: Piece, tried: Tried, outcome: Outcome) -> Iterator[tuple[Call, str]]:
        """Yields at most one workaround, with the call to change.

        The search is slow, so it is made only once for each line and cause.
        """
        finding = outcome.finding
        key = (piece.subject.source, outcome.cause.id if outcome.cause else None)
        needs_history = finding is not None and not finding.is_reduced
        if key in self._advised or needs_history or self.explainer.is_out_of_time:
            return
        self._advised.add(key)
        advisor = Advisor(self.runner, piece, tried, finding.repeats if finding else 1)
        others = [each for each in self._pieces if piece.subject in each.calls]
        with suppress(BadInput, Undefined):
            if spelling := advisor.workaround(others):
                yield piece.calls[spelling.position], spelling.advice(self.runner.target.name)


def _in_turns(pieces: list[Piece]) -> list[Piece]:
    """Sorts each line's first piece before any line's second, so a loop cannot take all the time.

    Within a turn, the pools come first.
    """
    turns: Counter[str] = Counter()
    ranks = {}
    for piece in pieces:
        ranks[piece] = turns[piece.subject.source], not piece.subject.has_windows
        turns[piece.subject.source] += 1
    return sorted(pieces, key=ranks.__getitem__)


def _not_tested(tried: Tried) -> Outcome:
    """Returns the outcome of a piece that was neither right nor wrong."""
    gap = _OPEN_VALUES if tried.is_on_own_values else Gap(tried.verdict.reason, LEAVE_OUT)
    if names := ", ".join(transform.name for transform in tried.case.transforms):
        gap = gap.at(f"under {names}")
    return Outcome("pass").but_for(gap) if tried.is_partial else Outcome.untested(gap)


def _needed_calls(piece: Piece, finding: Finding | None) -> tuple[Call, ...]:
    """Returns the calls whose operator families the smallest failing case has, or else all."""
    needed = {OPERATORS[step.op].family for step in finding.case.steps} if finding else set()
    families = {call: call.operator.family for call in piece.calls}
    if needed and needed <= set(families.values()):
        return tuple(call for call in piece.calls if families[call] in needed)
    return piece.calls
