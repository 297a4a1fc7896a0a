"""Discoveries over time, as the geometry of two small SVG charts."""

from math import ceil, floor, log10
from typing import NamedTuple

import pandas as pd

from poolfuzz.reports.night import Night
from poolfuzz.reports.wording import counted, duration

WIDTH, HEIGHT = 480, 140  # of the plot, without its labels
MOST_DAYS = 60
_ROUND_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800)


class Tick(NamedTuple):
    at: float
    label: str


class Bar(NamedTuple):
    x: float
    width: float
    height: float
    label: str


class Chart(NamedTuple):
    """A bar chart or a curve, in pixels. `across` and `up` are the ticks of its two axes."""

    caption: str
    across: list[Tick]
    up: list[Tick]
    bars: tuple[Bar, ...] = ()
    line: str = ""  # an SVG path


def _scale(most: int) -> tuple[int, list[Tick]]:
    """Returns the top of an axis that counts up to `most`, and its ticks at round numbers."""
    unit = 10 ** floor(log10(max(most / 4, 1)))
    step = next(unit * times for times in (1, 2, 5, 10) if unit * times * 4 >= most)
    top = step * max(ceil(most / step), 1)
    return top, [Tick(round(HEIGHT * (1 - n / top), 1), f"{n:,}") for n in range(0, top + 1, step)]


def _discoveries(night: Night) -> pd.DataFrame:
    """Returns the row of each cause's first finding. A known-fault file's do not count."""
    imported = [each.id for cause in night.causes for each in cause.findings if each.is_imported]
    findings = night.findings
    discovered = findings[(findings["cause"] != "") & ~findings["id"].isin(imported)]
    return discovered.sort_values("first_seen").drop_duplicates("cause")


def by_day(night: Night) -> Chart | None:
    """Returns a bar chart of the causes discovered on each day, or None if nothing has run.

    A day with a run and no new cause has a flat bar, and a day without a run has none.
    """
    discovered = _discoveries(night)["first_seen"].dropna().dt.floor("D").value_counts().to_dict()
    days = {*discovered, *night.runs["started"].dropna().dt.floor("D")}
    if not days:
        return None
    length = (max(days) - min(days)).days + 1
    span = pd.date_range(end=max(days), periods=min(max(length, 7), MOST_DAYS))
    counts = [int(discovered.get(day, 0)) for day in span]
    top, up = _scale(max(counts))
    slot = WIDTH / len(span)
    bars = []
    for n, (day, count) in enumerate(zip(span, counts)):
        if day in days:
            height = round(max(HEIGHT * count / top, 1.5), 1)
            label = f"{day:%Y-%m-%d}: {counted(count, 'cause')}"
            bars.append(Bar(round((n + 0.15) * slot, 1), round(0.7 * slot, 1), height, label))
    labelled = range(len(span) - 1, -1, -ceil(len(span) / 7))
    across = [Tick(round((n + 0.5) * slot, 1), f"{span[n]:%b %d}") for n in labelled]
    caption = f"{counted(sum(counts), 'cause')} discovered in {counted(len(span), 'day')} (UTC)."
    return Chart(caption, across, up, tuple(bars))


def within_campaign(night: Night) -> Chart | None:
    """Returns the last night's discoveries against search time, or None if it made none.

    A curve that still climbs at the end suggests that a longer search would find more.
    """
    latest = night.latest[night.latest["place"].isin(night.recent)]
    if night.findings.empty or latest.empty:
        return None
    joined = _discoveries(night).merge(latest[["place", "started"]], on="place")
    times = sorted(joined[joined["first_seen"] >= joined["started"]]["found_after_seconds"])
    if not times:
        return None
    end = max(times[-1], latest["run_seconds"].max(), latest["seconds"].max()) or 1.0
    top, up = _scale(len(times))
    # One step for each pixel at most, however many causes there are.
    steps = {round(WIDTH * time / end): count for count, time in enumerate(times, 1)}
    path = "".join(f"H{x}V{HEIGHT * (1 - count / top):.1f}" for x, count in steps.items())
    # At most six intervals between ticks: of a round number of seconds, or else of whole hours.
    gap = next((each for each in _ROUND_SECONDS if each * 6 >= end), ceil(end / 21600) * 3600)
    across = [Tick(round(WIDTH * at / end, 1), duration(at)) for at in range(0, int(end) + 1, gap)]
    caption = f"{counted(len(times), 'cause')}, the last after {duration(times[-1])} of search."
    return Chart(caption, across, up, line=f"M0 {HEIGHT}{path}H{WIDTH}")
