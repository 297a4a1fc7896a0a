"""`poolfuzz run`: one campaign, from its options to its summary and exit status."""

import secrets
from typing import Annotated

import typer

from poolfuzz.backends import registry
from poolfuzz.cases.model.errors import BadInput
from poolfuzz.fuzz.cli import options
from poolfuzz.fuzz.cli.options import Repeated, option

SEARCH_SECONDS = 60.0


def run(
    backend: options.Backends = None,
    kernel: options.Kernels = None,
    op: options.Ops = None,
    near: Annotated[
        Repeated,
        option(
            "CASE",
            "Search only the calls of this case file, folder or id, at other sizes, layouts and"
            " dtypes. It is repeatable.",
        ),
    ] = None,
    time: Annotated[
        str | None, option("T", f"Search this long. The default is {SEARCH_SECONDS:g}s.")
    ] = None,
    cases: options.Cases = None,
    seed: options.Seed = None,
    dtype: options.Dtypes = None,
    transform: options.Transforms = None,
    jobs: options.Jobs = None,
    minimize_time: Annotated[
        str | None,
        option(
            "T",
            "After the search, minimize this long. The default is --time, or with only --cases as"
            " long as the search took and at least 60s.",
        ),
    ] = None,
    known: options.KnownFile = None,
    fail_on: options.FailOn = "low",
    scheduler: options.Scheduler = None,
    store: options.StoreDir = options.DEFAULT_STORE,
    python: options.Python = None,
    device: options.Device = "cpu",
    preload: options.Preload = None,
    source: options.Source = None,
    timeout: options.Timeout = "60s",
    as_json: options.Json = False,
) -> None:
    """Search for faults, minimize them, and keep them in the store.

    Each new or regressed cause is printed as it is found, and makes the exit status 1. A cause
    that the file of --known lists does not. A time T is written like 90s, 5m or 2h.

    \b
    Examples:
      poolfuzz run --backend xla --op 'max_pool*' --dtype float32 --time 5m
      poolfuzz run --kernel max_pool2d=mine.py:my_pool --time 20s
    """
    from poolfuzz.fuzz.cli.summary import Progress, print_summary
    from poolfuzz.fuzz.search.campaign import Campaign
    from poolfuzz.fuzz.search.options import Options
    from poolfuzz.strategies.near import near as narrowed_to

    least_priority = options.priority(fail_on)
    space = options.space(op or [], dtype or [], transform or [])
    if near:
        given = [each.case for argument in near for each in options.cases_in(argument, store)]
        space = narrowed_to(space, given)
        if not space.near:
            raise BadInput(
                "--near: none of these cases is valid and has the chosen operators and dtypes"
            )
    target = options.target(python, device, preload, timeout, source=source)
    names = registry.chosen(backend or []) if backend or not kernel else ()
    settings = Options(
        targets=(*options.kernel_targets(kernel, target), *map(target.on, names)),
        required=bool(backend or kernel),
        store=store,
        seed=secrets.randbelow(10**9) if seed is None else seed,
        space=space,
        known=options.known_faults(known),
        seconds=options.search_seconds(time, cases, SEARCH_SECONDS),
        cases=cases,
        minimize_seconds=options.minimize_seconds(minimize_time),
        jobs=jobs,
        scheduler=scheduler,
        fail_on=least_priority,
    )
    with Progress() as progress:
        campaign = Campaign(settings, progress)
        campaign.execute()
    if as_json:
        findings = [finding for cause in campaign.causes for finding in cause.findings_json()]
        results = {
            "status": campaign.assessment.status.value,
            "incomplete": campaign.assessment.incomplete,
            "comparisons": campaign.run.comparisons,
            "causes": [cause.to_json() for cause in campaign.causes],
            "findings": findings + [finding.to_json() for finding in campaign.pending],
        }
        options.emit(campaign.run.to_json() | results)
    print_summary(campaign, stderr=as_json)
    for problem in campaign.run.problems:
        options.say(f"poolfuzz: {problem}")
    raise typer.Exit(campaign.assessment.status.value)
