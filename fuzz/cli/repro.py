"""`poolfuzz repro`: a standalone script or a bug report, from a finding or from a case file."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from poolfuzz.backends import registry
from poolfuzz.cases import BadInput, Undefined
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.transforms import variants
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.fuzz.cli import options
from poolfuzz.fuzz.cli.ids import GivenCase, case_or_finding

if TYPE_CHECKING:
    from poolfuzz.fuzz.runtime.target import Target


def repro(
    argument: options.CaseArgument,
    backend: options.CaseBackend = None,
    kernel: options.Kernels = None,
    pytest: Annotated[bool, typer.Option("--pytest", help="Write the script as a test.")] = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Write a bug report.")] = False,
    store: options.StoreDir = options.DEFAULT_STORE,
    python: options.Python = None,
    device: options.CaseDevice = None,
    preload: options.Preload = None,
    source: options.Source = None,
    timeout: options.Timeout = "60s",
) -> None:
    """Print a standalone script that fails while the fault is there.

    A case file, or an id with --kernel or another backend, is run first to see how it fails.

    \b
    Examples:
      poolfuzz repro d9314f8b8f > repro.py
      poolfuzz repro case.json --backend xla --markdown
    """
    given = case_or_finding(argument, store)
    finding = given.finding
    if given.sighting and backend == given.sighting.backend:
        finding = given.sighting  # a cause's script for the backend on which it was seen
    if backend and kernel:
        raise BadInput("give --backend or --kernel, and not both")
    if finding and not kernel and backend in (None, finding.backend):
        if not finding.function:  # a known-fault file does not say where a kernel is
            options.require_backend(finding)
        _print_finding(finding, given.cause, as_test=pytest, as_report=markdown)
        return
    device = device or (finding.device if finding else "cpu")
    setting = options.target(python, device, preload, timeout, source=source)
    target = options.kernel_target(kernel, setting)
    target = target or setting.on(*registry.chosen([backend or registry.DEFAULT]))
    _run_and_print(given, target, as_test=pytest, as_report=markdown)


def _print_finding(
    finding: Finding, cause: Cause | None, *, as_test: bool, as_report: bool
) -> None:
    from poolfuzz.findings.privacy import path_to_run
    from poolfuzz.fuzz.triage.repro import path_on_this_machine, reproducer_of
    from poolfuzz.reports.bug import bug_report

    if as_report and cause:  # a report goes to the owner of the backend at fault
        finding = cause.at_root(finding)
    spell = path_to_run if as_report else path_on_this_machine  # a report is for others to read
    script = reproducer_of(finding, as_test=as_test, spell=spell)
    options.show(bug_report(finding, script, cause) if as_report else script.rstrip())


def _run_and_print(given: GivenCase, target: "Target", *, as_test: bool, as_report: bool) -> None:
    """Runs the case to learn which variant fails which check, and prints the script for that.

    A case that passes, or cannot be run here, still gets a script. It gets no bug report: that
    raises BadInput, or Unavailable if the backend does not start.
    """
    from poolfuzz.findings.review.known import Known
    from poolfuzz.fuzz.check.causes import Explainer
    from poolfuzz.fuzz.runtime.places import shown_path
    from poolfuzz.fuzz.runtime.runner import Runner
    from poolfuzz.fuzz.runtime.verdict import Verdict
    from poolfuzz.fuzz.triage.failure import finding_from
    from poolfuzz.fuzz.triage.repro import setting

    environment = ""  # in words, for the script's heading
    try:
        with Runner(target) as runner:
            verdict = runner.replay(given.case, varied=given.finding is None)
            environment = setting(shown_path(runner.worker.python), runner.worker.versions)
            if verdict.case:
                finding = replace(finding_from(runner, verdict), minimized=False)
                cause = None
                if as_report:
                    with Explainer.opened(runner, None, Known()) as explainer:
                        cause, _ = explainer.explain(verdict) or (None, None)
                _print_finding(finding, cause, as_test=as_test, as_report=as_report)
                return
    except registry.Unavailable as error:
        if as_report:  # it is not known whether there is a fault to report
            raise
        verdict = Verdict("unavailable", reason=str(error))
    if as_report:
        raise BadInput(f"{given.label}: there is no fault to report on {target.name} ({verdict})")
    options.show(_checking_script(given, target, environment, as_test=as_test))
    outcome = "does not fail" if verdict.status == "pass" else "was not tested"
    options.say(f"The case {outcome} here on {target.name} ({verdict}).")


def _checking_script(given: GivenCase, target: "Target", setting: str, *, as_test: bool) -> str:
    """Returns a script for a case with no known failure. Raises BadInput if there can be none."""
    from poolfuzz.fuzz.triage.repro import kernel_for_script, path_on_this_machine, reproducer

    backend = target.backend
    if target.kernel:
        backend = kernel_for_script(target.kernel, path_on_this_machine)
    try:
        case = variants(backend.adapt(given.case))[0]
        if reason := backend.cannot_run(Plan(case)):
            raise Undefined(reason)
        return reproducer(
            backend,
            case,
            check=None,
            heading=f"{backend.name}: checks {case.steps[-1].op}",
            setting=setting,
            device=target.device,
            preload=target.preload or "",
            source=target.source or "",
            as_test=as_test,
            spell=path_on_this_machine,
        )
    except Undefined as error:
        raise BadInput(f"{given.label}: no script can check this case: {error}") from None
