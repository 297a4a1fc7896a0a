"""`poolfuzz minimize` and `poolfuzz repro`"""

import json
import time
from dataclasses import replace
from typing import Annotated, Any

import typer

from poolfuzz.cases import BadInput, Undefined
from poolfuzz.fuzz.cli.options import (
    DEFAULT_STORE,
    CaseDevice,
    Json,
    Preload,
    Python,
    StoreDir,
    Timeout,
    case_or_finding,
    duration,
    emit,
    say,
    show,
    target,
    trial_of,
)

CaseArgument = Annotated[
    str, typer.Argument(metavar="CASE", help="A file, or the id of a cause or a finding.")
]
OneBackend = Annotated[str | None, typer.Option(metavar="NAME", help="Default: the finding's.")]


def minimize(
    argument: CaseArgument,
    backend: OneBackend = None,
    minimize_time: Annotated[str, typer.Option(metavar="T", help="Stop after this long.")] = "10m",
    keep: Annotated[bool, typer.Option("--keep", help="Add the finding to the store.")] = False,
    store: StoreDir = DEFAULT_STORE,
    python: Python = None,
    device: CaseDevice = None,
    preload: Preload = None,
    timeout: Timeout = "60s",
    as_json: Json = False,
) -> None:
    """Print the smallest case that fails in the same way, and what is essential in it."""
    from poolfuzz.backends import registry
    from poolfuzz.findings.review.known import Known
    from poolfuzz.fuzz.check.causes import Explainer
    from poolfuzz.fuzz.cli.describe import describe
    from poolfuzz.fuzz.reduce.fault import Fault
    from poolfuzz.fuzz.runtime.runner import Runner
    from poolfuzz.fuzz.runtime.sighting import what_is_missing, where_seen
    from poolfuzz.fuzz.triage.failure import minimal_finding

    given = case_or_finding(argument, store)
    case, stored = given.case, given.sighting
    if not (name := backend or (stored and stored.backend)):
        raise BadInput("--backend is needed for a case file")
    device = device or (stored.device if stored else "cpu")
    seconds = duration(minimize_time, "--minimize-time")
    asked = target(python, device, preload, timeout).on(*registry.chosen([name]))
    seen = stored if stored and stored.backend == name else None
    with Runner(where_seen(seen, asked) if seen else asked) as runner:
        first = runner.replay(wanted := trial_of(case, stored), varied=not stored)
        if first.status == "pass" and case.input.layout.size < 2**16:
            first = runner.replay(replace(wanted, repeats=50))  # it may fail only now and then
        fault = Fault(runner, first, wanted.earlier) if first.case else None
        if fault is None or (trial := fault.confirm()) is None:
            if seen and (gap := what_is_missing(seen, asked, runner.worker.versions)):
                raise registry.Unavailable(f"{argument} does not fail here on {name}, but {gap}")
            raise BadInput(f"{argument}: there is nothing to minimize on {name} ({first})")
        deadline = time.monotonic() + seconds
        if any(time.monotonic() > deadline for _ in fault.minimize(trial)):
            say("Out of time: the case may shrink further, and need less than is listed.")
            fault.conclude(trial)
        if fault.minimal is None:
            raise registry.Unavailable("the failure stopped recurring; it may need an earlier case")
        finding = minimal_finding(runner, fault.minimal)
        with Explainer.opened(runner, store if keep else None, Known()) as explainer:
            explained = explainer.explain_minimal(fault.minimal.verdict, finding)
    assert explained, "a minimized failure always gets a cause"
    cause, kept = explained
    if kept.id == finding.id:  # its case may differ from that of the stored finding with its id
        finding = replace(finding, evidence=kept.evidence, history=kept.history)
    cause = replace(cause, findings=(finding,))
    if as_json:
        emit(*cause.findings_json())
    else:
        essential = ", ".join(finding.essential) or "the operator"
        say(f"{describe(finding, cause)}\n  cause: {cause.id}\n  essential: {essential}")
        show(json.dumps(finding.case.to_json()))


def repro(
    argument: CaseArgument,
    backend: OneBackend = None,
    pytest: Annotated[bool, typer.Option("--pytest", help="As a test.")] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="As a bug report.")] = False,
    store: StoreDir = DEFAULT_STORE,
    python: Python = None,
    device: CaseDevice = None,
    preload: Preload = None,
    timeout: Timeout = "60s",
) -> None:
    """Print a standalone script that fails while the fault is there."""
    from poolfuzz.backends import registry
    from poolfuzz.cases.plans.plan import Plan
    from poolfuzz.cases.plans.transforms import variants
    from poolfuzz.findings.review.known import Known
    from poolfuzz.fuzz.check.causes import Explainer
    from poolfuzz.fuzz.runtime.places import shown
    from poolfuzz.fuzz.runtime.runner import Runner
    from poolfuzz.fuzz.runtime.verdict import Verdict
    from poolfuzz.fuzz.triage.failure import finding_from
    from poolfuzz.fuzz.triage.repro import reproducer, reproducer_of, setting
    from poolfuzz.reports.bug import bug_report

    given = case_or_finding(argument, store)
    case, finding, cause = given.case, given.finding, given.cause
    if given.sighting and backend == given.sighting.backend:
        finding = given.sighting  # a cause's script for the backend on which it was seen
    device = device or (finding.device if finding else "cpu")
    if finding is None or backend not in (None, finding.backend):
        # The case is run, to learn which of its variants fails and by which check.
        is_file, finding, cause = finding is None, None, None
        chosen = registry.backend(*registry.chosen([backend or registry.DEFAULT]))
        how, where = target(python, device, preload, timeout), ""
        chosen = chosen.on(how.device)
        try:
            with Runner(how.on(chosen.name)) as runner:
                verdict = runner.replay(case, varied=is_file)
                where = setting(shown(runner.worker.python), runner.worker.versions)
                if verdict.case:
                    finding = replace(finding_from(runner, verdict), minimized=False)
                if verdict.case and markdown:
                    with Explainer.opened(runner, None, Known()) as explainer:
                        cause, _ = explainer.explain(verdict) or (None, None)
        except registry.Unavailable as error:
            if markdown:  # it is not known whether there is a fault to report
                raise
            verdict = Verdict("unavailable", reason=str(error))
        if finding is None:
            if markdown:
                raise BadInput(
                    f"{argument}: there is no fault to report on {chosen.name} ({verdict})"
                )
            try:
                case = variants(chosen.adapt(case))[0]
                if reason := chosen.cannot_run(Plan(case)):
                    raise Undefined(reason)
                heading = f"{chosen.name}: checks {case.steps[-1].op}"
                options: dict[str, Any] = {
                    "setting": where,
                    "device": how.device,
                    "as_test": pytest,
                }
                show(reproducer(chosen, case, check=None, heading=heading, **options))
            except Undefined as error:
                raise BadInput(f"{argument}: no script can check this case: {error}") from None
            outcome = "does not fail" if verdict.status == "pass" else "was not tested"
            return say(f"The case {outcome} here on {chosen.name} ({verdict}).")
    if markdown and cause:  # a report goes to the owner
        finding = cause.at_root(finding)
    script = reproducer_of(finding, as_test=pytest)
    show(bug_report(finding, script, cause) if markdown else script.rstrip())
