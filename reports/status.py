"""What a reader is told of the state of a cause, a finding and a backend."""

from collections.abc import Iterable

from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.run import Run, Tally

# What each status means, the most urgent first. Reports and frames sort them in this order.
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
    """Returns "pending", or "fixed" for a finding that stopped failing before it got a cause."""
    return "pending" if is_pending(finding) else "fixed"


def presumed_owner(finding: Finding) -> str:
    """Returns whom to tell of a finding with no cause: the backend's own distribution.

    That is the first package among the finding's versions, or the file of a user's kernel.
    """
    if finding.function:
        return finding.backend.rpartition(":")[0]
    return next(iter(finding.versions), finding.backend)


def joined(cause: Cause, night_started: str) -> list[Finding]:
    """Returns the findings that the last night added to a cause that was known by then.

    Reports point them out, but they do not count as news.
    """
    if cause.state != "known":
        return []
    since = max(night_started, cause.updated, cause.judged)
    failing = (each for each in cause.findings if not (each.is_imported or each.history.is_fixed))
    return [finding for finding in failing if finding.first_seen > since]


def trouble(run: Run, tally: Tally) -> str:
    """Returns why the run did not fully test the tally's backend, or an empty text if it did."""
    reasons = [tally.reason]
    if tally.is_excused:
        reasons = []
    elif tally.status != "ran":
        reasons = [f"{tally.status}: {tally.reason}" if tally.reason else tally.status]
    elif not tally.comparisons:
        why = f" ({tally.unsupported:,} unsupported)" if tally.unsupported else ""
        reasons.append(f"nothing was compared{why}")
    for problem in run.problems:
        # A problem "xla: REASON" repeats that backend's own reason, so the others only refer to it.
        backend, _, reason = problem.partition(": ")
        if reason and run.backends.get(backend) is tally:
            if reason != tally.reason:
                reasons.append(reason)  # without the name, which every caller puts before it
        elif backend not in run.backends or not reason or reason != run.backends[backend].reason:
            reasons.append(problem)
        else:
            reasons.append(f"the run had a problem with {backend}")
    if not run.finished:
        reasons.append("the run did not finish")
    return "; ".join(filter(None, dict.fromkeys(reasons)))


def place(backend: str, device: str) -> str:
    """Returns a backend's name as reports write it: "xla" on the CPU, or else "xla on cuda"."""
    name = backend or "no backend"
    return name if device == "cpu" else f"{name} on {device}"


def places(findings: Iterable[Finding]) -> list[str]:
    return sorted({place(finding.backend, finding.device) for finding in findings})
