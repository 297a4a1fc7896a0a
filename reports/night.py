"""The last night as every report tells it: its causes, its frames and its status."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

import pandas as pd

from poolfuzz.findings.cause import Cause
from poolfuzz.findings.exit_status import Status
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.privacy import public_cause, public_finding, public_run, without_paths
from poolfuzz.findings.storage.store import Store
from poolfuzz.findings.text import inert
from poolfuzz.reports import frames
from poolfuzz.reports.assessment import NO_RUN, UNSETTLED, Shortfall, assess
from poolfuzz.reports.frames import Row
from poolfuzz.reports.nights import last_runs_of, nights
from poolfuzz.reports.status import STATUSES, is_pending, place, places
from poolfuzz.reports.wording import counted, percent, spread

BARELY_TESTED = "barely tested"
_MOODS = {Status.RIGHT: "good", Status.WRONG: "bad", Status.INCOMPLETE: "doubtful"}


def rows(frame: pd.DataFrame) -> list[Row]:
    return [{str(name): value for name, value in row.items()} for row in frame.to_dict("records")]


def _placed(frame: pd.DataFrame) -> pd.DataFrame:
    """Returns the frame with the column `place`: each backend's name as reports write it."""
    return frame.assign(place=list(map(place, frame["backend"], frame["device"])))


def _by_place(causes: Iterable[Cause]) -> Counter[str]:
    """How many of the causes still fail on each backend."""
    counts: Counter[str] = Counter()
    for cause in causes:
        failing = [finding for finding in cause.findings if not finding.history.is_fixed]
        counts.update(map(inert, places(failing)))
    return counts


def _news(causes: list[Cause]) -> str:
    """Words the new and regressed causes, such as "3 new causes, 1 of them high"."""
    states = Counter(cause.state for cause in causes)
    by_state = " and ".join(f"{states[s]:,} {s}" for s in ("new", "regressed") if s in states)
    if len(causes) == 1:
        return f"{by_state} cause, of {causes[0].priority} priority"
    high = sum(cause.priority == "high" for cause in causes)
    share = {0: "none", len(causes): "all"}.get(high, f"{high:,}")
    return f"{by_state} causes, {share} of them high"


class Night:
    """All that the reports show of a store, read once and with private paths taken out.

    `causes` and `causeless` (the findings without a cause) are in the order of a report, and `news`
    are the new and regressed causes. `backends` has a row for each backend's last run, and `recent`
    names those that ran in the last night. `exercised` counts the programs compared with each
    feature, and `unexercised` lists the features with none. `render` describes the arguments.
    """

    def __init__(
        self,
        store: Store,
        script: Callable[[Finding], str],
        problems: Sequence[str] = (),
    ) -> None:
        self.history = runs = list(map(public_run, store.runs()))
        self._script = script
        self.problems = [inert(without_paths(each)) for each in problems]  # outside the store
        self.aliases = store.aliases()
        self.started = nights(runs)[-1][0].started if runs else ""
        causes = list(map(public_cause, store.causes()))
        queue = store.queue()
        causeless = list(map(public_finding, store.pending()))
        self.assessment = assess(runs, causes, causeless, queue, self.problems)
        self.causes, self.causeless = frames.as_listed(causes, causeless)
        self.news = [cause for cause in self.causes if cause.is_alarming()]
        self.pending = list(filter(is_pending, self.causeless))
        self._last_runs = {inert(name): last for name, last in last_runs_of(runs).items()}
        self.recent = [name for name, last in self._last_runs.items() if not last.nights_ago]
        self.findings = _placed(frames.tabulate_findings(self.causes, self.causeless))
        self.runs = _placed(frames.tabulate_runs(runs))
        last_tallies = [(key, run, t) for key, run, t in frames.tallies(runs) if key["latest"]]
        self.operators = _placed(frames.tabulate_operators(last_tallies))
        self.features = self._recent(frames.tabulate_features(last_tallies))
        self.ranges = self._recent(frames.tabulate_ranges(last_tallies))
        programs = self.features.groupby("feature", sort=False)["programs"].sum()
        self.exercised = {str(name): int(count) for name, count in programs.items() if count}
        self.unexercised = [str(name) for name, count in programs.items() if not count]
        self.latest = self.runs[self.runs["latest"]].sort_values("place")

        counts = Counter[str](cause.state for cause in self.causes)
        self.counts = {name: counts[name] for name in STATUSES} | {"pending": len(self.pending)}
        queued = Counter(inert(place(entry.backend, entry.device)) for entry in queue)
        self.backends = list(self._backends(queued))
        self.troubled = [row for row in self.backends if row["trouble"]]
        self.barely_tested = [row for row in self.backends if row["barely_tested"]]
        self._tonight = [row for row in self.backends if not row["is_older"]]
        self.exclusions = sorted({line for row in self._tonight for line in row["exclusions"]})
        self.notices = list(dict.fromkeys(line for row in self._tonight for line in row["notices"]))

    def _recent(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Returns the rows of the backends that ran in the last night."""
        placed = _placed(frame)
        return placed[placed["place"].isin(self.recent)]

    def _backends(self, queued: Counter[str]) -> Iterator[Row]:
        """Yields each backend's last row of the runs' frame, with what the reports add to it.

        `alarms` counts its new and regressed causes, `wrong` those of them that reach `--fail-on`,
        and `standing` all that are not fixed. `excuse` says why it did not have to run.
        """
        alarms, standing = _by_place(self.news), _by_place(self.causes)
        wrong = _by_place(self.assessment.wrong)
        unsettled = {gap.subject for gap in self.assessment.gaps if gap.kind == UNSETTLED}
        pending = Counter(inert(place(each.backend, each.device)) for each in self.pending)
        for row in rows(self.latest):
            name, last = row["place"], self._last_runs[row["place"]]
            excuse = last.tally.reason if last.tally.is_excused else ""
            has_other_remark = last.trouble or last.nights_ago or excuse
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
                "trouble": inert(last.trouble),
                "barely_tested": "" if has_other_remark else row["barely_tested"],
                "is_older": last.nights_ago > 0,
            }

    def shortfalls(self) -> list[Shortfall]:
        """Returns the assessment's gaps, and then the backends that were barely tested.

        Backends with the same gap share one entry.
        """
        subjects: dict[tuple[str, str], list[str]] = {}
        for subject, kind, reason in self.assessment.gaps:
            subjects.setdefault((kind, reason), []).append(subject)
        return [
            *(Shortfall(", ".join(sorted(names)), *shared) for shared, names in subjects.items()),
            *(
                Shortfall(row["place"], BARELY_TESTED, row["barely_tested"])
                for row in self.barely_tested
            ),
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
        """The report's title, such as "No new cause so far; 2 findings pending"."""
        is_unsettled = any(gap.kind == UNSETTLED for gap in self.assessment.gaps)
        phrases = []
        if self.news:
            phrases.append(_news(self.news))
        elif self.pending or is_unsettled:
            phrases.append("no new cause so far")
        if self.pending:
            phrases.append(f"{counted(len(self.pending), 'finding')} pending")
        elif is_unsettled:
            phrases.append("some failures are unsettled")
        if self.troubled:
            phrases.append(f"{self._share(self.troubled)} not fully tested")
        if self.barely_tested:
            phrases.append(f"{self._share(self.barely_tested)} barely tested")
        if self.problems:
            phrases.append("the night had a problem")
        if not self.backends:
            phrases.append(NO_RUN)
        headline = "; ".join(phrases) or "nothing new"
        return headline[0].upper() + headline[1:]

    def _share(self, some: list[Row]) -> str:
        return f"{len(some)} of {counted(len(self.backends), 'backend')}"

    @property
    def advice(self) -> str:
        """A sentence that tells the reader whether to act, and on what."""
        wrong, gaps = self.assessment.wrong, self.assessment.gaps
        if wrong:
            return f"Read {counted(len(wrong), 'cause')} now."
        if any(gap.kind != UNSETTLED for gap in gaps):
            return "Do not take this night for a pass."
        if gaps:
            return "Run again on this store, to settle what is left."
        if self.news:
            return f"None reaches the priority that fails a run, {self.assessment.fail_on}."
        if self.barely_tested:
            return "Little was asked, so this says little."
        return "There is nothing to do."

    @property
    def effort(self) -> str:
        """A sentence that says how much the last night compared."""
        if not self.backends:
            return "Start one with poolfuzz run."
        compared = sum(row["comparisons"] > 0 for row in self._tonight)
        return (
            f"{counted(self._total('comparisons'), 'comparison')} of"
            f" {counted(self._total('programs'), 'program')} on {counted(compared, 'backend')}."
        )

    def caveats(self) -> list[str]:
        """Returns a sentence for each way in which the night could have missed a cause."""
        phrases = []
        gone = [row["place"] for row in self.backends if row["is_older"] and not row["trouble"]]
        if gone:
            phrases.append(f"No longer run: {', '.join(gone)}.")
        if excused := [row["place"] for row in self._tonight if row["excuse"]]:
            phrases.append(f"Not installed, or with nothing to run: {', '.join(excused)}.")
        if shadowed := self._total("shadowed"):
            share = percent(shadowed / max(self._total("programs") + self._total("avoided"), 1))
            phrases.append(f"In {share} of the programs, a known cause could have hidden another.")
        outcomes = {
            "waiting": "left in the queue, for the next run to tell apart from known ones",
            "unchecked": "went unchecked, because the queue was full",
            "unexplained": "did not reproduce in a fresh worker",
        }
        for name, outcome in outcomes.items():
            if count := self._total(name):
                phrases.append(f"{counted(count, 'failure')} {outcome}.")
        return phrases
