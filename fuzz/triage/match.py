"""Decides which known finding a failure shares its cause with. Nothing here runs a case.

Throughout, `seen` is the failure in the form of a finding, with the evidence gathered so far. A
finding's "trigger" is its signature: the features without which its case passes.
"""

from collections.abc import Collection, Iterable

from poolfuzz.cases.features.extract import VALUE_FEATURES
from poolfuzz.cases.features.signature import is_ordinary
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.repairs import REPAIRS, repairs_for
from poolfuzz.cases.table import OPERATORS
from poolfuzz.findings import identity
from poolfuzz.findings.finding import Finding
from poolfuzz.fuzz.runtime.errors import frame_of, without_frame


def match(
    seen: Finding, known: Collection[Finding], passes_without: Collection[str] = ()
) -> Finding | None:
    """Returns the finding whose cause is that of the failure `seen`, or None if none is yet.

    Ask again after each experiment: on the operator at fault and its repair, on a trigger, and
    after minimization. `passes_without` are the ids of the findings without whose trigger the
    case has passed. Of equally good findings, the first is taken.

    A failure that is worse than a finding matches it only once it is minimized, so that it is
    kept as a further finding and not merely counted.
    """

    def has_its_trigger(seen: Finding, finding: Finding) -> bool:
        if seen.minimized:
            return _is_special_case(seen, finding)
        return finding.id in passes_without

    for test in (_is_same_case, _has_same_rule, _has_same_repair, _has_same_error, has_its_trigger):
        matching = [finding for finding in known if test(seen, finding)]
        covering = [finding for finding in matching if not is_worse(seen, [finding])]
        if options := covering or (matching if seen.minimized else []):
            return next((f for f in options if f.fits(seen.check, seen.features)), options[0])
    return None


def lookalikes(seen: Finding, known: Iterable[Finding]) -> list[Finding]:
    """Returns the findings whose essential features the failure has, the narrowest first.

    They are only candidates: the failure may have those features by chance.
    """
    fitting = [f for f in known if f.fits(seen.check, seen.features) and _may_be_one(seen, f)]
    return sorted(fitting, key=lambda f: (f.check == seen.check, len(f.signature)), reverse=True)


def is_wide(finding: Finding) -> bool:
    """Returns whether the finding's trigger is only a dtype or a transform.

    Taking such a trigger out of a case would cure many other faults too, so it proves nothing.
    """
    return identity.is_wide(finding.signature)


def is_worse(seen: Finding, findings: Iterable[Finding]) -> bool:
    """Returns whether each of the findings has a lower priority, or a louder symptom, than `seen`.

    A mark on those findings then cannot have been meant for this failure.
    """
    rank = identity.PRIORITIES.index
    return all(
        rank(each.priority) > rank(seen.priority) or _loudness(each) > _loudness(seen)
        for each in findings
    )


def adds_nothing(seen: Finding, finding: Finding) -> bool:
    """Returns whether a minimized failure is just another form of the finding, and no worse.

    Such a failure is counted as a hit of the finding, and is not stored itself.
    """
    if not seen.reproduced:
        return True
    is_form_of = _has_same_rule(seen, finding) or (
        finding.fits(seen.check, seen.features) and seen.error in ("", finding.error)
    )
    return seen.backend == finding.backend and is_form_of and not is_worse(seen, [finding])


def operator_at_fault(case: Case, finding: Finding) -> str:
    """Returns the operator of a case that a finding explains, to be listed among its operators.

    That is one that the finding already has, or else the only similar one in the case. An operator
    is similar if it is no write, and has windows exactly if the finding's main operator does. If
    none is, all are candidates. If several could be at fault, it is the finding's main operator.
    """
    operators = [OPERATORS[step.op] for step in case.steps]
    if listed := [op.name for op in operators if op.name in finding.ops]:
        return listed[0]
    has_windows = bool(OPERATORS[finding.op].rank)
    similar = [op for op in operators if bool(op.rank) == has_windows and not op.is_write]
    candidates = similar or operators
    return candidates[0].name if len(candidates) == 1 else finding.op


def new_cause_id(finding: Finding, taken: Collection[str] = ()) -> str:
    """Returns the id for the cause of a finding that matches no known one.

    It hashes the first evidence that `match` would go by, so that every seed and lane gives one
    fault the same id. If there is no such evidence, or its hash is among `taken`, the ids of the
    causes that did not match, the id comes from the finding alone.
    """
    where = ("cause", finding.backend, finding.device.partition(":")[0])
    if rule := _rule(finding):
        key = identity.digest(*where, rule, "False")  # the constant is part of stored ids
    elif repair := narrow_repair(finding):
        key = identity.digest(*where, finding.evidence.kernel or "", repair, *_oddities(finding))
    elif finding.error and finding.is_reduced:
        key = identity.digest(*where, _family(finding.op), finding.error)
    else:
        return identity.fallback_cause_id(finding.id)
    return identity.fallback_cause_id(finding.id) if key in taken else key


def narrow_repair(finding: Finding) -> str | None:
    """Returns the name of the finding's repair, or None if it has none or a broad one.

    A broad repair cures many faults of an operator, and so cannot tell them apart.
    """
    repair = REPAIRS.get(finding.evidence.repair or "")
    return repair.name if repair and repair.is_narrow else None


def have_different_repairs(seen: Finding, finding: Finding) -> bool:
    """Returns whether the two pass with different narrow repairs, which outranks a shared trigger.

    Returns False if the finding's repair does not apply to the failure, as it was then never tried.
    """
    seen_repair, known_repair = narrow_repair(seen), narrow_repair(finding)
    if seen_repair is None or known_repair is None or seen_repair == known_repair:
        return False
    return any(repair.name == known_repair for _, repair in repairs_for(Plan(seen.case)))


def _may_be_one(seen: Finding, finding: Finding) -> bool:
    """Returns False if the two break different rules, or raise errors that show different causes.

    Different messages may have one cause if one function raises both and the trigger is not wide.
    """
    seen_sign, known_sign = (_rule(each) or each.error for each in (seen, finding))
    if not (seen_sign and known_sign) or seen_sign == known_sign:
        return True
    if _rule(seen) or _rule(finding):
        return False
    return frame_of(seen_sign) == frame_of(known_sign) and not is_wide(finding)


def _is_same_case(seen: Finding, finding: Finding) -> bool:
    """Returns whether the failure is the finding's own case, failing in the same way."""
    if seen.minimized:
        return seen.id == finding.id
    if seen.check != finding.check or without_frame(seen.error) != without_frame(finding.error):
        return False
    may_be_equal = finding.is_reduced and hash(seen.case) == hash(finding.case)
    return may_be_equal and seen.is_same_result(finding) and seen.case == finding.case


def _has_same_rule(seen: Finding, finding: Finding) -> bool:
    """Returns whether both accept input that breaks the same rule of the same operator family."""
    rule = _rule(seen) if "invalid" in seen.features else None
    return rule is not None and rule == _rule(finding)


def _has_same_repair(seen: Finding, finding: Finding) -> bool:
    """Returns whether the two share a kernel and a narrow repair, and have compatible triggers.

    A repair alone says too little: `contiguous` cures every fault of a channels-last kernel. So a
    failure that lacks the finding's trigger is minimized first. Then one trigger must lie within
    the other, or the two must show one symptom and differ only in ordinary ways.
    """
    repair = narrow_repair(seen)
    if repair is None or repair != narrow_repair(finding) or not _have_one_kernel(seen, finding):
        return False
    if not seen.minimized:
        return seen.features.issuperset(finding.signature)
    seen_needs, known_needs = (set(each.signature) - DTYPES.keys() for each in (seen, finding))
    if seen_needs <= known_needs or known_needs <= seen_needs:
        return True
    return _loudness(seen) == _loudness(finding) and _oddities(seen) == _oddities(finding)


def _have_one_kernel(seen: Finding, finding: Finding) -> bool:
    """Compares the two kernels. Across backends the rank is ignored, since only some have it."""
    seen_kernel, known_kernel = seen.evidence.kernel or "", finding.evidence.kernel or ""
    if seen.backend == finding.backend:
        return seen_kernel == known_kernel
    return identity.without_rank(seen_kernel) == identity.without_rank(known_kernel)


def _oddities(finding: Finding) -> list[str]:
    """Returns the unusual shapes and arguments that it needs, which code tends to special-case.

    Values and dtypes are left out: they decide whether a fault shows, and not which fault it is.
    """
    ignored = {*VALUE_FEATURES, *identity.DTYPE_FEATURES}
    if "16-bit float" in finding.signature:  # then it is one more value that the dtype cannot hold
        ignored.add("huge argument")
    needs = (words for words in finding.signature if words not in ignored)
    return [words for words in needs if not is_ordinary(frozenset([words]))]


def _has_same_error(seen: Finding, finding: Finding) -> bool:
    """Returns whether the two raise one error, and share an operator family or the trigger.

    One message can have several causes, so a repair outranks it. Until the repairs have been
    tried, only an error with the whole trigger counts. But a message that names the finding's
    operator, in a program without it, shows which call PyTorch has made on the program's behalf.
    """
    is_inherited = seen.backend != finding.backend
    error, known = (without_frame(f.error) if is_inherited else f.error for f in (seen, finding))
    if not error or error != known or not seen.reproduced or seen.earlier:
        return False
    if finding.op in error.split() and finding.calls.isdisjoint(seen.features):
        return True
    if seen.evidence.kernel is None:
        return finding.fits(seen.check, seen.features)
    if finding.evidence.kernel and narrow_repair(seen) not in (None, narrow_repair(finding)):
        return False
    has_trigger = bool(finding.signature) and seen.features.issuperset(finding.signature)
    return has_trigger or _family(seen.op) in map(_family, finding.ops)


def _is_special_case(seen: Finding, finding: Finding) -> bool:
    """Returns whether a minimized failure has the finding's trigger, and nothing speaks against it.

    No experiment could say more: any change to a minimal case makes it pass.
    """
    if seen.earlier or not finding.fits(seen.check, seen.features):
        return False
    if not seen.reproduced:  # what reads stray memory is wrong only now and then
        return not finding.observed
    if have_different_repairs(seen, finding) or not lookalikes(seen, [finding]):
        return False
    needs = set(seen.signature) - identity.DTYPE_FEATURES
    return needs.issubset(finding.signature) or not is_wide(finding)


def _rule(finding: Finding) -> str | None:
    return identity.unchecked_rule(finding.case, finding.check, finding.features)


def _loudness(finding: Finding) -> int:
    return identity.loudness(finding.check, finding.features)


def _family(op: str) -> str:
    return OPERATORS[op].family
