"""What a failure is: a known finding's, a new one, or not yet clear. This runs nothing."""

from collections.abc import Collection
from dataclasses import dataclass

from poolfuzz.findings.finding import Finding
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


def explain(failure: Failure, known: Collection[Finding]) -> Covered | New | Cure | Reduce:
    fitting = [finding for finding in known if finding.fits(failure.check, failure.features)]
    fitting.sort(key=lambda each: (each.check == failure.check, len(each.signature)), reverse=True)
    if minimal := failure.minimal:  # whatever is taken out of it cures it
        same = [finding for finding in known if finding.id == minimal.id]
        return Covered(found[0]) if (found := same + fitting) else New(minimal)
    for finding in fitting:
        if finding.id not in failure.cured:
            return Cure(finding)
        if failure.cured[finding.id]:
            return Covered(finding)
    return Reduce()
