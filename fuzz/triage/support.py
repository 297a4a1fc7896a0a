"""Chooses which calls that passed in earlier runs to replay, to notice a loss of support."""

from collections.abc import Iterable

from poolfuzz.cases.model.case import Case
from poolfuzz.findings.run import Run
from poolfuzz.findings.storage.store import Store, now
from poolfuzz.findings.support import Capability, PassedCall, capability_of


class SupportRecord:
    """One backend's stored passed calls, each of which is rechecked at most once in a run."""

    def __init__(self, store: Store, run: Run, backend: str) -> None:
        self._store, self._device, self._backend = store, run.device, backend
        stored = store.passed_calls((backend, run.device))
        # The calls that this run has neither seen pass nor chosen to recheck.
        self._unconfirmed = {capability_of(call.case): call for call in stored}
        self._covered_ops: set[str] = set()  # those that have passed, or had a stand-in
        self.last_passed: dict[str, str] = {}  # by the id of a rechecked call: an ISO time

    def add(self, case: Case) -> None:
        """Stores a call that has passed in this run."""
        self._unconfirmed.pop(capability_of(case), None)
        self._covered_ops.add(capability_of(case).op)
        self._store.put_passed_call(PassedCall(self._backend, self._device, case, now()))

    def to_recheck(self, lacking: Iterable[Capability]) -> dict[str, Case]:
        """Returns the passed calls to replay, by id, given what a lane has found unsupported."""
        calls = []
        for capability in lacking:
            chosen = capability if capability in self._unconfirmed else self._stand_in(capability)
            if chosen:
                calls.append(self._unconfirmed.pop(chosen))
        self.last_passed |= {call.id: call.passed for call in calls}
        return {call.id: call.case for call in calls}

    def _stand_in(self, lacking: Capability) -> Capability | None:
        """Returns the plainest stored capability of the same operator, once for each operator.

        Until an operator has passed in this run, it may have been lost as a whole.
        """
        if lacking.op in self._covered_ops:
            return None
        self._covered_ops.add(lacking.op)
        stored = (each for each in self._unconfirmed if each.op == lacking.op)
        return min(stored, key=lambda it: (it.transforms, it.dtype != "float32"), default=None)
