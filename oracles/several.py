"""The expectations for all inputs of one program, and their judging."""

from collections.abc import Sequence

from poolfuzz.cases.model.dtypes import Array
from poolfuzz.cases.model.errors import Undefined
from poolfuzz.oracles.checks import Mismatch, Observation, judge
from poolfuzz.oracles.expectation import Expectation, Oracle

Inputs = Sequence[Sequence[Array | None]]  # for each input, the values of each of its tensors


class Expectations:
    """While `searching`, inputs that no real program makes are left out, instead of refused."""

    def __init__(self, oracle: Oracle, inputs: Inputs, *, searching: bool) -> None:
        self.oracle = oracle
        self.given: list[Sequence[Array | None]] = []
        self._each: list[Expectation] = []
        self.has_bad_indices = self.is_risky = False
        for values in inputs:
            try:
                expected = oracle.expect(values)
            except Undefined:
                if not searching:
                    raise
                continue
            self.has_bad_indices |= bool(expected.invalid and not oracle.plan.trace.invalid)
            if expected.searchable or not searching:
                self.given.append(values)
                self._each.append(expected)
                self.is_risky |= not expected.searchable

    @property
    def storages(self) -> list[list[Array]]:
        return [expected.all_storages for expected in self._each]

    @property
    def outputs(self) -> int:
        """How many tensors a run returns."""
        return self._each[0].outputs

    def judge(self, observations: Sequence[Observation], device: str) -> list[Mismatch | None]:
        pairs = zip(self._each, observations)
        return [judge(self.oracle, expected, observed, device) for expected, observed in pairs]
