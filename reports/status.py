"""What a reader is told of the state of a cause, a finding and a backend."""

from collections.abc import Iterable

from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.run import Run, Tally

STATUSES = {
    "regressed": "causes that were fixed, and fail again",
    "new": "causes that nobody has marked",
    "known": "causes that were marked, or are in a known-fault file",
    "fixed": "causes that no longer fail",
    "pending": "findings that have no cause yet; the next run minimizes them",
}


def is_pending(finding: Finding) -> bool:
    return not finding.minimized and not finding.history.is_fixed


def causeless_status(finding: Finding) -> str:
    """A finding may stop failing before it is minimized."""
    return "pending" if is_pending(finding) else "fixed"


def presumed_owner(finding: Finding) -> str:
    """For a finding with no cause: the backend's own distribution is the first of its versions."""
    return next(iter(finding.versions), finding.backend)


def joined(cause: Cause, night_started: str) -> list[Finding]:
    """The last night's sightings of a cause that was known by then. They are shown, but no news."""
    if cause.state != "known":
        return []
    since = max(night_started, cause.updated, cause.judged)
    found = (each for each in cause.findings if not (each.is_imported or each.history.is_fixed))
    return [finding for finding in found if finding.first_seen > since]


def trouble(run: Run, tally: Tally) -> str:
    """Why a run says too little about a backend to be called green; empty if it says enough."""
    reasons = [tally.reason]
    if tally.is_excused:
        reasons = []
    elif tally.status != "ran":
        reasons = [f"{tally.status}: {tally.reason}" if tally.reason else tally.status]
    elif not tally.comparisons:
        cause = f" ({tally.unsupported:,} programs unsupported)" if tally.unsupported else ""
        reasons.append(f"nothing was compared{cause}")
    for problem in run.problems:
        # One backend's breakdown is told once, under that backend.
        owner, _, cause = problem.partition(": ")
        if owner not in run.backends or not cause or cause != run.backends[owner].reason:
            reasons.append(problem)
        elif run.backends[owner] is not tally:
            reasons.append(f"the run had a problem with {owner}")
    if not run.finished:
        reasons.append("the run did not finish")
    return "; ".join(filter(None, dict.fromkeys(reasons)))


def place(backend: str, device: str) -> str:
    """A backend as it is named in a report: with its device, unless that is the usual one."""
    name = backend or "no backend"
    return name if device == "cpu" else f"{name} on {device}"


def places(findings: Iterable[Finding]) -> list[str]:
    return sorted({place(finding.backend, finding.device) for finding in findings})
