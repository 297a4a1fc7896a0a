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


def joined(cause: Cause) -> list[Finding]:
    """The new sightings of a known cause. They are shown, but are no news."""
    return [f for f in cause.findings if f.state == "new"] if cause.state == "known" else []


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
