"""`poolfuzz run`"""

import secrets
from typing import Annotated

import typer

from poolfuzz.cases.model.errors import BadInput
from poolfuzz.fuzz.cli.options import (
    DEFAULT_STORE,
    Backends,
    Cases,
    Device,
    Dtypes,
    FailOn,
    Jobs,
    Json,
    KnownFile,
    Ops,
    Preload,
    Python,
    Scheduler,
    Seed,
    StoreDir,
    Timeout,
    Transforms,
    cases_in,
    duration,
    emit,
    known_faults,
    priority,
    say,
    space,
    target,
)


def run(
    backend: Backends = None,
    op: Ops = None,
    near: Annotated[
        list[str] | None,
        typer.Option(metavar="CASE", help="Only these calls, at other sizes, layouts and dtypes."),
    ] = None,
    time: Annotated[
        str | None, typer.Option(metavar="T", help="90s, 5m or 2h. Default: 60s.")
    ] = None,
    cases: Cases = None,
    seed: Seed = None,
    dtype: Dtypes = None,
    transform: Transforms = None,
    jobs: Jobs = None,
    minimize_time: Annotated[
        str | None, typer.Option(metavar="T", help="After the search.")
    ] = None,
    known: KnownFile = None,
    fail_on: FailOn = "low",
    scheduler: Scheduler = None,
    store: StoreDir = DEFAULT_STORE,
    python: Python = None,
    device: Device = "cpu",
    preload: Preload = None,
    timeout: Timeout = "60s",
    as_json: Json = False,
) -> None:
    """Search for faults, minimize them, and keep them in the store."""
    from poolfuzz.backends import registry
    from poolfuzz.fuzz.cli.summary import Progress, print_summary
    from poolfuzz.fuzz.search.campaign import Campaign, Options
    from poolfuzz.strategies.near import near as around

    least, searched = priority(fail_on), space(op or [], dtype or [], transform or [])
    if near:
        searched = around(searched, [each.case for path in near for each in cases_in(path, store)])
        if not searched.near:
            raise BadInput(
                "--near: none of these cases is valid and has the chosen operators and dtypes"
            )
    options = Options(
        targets=tuple(
            map(target(python, device, preload, timeout).on, registry.chosen(backend or []))
        ),
        required=bool(backend),
        store=store,
        seed=secrets.randbelow(10**9) if seed is None else seed,
        space=searched,
        known=known_faults(known),
        seconds=duration(time, "--time") if time is not None else None if cases else 60.0,
        cases=cases,
        minimize_seconds=None
        if minimize_time is None
        else duration(minimize_time, "--minimize-time", may_be_zero=True),
        jobs=jobs,
        scheduler=scheduler,
        fail_on=least,
    )
    with Progress() as progress:
        campaign = Campaign(options, progress)
        campaign.execute()
    record, causes, assessment = campaign.run, campaign.causes, campaign.assessment
    if as_json:
        extra = {
            "status": assessment.status.value,
            "incomplete": assessment.incomplete,
            "comparisons": record.comparisons,
            "causes": [cause.to_json() for cause in causes],
            "findings": [
                *(finding for cause in causes for finding in cause.findings_json()),
                *(finding.to_json() for finding in campaign.pending),
            ],
        }
        emit(record.to_json() | extra)
    print_summary(campaign, stderr=as_json)
    for problem in record.problems:
        say(f"poolfuzz: {problem}")
    raise typer.Exit(assessment.status.value)
