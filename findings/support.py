"""What a backend has been seen to support, so that a later run can tell when it no longer does."""

from typing import NamedTuple

from poolfuzz.cases.model.case import Case
from poolfuzz.findings.finding import Finding

LOST = "no longer supported"  # starts the `error` of a finding that reports such a loss


class Capability(NamedTuple):
    """An operator with a dtype and transforms, which a backend supports or lacks as a whole."""

    op: str
    dtype: str
    transforms: tuple[str, ...]


class PassedCall(NamedTuple):
    """A call of one operator that has passed."""

    backend: str
    device: str
    case: Case
    passed: str  # when it last did: ISO time in UTC

    @property
    def id(self) -> str:
        op, dtype, transforms = capability_of(self.case)
        return " ".join((self.backend, self.device, op, dtype, *transforms))


def capability_of(case: Case) -> Capability:
    """Returns the capability that the case's first step needs."""
    transforms = tuple(transform.name for transform in case.transforms)
    return Capability(case.steps[0].op, case.input.dtype, transforms)


def is_lost_support(finding: Finding) -> bool:
    return finding.error.startswith(LOST)
