"""Counts the lines of a backend's pooling code that its workers have run."""

from poolfuzz.findings.lines import Lines
from poolfuzz.findings.run import Tally
from poolfuzz.fuzz.runtime.runner import Runner


class LineCounter:
    def __init__(self, runner: Runner) -> None:
        self._messages = runner.usage.reached

    def count(self, tally: Tally) -> None:
        """Moves the workers' messages into the tally. They are cumulative, so it may run seldom."""
        while self._messages:
            tally.add_lines(Lines(**self._messages.popleft()))
