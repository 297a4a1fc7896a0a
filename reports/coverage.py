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
    """One backend's calls of one operator or family in the last night, and its causes there."""

    passed: int = 0
    failed: int = 0
    unsupported: int = 0
    refused: int = 0
    standing: int = 0  # the open causes and pending findings, which its link lists
    news: int = 0  # the new and regressed ones among them

    @property
    def is_tried(self) -> bool:
        """Whether it was called at all, apart from invalid calls that it refused."""
        return bool(self.passed or self.failed or self.unsupported)


class GridRow(NamedTuple):
    name: str
    cells: dict[str, Cell]  # by backend

    def cell(self, backend: str) -> Cell:
        return self.cells.get(backend, Cell())


CountsByCell = Counter[tuple[str, str]]  # by backend, and by operator or family


def _count_by_cell(entries: Iterable[Entry]) -> CountsByCell:
    """Counts the entries that still fail in each cell of the grid.

    It reads what the page's filters read, so a cell's number agrees with the list that it links to.
    """
    counts: CountsByCell = Counter()
    for entry in entries:
        failing = [sighting for sighting in entry.sightings if sighting.is_open]
        counts.update({(each.backend, op) for each in failing for op in each.operators})
    return counts


def grid(night: Night, entries: list[Entry]) -> list[tuple[GridRow, list[GridRow]]]:
    """Returns, for each family, a row of its totals and the rows of its operators."""
    standing = _count_by_cell(entries)
    news = _count_by_cell(entry for entry in entries if entry.cause and entry.cause.is_alarming())

    def lines(frame: pd.DataFrame, by: str) -> list[GridRow]:
        cells: dict[str, dict[str, Cell]] = {}
        totals = frame.groupby([by, "place"], sort=False)[list(OUTCOMES)].sum()
        for name, backend, *calls in totals.reset_index().itertuples(index=False):
            # An earlier night's calls say nothing of this one, but its causes still stand.
            cell = Cell(*calls) if backend in night.recent else Cell()
            cell = cell._replace(standing=standing[backend, name], news=news[backend, name])
            cells.setdefault(name, {})[backend] = cell
        return [GridRow(*row) for row in cells.items()]

    frame = night.operators
    return [
        (total, lines(frame[frame["family"] == total.name], "op"))
        for total in lines(frame, "family")
    ]


def untried(operators: Iterable[GridRow], backend: str) -> int:
    """Returns how many of these operators the backend did not try in the last night."""
    return sum(not row.cell(backend).is_tried for row in operators)


def gaps(night: Night) -> dict[str, list[str]]:
    """Returns, for each backend that compared anything, the features that only others met."""
    frame = night.features
    compared = [row["place"] for row in night.backends if row["comparisons"]]
    elsewhere = frame["feature"].isin(list(night.exercised))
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
    """Returns the range of each size in the last night, and then of each argument by name."""
    by_name: dict[tuple[bool, str], Reached] = {}
    for row in rows(night.ranges):
        name, is_argument = row["name"], row["kind"] == "argument"
        line = by_name.setdefault((is_argument, name), Reached(name, is_argument, [], [], {}))
        ends = [row["least"], row["most"]]
        if row["valid"]:
            line.valid.extend(ends)
            line.by_backend[row["place"]] = ends
        else:
            line.invalid.extend(ends)
    return sorted(by_name.values(), key=_listing_order)


def _listing_order(line: Reached) -> tuple[bool, int, str]:
    is_usual_size = not line.is_argument and line.name in SIZES
    return line.is_argument, SIZES.index(line.name) if is_usual_size else len(SIZES), line.name
