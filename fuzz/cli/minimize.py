"""`poolfuzz minimize`: reduces one failing case, and finds its cause."""

import json
import time
from dataclasses import replace
from typing import Annotated

import typer

from poolfuzz.backends import registry
from poolfuzz.cases import BadInput
from poolfuzz.fuzz.cli import options
from poolfuzz.fuzz.cli.ids import case_or_finding

SMALL_INPUT, REPEATS = 2**16, 50  # a case with fewer elements is cheap to repeat this often


def minimize(
    argument: options.CaseArgument,
    backend: options.CaseBackend = None,
    kernel: options.Kernels = None,
    minimize_time: Annotated[str, options.option("T", "Stop after this long.")] = "10m",
    keep: Annotated[bool, typer.Option("--keep", help="Add the finding to the store.")] = False,
    store: options.StoreDir = options.DEFAULT_STORE,
    python: options.Python = None,
    device: options.CaseDevice = None,
    preload: options.Preload = None,
    source: options.Source = None,
    timeout: options.Timeout = "60s",
    as_json: options.Json = False,
) -> None:
    """Print the smallest case that fails in the same way.

    Its cause, and the features without which it passes, go to standard error.

    \b
    Example:
      poolfuzz minimize case.json --backend xla > smallest.json
    """
    from poolfuzz.findings.review.known import Known
    from poolfuzz.fuzz.check.causes import Explainer
    from poolfuzz.fuzz.cli.describe import describe
    from poolfuzz.fuzz.reduce.fault import Fault
    from poolfuzz.fuzz.runtime.runner import Runner
    from poolfuzz.fuzz.runtime.sighting import what_is_missing, where_seen
    from poolfuzz.fuzz.triage.failure import minimal_finding

    given = case_or_finding(argument, store)
    stored = given.sighting
    if backend and kernel:
        raise BadInput("give --backend or --kernel, and not both")
    device = device or (stored.device if stored else "cpu")
    seconds = options.duration(minimize_time, "--minimize-time")
    setting = options.target(python, device, preload, timeout, source=source)
    if own := options.kernel_target(kernel, setting):
        asked = own
    elif backend:
        asked = setting.on(*registry.chosen([backend]))
    elif stored:
        options.require_backend(stored)
        asked = setting.on(*registry.chosen([stored.backend]))
    else:
        raise BadInput("--backend is needed for a case file, or else --kernel")
    name = asked.name
    # On the backend that showed it, a finding runs in the environment in which it was seen.
    seen = stored if stored and stored.backend == name else None
    with Runner(where_seen(seen, asked) if seen else asked) as runner:
        verdict = runner.replay(given.trial, varied=not stored)
        if verdict.status == "pass" and given.case.input.layout.size < SMALL_INPUT:
            # It may fail only now and then.
            verdict = runner.replay(replace(given.trial, repeats=REPEATS))
        fault = Fault(runner, verdict, given.trial.earlier) if verdict.case else None
        if fault is None or (trial := fault.confirm()) is None:
            if seen and (gap := what_is_missing(seen, asked, runner.worker.versions)):
                raise registry.Unavailable(f"{argument} does not fail here on {name}, but {gap}")
            raise BadInput(f"{argument}: there is nothing to minimize on {name} ({verdict})")
        deadline = time.monotonic() + seconds
        if any(time.monotonic() > deadline for _ in fault.minimize(trial)):
            options.say("Out of time: the case may shrink further, and need less than is listed.")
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
        finding = replace(finding, preload=kept.preload and finding.preload)  # if it is needed
    cause = replace(cause, findings=(finding,))
    if as_json:
        options.emit(*cause.findings_json())
    else:
        essential = ", ".join(finding.essential) or "the operator"
        options.say(f"{describe(finding, cause)}\n  cause: {cause.id}\n  essential: {essential}")
        options.show(json.dumps(finding.case.to_json()))
