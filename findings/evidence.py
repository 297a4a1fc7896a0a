"""What experiments have shown of a failure. fuzz/triage/match.py tells causes apart by it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Evidence:
    operator: str  # at fault: the one call that fails alone, or else the program's main one
    # The code that this call reaches, such as "avg_pool gradient". It is None for a finding of an
    # older release, on which no experiment was made.
    kernel: str | None = None
    repair: str | None = None  # the narrowest with which the case passes; see cases/repairs/
