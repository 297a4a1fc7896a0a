"""Writes a finding's reproducer, with assertions that are worked out from the reference."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from poolfuzz.backends import registry
from poolfuzz.backends.backend import Backend
from poolfuzz.backends.kernels.description import backend_for
from poolfuzz.backends.kernels.kernel import Kernel
from poolfuzz.backends.source.program import program
from poolfuzz.backends.source.reproducer import Claim, script
from poolfuzz.backends.source.torch_source import has_several_results
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.dtypes import DTYPES, Array
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.findings import text
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.identity import ERRORS
from poolfuzz.findings.privacy import path_to_run, without_paths
from poolfuzz.fuzz.runtime.target import source_folders
from poolfuzz.fuzz.runtime.verdict import FATAL
from poolfuzz.oracles.expectation import Expectation, Oracle
from poolfuzz.oracles.tolerance import Value

MOST_OPTIONS = 256  # candidates to test for an index that has several legal values
MOST_SHOWN = 8  # wrong elements for a script to focus on


def _options(value: Value, pool: range) -> dict[int, list[int]]:
    """Returns the legal values from `pool`, by position, of the first few indices with a tie."""
    places = np.flatnonzero(np.isinf(value.bound()))[:4]
    if value.legal is None or len(pool) > MOST_OPTIONS:
        return {}
    accepted = [value.accepts(np.full(value.data.shape, each)).reshape(-1) for each in pool]
    legal_at = {int(at): [each for each, ok in zip(pool, accepted) if ok[at]] for at in places}
    return {at: legal for at, legal in legal_at.items() if 0 < len(legal) < len(pool)}


def _refuted(excerpt: Mapping[str, Any], position: int, covered: set[int]) -> dict[int, float]:
    """Returns the wrong values seen in output `position`, unless another assertion covers one.

    `covered` are the elements on which the reference makes a claim.
    """
    if excerpt.get("output") != position:
        return {}
    seen = enumerate(zip(excerpt["observed"], excerpt["wrong"]), int(excerpt["start"]))
    wrong = {at: float(value) for at, (value, is_wrong) in seen if is_wrong}
    return wrong if covered.isdisjoint(wrong) else {}


def _focus(excerpt: Mapping[str, Any], position: int, check: str | None) -> list[int] | None:
    """Returns enough elements of output `position` to show the failure, or None if unknown."""
    if not excerpt:
        return [] if check in (*ERRORS, *FATAL) else None
    wrong = [at for at, is_wrong in enumerate(excerpt["wrong"], int(excerpt["start"])) if is_wrong]
    return wrong[:MOST_SHOWN] if excerpt.get("output") == position else []


def _seen_error(excerpt: Mapping[str, Any], position: int) -> float:
    """Returns the largest error of a wrong element of output `position`, or 0 if none is known."""
    if excerpt.get("output") != position:
        return 0.0
    rows = zip(excerpt["expected"], excerpt["observed"], excerpt["wrong"])
    errors = [abs(float(wanted) - float(got)) for wanted, got, is_wrong in rows if is_wrong]
    return float(np.nan_to_num(errors, nan=np.inf).max(initial=0))


def _claims(
    oracle: Oracle, expected: Expectation, check: str | None, excerpt: Mapping[str, Any]
) -> list[Claim]:
    """Returns what the script asserts of the results of all calls, for a failure of `check`."""
    case = oracle.plan.case
    claims, start = [], 0
    for call_oracle, call in zip((oracle, *oracle.earlier), (expected, *expected.earlier)):
        claims += _claims_on_call(call_oracle, call, start, check, excerpt)
        start += call.outputs
    if start == 1 and (case.transforms or not has_several_results(case.steps[-1])):
        claims = [replace(claim, position=None) for claim in claims]
    if check == "layout":
        return [claim for claim in claims if claim.layout]
    if check == "rejects-valid":  # a lazy backend may raise only when an input is read again
        return claims
    # A write that went wrong shows in the input that it went to, and may show nowhere else.
    return [claim for claim in claims if claim.whole != (check == "aliasing")]


def _claims_on_call(
    oracle: Oracle, expected: Expectation, start: int, check: str | None, excerpt: Mapping[str, Any]
) -> list[Claim]:
    """Returns a claim on each result of one call, and on each input that it writes to.

    `start` is the position of its first result among those of all calls.
    """
    claims = []
    inputs = expected.storages[0]
    zeros = np.signbit(inputs[inputs == 0])
    for position, (value, dtype) in enumerate(zip(expected.results, oracle.dtypes)):
        is_float, bound = DTYPES[dtype].is_float, value.bound()
        options = {} if is_float else _options(value, range(-1, len(inputs) + 1))
        covered = {*options, *np.flatnonzero(np.isfinite(bound)).tolist()}
        claims.append(
            Claim(
                start + position,
                dtype,
                value.data,
                bound,
                oracle.layouts[position],
                options,
                _refuted(excerpt, start + position, covered),
                oracle.only_copies and is_float and len(zeros) > 0 and bool(zeros.all()),
                focus=_focus(excerpt, start + position, check),
                seen_error=_seen_error(excerpt, start + position),
            )
        )
    for position, (name, base) in enumerate(expected.bases.items(), start + len(claims)):
        dtype, focus = oracle.plan.case.named_inputs[name].dtype, _focus(excerpt, position, check)
        claims.append(Claim(position, dtype, base.data, base.bound(), whole=False, focus=focus))
    return claims


def _sent(backend: Backend, plan: Plan, expected: Expectation) -> list[Array]:
    """Returns the arrays that the program takes as its inputs."""
    return [storage for _, storage in program(backend, plan).paired(expected.all_storages)]


def reproducer(
    backend: Backend,
    case: Case,
    *,
    check: str | None,
    heading: str,
    setting: str = "",
    earlier: Sequence[Case] = (),
    device: str = "cpu",
    repeats: int = 1,
    excerpt: Mapping[str, Any] | None = None,
    diagnostics: str = "",
    preload: str = "",
    source: str = "",
    as_test: bool = False,
    spell: Callable[[str], str] = path_to_run,
) -> str:
    """Returns a script that fails for as long as the backend fails `check` on the pinned `case`.

    The script needs no poolfuzz. `heading` and `setting` introduce it, and `as_test` makes it a
    pytest test. `spell` gives a path as the script is to name it. The other options are the fields
    of a `Finding` with the same names.
    """
    backend = backend.on(device)
    plan = Plan(backend.adapt(case))
    oracle = Oracle(plan)
    expected = oracle.expect()
    watches_inputs = check == "aliasing" and not (excerpt and expected.bases)
    claims_nothing = bool(expected.invalid or (watches_inputs and not expected.bases))
    watches_inputs |= check == "rejects-valid" and plan.trace.writes
    if check in ("rejects-valid", "crash") and (brief := backend.hooks.brief_prelude(diagnostics)):
        backend = replace(backend, prelude=brief, environment=lambda device: {})
        claims_nothing = True
    with np.errstate(all="ignore"):
        return script(
            backend,
            plan,
            _sent(backend, plan, expected),
            [] if claims_nothing else _claims(oracle, expected, check, excerpt or {}),
            device=device,
            heading=heading,
            setting=setting,
            check=check,
            earlier=[(p, _sent(backend, p, Oracle(p).expect())) for p in map(Plan, earlier)],
            invalid=expected.invalid,
            watches_inputs=watches_inputs,
            repeats=repeats,
            preload=spell(preload) if preload else "",
            source_folders=source_folders(spell(source)) if source else (),
            patience=60 if check == "hang" else None,
            as_test=as_test,
        )


def setting(python: str, versions: Mapping[str, str]) -> str:
    """Returns a line on how to run a script, since its environment is seldom the active one."""
    releases = text.versions(dict(versions))
    if python:
        return f"Run with {without_paths(python)} ({releases})"
    return f"Seen with {releases}" if releases else ""


def path_on_this_machine(path: str) -> str:
    """Returns `path_to_run`, or the whole path if that would not lead to the file from here."""
    public = path_to_run(path)
    is_there = os.path.realpath(os.path.expanduser(public)) == os.path.realpath(path)
    return public if is_there or not os.path.exists(path) else path


def kernel_for_script(kernel: Kernel, spell: Callable[[str], str]) -> Backend:
    """Returns the backend of a user's function, with its file named as a script is to."""
    return backend_for(replace(kernel, file=spell(kernel.file) if kernel.file else ""))


def reproducer_of(
    finding: Finding, *, as_test: bool = False, spell: Callable[[str], str] = path_to_run
) -> str:
    """Returns the finding's script. Raises BadInput if its backend is not known here.

    With `as_test` it is a test for pytest. `spell` says how a path of the user's is written in it.
    """
    if finding.function:
        backend = kernel_for_script(Kernel.from_json(finding.function), spell)
    else:
        backend = registry.backend(finding.backend)
    return reproducer(
        backend,
        finding.case,
        check=finding.check,
        heading=f"{finding.backend}: {finding.title}",
        setting=setting(finding.python, finding.versions),
        earlier=finding.earlier,
        device=finding.device,
        repeats=finding.repeats,
        excerpt=finding.excerpt,
        diagnostics=finding.diagnostics,
        preload=finding.preload,
        source=finding.source,
        as_test=as_test,
        spell=spell,
    )
