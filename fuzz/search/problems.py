"""The reasons why a finished run says too little about a backend. Each makes it incomplete."""

from collections.abc import Iterator

from poolfuzz.findings.run import Tally
from poolfuzz.reports.reach import barely_tested

# A stray failure that a fresh worker does not show is the machine's noise. More are a fault.
MOST_UNEXPLAINED = 0.01  # of the programs
FEWEST_UNEXPLAINED_ERRORS = 3  # so that one in a short run is no problem
FEWEST_PROGRAMS = 10
SLOWEST_EAGER_SECONDS, SLOWEST_COMPILED_SECONDS = 0.5, 30.0  # for a program, on average


def of_search(tally: Tally, *, compiles: bool, may_be_slow: bool) -> Iterator[str]:
    """Yields a reason if nothing was compared, or too little since the backend is so slow.

    The second is waived if it `may_be_slow`.
    """
    if not tally.valid_programs:
        why = "every valid program was unsupported" if tally.unsupported else "no program was run"
        yield f"nothing was compared: {tally.reason or why}"
    elif not may_be_slow and _is_too_slow(tally, compiles):
        speed = f"a program took {tally.seconds / tally.programs:.3g} s"
        yield f"barely tested: {barely_tested(tally)}; {speed}"


def _is_too_slow(tally: Tally, compiles: bool) -> bool:
    """Whether it was barely tested for its own slowness, and not since little was asked."""
    slowest = SLOWEST_COMPILED_SECONDS if compiles else SLOWEST_EAGER_SECONDS
    is_slow = tally.seconds > slowest * max(tally.programs, FEWEST_PROGRAMS)
    return is_slow and bool(barely_tested(tally))


def of_harness(tally: Tally) -> Iterator[str]:
    """Yields a reason for a fault in poolfuzz, and for too many failures that did not recur.

    A single fault of ours counts, since the case that it dropped may have been a failure.
    """
    if tally.harness_errors:
        yield f"a fault in poolfuzz itself:\n{tally.harness_error}"
    most, last = tally.programs * MOST_UNEXPLAINED, tally.last_unexplained.strip()
    losses, errors = tally.unexplained_losses, tally.unexplained_errors
    if losses > most:
        yield f"{losses} workers were lost, and no single case does it; the last at {last}"
    elif errors > most and errors >= FEWEST_UNEXPLAINED_ERRORS:
        yield f"{errors} calls failed, and no single case does it; the last at {last}"
