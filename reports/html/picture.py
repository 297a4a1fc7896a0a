"""One plane of a pool's input, with its padding, its windows and what went wrong, as geometry."""

from collections.abc import Sequence
from typing import NamedTuple

from poolfuzz.cases.model.dtypes import Array
from poolfuzz.cases.model.errors import BadInput, Undefined
from poolfuzz.cases.model.windows import Adaptive, Sliding
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.findings.finding import Finding
from poolfuzz.reports.excerpt import elements

CELL, LANE = 30, 7  # pixels: an element, and a row of window marks beside the plane
MOST_CELLS, MOST_LANES = 10, 4  # along one axis
MOST_ELEMENTS = 2**16  # of an input whose values are shown

Position = tuple[int, ...]


class Cell(NamedTuple):
    x: int
    y: int
    classes: str
    value: str


class Window(NamedTuple):
    path: str  # a bar beside the plane, with a tick for each position that it reads
    is_wrong: bool


class Picture(NamedTuple):
    width: int
    height: int
    cells: list[Cell]
    windows: list[Window]
    caption: str
    legend: list[tuple[str, str]]  # the classes of a cell, and their meaning


class _Line:
    """One axis. Nothing is listed in full, since an argument may be near 2**63."""

    def __init__(self, axis: Sliding | Adaptive) -> None:
        self.axis, self.size = axis, axis.size
        self.padding = axis.padding if isinstance(axis, Sliding) else 0
        self.whole = range(-self.padding, max(self.size + self.padding, self.window(-1).stop))

    def window(self, number: int) -> range:
        axis, number = self.axis, number % self.axis.windows
        if isinstance(axis, Adaptive):
            end = -(-(number + 1) * axis.size // axis.windows)
            return range(number * axis.size // axis.windows, end)
        start = number * axis.stride - axis.padding
        return range(start, start + axis.extent, axis.dilation)

    def first_inside(self, number: int) -> int:
        taps = self.window(number)
        return min(taps.start if taps.start >= 0 else taps.start % taps.step, self.size - 1)

    def window_near(self, position: int) -> int:
        axis = self.axis
        if isinstance(axis, Adaptive):
            return position * axis.windows // axis.size
        return min((position + axis.padding) // axis.stride, axis.windows - 1)

    def around(self, position: int) -> range:
        start = max(self.whole.start, min(position - 3, self.whole.stop - MOST_CELLS))
        return range(start, min(start + MOST_CELLS, self.whole.stop))

    def kind(self, position: int) -> int:
        """0 in the input, 1 in the padding, 2 past it."""
        return (not 0 <= position < self.size) + (position >= self.size + self.padding)

    def lanes(self, shown: range, first: int) -> list[dict[int, range]]:
        """The windows in view, by number, in rows where none overlap. `first` always fits."""
        near = range(max(0, first - MOST_CELLS), min(first + MOST_CELLS + 1, self.axis.windows))
        lanes: list[dict[int, range]] = [{} for _ in range(MOST_LANES)]
        for number in sorted(near, key=lambda each: abs(each - first)):
            taps = self.window(number)
            free = (lane for lane in lanes if not any(_meet(taps, t) for t in lane.values()))
            if _meet(taps, shown) and (lane := next(free, None)) is not None:
                lane[number] = taps
        return list(filter(None, lanes))


def _meet(one: range, other: range) -> bool:
    return one.start < other.stop and other.start < one.stop


def _wrong(finding: Finding, plan: Plan, stage: Stage) -> tuple[list[Position], list[Position]]:
    """The windows with a wrong result, and the wrong elements of the plane, where that is clear."""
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
    x, image = plan.case.input, (*stage.planes, *(axis.size for axis in stage.axes))
    is_input = stage is plan.stages[0] and not stage.step.on and stage.operator.takes_image
    return x.array() if is_input and x.shape == image and x.layout.size <= MOST_ELEMENTS else None


def picture(finding: Finding) -> Picture | None:
    """Of the last step with windows. A fractional pool's depend on its samples, and have none."""
    try:
        plan = Plan(finding.case)
    except (Undefined, BadInput):
        return None
    stage = next((each for each in reversed(plan.stages) if each.axes), None)
    if stage is None or plan.trace.invalid or 0 in stage.planes:
        return None
    drawable = (axis for axis in stage.axes if isinstance(axis, Sliding | Adaptive))
    lines = [_Line(axis) for axis in drawable if axis.size and axis.windows > 0]
    if len(lines) < len(stage.axes):
        return None
    return _Drawing(stage, lines, _values(plan, stage), *_wrong(finding, plan, stage)).picture()


class _Drawing:
    """The last two axes, around the first thing that is wrong."""

    def __init__(
        self,
        stage: Stage,
        lines: list[_Line],
        values: Array | None,
        wrong_windows: list[Position],
        wrong_elements: list[Position],
    ) -> None:
        self.stage, self.values, self.wrong_elements = stage, values, wrong_elements
        first = (*wrong_windows, *wrong_elements, (0,) * (len(stage.planes) + len(lines)))[0]
        plane, along = first[: -len(lines)], first[-len(lines) :]
        if wrong_elements:
            centre, numbers = list(along), [line.window_near(n) for line, n in zip(lines, along)]
        else:
            centre, numbers = [line.first_inside(n) for line, n in zip(lines, along)], list(along)
        self.plane, self.lines, self.numbers = (*plane, *centre[:-2]), lines[-2:], numbers[-2:]
        self.wrong_window = along if wrong_windows else ()
        self.shown = [line.around(at) for line, at in zip(self.lines, centre[-2:])]
        self.lanes = [
            line.lanes(shown, n) for line, shown, n in zip(self.lines, self.shown, self.numbers)
        ]
        self.top = LANE * len(self.lanes[-1]) + 2
        self.left = LANE * len(self.lanes[0]) + 2 if len(lines) > 1 else 1

    def picture(self) -> Picture:
        rows: Sequence[Position] = [(n,) for n in self.shown[0]] if len(self.lines) > 1 else [()]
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
        kind = max(line.kind(n) for line, n in zip(self.lines, at))
        windows = (line.window(number) for line, number in zip(self.lines, self.numbers))
        is_read = self.wrong_window and all(n in taps for n, taps in zip(at, windows))
        classes = [
            ("", "padding", "overhang")[kind],
            "read" if is_read else "",
            "wrong" if (*self.plane, *at) in self.wrong_elements else "",
        ]
        value = "" if kind or self.values is None else _brief(self.values[*self.plane, *at])
        return Cell(x, y, " ".join(filter(None, classes)), value)

    def _windows(self) -> list[Window]:
        found = []
        for axis, (shown, lanes) in enumerate(zip(self.shown, self.lanes)):
            is_across = axis == len(self.lines) - 1
            origin, edge = (self.left, self.top) if is_across else (self.top, self.left)
            for row, lane in enumerate(lanes, 1):
                for number, taps in lane.items():
                    path = _bar(taps, shown, origin, edge - LANE * row, is_across)
                    is_wrong = bool(self.wrong_window) and number == self.numbers[axis]
                    found.append(Window(path, is_wrong))
        return found

    def _caption(self) -> str:
        spans = [
            ":" if shown == line.whole else f"{max(shown.start, 0)}:{min(shown.stop, line.size)}"
            for line, shown in zip(self.lines, self.shown)
        ]
        where = ", ".join((*map(str, self.plane), *spans))
        return f"{self.stage.step.op} over [{where}]"


def _bar(taps: range, shown: range, origin: int, level: int, is_across: bool) -> str:
    """A window that goes on out of view runs to the edge."""

    def point(at: int) -> str:
        return f"M{at} {level}" if is_across else f"M{level} {at}"

    start = origin + max(CELL * (taps.start - shown.start) + 4, 0)
    end = origin + min(CELL * (taps.stop - shown.start) - 4, CELL * len(shown))
    along, tick = "hv" if is_across else "vh"
    ticks = (origin + CELL * n + CELL // 2 for n, at in enumerate(shown) if at in taps)
    return f"{point(start)}{along}{end - start}" + "".join(f"{point(at)}{tick}4" for at in ticks)


def _brief(value: float) -> str:
    """Short enough for a cell."""
    written = (f"{value:.{digits}g}".replace("e+0", "e").replace("e+", "e") for digits in (3, 2, 1))
    return next((each for each in written if len(each) <= 5), f"{value:.0e}")
