"""What a reader is told of a finding's state, and of a backend's."""

from poolfuzz.findings.finding import Finding
from poolfuzz.findings.run import Run, Tally

# In the order in which to read them. A regression is rarer than a new finding, and would be buried.
STATUSES = {
    "regressed": "was fixed, and fails again",
    "new": "first found in the last run",
    "pending": "not minimized yet: the next run finishes the job, and its id may change",
    "fixed": "no longer fails",
    "untriaged": "found by an earlier run; nobody has given it a note or a link",
    "known": "has a note or a link",
}
PRESSING = ("regressed", "new", "pending")


def status(finding: Finding) -> str:
    if not finding.minimized and finding.state != "fixed":
        return "pending"
    if finding.state == "known" and not (finding.note or finding.link):
        return "untriaged"
    return finding.state


def trouble(run: Run, tally: Tally) -> str:
    """Why a run says too little about a backend to be called green; empty if it says enough."""
    reasons = [tally.reason]
    if tally.status != "ran":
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
