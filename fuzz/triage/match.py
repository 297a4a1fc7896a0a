"""Which known finding a failure shares its cause with. This runs nothing: it weighs evidence."""

from collections.abc import Collection, Iterable

from poolfuzz.cases.features.extract import VALUE_FEATURES
from poolfuzz.cases.features.signature import is_ordinary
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
        found = [finding for finding in known if test(seen, finding)]
        covering = [finding for finding in found if not is_worse(seen, [finding])]
        if options := covering or (found if seen.minimized else []):
            return next((f for f in options if f.fits(seen.check, seen.features)), options[0])
    return None


def lookalikes(seen: Finding, known: Iterable[Finding]) -> list[Finding]:
    """The findings whose essential features a failure has, the narrowest first.

    That alone proves nothing.
    """
    found = [f for f in known if f.fits(seen.check, seen.features) and _may_be_one(seen, f)]
    return sorted(found, key=lambda f: (f.check == seen.check, len(f.signature)), reverse=True)


def is_wide(finding: Finding) -> bool:
    """To take out such a trigger, say the integer dtype, would cure any fault beside it."""
    return identity.is_wide(finding.signature)


def is_worse(seen: Finding, findings: Iterable[Finding]) -> bool:
    """Whether no one of these is both as harmful and as easily met."""

    def is_as_bad(finding: Finding) -> bool:
        ranks = [identity.PRIORITIES.index(each.priority) for each in (finding, seen)]
        return ranks[0] <= ranks[1] and _loudness(finding) <= _loudness(seen)

    return not any(map(is_as_bad, findings))


def adds_nothing(seen: Finding, finding: Finding) -> bool:
    """Whether a minimized failure shows its cause no better, and in no other way, than this."""
    if not seen.reproduced:
        return True
    is_form_of = _has_same_rule(seen, finding) or (
        finding.fits(seen.check, seen.features) and seen.error in ("", finding.error)
    )
    return seen.backend == finding.backend and is_form_of and not is_worse(seen, [finding])


def new_cause_id(finding: Finding, taken: Collection[str] = ()) -> str:
    """A hash of the first evidence that `match` would go by, so every seed gives the same.

    `taken` are the ids of the causes that the finding does not match.
    """
    key = _hash_of_evidence(finding)
    return identity.digest("cause", finding.id) if key is None or key in taken else key


def _hash_of_evidence(finding: Finding) -> str | None:
    where = ("cause", finding.backend, finding.device.partition(":")[0])
    kernel = finding.evidence.kernel or ""
    if rule := _rule(finding):
        return identity.digest(*where, rule, "False")  # as releases have always hashed it
    if repair := narrow_repair(finding):
        return identity.digest(*where, kernel, repair, *_oddities(finding))
    if finding.error and finding.is_reduced:
        return identity.digest(*where, _family(finding.op), finding.error)
    return None


def narrow_repair(finding: Finding) -> str | None:
    """A broad repair cures many faults of an operator, and so is no evidence of one."""
    repair = REPAIRS.get(finding.evidence.repair or "")
    return repair.name if repair and repair.is_narrow else None


def have_different_repairs(seen: Finding, finding: Finding) -> bool:
    """Whether each passes with a narrow repair of its own. That outranks a common trigger.

    It says nothing if the finding's repair cannot be tried on the failure.
    """
    ours, theirs = narrow_repair(seen), narrow_repair(finding)
    if ours is None or theirs is None or ours == theirs:
        return False
    return any(repair.name == theirs for _, repair in repairs_for(Plan(seen.case)))


def _may_be_one(seen: Finding, finding: Finding) -> bool:
    """Two unchecked rules are two causes. So are two errors that different functions raise."""
    ours, theirs = (_rule(each) or each.error for each in (seen, finding))
    if not (ours and theirs) or ours == theirs:
        return True
    if _rule(seen) or _rule(finding):
        return False
    return frame_of(ours) == frame_of(theirs) and not is_wide(finding)


def _is_same_case(seen: Finding, finding: Finding) -> bool:
    if seen.minimized:
        return seen.id == finding.id
    is_alike = (seen.check, without_frame(seen.error)) == (
        finding.check,
        without_frame(finding.error),
    )
    is_alone = finding.is_reduced and hash(seen.case) == hash(finding.case)
    return is_alike and is_alone and seen.is_same_result(finding) and seen.case == finding.case


def _has_same_rule(seen: Finding, finding: Finding) -> bool:
    return "invalid" in seen.features and _rule(seen) == _rule(finding) is not None


def _has_same_repair(seen: Finding, finding: Finding) -> bool:
    """One kernel, one narrow repair, and triggers that can be forms of one fault.

    A repair alone says too little: `contiguous` cures every fault of a channels-last kernel. So a
    failure that lacks the finding's trigger is minimized first. Then one trigger must lie within
    the other, or the two must show one symptom and differ only in ordinary ways.
    """
    repair = narrow_repair(seen)
    if repair is None or repair != narrow_repair(finding) or not _have_one_kernel(seen, finding):
        return False
    if not seen.minimized:
        return seen.features.issuperset(finding.signature)
    ours, theirs = (set(each.signature) - DTYPES.keys() for each in (seen, finding))
    if ours <= theirs or theirs <= ours:
        return True
    return _loudness(seen) == _loudness(finding) and _oddities(seen) == _oddities(finding)


def _have_one_kernel(seen: Finding, finding: Finding) -> bool:
    ours, theirs = seen.evidence.kernel or "", finding.evidence.kernel or ""
    if seen.backend == finding.backend:
        return ours == theirs
    return identity.without_rank(ours) == identity.without_rank(theirs)


def _oddities(finding: Finding) -> list[str]:
    """The unusual shapes and arguments that it needs, which code handles in branches of its own.

    Values and dtypes are left out: they decide whether a fault shows, and not which fault it is.
    """
    ignored = {*VALUE_FEATURES, *identity.DTYPE_FEATURES}
    if "16-bit float" in finding.signature:  # then it is one more value that the dtype cannot hold
        ignored.add("huge argument")
    needs = (words for words in finding.signature if words not in ignored)
    return [words for words in needs if not is_ordinary(frozenset([words]))]


def _has_same_error(seen: Finding, finding: Finding) -> bool:
    """Within one family of operators, unless the trigger is the same too.

    One message can have several causes, so a repair outranks it. Until the repairs have been
    tried, only an error with the whole trigger counts. But a message that names the finding's
    operator, in a program without it, shows which call PyTorch has made on the program's behalf.
    """
    is_inherited = seen.backend != finding.backend
    ours, theirs = (without_frame(f.error) if is_inherited else f.error for f in (seen, finding))
    if not ours or ours != theirs or not seen.reproduced or seen.earlier:
        return False
    if finding.op in ours.split() and finding.calls.isdisjoint(seen.features):
        return True
    if seen.evidence.kernel is None:
        return finding.fits(seen.check, seen.features)
    if finding.evidence.kernel and narrow_repair(seen) not in (None, narrow_repair(finding)):
        return False
    has_trigger = bool(finding.signature) and seen.features.issuperset(finding.signature)
    return has_trigger or _family(seen.op) in map(_family, finding.ops)


def _is_special_case(seen: Finding, finding: Finding) -> bool:
    """For a minimized failure. Any change to its case makes it pass, so no run could say more."""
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
