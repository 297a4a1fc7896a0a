"""The reasons why a finished run says too little about a backend, and what it has left out."""

from collections.abc import Iterator

from poolfuzz.backends.backend import Backend
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.table import OPERATORS
from poolfuzz.findings.run import Tally
from poolfuzz.reports.reach import barely_tested
from poolfuzz.reports.wording import counted

# A stray failure that a fresh worker does not show is the machine's noise. More are a fault.
MOST_UNEXPLAINED = 0.01  # of the programs
FEWEST_UNEXPLAINED_ERRORS = 3  # so that one in a short run is no problem
FEWEST_PROGRAMS = 10
NOTABLE_SHARE = 0.05  # of the calls; a few very large ones are left out even on a quick backend
SLOWEST_EAGER_SECONDS, SLOWEST_COMPILED_SECONDS = 0.5, 30.0  # for a program, on average


def cut_short(case: Case | None, what: str = "a call") -> str:
    """Returns the reason for work that the end of the run's time has left undone."""
    if case:
        what = f"{', '.join(step.op for step in case.steps)} on {list(case.input.shape)}"
    return f"the time was up before {what} had finished; allow more with --minimize-time"


def of_search(tally: Tally, *, compiles: bool, may_be_slow: bool) -> Iterator[str]:
    """Yields a reason if no valid program was compared, or too few since the backend is so slow.

    The second is waived if it `may_be_slow`.
    """
    if not tally.valid_programs:
        why = "every valid program was unsupported" if tally.unsupported else "no program was run"
        if tally.programs and not tally.unsupported:
            why = "no valid program was drawn"
        what = "only mutations or invalid calls were" if tally.comparisons else "nothing was"
        yield f"{what} compared: {tally.reason or why}"
    elif not may_be_slow and _is_too_slow(tally, compiles):
        speed = f"a program took {tally.seconds / tally.programs:.3g} s"
        yield f"barely tested: {barely_tested(tally)}; {speed}"


def _is_too_slow(tally: Tally, compiles: bool) -> bool:
    """Whether it was barely tested for its own slowness, and not since little was asked."""
    slowest = SLOWEST_COMPILED_SECONDS if compiles else SLOWEST_EAGER_SECONDS
    is_slow = tally.seconds > slowest * max(tally.programs, FEWEST_PROGRAMS)
    return is_slow and bool(barely_tested(tally))


def left_out(backend: Backend, tally: Tally) -> Iterator[str]:
    """Yields a notice for what a user's function was not tested on, and for sizes on any backend.

    These leave the run complete: the function has said what it takes, and no size was asked for.
    """
    if backend.own_function and tally.programs:
        yield f"not drawn: {'; '.join(backend.own_function.left_out)}."
        has_gradient = any(not OPERATORS[op].is_backward for op in backend.ops)
        if has_gradient and "derivative" not in tally.features:
            yield "no gradient was compared."
        if tally.unsupported:
            yield f"unsupported: {tally.unsupported:,} of {counted(tally.programs, 'program')}."
    calls = sum(sum(counts.values()) for counts in tally.ops.values())
    if tally.too_large > NOTABLE_SHARE * calls:
        largest = tally.ranges.get("elements", [0, 0])[1]
        yield (
            f"too large for its speed and the time: {counted(tally.too_large, 'program')};"
            f" the largest input had {counted(largest, 'element')}."
        )


def of_harness(tally: Tally) -> Iterator[str]:
    """Yields a reason for a fault in poolfuzz, and for too many failures that did not recur.

    A single fault of ours counts, since the case that it dropped may have been a failure.
    """
    if tally.harness_errors:
        yield f"a fault in poolfuzz itself:\n{tally.harness_error}"
    most, last = tally.programs * MOST_UNEXPLAINED, tally.last_unexplained.strip()
    losses, errors = tally.unexplained_losses, tally.unexplained_errors
    if losses > most:
        lost = "1 worker was lost" if losses == 1 else f"{losses:,} workers were lost"
        yield f"{lost}, and no single case does it; the last at {last}"
    elif errors > most and errors >= FEWEST_UNEXPLAINED_ERRORS:
        yield f"{errors} calls failed, and no single case does it; the last at {last}"
