"""What a failure is: a known finding's, a new one, or not yet clear. This runs nothing."""

from collections.abc import Collection
from dataclasses import dataclass

from poolfuzz.cases.features import Features
from poolfuzz.findings import identity
from poolfuzz.findings.finding import Finding
from poolfuzz.fuzz.runtime.errors import frame_of
from poolfuzz.fuzz.triage.failure import Failure


@dataclass(frozen=True)
class Covered:
    by: Finding


@dataclass(frozen=True)
class New:
    finding: Finding


@dataclass(frozen=True)
class Cure:
    """The experiment: run the case without this finding's trigger."""

    of: Finding


@dataclass(frozen=True)
class Reduce:
    """The experiment: find the smallest case that fails in the same way."""

    like: Finding | None = None  # which it may turn out to be


def explain(failure: Failure, known: Collection[Finding]) -> Covered | New | Cure | Reduce:
    if minimal := failure.minimal:
        by = covering(minimal, known)
        return Covered(by) if by else New(minimal)
    check, has, error = failure.check, failure.features, failure.verdict.error
    kind = identity.kind(failure.case, check, has, error)
    fitting = _fitting(known, check, has, kind)
    is_high = identity.priority(failure.case, check, has) == "high"
    if same := _of_kind([*fitting, *known], kind, is_high):
        return Covered(same)
    # To take out a wide finding's trigger, say the integer dtype, would cure any fault beside it.
    for finding in (each for each in fitting if not _is_wide(each)):
        if finding.id not in failure.cured:
            return Cure(finding)
        if failure.cured[finding.id]:
            return Covered(finding)
    return Reduce(next((each for each in fitting if each.id not in failure.cured), None))


def covering(minimal: Finding, known: Collection[Finding]) -> Finding | None:
    """The finding that explains a minimal case. Whatever is taken out of such a case cures it."""
    if same := next((finding for finding in known if finding.id == minimal.id), None):
        return same
    fitting = _fitting(known, minimal.check, minimal.features, minimal.kind)
    if not minimal.reproduced:  # what reads stray memory is wrong only now and then
        return next((each for each in fitting if not each.observed), None)
    if minimal.earlier:
        return None
    if same := _of_kind([*fitting, *known], minimal.kind, minimal.priority == "high"):
        return same
    needs = set(minimal.signature) - identity.DTYPE_FEATURES
    for finding in fitting:
        if not _is_wide(finding) or needs.issubset(finding.signature):
            return finding
    return None


def _fitting(known: Collection[Finding], check: str, has: Features, kind: str) -> list[Finding]:
    """The narrowest first. Two errors are two causes, unless one function raises both."""
    frame = frame_of(kind)

    def may_cover(finding: Finding) -> bool:
        is_same_place = bool(frame) and frame == frame_of(finding.kind)
        return not (kind and finding.kind) or (is_same_place and not _is_wide(finding))

    found = [finding for finding in known if finding.fits(check, has) and may_cover(finding)]
    return sorted(found, key=lambda f: (f.check == check, len(f.signature)), reverse=True)


def _is_wide(finding: Finding) -> bool:
    return identity.is_wide(finding.signature)


def _of_kind(known: list[Finding], kind: str, is_high: bool) -> Finding | None:
    alike = (finding for finding in known if kind and finding.kind == kind)
    return next((each for each in alike if not is_high or each.priority == "high"), None)
