"""Counts the lines of a backend's pooling code that its workers have run."""

from poolfuzz.findings.lines import Lines
from poolfuzz.findings.run import Tally
from poolfuzz.fuzz.runtime.runner import Runner


class LineCounter:
    def __init__(self, runner: Runner) -> None:
        self._said = runner.usage.reached

    def count(self, tally: Tally) -> None:
        """Each message holds all that came before it, so this may be called seldom."""
        while self._said:
            tally.add_lines(Lines(**self._said.popleft()))
