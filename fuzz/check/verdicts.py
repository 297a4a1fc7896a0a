"""One backend's verdict on each of a program's own calls."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from poolfuzz.backends.backend import Backend
from poolfuzz.cases.errors import BadInput, Undefined
from poolfuzz.cases.model import Case, Transform
from poolfuzz.cases.operators import OPERATORS
from poolfuzz.cases.plan import SHARED_STORAGE, Plan
from poolfuzz.cases.transforms import variants
from poolfuzz.findings.finding import Finding
from poolfuzz.fuzz.check.causes import Explainer
from poolfuzz.fuzz.check.packing import packs
from poolfuzz.fuzz.check.pieces import Imported, Piece
from poolfuzz.fuzz.check.recording import Call
from poolfuzz.fuzz.check.spellings import Spelling, equivalents
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.verdict import FATAL, PASS, Verdict
from poolfuzz.strategies.near import thinner, without_values

ALL_VARIANTS_WORK = 2**16  # a larger case gets one cotangent and one batching
FULL_SIZE_WORK = 2**23  # a larger one is run once as it is, and on a smaller batch for the rest
MOST_SPELLINGS = 10


@dataclass(frozen=True)
class Outcome:
    """What came of one call on one backend."""

    status: str  # as a Verdict's
    reason: str = ""  # what was wrong, or why it was not tested, or in which way it was not
    case: Case | None = None  # that failed
    finding: Finding | None = None
    workaround: str = ""


def _cost(case: Case) -> int:
    plan = Plan(variants(case)[0])
    return plan.work * (1 + plan.order)


def _affordable(case: Case) -> Case:
    cost = _cost(case)
    for smaller in thinner(case):
        if cost <= FULL_SIZE_WORK:
            break
        with suppress(BadInput, Undefined):
            cost, case = _cost(smaller), smaller
    return case


def _pinned_if_large(case: Case) -> Case:
    options = variants(case)
    return options[len(options) // 2] if _cost(case) > ALL_VARIANTS_WORK else case


def _within_abilities(backend: Backend, case: Case) -> tuple[Case, list[str]]:
    """Without what the backend cannot be given, if the results are the same without it."""
    plan = Plan(variants(case)[0])
    lacking = plan.abilities - backend.abilities
    dropped = [mode for mode in backend.adapt(case).modes if mode in lacking]
    case = replace(case, modes=tuple(mode for mode in case.modes if mode not in lacking))
    if SHARED_STORAGE in lacking and not plan.trace.writes:
        dropped.append(SHARED_STORAGE)
        case = case.map_tensors(lambda tensor: replace(tensor, is_shared=False))
    return case, dropped


class Judge:
    def __init__(self, runner: Runner, explainer: Explainer, imported: Imported) -> None:
        self.runner, self.explainer, self.imported = runner, explainer, imported
        self._outcomes: dict[Case, Outcome] = {}
        self._verdicts: dict[Case, tuple[Verdict, tuple[Case, ...]]] = {}
        self._findings: dict[Case, Finding | None] = {}
        self._blindness = (
            "" if runner.backend.has_values else "in shape and dtype: it has no values"
        )
        self._advised: set[tuple[str, str]] = set()

    def outcomes(self) -> Iterator[tuple[Call, Outcome]]:
        """A call's outcome comes again each time that more is known of it."""
        self._run_packs()
        so_far: dict[Call, Outcome] = {}
        for piece in self.imported.pieces:
            if all(call in so_far and so_far[call].status == "fail" for call in piece.calls):
                continue
            for call, outcome in self._of_piece(piece):
                so_far[call] = _joined(so_far.get(call), outcome, piece.case.transforms)
                yield call, so_far[call]

    def _run_packs(self) -> None:
        backend = self.runner.backend
        if not backend.compiles or backend.layouts == "strides":  # a pack's layouts go unchecked
            return

        def runs(piece: Piece) -> bool:
            with suppress(Undefined):  # it may have needed a layout that does not arrive
                return not backend.cannot_run(Plan(backend.adapt(piece.case)))
            return False

        plain = [piece for piece in self.imported.pieces if not piece.case.transforms]
        to_run = (each for piece in plain for each in ([piece] if runs(piece) else piece.parts))
        for pack, cases in packs(each.case for each in to_run if runs(each)):
            if self.runner.replay(pack, varied=True) == PASS and not self.runner.fell_back:
                self._outcomes |= dict.fromkeys(cases, Outcome("pass", self._blindness))

    def _of_piece(self, piece: Piece) -> Iterator[tuple[Call, Outcome]]:
        """If it is not right as a whole, each call is tried alone, to see which are to blame."""
        whole = self._outcome(piece.case)
        if whole.status == "pass":
            whole = replace(whole, reason=piece.caveat or whole.reason)
        found = dict.fromkeys(piece.calls, whole)
        if whole.status == "pass" or not piece.parts:
            yield from (self._explained(piece, whole) if whole.status == "fail" else found).items()
            return
        alone = {call: each for part in piece.parts for call, each in self._of_piece(part)}
        if whole.status == "unsupported":
            apart = "alone: the backend cannot run it together with the calls around it"
            alone = {
                c: replace(o, reason=apart) if o == Outcome("pass") else o for c, o in alone.items()
            }
        elif not any(each.status == "fail" for each in alone.values()):
            alone |= self._explained(piece, whole)
        else:
            found = dict.fromkeys(piece.calls, Outcome("unsupported", "a call beside it is wrong"))
        yield from (found | alone).items()

    def _trials(self, case: Case) -> Iterator[tuple[Case, bool]]:
        """Each with whether it is to be run on several kinds of values."""
        bare, smaller = without_values(case), _affordable(case)
        if case != bare or (smaller is not case and not case.transforms):
            yield case, False
        smaller = without_values(smaller)
        yield _pinned_if_large(smaller), True
        if self.runner.backend.runs_autograd(case):  # its users have jax.grad too
            as_function = tuple(replace(each, name="vjp") for each in case.transforms)
            yield _pinned_if_large(replace(smaller, transforms=as_function)), True

    def _outcome(self, case: Case) -> Outcome:
        if case not in self._outcomes:
            self._outcomes[case] = self._run(case)
        return self._outcomes[case]

    def _run(self, case: Case) -> Outcome:
        verdicts, (runnable, without) = [], _within_abilities(self.runner.backend, case)
        for trial, varied in self._trials(runnable):
            verdicts.append(verdict := self.runner.replay(trial, varied=varied))
            if verdict.mismatch:
                self._verdicts[case] = verdict, self.runner.earlier
                return Outcome("fail", f"{verdict.mismatch} {verdict.reason}".rstrip(), trial)
        if PASS not in verdicts:
            return Outcome("unsupported", verdicts[0].reason)
        is_thinner = case.transforms and trial.input.shape != case.input.shape
        caveats = [self._blindness] * bool(self._blindness)
        caveats += ["by falling back to the CPU"] * self.runner.fell_back
        caveats += [f"without {each}, which this backend lacks" for each in without]
        caveats += ["with its transforms tried on a smaller batch"] * bool(is_thinner)
        return Outcome("pass", ", and ".join(caveats))

    def _explained(self, piece: Piece, outcome: Outcome) -> dict[Call, Outcome]:
        """For those of its calls that the smallest failing case has need of."""
        if piece.case not in self._findings:
            self._findings[piece.case] = self.explainer.explain(*self._verdicts[piece.case])
        finding = self._findings[piece.case]
        blamed = piece.calls
        if finding:
            needed = {OPERATORS[step.op].family for step in finding.case.steps}
            families = {call: OPERATORS[call.op].family for call in piece.calls}
            if needed <= set(families.values()):
                blamed = tuple(call for call in piece.calls if families[call] in needed)
        elif self.explainer.is_out_of_time:
            outcome = replace(outcome, reason=f"{outcome.reason} (--minimize-time ran out)")
        elif self._run(piece.case).status == "pass":  # any call may be the one that loses a worker
            self._outcomes[piece.case] = Outcome("pass", f"but for once, with {outcome.reason}")
            return dict.fromkeys(blamed, self._outcomes[piece.case])
        key = (piece.subject.source, finding.cause_id if finding else "")
        is_worth_it = key not in self._advised and finding and finding.is_reduced
        self._advised.add(key)
        found = dict.fromkeys(blamed, outcome := replace(outcome, finding=finding))
        if is_worth_it and (spelling := self._workaround(piece)):
            advice = spelling.advice(self.runner.target.name)
            found[piece.calls[spelling.position]] = replace(outcome, workaround=advice)
        return found

    def _workaround(self, piece: Piece) -> Spelling | None:
        """One that is right where the piece failed, and wrong under none of its transforms."""
        pieces = [each for each in self.imported.pieces if piece.subject in each.calls]
        others = [each.case.transforms for each in pieces]
        is_fatal = self._verdicts[piece.case][0].check in FATAL  # each try may cost a timeout
        for spelling in islice(equivalents(piece.case), 3 if is_fatal else MOST_SPELLINGS):
            case = spelling.case
            is_large = _cost(case) > ALL_VARIANTS_WORK  # then most are ruled out on one batch entry
            sizes = [*(list(thinner(case))[-1:] if is_large else ()), case]
            if all(self._status(each) == "pass" for each in sizes) and not any(
                self._status(replace(case, transforms=each)) == "fail" for each in others
            ):
                return spelling
        return None

    def _status(self, case: Case) -> str:
        with suppress(BadInput, Undefined):
            return self._outcome(case).status
        return "unsupported"


def _joined(before: Outcome | None, new: Outcome, transforms: tuple[Transform, ...]) -> Outcome:
    """Wrong anywhere is wrong. Right in part is right, and says what was left out."""
    if before is None or (new.status == "fail" and before.status != "fail"):
        return new
    if before.status == "pass" and new.status == "unsupported" and transforms:
        names = ", ".join(transform.name for transform in transforms)
        return replace(before, reason=f"but not tested under {names}: {new.reason}")
    if new.status == "pass" and before.status != "fail" and not (before.reason and transforms):
        return replace(new, reason=new.reason or before.reason * (before.status == "pass"))
    return before
