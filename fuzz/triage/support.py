"""A campaign's account of the calls that have passed before, and of those that it now doubts."""

from collections.abc import Iterable

from poolfuzz.cases.model.case import Case
from poolfuzz.findings.run import Run
from poolfuzz.findings.storage.store import Store, now
from poolfuzz.findings.support import Capability, PassedCall, capability_of


class SupportRecord:
    """Of one backend. Each is rechecks once in a run at most."""

    def __init__(self, store: Store, run: Run, backend: str) -> None:
        self._store, self._run, self._backend = store, run, backend
        self._unheard = {
            capability_of(w.case): w for w in store.passed_calls((backend, run.device))
        }
        self._rechecks: dict[str, PassedCall] = {}
        self._heard: set[str] = set()  # the operators that have passed, or had a stand-in

    def add(self, cases: Iterable[Case]) -> None:
        for case in cases:
            self._unheard.pop(capability_of(case), None)
            self._heard.add(capability_of(case).op)
            self._store.put_passed_call(PassedCall(self._backend, self._run.device, case, now()))

    def to_recheck(self, lacking: Iterable[Capability]) -> dict[str, Case]:
        """The cases to replay, by id."""
        kinds = (each if each in self._unheard else self._stand_in(each.op) for each in lacking)
        rechecks = {w.id: w for w in (self._unheard.pop(kind) for kind in kinds if kind)}
        self._rechecks |= rechecks
        return {key: witness.case for key, witness in rechecks.items()}

    def _stand_in(self, op: str) -> Capability | None:
        """While an operator has not passed in this run, any witness of it may show a loss."""
        if op in self._heard:
            return None
        self._heard.add(op)
        own = (kind for kind in self._unheard if kind.op == op)
        return min(own, key=lambda kind: (kind.transforms, kind.dtype != "float32"), default=None)

    def last_passed(self, key: str) -> str:
        return self._rechecks[key].passed
