"""One axis of a pool's input, as its picture needs it: the part in view, and the windows there.

A window's taps are the positions that it reads. The windows are drawn as bars beside the plane, and
bars that would overlap go in separate rows, called tracks.
"""

from poolfuzz.cases.model.windows import Adaptive, Sliding

MOST_CELLS, MOST_TRACKS = 10, 4


class DrawnAxis:
    """One axis of the input. It works with ranges, since an argument may be near 2**63.

    Position 0 is the input's first element, so the padding before it has negative positions.
    """

    def __init__(self, axis: Sliding | Adaptive) -> None:
        self.axis, self.size = axis, axis.size
        self.padding = axis.padding if isinstance(axis, Sliding) else 0
        self.whole = range(-self.padding, max(self.size + self.padding, self.window(-1).stop))

    def window(self, number: int) -> range:
        """Returns the taps of the window with this number. -1 is the last window."""
        axis, number = self.axis, number % self.axis.windows
        if isinstance(axis, Adaptive):
            end = -(-(number + 1) * axis.size // axis.windows)
            return range(number * axis.size // axis.windows, end)
        start = number * axis.stride - axis.padding
        return range(start, start + axis.extent, axis.dilation)

    def inside(self, number: int) -> range:
        """Returns those of the window's taps that lie in the input."""
        taps = self.window(number)
        start = taps.start if taps.start >= 0 else taps.start % taps.step
        return range(start, min(taps.stop, self.size), taps.step)

    def first_inside(self, number: int) -> int:
        """Returns the window's first tap in the input, or the last element if it has none there."""
        return min(self.inside(number).start, self.size - 1)

    def window_near(self, position: int) -> int:
        """Returns the number of the last window that starts at or before the position."""
        axis = self.axis
        if isinstance(axis, Adaptive):
            return position * axis.windows // axis.size
        return min((position + axis.padding) // axis.stride, axis.windows - 1)

    def around(self, position: int) -> range:
        """Returns the positions to show, which include this one and a few before it."""
        start = max(self.whole.start, min(position - 3, self.whole.stop - MOST_CELLS))
        return range(start, min(start + MOST_CELLS, self.whole.stop))

    def region(self, position: int) -> str:
        extra = max(self.axis.extra, 0) if isinstance(self.axis, Sliding) else 0
        if position >= self.size + self.padding + extra:
            return "overhang"
        return "input" if 0 <= position < self.size else "padding"

    def tracks(self, shown: range, first: int) -> list[dict[int, range]]:
        """Returns the taps of the windows in view, by number, in tracks where none overlap.

        Windows that fit in no track are left out. Window `first` is placed first, so it always
        fits.
        """
        near = range(max(0, first - MOST_CELLS), min(first + MOST_CELLS + 1, self.axis.windows))
        tracks: list[dict[int, range]] = [{} for _ in range(MOST_TRACKS)]
        for number in sorted(near, key=lambda each: abs(each - first)):
            taps = self.window(number)
            free = [row for row in tracks if not any(_overlap(taps, t) for t in row.values())]
            if free and _overlap(taps, shown):
                free[0][number] = taps
        return list(filter(None, tracks))


def _overlap(one: range, other: range) -> bool:
    return one.start < other.stop and other.start < one.stop
