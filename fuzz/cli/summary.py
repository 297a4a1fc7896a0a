"""What a campaign prints: its progress, each new cause as it is found, and a closing summary."""

import time
from collections import Counter
from collections.abc import Iterator
from math import inf
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from poolfuzz.findings import text
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.identity import PRIORITIES
from poolfuzz.findings.life import ALARMING
from poolfuzz.findings.run import Run
from poolfuzz.fuzz.cli.describe import case_line, describe_cause, shortened
from poolfuzz.fuzz.search.campaign import Campaign
from poolfuzz.reports.assessment import UNTESTED
from poolfuzz.reports.lines import share
from poolfuzz.reports.reach import barely_tested
from poolfuzz.reports.wording import counted

LOG_EVERY_SECONDS = 15
REFRESH_EVERY_SECONDS = 0.5
MOST_DESCRIBED = 5  # new or regressed causes
MOST_LISTED = 3  # causes that have changed in any one other way
_COLUMNS = ("programs", "comparisons", "unsupported", "new", "known", "pending")


def _console(stderr: bool) -> Console:
    return Console(stderr=stderr, highlight=False, markup=False, emoji=False, soft_wrap=True)


def _table(
    run: Run, causes: list[Cause], pending: list[Finding], title: str | None = None
) -> Table:
    """Returns a row for each backend that ran. `new` counts regressed causes too."""
    table = Table(
        Column("backend", min_width=14), title=title, box=None, title_justify="left", pad_edge=False
    )
    for column in _COLUMNS:
        table.add_column(column, justify="right")
    for name, tally in run.backends.items():
        if tally.status != "ran":
            continue
        states = [cause.state for cause in causes if name in cause.backends]
        new, known = sum(state in ALARMING for state in states), states.count("known")
        waiting = sum(finding.backend == name for finding in pending)
        counts = (tally.programs, tally.comparisons, tally.unsupported, new, known, waiting)
        table.add_row(Text(name), *(f"{count:,}" for count in counts))
    return table


def _heading(campaign: Campaign, phase: str) -> str:
    """Returns the phase with its time so far, or with what is left once it is in overtime."""
    if campaign.elapsed < campaign.phase_seconds + 1:
        limit = f" of {campaign.phase_seconds:.0f}" if campaign.phase_seconds < inf else ""
        return f"{phase}, {min(campaign.elapsed, campaign.phase_seconds):.0f}{limit} s"
    left = max(campaign.deadline - time.monotonic(), 0)
    return f"done {phase}, finishing its calls" + (f" within {left:.0f} s" if left < inf else "")


class Progress:
    """Watches a campaign on standard error: with a live table on a terminal, or lines in a log."""

    def __init__(self) -> None:
        self._console = _console(stderr=True)
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._shown_at = 0.0
        self._shown_phase: str | None = None
        self._announced: set[str] = set()  # the ids of causes

    def announce(self, cause: Cause, finding: Finding) -> None:
        """Prints one line for a new or regressed cause, when the first of its findings comes.

        The line starts with the cause's state and id, and scripts may wait for it.
        """
        if cause.state_of(finding) in ALARMING and cause.id not in self._announced:
            self._announced.add(cause.id)
            line = f"{cause.state} {cause.id} {finding.backend}: {finding.title}"
            self._console.print(text.inert(line))

    def update(self, campaign: Campaign) -> None:
        """Shows how far the campaign is, if its phase has changed or enough time has passed."""
        while campaign.long_calls:
            backend, case = campaign.long_calls.pop(0)
            self._console.print(text.inert(f"waiting for {backend}: {shortened(case_line(case))}"))
        is_live = self._console.is_terminal and not self._console.is_dumb_terminal
        is_early = campaign.phase == "starting" and campaign.run.comparisons
        phase = "starting and searching" if is_early else campaign.phase
        interval = REFRESH_EVERY_SECONDS if is_live else LOG_EVERY_SECONDS
        if phase == self._shown_phase and time.monotonic() - self._shown_at < interval:
            return
        self._shown_at = time.monotonic()
        self._shown_phase = phase
        heading = _heading(campaign, phase)
        if is_live:
            self._live.start()
            ledger = campaign.ledger
            table = _table(campaign.run, ledger.causes(), ledger.pending.all(), heading)
            self._live.update(table, refresh=True)
        else:
            self._console.print(f"{heading}: {counted(campaign.run.comparisons, 'comparison')}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()


def _print_causes(console: Console, causes: list[Cause]) -> None:
    """Describes the first few causes, and counts the rest by priority."""
    for cause in causes[:MOST_DESCRIBED]:
        title, _, details = describe_cause(cause).partition("\n")
        console.print(Text.assemble("\n", (title, "bold"), "\n", details))
    if rest := causes[MOST_DESCRIBED:]:
        counts = Counter(cause.priority for cause in rest)
        by_priority = ", ".join(f"{counts[name]} {name}" for name in PRIORITIES if counts[name])
        console.print(f"\n... and {len(rest)} more ({by_priority}): see `poolfuzz triage`.")


def _few(lines: list[str], what: str) -> list[str]:
    """Returns the first few lines and a count of the rest, unless that would be no shorter."""
    rest = len(lines) - MOST_LISTED
    return [*lines[:MOST_LISTED], f"... and {rest} more {what}"] if rest > 1 else lines


def _is_touched(cause: Cause, campaign: Campaign) -> bool:
    """Whether this campaign has found one of the cause's findings, or seen one change."""
    return any(finding.id in campaign.ledger.news for finding in cause.findings)


def _changes(campaign: Campaign) -> Iterator[str]:
    """Yields a line for each cause that is fixed, has spread, or fails in another way."""
    fixed, spread, changed = [], [], []
    for cause in campaign.causes:
        label = f"{cause.state} {cause.id} {cause.heading}"
        if cause.state == "fixed" and _is_touched(cause, campaign):
            fixed.append(label)
        if cause.state == "known" and (further := campaign.ledger.spread.get(cause.id)):
            spread.append(f"{label}; also on {', '.join(sorted(further))}")
        if backends := {each.backend for each in cause.findings if each.history.is_changed}:
            changed.append(f"{label}; now fails in another way on {', '.join(sorted(backends))}")
    yield from _few(fixed, "fixed")
    yield from _few(spread, "known causes on further backends or operators")
    yield from _few(changed, "that fail in another way")


def _gaps(run: Run) -> Iterator[str]:
    """Yields a line for each thing that the run did not test, or did not settle."""
    if shares := [f"{name} {share(t.lines)}" for name, t in run.backends.items() if t.lines]:
        yield f"Pooling lines reached: {', '.join(shares)}."
    masked = {name: tally.masked_share for name, tally in run.backends.items()}
    if shares := [f"{name} {part:.0%}" for name, part in masked.items() if part >= 0.01]:
        yield f"Programs in which one cause could have hidden another: {', '.join(shares)}."
    yield from run.notices
    yield from (f"excluded on {line}" for line in run.exclusions)
    for name, tally in run.backends.items():
        has_problem = any(problem.startswith(f"{name}:") for problem in run.problems)
        if tally.reason and not has_problem:
            yield f"{name} did not run: {tally.reason}"
        elif not has_problem and (little := barely_tested(tally)):
            yield f"{name} was barely tested: {little}."
        if tally.fallback:
            programs = counted(tally.fallback, "program")
            yield f"{name} handed {programs} to PyTorch's CPU kernels, instead of its own."
        if tally.unexplained:
            last = tally.last_unexplained.partition("\n")[0]
            failures = counted(tally.unexplained, "failure")
            yield f"{name}: {failures} did not recur alone, such as {last}"
    if waiting := sum(tally.waiting for tally in run.backends.values()):
        yield f"{counted(waiting, 'failure')} like a known or pending one will be checked next run."
    if unchecked := sum(tally.unchecked for tally in run.backends.values()):
        yield f"The queue was full: {counted(unchecked, 'failure')} like them went unchecked."


def _outcome(campaign: Campaign, alarming: list[Cause]) -> str:
    """Returns the count of new and regressed causes, and why it may not be the whole answer."""
    run, assessment = campaign.run, campaign.assessment
    outcome = counted(len(alarming), "new or regressed cause")
    if older := sum(not _is_touched(cause, campaign) for cause in alarming):
        outcome += f", {older} from before this run"
    if below := len(alarming) - len(assessment.wrong):
        outcome += f", {below} below --fail-on {run.fail_on}"
    if any(gap.kind == UNTESTED for gap in assessment.gaps):
        return f"{outcome}, but not everything was tested"
    if assessment.gaps:
        return f"{outcome}, but some failures are unsettled"
    searched = (tally for tally in run.backends.values() if not tally.is_excused)
    if thin := [tally for tally in searched if barely_tested(tally)]:
        return f"{outcome}; {counted(len(thin), 'backend')} barely tested"
    return outcome


def _advice(campaign: Campaign, alarming: list[Cause]) -> Iterator[str]:
    if campaign.pending:
        yield "The next run on this store finishes the pending minimization."
    if alarming:
        yield "`poolfuzz repro ID` prints a script, and `poolfuzz report` writes a report."
    if campaign.assessment.wrong:  # one below --fail-on does not make the run red
        yield "A cause stays red from run to run, until `poolfuzz triage mark` accepts it."


def print_summary(campaign: Campaign, *, stderr: bool = False) -> None:
    """Prints about one screen on a finished campaign.

    It has the most important new and regressed causes, the table of backends, what has changed and
    what was not tested. The reasons why the run is incomplete, and its status, come last.
    """
    console = _console(stderr)
    run, causes = campaign.run, campaign.causes
    alarming = [cause for cause in causes if cause.is_alarming()]
    lines = []
    if run.comparisons or causes or campaign.pending:
        _print_causes(console, alarming)
        console.print()
        table = _table(run, causes, campaign.pending)
        Console(stderr=stderr, width=100).print(table)  # a log has no width to fit
        ended = "Interrupted after" if campaign.interrupted else "Searched for"
        effort = f"{ended} {run.seconds:.0f} s with --seed {run.seed}"
        lines += [*_changes(campaign), *_gaps(run)]
        lines += [f"\n{effort}: {_outcome(campaign, alarming)}.", *_advice(campaign, alarming)]
    lines += [f"incomplete: {reason}" for reason in campaign.assessment.incomplete]
    console.print(text.inert("\n".join([*lines, campaign.assessment.statement])))
