"""What a campaign shows: live progress, each finding as it comes, and a summary of one screen."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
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
from poolfuzz.fuzz.cli.describe import describe_cause
from poolfuzz.fuzz.search.campaign import Campaign
from poolfuzz.reports.assessment import UNTESTED
from poolfuzz.reports.lines import share
from poolfuzz.reports.reach import barely_tested
from poolfuzz.reports.wording import counted

LOG_EVERY_SECONDS = 15
MOST_DESCRIBED, MOST_LISTED = 5, 3
_COLUMNS = ("programs", "comparisons", "unsupported", "fallback", "new", "known", "pending")


def _console(stderr: bool) -> Console:
    return Console(stderr=stderr, highlight=False, markup=False, emoji=False, soft_wrap=True)


def _rows(run: Run, causes: list[Cause], findings: list[Finding]) -> Iterable[tuple[str, ...]]:
    for name, tally in run.backends.items():
        states = [cause.state for cause in causes if name in cause.backends]
        new, known = sum(state in ALARMING for state in states), states.count("known")
        pending = sum(finding.backend == name for finding in findings)
        counts = (tally.programs, tally.comparisons, tally.unsupported, tally.fallback)
        numbers = (f"{number:,}" for number in (*counts, new, known, pending))
        if tally.status == "ran":
            yield name, *numbers, f"{tally.shadow:.0%}"


def _table(
    run: Run, causes: list[Cause], pending: list[Finding], title: str | None = None
) -> Table:
    table = Table(
        Column("backend", min_width=14), title=title, box=None, title_justify="left", pad_edge=False
    )
    for column in (*_COLUMNS, "shadow"):
        table.add_column(column, justify="right")
    for row in _rows(run, causes, pending):
        table.add_row(*map(Text, row))
    return table


class Progress:
    """On standard error: a live table on a terminal, plain lines in a log."""

    def __init__(self) -> None:
        self._console = _console(stderr=True)
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._shown_at, self._phase = 0.0, ""

    def announce(self, cause: Cause, finding: Finding) -> None:
        said = f"{cause.state_of(finding)} {finding.id} {finding.backend}: {finding.title}"
        self._console.print(text.inert(said))

    def update(self, campaign: Campaign) -> None:
        is_live = self._console.is_terminal and not self._console.is_dumb_terminal
        is_early = campaign.phase == "starting" and campaign.run.comparisons
        phase = "starting and searching" if is_early else campaign.phase
        if phase == self._phase and time.monotonic() - self._shown_at < (
            0.5 if is_live else LOG_EVERY_SECONDS
        ):
            return
        self._shown_at, self._phase = time.monotonic(), phase
        limit = f" of {campaign.phase_seconds:.0f}" if campaign.phase_seconds < inf else ""
        status = f"{phase}, {campaign.elapsed:.0f}{limit} s"
        if is_live:
            self._live.start()
            ledger = campaign.ledger
            table = _table(campaign.run, ledger.causes(), ledger.pending.all(), status)
            self._live.update(table, refresh=True)
        else:
            self._console.print(f"{status}: {campaign.run.comparisons:,} comparisons")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()


def _print_causes(console: Console, causes: list[Cause]) -> None:
    for cause in causes:
        title, _, rest = describe_cause(cause).partition("\n")
        console.print(Text.assemble("\n", (title, "bold"), "\n", rest))


def _by_priority(causes: list[Cause]) -> str:
    counts = Counter(cause.priority for cause in causes)
    return ", ".join(f"{counts[name]} {name}" for name in PRIORITIES if counts[name])


def _few(lines: list[str], what: str) -> list[str]:
    rest = len(lines) - MOST_LISTED
    return [*lines[:MOST_LISTED], f"... and {rest} more {what}"] if rest > 1 else lines


def _changes(campaign: Campaign, causes: list[Cause]) -> Iterator[str]:
    ledger = campaign.ledger
    touched = [each for each in causes if any(f.id in ledger.news for f in each.findings)]
    yield from _few([f"fixed {c.id} {c.heading}" for c in touched if c.state == "fixed"], "fixed")
    spread = [
        f"known {cause.id} {cause.heading}; also on {', '.join(sorted(ledger.spread[cause.id]))}"
        for cause in causes
        if cause.id in ledger.spread and cause.state == "known"
    ]
    yield from _few(spread, "known causes on further backends or operators")
    changed = [f for cause in causes for f in cause.findings if f.history.is_changed]
    said = [f"{f.id} {f.backend}: {f.title}: its case now fails in another way" for f in changed]
    yield from _few(said, "that fail in another way")


def _gaps(run: Run) -> Iterator[str]:
    """What was not tested, or not settled."""
    if shares := [f"{name} {share(t.lines)}" for name, t in run.backends.items() if t.lines]:
        yield f"Pooling lines reached: {', '.join(shares)}."
    yield from run.notices
    yield from (f"excluded on {line}" for line in run.exclusions)
    for name, tally in run.backends.items():
        is_told = any(problem.startswith(f"{name}:") for problem in run.problems)
        if tally.reason and not is_told:
            yield f"{name} did not run: {tally.reason}"
        elif not is_told and (little := barely_tested(tally)):
            yield f"{name} was barely tested: {little}."
        if tally.unexplained:
            last = tally.last_unexplained.partition("\n")[0]
            yield f"{name}: {tally.unexplained} failures did not recur alone, such as {last}"
    if waiting := sum(tally.waiting for tally in run.backends.values()):
        yield f"{counted(waiting, 'failure')} like a known or pending one will be checked next run."
    if unchecked := sum(tally.unchecked for tally in run.backends.values()):
        yield f"The queue was full: {counted(unchecked, 'failure')} like them went unchecked."


def _outcome(campaign: Campaign, news: list[Cause]) -> str:
    """The red causes in numbers, and whatever keeps that from being the whole answer."""
    run, ledger, assessment = campaign.run, campaign.ledger, campaign.assessment
    said = counted(len(news), "new or regressed cause")
    if older := sum(all(f.id not in ledger.news for f in cause.findings) for cause in news):
        said += f", {older} from before this run"
    if below := len(news) - len(assessment.wrong):
        said += f", {below} below --fail-on {run.fail_on}"
    if any(gap.kind == UNTESTED for gap in assessment.gaps):
        return f"{said}, but not everything was tested"
    if assessment.gaps:
        return f"{said}, but some failures are unsettled"
    searched = (each for each in run.backends.values() if not each.is_excused)
    if thin := [tally for tally in searched if barely_tested(tally)]:
        return f"{said}; {counted(len(thin), 'backend')} barely tested"
    return said


def _advice(campaign: Campaign, news: list[Cause]) -> Iterator[str]:
    if campaign.pending:
        yield "The next run on this store finishes the pending minimization."
    if news:
        yield "`poolfuzz repro ID` prints a script, and `poolfuzz report` writes a report."
        yield "A cause stays red from run to run, until `poolfuzz triage mark` accepts it."


def print_summary(campaign: Campaign, *, stderr: bool = False) -> None:
    """Ends with the reasons why the run is incomplete, and with its status."""
    console, run, causes = _console(stderr), campaign.run, campaign.causes
    news, lines = [cause for cause in causes if cause.is_alarming()], list[str]()
    if run.comparisons or causes or campaign.pending:
        _print_causes(console, news[:MOST_DESCRIBED])
        if rest := news[MOST_DESCRIBED:]:
            more = f"{len(rest)} more ({_by_priority(rest)})"
            console.print(f"\n... and {more}: see `poolfuzz triage`.")
        console.print()
        table = _table(run, causes, campaign.pending)
        Console(stderr=stderr, width=100).print(table)  # a log has no width to fit
        ended = "Interrupted after" if campaign.interrupted else "Searched for"
        effort = f"{ended} {run.seconds:.0f} s with --seed {run.seed}"
        lines = [*_changes(campaign, causes), *_gaps(run)]
        lines += [f"\n{effort}: {_outcome(campaign, news)}.", *_advice(campaign, news)]
    lines += [f"incomplete: {reason}" for reason in campaign.assessment.incomplete]
    console.print(text.inert("\n".join([*lines, campaign.assessment.statement])))
