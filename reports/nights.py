"""Tells nights apart, and says which backends the last one did not test. A shard is a run."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from poolfuzz.findings.run import Run, Tally
from poolfuzz.reports.status import place, trouble

LONGEST_PAUSE = timedelta(hours=18)  # between two runs of one night
ABSENT = "it ran the night before, and not last night"

Place = tuple[str, str]  # a backend and a device


def places_of(runs: Iterable[Run]) -> set[Place]:
    return {(backend, run.device) for run in runs for backend in run.backends}


def _is_much_later(before: Run, run: Run) -> bool:
    try:
        pause = datetime.fromisoformat(run.started) - datetime.fromisoformat(before.started)
    except (ValueError, TypeError):
        return False
    return pause > LONGEST_PAUSE


def nights(runs: Sequence[Run]) -> list[list[Run]]:
    """`runs` are oldest first. A night ends at a long pause, or when a backend runs again."""
    found = [list(runs[:1])] if runs else []
    for before, run in pairwise(runs):
        night = found[-1]
        if _is_much_later(before, run):
            found.append([run])
        elif repeated := [each for each in night if places_of([each]) & places_of([run])]:
            # Shards share a seed, so a backend that is new tonight may have gone first.
            cut = len(night)
            while night[cut - 1] is not repeated[-1] and night[cut - 1].seed == run.seed:
                cut -= 1
            cut = len(night) if repeated[-1].seed == run.seed else cut
            found[-1:] = [night[:cut], [*night[cut:], run]]
        else:
            night.append(run)
    return found


class Account(NamedTuple):
    """A backend's latest run."""

    run: Run
    tally: Tally
    nights_ago: int

    @property
    def is_retired(self) -> bool:
        """Whether it has been left out for so long that it is no longer expected."""
        return self.nights_ago > 1

    @property
    def trouble(self) -> str:
        has_run = self.tally.status != "unavailable" and not self.tally.is_excused
        if self.nights_ago == 1 and has_run:
            return ABSENT
        return "" if self.nights_ago else trouble(self.run, self.tally)


def accounts(runs: Sequence[Run]) -> dict[str, Account]:
    """By the backend's name in a report."""
    every = nights(runs)
    found = {
        place(backend, run.device): Account(run, tally, len(every) - number)
        for number, night in enumerate(every, 1)
        for run in night
        for backend, tally in run.backends.items()
    }
    # A run that died before it had a backend must still show, until another run follows it.
    for run in {run.device: run for run in runs}.values():
        if not run.backends:
            found[place("", run.device)] = Account(run, Tally(status="unavailable"), 0)
    return found
