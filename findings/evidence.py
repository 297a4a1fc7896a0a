"""What experiments have shown of a failure. fuzz/triage/match.py tells causes apart by it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Evidence:
    """Where a fault lies, and what cures it. Findings that agree in these may share a cause."""

    operator: str  # at fault: the one call that fails alone, or else the program's main one
    # The code that this call reaches, such as "avg_pool, derivative". It is None until the
    # experiments have been run, as for a finding from a store of an older format.
    kernel: str | None = None
    repair: str | None = None  # the narrowest with which the case passes; see cases/repairs/
