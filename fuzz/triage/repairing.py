"""The experiment with repairs: the narrowest one with which a failing case passes."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace

from poolfuzz.backends.backend import Backend
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.errors import Undefined
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.repairs import Repair, repairs_for
from poolfuzz.cases.table import OPERATORS
from poolfuzz.findings import identity
from poolfuzz.findings.evidence import Evidence
from poolfuzz.findings.finding import Finding
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.verdict import PASS, Trial
from poolfuzz.fuzz.triage.failure import Work


def gather_evidence(
    runner: Runner, seen: Finding, only: Collection[str | None] | None = None
) -> Work[Evidence]:
    """Returns the failure's operator and kernel, and the first repair with which its case passes.

    Repairs are tried from the narrowest. Broad ones are tried only on a minimized case, where they
    give a workaround. If `only` is given, repairs that it does not name are skipped.
    """
    kernel = identity.kernel(seen.case, seen.features, by_rank=not runner.backend.compiles)
    # Each repair that a hang survives costs a timeout, which only its smallest case is worth.
    is_too_costly = seen.check == "hang" and not seen.minimized
    if seen.check == "layout" or is_too_costly or seen.earlier or not seen.reproduced:
        return Evidence(seen.op, kernel)
    timeout = runner.short_timeout(3) if seen.check == "hang" else None
    for position, repair in _options(runner.backend, seen.case):
        if (only is None or repair.name in only) and (repair.is_narrow or seen.minimized):
            case = _with_repair(seen.case, [position], repair.name)
            trial = Trial(case, repeats=seen.repeats, timeout=timeout, searching=not seen.minimized)
            verdicts = []
            with suppress(Undefined):
                verdicts = runner.attempt(trial)
            yield
            if verdicts and all(verdict == PASS for verdict in verdicts):
                return Evidence(seen.op, kernel, repair.name)
    return Evidence(seen.op, kernel)


def repaired_program(backend: Backend, case: Case, finding: Finding) -> Case | None:
    """Returns the case with the finding's repair on each step that may have its fault.

    Those are the steps of the finding's operator families, or else all that the repair applies to.
    Returns None if no such step is left unrepaired.
    """
    name = finding.evidence.repair
    positions = [at for at, repair in _options(backend, case) if repair.name == name]
    families = {OPERATORS[op].family for op in finding.ops}
    in_family = [at for at in positions if OPERATORS[case.steps[at].op].family in families]
    unrepaired = [at for at in in_family or positions if not case.steps[at].repair]
    return _with_repair(case, unrepaired, name) if unrepaired else None


def without_repairs(case: Case) -> Case:
    return _with_repair(case, range(len(case.steps)), None)


def _options(backend: Backend, case: Case) -> list[tuple[int, Repair]]:
    """Returns each repair that applies to the case, with the position of its step.

    Repairs are PyTorch source, so a backend that writes its own source has none.
    """
    return repairs_for(Plan(case)) if backend.hooks.write_steps is None else []


def _with_repair(case: Case, positions: Iterable[int], name: str | None) -> Case:
    for position in positions:
        case = case.with_step(position, replace(case.steps[position], repair=name))
    return case
