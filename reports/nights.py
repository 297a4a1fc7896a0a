"""Groups runs into nights, and finds each backend's last run.

A night is a series of runs that belong together, such as the shards of one nightly job.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from poolfuzz.findings.run import Run, Tally
from poolfuzz.reports.status import place, trouble

LONGEST_PAUSE = timedelta(hours=18)  # between two runs of one night
ABSENT = "it ran the night before, and not last night"


def _is_much_later(before: Run, run: Run) -> bool:
    try:
        pause = datetime.fromisoformat(run.started) - datetime.fromisoformat(before.started)
    except (ValueError, TypeError):
        return False
    return pause > LONGEST_PAUSE


def nights(runs: Sequence[Run]) -> list[list[Run]]:
    """Splits `runs`, which are oldest first, into nights.

    A night ends at a long pause, or when a backend runs again on the same device. With a letter for
    the backend and a digit for the seed, a1 b1 c2 a2 becomes [a1 b1] and [c2 a2].
    """
    grouped = [[runs[0]]] if runs else []
    for before, run in pairwise(runs):
        night = grouped[-1]
        on_device = [earlier for earlier in night if earlier.device == run.device]
        repeated = [earlier for earlier in on_device if earlier.backends.keys() & run.backends]
        if _is_much_later(before, run):
            grouped.append([run])
        elif repeated:
            # Shards share a seed. So the runs just before this one that have its seed are shards
            # of the new night, with backends that the old night did not have.
            cut = len(night)
            while repeated[-1].seed != run.seed and night[cut - 1].seed == run.seed:
                cut -= 1
            grouped[-1:] = [night[:cut], [*night[cut:], run]]
        else:
            night.append(run)
    return grouped


class LastRun(NamedTuple):
    """A backend's latest run. `nights_ago` is 0 if that was in the last night."""

    run: Run
    tally: Tally
    nights_ago: int

    @property
    def is_retired(self) -> bool:
        """Whether it has been left out for so long that it is no longer expected."""
        return self.nights_ago > 1

    @property
    def trouble(self) -> str:
        """Why the last night did not fully test this backend, or an empty text if it did."""
        has_run = self.tally.status != "unavailable" and not self.tally.is_excused
        if self.nights_ago == 1 and has_run:
            return ABSENT
        return "" if self.nights_ago else trouble(self.run, self.tally)


def last_runs_of(runs: Sequence[Run]) -> dict[str, LastRun]:
    """Returns each backend's latest run, by the name that `place` gives the backend."""
    all_nights = nights(runs)
    latest = {
        place(backend, run.device): LastRun(run, tally, len(all_nights) - number)
        for number, night in enumerate(all_nights, 1)
        for run in night
        for backend, tally in run.backends.items()
    }
    # A run that died before it had a backend must still show, until another run follows it.
    for run in {run.device: run for run in runs}.values():
        if not run.backends:
            latest[place("", run.device)] = LastRun(run, Tally(status="unavailable"), 0)
    return latest
