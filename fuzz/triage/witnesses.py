"""A campaign's account of the calls that have passed before, and of those that it now doubts."""

from collections.abc import Iterable

from poolfuzz.cases.model import Case
from poolfuzz.findings.run import Run
from poolfuzz.findings.store import Store, now
from poolfuzz.findings.support import Kind, Witness, kind_of


class Witnesses:
    """Of one backend. Each is doubted once in a run at most."""

    def __init__(self, store: Store, run: Run, backend: str) -> None:
        self._store, self._run, self._backend = store, run, backend
        self._unheard = {kind_of(w.case): w for w in store.witnesses((backend, run.device))}
        self._doubted: dict[str, Witness] = {}
        self._heard: set[str] = set()  # the operators that have passed, or had a stand-in

    def add(self, cases: Iterable[Case]) -> None:
        for case in cases:
            self._unheard.pop(kind_of(case), None)
            self._heard.add(kind_of(case).op)
            self._store.put_witness(Witness(self._backend, self._run.device, case, now()))

    def doubt(self, lacking: Iterable[Kind]) -> dict[str, Case]:
        """The cases to replay, by id."""
        kinds = (each if each in self._unheard else self._stand_in(each.op) for each in lacking)
        doubted = {w.id: w for w in (self._unheard.pop(kind) for kind in kinds if kind)}
        self._doubted |= doubted
        return {key: witness.case for key, witness in doubted.items()}

    def _stand_in(self, op: str) -> Kind | None:
        """While an operator has not passed in this run, any witness of it may show a loss."""
        if op in self._heard:
            return None
        self._heard.add(op)
        own = (kind for kind in self._unheard if kind.op == op)
        return min(own, key=lambda kind: (kind.transforms, kind.dtype != "float32"), default=None)

    def last_passed(self, key: str) -> str:
        return self._doubted[key].passed
