"""The geometry of a picture of a pool: one plane of its input, its windows and what went wrong.

The windows along each axis are drawn as bars beside the plane. Bars that would overlap go in
separate rows, called tracks. A window's taps are the positions that it reads.
"""

from collections.abc import Sequence
from typing import NamedTuple

from poolfuzz.cases.model.dtypes import Array
from poolfuzz.cases.model.errors import BadInput, Undefined
from poolfuzz.cases.model.windows import Adaptive, Sliding
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.findings.finding import Finding
from poolfuzz.reports.excerpt import elements

CELL, TRACK = 30, 7  # pixels: an element, and a row of window marks beside the plane
MOST_CELLS, MOST_TRACKS = 10, 4  # along one axis
MOST_ELEMENTS = 2**16  # of an input whose values are shown

Position = tuple[int, ...]


class Cell(NamedTuple):
    """One element of the plane or its padding, with its place in pixels and its CSS classes."""

    x: int
    y: int
    classes: str
    value: str


class Window(NamedTuple):
    path: str  # a bar beside the plane, with a tick for each position that it reads
    is_wrong: bool


class Picture(NamedTuple):
    """All that the template needs to draw the SVG. Sizes are in pixels."""

    width: int
    height: int
    cells: list[Cell]
    windows: list[Window]
    caption: str
    legend: list[tuple[str, str]]  # the classes of a cell, and their meaning


class _Axis:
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

    def first_inside(self, number: int) -> int:
        """Returns the window's first tap that is not in the leading padding."""
        taps = self.window(number)
        return min(taps.start if taps.start >= 0 else taps.start % taps.step, self.size - 1)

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
        if position >= self.size + self.padding:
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


def _wrong(finding: Finding, plan: Plan, stage: Stage) -> tuple[list[Position], list[Position]]:
    """Returns the positions of the windows with a wrong result, and of wrong input elements.

    At most one list has any. Both are empty unless the finding's excerpt is this stage's own result
    or its input's gradient, since other positions cannot be traced back to the plane.
    """
    wrong = [tuple(each.position) for each in elements(finding.excerpt) if each.wrong]
    shape, transforms = tuple(finding.excerpt.get("shape", ())), plan.case.transforms
    image = (*stage.planes, *(axis.size for axis in stage.axes))
    if not transforms and stage is plan.stages[-1] and finding.check != "aliasing":
        pooled = (*stage.planes, *(axis.windows for axis in stage.axes))
        if shape == pooled and not stage.operator.is_backward:
            return wrong, []
        return [], wrong if shape == image else []
    is_pulled_back = [each.name for each in transforms] in (["backward"], ["grad"], ["vjp"])
    is_of_input = finding.check == "gradient" and stage is plan.stages[0] and not stage.step.on
    return [], wrong if is_pulled_back and is_of_input and shape == image else []


def _values(plan: Plan, stage: Stage) -> Array | None:
    """Returns the values to write in the cells: the case's input, if the stage pools it."""
    x, image = plan.case.input, (*stage.planes, *(axis.size for axis in stage.axes))
    is_input = stage is plan.stages[0] and not stage.step.on and stage.operator.takes_image
    return x.array() if is_input and x.shape == image and x.layout.size <= MOST_ELEMENTS else None


def picture(finding: Finding) -> Picture | None:
    """Returns the picture of the finding's last step with windows, or None if there is none.

    A fractional pool has no picture, because its windows depend on its random samples.
    """
    try:
        plan = Plan(finding.case)
    except (Undefined, BadInput):
        return None
    stage = next((each for each in reversed(plan.stages) if each.axes), None)
    if stage is None or plan.trace.invalid or 0 in stage.planes:
        return None
    drawable = (axis for axis in stage.axes if isinstance(axis, Sliding | Adaptive))
    axes = [_Axis(axis) for axis in drawable if axis.size and axis.windows > 0]
    if len(axes) < len(stage.axes):
        return None
    return _Drawing(stage, axes, _values(plan, stage), *_wrong(finding, plan, stage)).picture()


class _Drawing:
    """Lays out the last two axes of a stage, around the first thing that is wrong."""

    def __init__(
        self,
        stage: Stage,
        axes: list[_Axis],
        values: Array | None,
        wrong_windows: list[Position],
        wrong_elements: list[Position],
    ) -> None:
        self.stage, self.values, self.wrong_elements = stage, values, wrong_elements
        first = (*wrong_windows, *wrong_elements, (0,) * (len(stage.planes) + len(axes)))[0]
        plane, along = first[: -len(axes)], first[-len(axes) :]
        if wrong_elements:
            centre, numbers = list(along), [axis.window_near(n) for axis, n in zip(axes, along)]
        else:
            centre, numbers = [axis.first_inside(n) for axis, n in zip(axes, along)], list(along)
        self.plane, self.axes, self.numbers = (*plane, *centre[:-2]), axes[-2:], numbers[-2:]
        self.wrong_window = along if wrong_windows else ()
        self.shown = [axis.around(at) for axis, at in zip(self.axes, centre[-2:])]
        self.tracks = [
            axis.tracks(shown, n) for axis, shown, n in zip(self.axes, self.shown, self.numbers)
        ]
        self.top = TRACK * len(self.tracks[-1]) + 2
        self.left = TRACK * len(self.tracks[0]) + 2 if len(axes) > 1 else 1

    def picture(self) -> Picture:
        rows: Sequence[Position] = [(n,) for n in self.shown[0]] if len(self.axes) > 1 else [()]
        cells = [
            self._cell((*row, column), self.left + CELL * across, self.top + CELL * down)
            for down, row in enumerate(rows)
            for across, column in enumerate(self.shown[-1])
        ]
        used = {name for cell in cells for name in cell.classes.split()}
        meanings = {
            "padding": "padding",
            "overhang": "past the padding",
            "read": f"read by window {list(self.wrong_window)}, whose result is wrong",
            "wrong": "wrong result" if self.values is None else "wrong gradient",
        }
        return Picture(
            self.left + CELL * len(self.shown[-1]) + 1,
            self.top + CELL * len(rows) + 1,
            cells,
            self._windows(),
            self._caption(),
            [(name, meaning) for name, meaning in meanings.items() if name in used],
        )

    def _cell(self, at: Position, x: int, y: int) -> Cell:
        regions = {axis.region(n) for axis, n in zip(self.axes, at)}
        windows = (axis.window(number) for axis, number in zip(self.axes, self.numbers))
        classes, value = [], ""
        if regions != {"input"}:
            classes.append("overhang" if "overhang" in regions else "padding")
        elif self.values is not None:
            value = _brief(self.values[*self.plane, *at])
        if self.wrong_window and all(n in taps for n, taps in zip(at, windows)):
            classes.append("read")
        if (*self.plane, *at) in self.wrong_elements:
            classes.append("wrong")
        return Cell(x, y, " ".join(classes), value)

    def _windows(self) -> list[Window]:
        bars = []
        for axis, (shown, tracks) in enumerate(zip(self.shown, self.tracks)):
            is_across = axis == len(self.axes) - 1
            origin, edge = (self.left, self.top) if is_across else (self.top, self.left)
            for row, track in enumerate(tracks, 1):
                for number, taps in track.items():
                    path = _bar(taps, shown, origin, edge - TRACK * row, is_across)
                    is_wrong = bool(self.wrong_window) and number == self.numbers[axis]
                    bars.append(Window(path, is_wrong))
        return bars

    def _caption(self) -> str:
        spans = [
            ":" if shown == axis.whole else f"{max(shown.start, 0)}:{min(shown.stop, axis.size)}"
            for axis, shown in zip(self.axes, self.shown)
        ]
        where = ", ".join((*map(str, self.plane), *spans))
        return f"{self.stage.step.op} over [{where}]"


def _bar(taps: range, shown: range, origin: int, level: int, is_across: bool) -> str:
    """Returns the SVG path of one window: a bar, with a tick at each tap.

    `origin` is the pixel at which the plane starts along the bar, and `level` is the bar's other
    coordinate. A window that goes on out of view runs to the edge.
    """

    def point(at: int) -> str:
        return f"M{at} {level}" if is_across else f"M{level} {at}"

    start = origin + max(CELL * (taps.start - shown.start) + 4, 0)
    end = origin + min(CELL * (taps.stop - shown.start) - 4, CELL * len(shown))
    along, tick = "hv" if is_across else "vh"
    ticks = (origin + CELL * n + CELL // 2 for n, at in enumerate(shown) if at in taps)
    return f"{point(start)}{along}{end - start}" + "".join(f"{point(at)}{tick}4" for at in ticks)


def _brief(value: float) -> str:
    """Writes a number with as many digits, up to three, as fit in a cell."""
    written = (f"{value:.{digits}g}".replace("e+0", "e").replace("e+", "e") for digits in (3, 2, 1))
    return next((each for each in written if len(each) <= 5), f"{value:.0e}")
