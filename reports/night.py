"""The last night as every report tells it: its causes, its frames, and the verdict on it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from poolfuzz.findings.cause import Cause
from poolfuzz.findings.exit_status import Status
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.privacy import public_cause, public_finding, public_run, without_paths
from poolfuzz.findings.storage.store import Store
from poolfuzz.findings.text import inert
from poolfuzz.reports import frames
from poolfuzz.reports.assessment import NO_RUN, UNSETTLED, Gap, assess
from poolfuzz.reports.filing import Tracker
from poolfuzz.reports.nights import accounts, nights
from poolfuzz.reports.status import STATUSES, is_pending, place, places
from poolfuzz.reports.wording import counted, percent, spread

Row = dict[str, Any]
BARELY_TESTED = "barely tested"
_MOODS = {Status.RIGHT: "good", Status.WRONG: "bad", Status.INCOMPLETE: "doubtful"}


def rows(frame: pd.DataFrame) -> list[Row]:
    return [{str(name): value for name, value in row.items()} for row in frame.to_dict("records")]


def _placed(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.assign(place=list(map(place, frame["backend"], frame["device"])))


def _by_place(causes: Iterable[Cause]) -> Counter[str]:
    """How many of the causes still fail on each backend."""
    failing = (places(f for f in cause.findings if not f.history.is_fixed) for cause in causes)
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
    def __init__(
        self,
        store: Store,
        script: Callable[[Finding], str],
        problems: Sequence[str] = (),
        trackers: Mapping[str, Tracker] | None = None,
    ) -> None:
        self.history = runs = list(map(public_run, store.runs()))
        self._script, self.trackers = script, trackers or {}
        self.problems = [inert(without_paths(each)) for each in problems]  # outside the store
        self.aliases = store.aliases()
        self.started = nights(runs)[-1][0].started if runs else ""
        causes, queue = list(map(public_cause, store.causes())), store.queue()
        causeless = list(map(public_finding, store.pending()))
        self.assessment = assess(runs, causes, causeless, queue, self.problems)
        self.causes, self.causeless = frames.as_listed(causes, causeless)
        self.news = [cause for cause in self.causes if cause.is_alarming()]
        self.pending = list(filter(is_pending, self.causeless))
        self._accounts = {inert(name): account for name, account in accounts(runs).items()}
        self.recent = [name for name, account in self._accounts.items() if not account.nights_ago]
        self.findings = _placed(frames.tabulate_findings(self.causes, self.causeless))
        self.runs = _placed(frames.tabulate_runs(runs))
        self.operators = _placed(frames.tabulate_operators(runs, only_latest=True))
        self.features = self._recent(frames.tabulate_features(runs, only_latest=True))
        self.ranges = self._recent(frames.tabulate_ranges(runs, only_latest=True))
        self.latest = self.runs[self.runs["latest"]].sort_values("place")

        counts = Counter[str](cause.state for cause in self.causes)
        self.counts = {name: counts[name] for name in STATUSES} | {"pending": len(self.pending)}
        queued = Counter(inert(place(entry.backend, entry.device)) for entry in queue)
        self.backends = list(self._backends(queued))
        self.troubled = [row for row in self.backends if row["trouble"]]
        self.thin = [row for row in self.backends if row["barely_tested"]]
        self._tonight = [row for row in self.backends if not row["is_older"]]
        self.exclusions = sorted({line for row in self._tonight for line in row["exclusions"]})
        self.notices = list(dict.fromkeys(line for row in self._tonight for line in row["notices"]))

    def _recent(self, frame: pd.DataFrame) -> pd.DataFrame:
        placed = _placed(frame)
        return placed[placed["place"].isin(self.recent)]

    def _backends(self, queued: Counter[str]) -> Iterator[Row]:
        alarms, standing = _by_place(self.news), _by_place(self.causes)
        wrong = _by_place(self.assessment.wrong)
        unsettled = {gap.subject for gap in self.assessment.gaps if gap.kind == UNSETTLED}
        pending = Counter(inert(place(each.backend, each.device)) for each in self.pending)
        for row in rows(self.latest):
            name, account = row["place"], self._accounts[row["place"]]
            excuse = account.tally.reason if account.tally.is_excused else ""
            is_told = account.trouble or account.nights_ago or excuse
            yield {
                **row,
                "alarms": alarms[name],
                "wrong": wrong[name],
                "standing": standing[name],
                "is_unsettled": name in unsettled,
                "excuse": inert(excuse),
                "pending": pending[name],
                # A run that was killed has not counted what it queued.
                "waiting": max(row["waiting"], queued[name]),
                "trouble": inert(account.trouble),
                "barely_tested": "" if is_told else row["barely_tested"],
                "is_older": account.nights_ago > 0,
            }

    def shortfalls(self) -> list[Gap]:
        """The verdict's gaps, and then the backends that were barely tested.

        Backends with the same gap are told together.
        """
        subjects: dict[tuple[str, str], list[str]] = {}
        for subject, kind, reason in self.assessment.gaps:
            subjects.setdefault((kind, reason), []).append(subject)
        return [
            *(Gap(", ".join(sorted(names)), *said) for said, names in subjects.items()),
            *(Gap(row["place"], BARELY_TESTED, row["barely_tested"]) for row in self.thin),
        ]

    def script(self, finding: Finding) -> str:
        return inert(self._script(finding))

    def spread(self, cause: Cause) -> str:
        return spread(cause, self.started)

    def _total(self, name: str) -> int:
        return sum(row[name] for row in self._tonight)

    @property
    def mood(self) -> str:
        """The status, as the style that shows it."""
        return _MOODS[self.assessment.status]

    @property
    def headline(self) -> str:
        said = [_news(self.news)] if self.news else []
        if self.pending:
            said = said or ["no new cause so far"]
            said.append(f"{counted(len(self.pending), 'finding')} pending")
        elif any(gap.kind == UNSETTLED for gap in self.assessment.gaps):
            said = said or ["no new cause so far"]
            said.append("some failures are unsettled")
        if self.troubled:
            said.append(f"{self._share(self.troubled)} not fully tested")
        if self.thin:
            said.append(f"{self._share(self.thin)} barely tested")
        if self.problems:
            said.append("the night had a problem")
        if not self.backends:
            said.append(NO_RUN)
        headline = "; ".join(said) or "nothing new"
        return headline[0].upper() + headline[1:]

    def _share(self, some: list[Row]) -> str:
        return f"{len(some)} of {counted(len(self.backends), 'backend')}"

    @property
    def advice(self) -> str:
        """Whether to act, and on what."""
        wrong, gaps = self.assessment.wrong, self.assessment.gaps
        if wrong:
            return f"Read {counted(len(wrong), 'cause')} now."
        if any(gap.kind != UNSETTLED for gap in gaps):
            return "Do not take this night for a pass."
        if gaps:
            return "Run again on this store, to settle what is left."
        if self.news:
            return f"None reaches the priority that fails a run, {self.assessment.fail_on}."
        return "Little was asked, so this says little." if self.thin else "There is nothing to do."

    @property
    def effort(self) -> str:
        if not self.backends:
            return "Start one with poolfuzz run."
        compared = sum(row["comparisons"] > 0 for row in self._tonight)
        return (
            f"{counted(self._total('comparisons'), 'comparison')} of"
            f" {counted(self._total('programs'), 'program')} on {counted(compared, 'backend')}."
        )

    def caveats(self) -> list[str]:
        """Where a cause could be hiding, a sentence each."""
        said = []
        if gone := [r["place"] for r in self.backends if r["is_older"] and not r["trouble"]]:
            said.append(f"No longer run: {', '.join(gone)}.")
        if excused := [row["place"] for row in self._tonight if row["excuse"]]:
            said.append(f"Not installed, or with nothing to run: {', '.join(excused)}.")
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
