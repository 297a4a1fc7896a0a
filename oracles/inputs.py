"""Pairs the inputs of one program with their expectations, and judges a run of all of them.

A program is compiled once and run on many inputs. This module decides which of the inputs are sent
to the worker. The reference computes each of them alone.
"""

from collections.abc import Sequence

from poolfuzz.cases.model.dtypes import Array
from poolfuzz.cases.model.errors import Undefined
from poolfuzz.cases.plans.restrictions import admitted_values
from poolfuzz.oracles.checks import Mismatch, Observation, judge
from poolfuzz.oracles.expectation import Expectation, Oracle

Inputs = Sequence[Sequence[Array | None]]  # for each input, the values of each of its tensors


class Expectations:
    """The inputs to run a program on, and what each must give.

    While `searching`, an input is left out if PyTorch promises nothing for it, or if it is not
    `searchable`, and given indices are first brought into range. Otherwise every input is kept as
    it is, and an undefined one raises Undefined.
    """

    def __init__(self, oracle: Oracle, inputs: Inputs, *, searching: bool) -> None:
        self.oracle = oracle
        self.given: list[Sequence[Array | None]] = []  # the inputs that are kept
        self._expectations: list[Expectation] = []
        self.has_bad_indices = False  # some input, kept or not, is invalid by its values alone
        self.may_corrupt_worker = False  # some kept input is not searchable
        for given in inputs:
            values = admitted_values(oracle.plan, given) if searching else given
            try:
                expected = oracle.expect(values)
            except Undefined:
                if not searching:
                    raise
                continue
            self.has_bad_indices |= bool(expected.invalid and not oracle.plan.trace.invalid)
            if expected.searchable or not searching:
                self.given.append(values)
                self._expectations.append(expected)
                self.may_corrupt_worker |= not expected.searchable

    @property
    def storages(self) -> list[list[Array]]:
        """For each kept input, the storages to send to the worker."""
        return [expected.all_storages for expected in self._expectations]

    @property
    def outputs(self) -> int:
        """How many tensors a run returns."""
        return self._expectations[0].outputs

    def judge(self, observations: Sequence[Observation], device: str) -> list[Mismatch | None]:
        """Takes an observation of each kept input, and returns its mismatch or None."""
        pairs = zip(self._expectations, observations)
        return [judge(self.oracle, expected, observed, device) for expected, observed in pairs]
