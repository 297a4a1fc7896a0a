"""The last night as every report tells it: the frames, and the verdict drawn from them."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from poolfuzz.findings.finding import ALARMING, Finding
from poolfuzz.findings.store import Store
from poolfuzz.findings.text import inert
from poolfuzz.reports import frames
from poolfuzz.reports.status import STATUSES, place
from poolfuzz.reports.wording import counted

Row = dict[str, Any]


def rows(frame: pd.DataFrame) -> list[Row]:
    return [{str(name): value for name, value in row.items()} for row in frame.to_dict("records")]


def _placed(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.assign(place=list(map(place, frame["backend"], frame["device"])))


class Night:
    def __init__(self, store: Store, script: Callable[[Finding], str]) -> None:
        findings, runs = store.findings(), store.runs()
        self._script = script
        self._by_id = {inert(finding.id): finding for finding in findings}
        self.findings = _placed(frames.tabulate_findings(findings))
        self.runs = _placed(frames.tabulate_runs(runs))
        self.operators = _placed(frames.tabulate_operators(runs, only_latest=True))
        self.features = _placed(frames.tabulate_features(runs, only_latest=True))
        self.latest = self.runs[self.runs["latest"]].sort_values("place")

        counts = self.findings["status"].value_counts()
        self.counts = {name: int(counts.get(name, 0)) for name in STATUSES}
        self._alarming = self.findings[self.findings["state"].isin(ALARMING)]
        self.backends = self._backends()
        self.troubled = [row for row in self.backends if row["trouble"]]
        self.exclusions = sorted({line for row in self.backends for line in row["exclusions"]})

    def _backends(self) -> list[Row]:
        alarms = self._alarming["place"].value_counts()
        standing = self.findings[self.findings["state"] != "fixed"]["place"].value_counts()
        newest = self.latest["started"].max()
        return [
            {
                **row,
                "alarms": int(alarms.get(row["place"], 0)),
                "standing": int(standing.get(row["place"], 0)),
                # A shard that never reported leaves an older night's numbers in its place.
                "is_older": newest - row["started"] > pd.Timedelta(hours=18),
            }
            for row in rows(self.latest)
        ]

    def troubles(self) -> list[tuple[str, str]]:
        """The backends that were not fully tested, gathered by the reason."""
        groups = self.latest[self.latest["trouble"] != ""].groupby("trouble")["place"]
        return sorted((", ".join(places), str(reason)) for reason, places in groups)

    def finding(self, row: Row) -> Finding:
        return self._by_id[row["id"]]

    def script(self, row: Row) -> str:
        return inert(self._script(self.finding(row)))

    @property
    def mood(self) -> str:
        """Only "good" may look green."""
        if len(self._alarming):
            return "bad"
        return "good" if self.backends and not self.troubled else "doubtful"

    @property
    def headline(self) -> str:
        counts = self._alarming["status"].value_counts()
        parts = [f"{counts[name]:,} {name}" for name in ("new", "regressed") if name in counts]
        parts += [f"{counts['pending']:,} pending"] if "pending" in counts else []
        said = []
        if parts:
            listed = " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
            said.append(f"{listed} finding{'s' * (len(self._alarming) > 1)}")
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
        total = {name: int(self.latest[name].sum()) for name in ("comparisons", "programs")}
        compared = int((self.latest["comparisons"] > 0).sum())
        said = (
            f"{counted(total['comparisons'], 'comparison')} of"
            f" {counted(total['programs'], 'program')} on {counted(compared, 'backend')}."
        )
        if unexplained := int(self.latest["unexplained"].sum()):
            said += f" {counted(unexplained, 'failure')} did not reproduce in a fresh worker."
        if older := sum(row["is_older"] for row in self.backends):
            said += f" The numbers of {counted(older, 'backend')} are from an earlier night."
        return said

    def unexercised(self) -> list[str]:
        """The features that no backend was compared on."""
        totals = self.features.groupby("feature", sort=False)["programs"].sum()
        return [str(feature) for feature in totals[totals == 0].index]
