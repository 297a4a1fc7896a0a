"""What a campaign shows: live progress, each finding as it comes, and the summary."""

import time
from collections.abc import Iterable
from math import inf

from rich.console import Console
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from poolfuzz.backends.torch_source import call
from poolfuzz.cases.model import Case, Tensor
from poolfuzz.findings import text
from poolfuzz.findings.finding import ALARMING, Finding
from poolfuzz.fuzz.search.campaign import Campaign

LOG_EVERY_SECONDS = 15


def _tensor(tensor: Tensor) -> str:
    strides = f", strides {list(tensor.strides)}" if tensor.strides is not None else ""
    offset = f", offset {tensor.offset}" if tensor.offset else ""
    return f"{tensor.dtype}{list(tensor.shape)}{strides}{offset}"


def case_line(case: Case) -> str:
    calls = "; x = ".join(call(step, position) for position, step in enumerate(case.steps))
    tensors = {"x": case.input} | {
        name: value
        for step in case.steps
        for name, value in step.args.items()
        if isinstance(value, Tensor)
    }
    inputs = "; ".join(f"{name}: {_tensor(tensor)}" for name, tensor in tensors.items())
    return f"{'x = ' * (len(case.steps) > 1)}{calls}      {inputs}"


def describe(finding: Finding) -> str:
    version = text.versions(dict(list(finding.versions.items())[:1]))
    runs = (
        f"{finding.failures} of {finding.runs} runs" if finding.minimized else "not yet minimized"
    )
    siblings = ", ".join(op for op in finding.ops if op != finding.op)
    lines = [
        f"{finding.backend}: {finding.title}",
        f"  {case_line(finding.case)}",
        f"  {finding.detail}",
        f"  {'; '.join(filter(None, (text.others(finding), siblings and f'also {siblings}')))}",
        f"  {', '.join(filter(None, (f'{finding.state} {finding.id}', version, runs)))}",
    ]
    return text.inert("\n".join(line for line in lines if line.strip()))


def _rows(campaign: Campaign) -> Iterable[tuple[str, ...]]:
    findings = campaign.ledger.findings.values()
    for name, tally in campaign.run.backends.items():
        own = [finding for finding in findings if finding.backend == name]
        new = sum(finding.state in ALARMING and finding.minimized for finding in own)
        known = sum(finding.state == "known" and finding.minimized for finding in own)
        pending = sum(not finding.minimized for finding in own)
        numbers = (
            tally.programs,
            tally.comparisons,
            tally.unsupported,
            tally.fallback,
            new,
            known,
            pending,
        )
        if tally.status == "ran":
            yield name, *(f"{number:,}" for number in numbers)


def _table(campaign: Campaign, title: str | None = None) -> Table:
    table = Table(
        Column("backend", min_width=14), title=title, box=None, title_justify="left", pad_edge=False
    )
    for column in ("programs", "comparisons", "unsupported", "fallback", "new", "known", "pending"):
        table.add_column(column, justify="right")
    for row in _rows(campaign):
        table.add_row(*map(Text, row))
    return table


class Progress:
    """On standard error: a live table on a terminal, plain lines in a log."""

    def __init__(self) -> None:
        self._console = Console(
            stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True
        )
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._shown_at, self._phase = 0.0, ""

    def announce(self, finding: Finding) -> None:
        self._console.print(
            text.inert(f"{finding.state} {finding.id} {finding.backend}: {finding.title}")
        )

    def update(self, campaign: Campaign) -> None:
        is_live = self._console.is_terminal and not self._console.is_dumb_terminal
        if campaign.phase == self._phase and time.monotonic() - self._shown_at < (
            0.5 if is_live else LOG_EVERY_SECONDS
        ):
            return
        self._shown_at, self._phase = time.monotonic(), campaign.phase
        limit = f" of {campaign.phase_seconds:.0f}" if campaign.phase_seconds < inf else ""
        status = f"{campaign.phase}, {campaign.elapsed:.0f}{limit} s"
        if is_live:
            self._live.start()
            self._live.update(_table(campaign, status), refresh=True)
        else:
            self._console.print(f"{status}: {campaign.run.comparisons:,} comparisons")

    def close(self) -> None:
        self._live.stop()


def print_summary(campaign: Campaign, *, stderr: bool = False) -> None:
    console = Console(stderr=stderr, highlight=False, markup=False, emoji=False, soft_wrap=True)
    run, ledger = campaign.run, campaign.ledger
    findings = sorted(ledger.findings.values(), key=lambda f: (not f.minimized, f.backend, f.op))
    alarming = [finding for finding in findings if finding.state in ALARMING]
    for finding in alarming:
        title, _, rest = describe(finding).partition("\n")
        console.print(Text.assemble("\n", (title, "bold"), "\n", rest))
    console.print()
    Console(stderr=stderr, width=100).print(_table(campaign))  # a log has no width to fit
    lines = [
        f"fixed {f.id} {f.backend}: {f.title}"
        for f in findings
        if f.state == "fixed" and f.id in ledger.changed
    ]
    lines += [f"excluded on {line}" for line in run.exclusions]
    for name, tally in run.backends.items():
        if tally.reason and not any(problem.startswith(f"{name}:") for problem in run.problems):
            lines.append(f"{name} did not run: {tally.reason}")
        if tally.harness_errors:
            cause = tally.harness_error.strip().rpartition("\n")[2]
            lines.append(f"{name}: poolfuzz itself failed on {tally.harness_errors} cases: {cause}")
        if tally.unexplained:
            last = tally.last_unexplained.partition("\n")[0]
            lines.append(
                f"{name}: {tally.unexplained} failures did not recur alone, such as {last}"
            )
    ended = "Interrupted after" if campaign.interrupted else "Searched for"
    lines.append(
        f"\n{ended} {run.seconds:.0f} s with --seed {run.seed}: {len(alarming)} new or regressed."
    )
    if any(not finding.minimized for finding in findings):
        lines.append("The next run on this store finishes the pending minimization.")
    if alarming:
        lines.append(
            "`poolfuzz repro ID` prints a script, and `poolfuzz report` writes the report."
        )
    console.print(text.inert("\n".join(lines)))
