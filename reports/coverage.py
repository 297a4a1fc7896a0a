"""What the last night tried: the backend by operator grid, and the features."""

from typing import NamedTuple

import pandas as pd

from poolfuzz.reports.frames import VERDICTS
from poolfuzz.reports.night import Night, rows


class Cell(NamedTuple):
    passed: int
    failed: int
    unsupported: int


class Line(NamedTuple):
    name: str
    cells: dict[str, Cell]  # by backend


def _lines(frame: pd.DataFrame, by: str) -> list[Line]:
    lines: dict[str, Line] = {}
    totals = frame.groupby([by, "place"], sort=False)[list(VERDICTS)].sum()
    for row in rows(totals.reset_index()):
        line = lines.setdefault(row[by], Line(row[by], {}))
        line.cells[row["place"]] = Cell(*(row[verdict] for verdict in VERDICTS))
    return list(lines.values())


def grid(night: Night) -> list[tuple[Line, list[Line]]]:
    """Each family's totals, with its operators."""
    frame = night.operators
    return [
        (total, _lines(frame[frame["family"] == total.name], "op"))
        for total in _lines(frame, "family")
    ]


def exercised(night: Night) -> dict[str, int]:
    """The programs compared with each feature, over all backends."""
    totals = night.features.groupby("feature", sort=False)["programs"].sum()
    return {str(name): int(count) for name, count in totals.items() if count}


def gaps(night: Night) -> dict[str, list[str]]:
    """For each backend that compared anything, the features that only other backends met."""
    frame, compared = night.features, night.latest[night.latest["comparisons"] > 0]["place"]
    elsewhere = frame["feature"].isin(list(exercised(night)))
    missed = frame[(frame["programs"] == 0) & elsewhere & frame["place"].isin(compared)]
    return {str(place): list(group["feature"]) for place, group in missed.groupby("place")}
