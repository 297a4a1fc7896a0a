"""The last night as every report tells it: its causes, its frames, and the verdict on it."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import pandas as pd

from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.store import Store
from poolfuzz.findings.text import inert
from poolfuzz.reports import frames
from poolfuzz.reports.status import STATUSES, cause_status, is_pending, place, places
from poolfuzz.reports.wording import counted, percent

Row = dict[str, Any]


def rows(frame: pd.DataFrame) -> list[Row]:
    return [{str(name): value for name, value in row.items()} for row in frame.to_dict("records")]


def _placed(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.assign(place=list(map(place, frame["backend"], frame["device"])))


def _by_place(causes: Iterable[Cause]) -> Counter[str]:
    """How many of the causes still fail on each backend."""
    failing = (places(f for f in cause.findings if f.state != "fixed") for cause in causes)
    return Counter(inert(name) for names in failing for name in names)


def _news(causes: list[Cause]) -> str:
    states = Counter(cause.state for cause in causes)
    kinds = " and ".join(f"{states[s]:,} {s}" for s in ("new", "regressed") if s in states)
    if len(causes) == 1:
        return f"{kinds} cause, of {causes[0].priority} priority"
    high = sum(cause.priority == "high" for cause in causes)
    share = {0: "none", len(causes): "all"}.get(high, f"{high:,}")
    return f"{kinds} causes, {share} of them high"


class Night:
    def __init__(self, store: Store, script: Callable[[Finding], str]) -> None:
        runs = store.runs()
        self._script = script
        self.aliases = store.aliases()
        self.causes, self.causeless = frames.ranked(store.findings())
        self.news = [cause for cause in self.causes if cause.is_alarming()]
        self.fail_on = runs[-1].fail_on if runs else "low"
        self.pending = list(filter(is_pending, self.causeless))
        self.findings = _placed(frames.tabulate_findings(self.causes, self.causeless))
        self.runs = _placed(frames.tabulate_runs(runs))
        self.operators = _placed(frames.tabulate_operators(runs, only_latest=True))
        self.features = _placed(frames.tabulate_features(runs, only_latest=True))
        self.latest = self.runs[self.runs["latest"]].sort_values("place")

        counts = Counter(map(cause_status, self.causes))
        self.counts = {name: counts[name] for name in STATUSES} | {"pending": len(self.pending)}
        queued = Counter(inert(place(entry.backend, entry.device)) for entry in store.queue())
        self.backends = self._backends(queued)
        self.troubled = [row for row in self.backends if row["trouble"]]
        self.exclusions = sorted({line for row in self.backends for line in row["exclusions"]})
        self.notices = list(dict.fromkeys(line for row in self.backends for line in row["notices"]))

    def _backends(self, queued: Counter[str]) -> list[Row]:
        alarms, standing = _by_place(self.news), _by_place(self.causes)
        pending = Counter(inert(place(each.backend, each.device)) for each in self.pending)
        newest = self.latest["started"].max()
        return [
            {
                **row,
                "alarms": alarms[row["place"]],
                "standing": standing[row["place"]],
                "pending": pending[row["place"]],
                # A run that was killed has not counted what it queued.
                "waiting": max(row["waiting"], queued[row["place"]]),
                # A shard that never reported leaves an older night's numbers in its place.
                "is_older": newest - row["started"] > pd.Timedelta(hours=18),
            }
            for row in rows(self.latest)
        ]

    def troubles(self) -> list[tuple[str, str]]:
        """The backends that were not fully tested, gathered by the reason."""
        groups = self.latest[self.latest["trouble"] != ""].groupby("trouble")["place"]
        return sorted((", ".join(names), str(reason)) for reason, names in groups)

    def script(self, finding: Finding) -> str:
        return inert(self._script(finding))

    def _total(self, name: str) -> int:
        return sum(row[name] for row in self.backends)

    @property
    def mood(self) -> str:
        """Only "good" may look green. A pending finding may yet turn out to be news."""
        if any(cause.is_alarming(self.fail_on) for cause in self.news):
            return "bad"
        is_open = self.news or self.troubled or self.pending
        return "good" if self.backends and not is_open else "doubtful"

    @property
    def headline(self) -> str:
        said = [_news(self.news)] if self.news else []
        if self.pending:
            said = said or ["no new cause so far"]
            said.append(f"{counted(len(self.pending), 'finding')} pending")
        if self.troubled:
            share = f"{len(self.troubled)} of {counted(len(self.backends), 'backend')}"
            said.append(f"{share} not fully tested")
        if not self.backends:
            said.append("no campaign has run")
        headline = "; ".join(said) or "nothing new"
        return headline[0].upper() + headline[1:]

    @property
    def effort(self) -> str:
        if not self.backends:
            return "Start one with poolfuzz run."
        compared = sum(row["comparisons"] > 0 for row in self.backends)
        said = (
            f"{counted(self._total('comparisons'), 'comparison')} of"
            f" {counted(self._total('programs'), 'program')} on {counted(compared, 'backend')}."
        )
        if older := self._total("is_older"):
            said += f" The numbers of {counted(older, 'backend')} are from an earlier night."
        return said

    def caveats(self) -> list[str]:
        """Where a cause could be hiding, a sentence each."""
        said = []
        if shadowed := self._total("shadowed"):
            share = percent(shadowed / max(self._total("programs") + self._total("avoided"), 1))
            said.append(f"Known causes, which can hide others, shadowed {share} of the search.")
        outcomes = {
            "waiting": "left in the queue, for the next run to tell apart from known ones",
            "unchecked": "went unchecked, because the queue was full",
            "unexplained": "did not reproduce in a fresh worker",
        }
        for name, outcome in outcomes.items():
            if count := self._total(name):
                said.append(f"{counted(count, 'failure')} {outcome}.")
        return said

    def unexercised(self) -> list[str]:
        """The features that no backend was compared on."""
        totals = self.features.groupby("feature", sort=False)["programs"].sum()
        return [str(feature) for feature in totals[totals == 0].index]
