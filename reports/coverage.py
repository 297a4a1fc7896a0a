"""What the last night tried: the backend by operator grid, the features and the ranges."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd

from poolfuzz.findings.run import SIZES
from poolfuzz.reports.entries import Entry
from poolfuzz.reports.frames import OUTCOMES
from poolfuzz.reports.night import Night, rows


class Cell(NamedTuple):
    passed: int = 0
    failed: int = 0
    unsupported: int = 0
    refused: int = 0
    standing: int = 0  # the open causes and pending findings, which its link lists
    news: int = 0  # the new and regressed ones among them


class Line(NamedTuple):
    name: str
    cells: dict[str, Cell]  # by backend


Spots = Counter[tuple[str, str]]  # by backend, and by operator or family


def _spots(entries: Iterable[Entry]) -> Spots:
    """From what the page's filters go by, so that a cell and its list cannot disagree."""
    return Counter(
        spot
        for entry in entries
        for spot in {(s.backend, op) for s in entry.sightings if s.is_open for op in s.operators}
    )


def grid(night: Night, entries: list[Entry]) -> list[tuple[Line, list[Line]]]:
    """Each family's totals, with its operators."""
    standing = _spots(entries)
    news = _spots(entry for entry in entries if entry.cause and entry.cause.is_alarming())

    def lines(frame: pd.DataFrame, by: str) -> list[Line]:
        found: dict[str, Line] = {}
        totals = frame.groupby([by, "place"], sort=False)[list(OUTCOMES)].sum()
        for row in rows(totals.reset_index()):
            spot, is_recent = (row["place"], row[by]), row["place"] in night.recent
            calls = [row[outcome] * is_recent for outcome in OUTCOMES]
            cell = Cell(*calls)._replace(standing=standing[spot], news=news[spot])
            found.setdefault(row[by], Line(row[by], {})).cells[row["place"]] = cell
        return list(found.values())

    frame = night.operators
    return [
        (total, lines(frame[frame["family"] == total.name], "op"))
        for total in lines(frame, "family")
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


class Reached(NamedTuple):
    """The numbers that one size or argument took. Each list holds ends of ranges."""

    name: str
    is_argument: bool
    valid: list[int]
    invalid: list[int]
    by_backend: dict[str, list[int]]  # in valid calls


def reached(night: Night) -> list[Reached]:
    """The sizes, and then the arguments by name."""
    found: dict[tuple[bool, str], Reached] = {}
    for row in rows(night.ranges):
        key, ends = (row["kind"] == "argument", row["name"]), [row["least"], row["most"]]
        line = found.setdefault(key, Reached(row["name"], key[0], [], [], {}))
        (line.valid if row["valid"] else line.invalid).extend(ends)
        if row["valid"]:
            line.by_backend[row["place"]] = ends
    order = {name: position for position, name in enumerate(SIZES)}
    keys = sorted(found, key=lambda key: (key[0], 0 if key[0] else order.get(key[1], 99), key[1]))
    return [found[key] for key in keys]
