"""Counts a backend's lines after each program. It proposes none."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from random import Random

from poolfuzz.cases.model import Case
from poolfuzz.cases.plan import Plan
from poolfuzz.findings.run import Tally
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.search.line_counter import LineCounter
from poolfuzz.strategies.programs import Space


class Feedback:
    def __init__(self, runner: Runner, space: Space) -> None:
        self._lines = LineCounter(runner)

    def propose(self, chance: Random) -> Case | None:
        return None

    @contextmanager
    def watching(self, plans: Sequence[Plan], tally: Tally) -> Iterator[None]:
        yield
        self._lines.count(tally)
