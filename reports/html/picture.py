"""The picture of a pool: its input around the first wrong result, its windows, and what is wrong.

The last two axes are drawn as a plane. A 3-d pool gets one for each depth that a window reads.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from poolfuzz.cases.model.case import INPUT
from poolfuzz.cases.model.dtypes import Array
from poolfuzz.cases.model.errors import BadInput, Undefined
from poolfuzz.cases.model.windows import Adaptive, Sliding
from poolfuzz.cases.operators.channels import Channels
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.findings.finding import Finding
from poolfuzz.reports.excerpt import Differences, Position, told_apart
from poolfuzz.reports.html.axis import DrawnAxis
from poolfuzz.reports.wording import counted

# Pixels: an element's height and least width, a row of bars, and a character of a number.
CELL, TRACK, CHARACTER = 30, 7, 6
MOST_PLANES = 4
MOST_ELEMENTS = 2**16  # of an input whose values are shown


class Cell(NamedTuple):
    """One element of a plane or its padding, with its place in pixels and its CSS classes."""

    x: int
    y: int
    classes: str
    value: str


class Plane(NamedTuple):
    label: str  # its index in the input, such as "[0, 1, :, 3:13]"
    cells: list[Cell]


class Window(NamedTuple):
    path: str  # a bar beside the plane, with a tick for each position that it reads
    is_wrong: bool


class Picture(NamedTuple):
    """All that the template needs to draw an SVG of each plane. Sizes are in pixels."""

    caption: str
    width: int
    height: int
    cell_width: int
    planes: list[Plane]
    windows: list[Window]  # the same beside every plane
    legend: list[tuple[str, str]]  # the class of a cell, and its meaning
    notes: list[str]  # what the numbers are, and what is left out


class _Marks(NamedTuple):
    """What is wrong: either the results of windows, or elements of the tensor under them."""

    windows: Differences | None = None
    elements: Differences | None = None
    is_gradient: bool = False


def picture(finding: Finding) -> Picture | None:
    """Returns the picture of the finding's last step with windows, or None if there is none.

    It is None too if the case is invalid or cannot be planned, if the step's input or result is
    empty, and for a fractional pool, whose windows depend on its random samples.
    """
    try:
        plan = Plan(finding.case)
    except (Undefined, BadInput):
        return None
    stage = next((each for each in reversed(plan.stages) if each.axes), None)
    if stage is None or plan.trace.invalid or 0 in stage.planes:
        return None
    drawable = (axis for axis in stage.axes if isinstance(axis, Sliding | Adaptive))
    axes = [DrawnAxis(axis) for axis in drawable if axis.size and axis.windows > 0]
    if len(axes) < len(stage.axes):
        return None
    return _Drawing(stage, axes, _values(plan, stage), _marks(finding, plan, stage)).picture()


def _marks(finding: Finding, plan: Plan, stage: Stage) -> _Marks:
    """Returns what the picture can mark as wrong.

    That is nothing unless the finding's excerpt is this stage's own result or its input's gradient,
    since other positions cannot be traced back to the plane.
    """
    differences = Differences(finding.excerpt, finding.detail)
    transforms = [each.name for each in plan.case.transforms]
    # Later outputs are named values, the storages of inputs, and the results of earlier calls.
    own_outputs = 1 if transforms else len(plan.stages[-1].results)
    if not differences.wrong or finding.excerpt.get("output", 0) >= own_outputs:
        return _Marks()
    # A convolution's result has channels of its own.
    planes = stage.result.shape[: -len(stage.axes)] if stage.operator.weight else stage.planes
    planes = stage.planes if transforms else planes
    is_image = differences.shape == (*planes, *(axis.size for axis in stage.axes))
    is_pooled = differences.shape == (*planes, *(axis.windows for axis in stage.axes))
    # Both shapes may be the same, so the operator says which of the two is its input.
    is_transposed = bool(stage.operator.weight) and not stage.operator.takes_image
    if not transforms and stage is plan.stages[-1] and finding.check != "aliasing":
        if is_pooled and not (stage.operator.is_backward or is_transposed):
            return _Marks(windows=differences)
        if is_image:
            return _Marks(elements=differences, is_gradient=stage.operator.is_backward)
    is_pulled_back = transforms in (["backward"], ["grad"], ["vjp"])
    is_pulled_back = is_pulled_back and plan.case.transforms[0].wrt == (INPUT,)
    is_of_input = finding.check == "gradient" and stage is plan.stages[0] and not stage.step.on
    if is_pulled_back and is_of_input and is_image and not is_transposed:
        return _Marks(elements=differences, is_gradient=True)
    return _Marks()


def _values(plan: Plan, stage: Stage) -> Array | None:
    """Returns the values to write in the cells: the case's input, if the stage pools it."""
    x, image = plan.case.input, (*stage.planes, *(axis.size for axis in stage.axes))
    is_input = stage is plan.stages[0] and not stage.step.on and stage.operator.takes_image
    if stage.operator.weight and Channels.of(stage)[1:] != (1, 1):
        return None  # a result is then not made from the input's plane of the same number
    return x.array() if is_input and x.shape == image and x.layout.size <= MOST_ELEMENTS else None


class _Drawing:
    """Lays out a stage around one window: the first that is wrong, or is near a wrong element.

    A position here has a number for each axis, and none for the batch and the channel, which are
    the same throughout.
    """

    def __init__(
        self, stage: Stage, axes: list[DrawnAxis], values: Array | None, marks: _Marks
    ) -> None:
        self.stage, self.axes, self.values, self.marks = stage, axes, values, marks
        marked = marks.windows or marks.elements
        first = marked.wrong[0] if marked else (0,) * (len(stage.planes) + len(axes))
        self.channel, along = first[: -len(axes)], first[-len(axes) :]
        if marks.elements:
            centre = list(along)
            self.numbers = [axis.window_near(at) for axis, at in zip(axes, along)]
        else:
            centre = [axis.first_inside(number) for axis, number in zip(axes, along)]
            self.numbers = list(along)
        self.depths = self._depths(centre[0]) if len(axes) == 3 else [()]
        self.shown = [axis.around(at) for axis, at in zip(axes[-2:], centre[-2:])]
        self.tracks = [
            axis.tracks(shown, number)
            for axis, shown, number in zip(axes[-2:], self.shown, self.numbers[-2:])
        ]
        self.top = TRACK * len(self.tracks[-1]) + 2
        self.left = TRACK * len(self.tracks[0]) + 2 if len(axes) > 1 else 1
        self.written = self._written()
        longest = max(map(len, self.written.values()), default=0)
        self.cell_width = max(CELL, CHARACTER * (longest + 1))

    def _depths(self, centre: int) -> list[Position]:
        """Returns the planes to draw: the one at `centre`, and the window's nearest others."""
        read = self.axes[0].inside(self.numbers[0])
        before = len(range(read.start, min(centre, read.stop), read.step))
        near = {centre, *read[max(0, before - MOST_PLANES) : before + MOST_PLANES]}
        nearest = sorted(near, key=lambda depth: (abs(depth - centre), depth))[:MOST_PLANES]
        return [(depth,) for depth in sorted(nearest)]

    def _written(self) -> dict[Position, str]:
        """Returns the text of each of the input's elements that is in view."""
        if self.values is None:
            return {}
        in_view = ((*depth, *at) for depth in self.depths for at in product(*self.shown))
        positions = [at for at in in_view if self._region(at) == "input"]
        numbers = [self.values[*self.channel, *at].item() for at in positions]
        return dict(zip(positions, told_apart(numbers)))

    def picture(self) -> Picture:
        planes = [self._plane(depth) for depth in self.depths]
        used = {name for plane in planes for cell in plane.cells for name in cell.classes.split()}
        return Picture(
            caption=self.stage.step.op,
            width=self.left + self.cell_width * len(self.shown[-1]) + 1,
            height=self.top + CELL * len(self._rows()) + 1,
            cell_width=self.cell_width,
            planes=planes,
            windows=self._windows(),
            legend=[(name, meaning) for name, meaning in self._meanings().items() if name in used],
            notes=list(filter(None, (self._on_numbers(), self._on_depth(), self._on_cropping()))),
        )

    def _rows(self) -> Sequence[Position]:
        return [(row,) for row in self.shown[0]] if len(self.axes) > 1 else [()]

    def _plane(self, depth: Position) -> Plane:
        cells = []
        for down, row in enumerate(self._rows()):
            for across, column in enumerate(self.shown[-1]):
                at = (*depth, *row, column)
                x, y = self.left + self.cell_width * across, self.top + CELL * down
                cells.append(Cell(x, y, self._classes(at), self.written.get(at, "")))
        spans = [
            ":" if shown == axis.whole else f"{max(shown.start, 0)}:{min(shown.stop, axis.size)}"
            for axis, shown in zip(self.axes[-2:], self.shown)
        ]
        index = ", ".join(map(str, (*self.channel, *depth, *spans)))
        return Plane(f"[{index}]", cells)

    def _region(self, at: Position) -> str:
        regions = {axis.region(n) for axis, n in zip(self.axes, at)}
        return next(name for name in ("overhang", "padding", "input") if name in regions)

    def _classes(self, at: Position) -> str:
        region = self._region(at)
        classes = [] if region == "input" else [region]
        window = (axis.window(number) for axis, number in zip(self.axes, self.numbers))
        if self.marks.windows and all(n in taps for n, taps in zip(at, window)):
            classes.append("read")
        if self.marks.elements and region == "input":
            is_wrong = self.marks.elements.is_wrong((*self.channel, *at))
            if is_wrong is None:
                classes.append("unknown")
            elif is_wrong:
                classes.append("wrong")
        return " ".join(classes)

    def _windows(self) -> list[Window]:
        bars = []
        for axis, (shown, tracks) in enumerate(zip(self.shown, self.tracks)):
            is_across = axis == len(self.shown) - 1
            origin, edge = (self.left, self.top) if is_across else (self.top, self.left)
            cell = self.cell_width if is_across else CELL
            for row, track in enumerate(tracks, 1):
                for number, taps in track.items():
                    path = _bar(taps, shown, cell, origin, edge - TRACK * row, is_across)
                    is_wrong = bool(self.marks.windows) and number == self.numbers[-2:][axis]
                    bars.append(Window(path, is_wrong))
        return bars

    def _meanings(self) -> dict[str, str]:
        total = self.marks.windows.total if self.marks.windows else None
        which = f"the first of {total:,} with" if total and total > 1 else "which has"
        return {
            "padding": "padding",
            "overhang": "past the padding",
            "read": f"read by window {self.numbers}, {which} a wrong result",
            "wrong": "its gradient is wrong" if self.marks.is_gradient else "wrong result",
            "unknown": "not recorded, so it may be wrong too",
        }

    def _on_numbers(self) -> str:
        if not self.written:
            return ""
        if self.marks.is_gradient:
            return "The numbers are the input, not its gradient."
        return "The numbers are the input."

    def _on_depth(self) -> str:
        """Accounts for every plane that a 3-d window reads."""
        if len(self.axes) < 3:
            return ""
        axis, number = self.axes[0], self.numbers[0]
        deep, inside = len(axis.window(number)), axis.inside(number)
        drawn = sum(depth in inside for (depth,) in self.depths)
        if drawn == deep:
            return f"Window {self.numbers} is {counted(deep, 'plane')} deep."
        parts = {
            "drawn": drawn,
            "not drawn": len(inside) - drawn,
            "outside the input": deep - len(inside),
        }
        listed = ", ".join(f"{count:,} {fate}" for fate, count in parts.items() if count)
        return f"Window {self.numbers} is {counted(deep, 'plane')} deep: {listed}."

    def _on_cropping(self) -> str:
        pairs = zip(self.axes[-2:], self.shown)
        is_whole = all(shown.start <= 0 and axis.size <= shown.stop for axis, shown in pairs)
        if is_whole and len(self.depths) == (self.axes[0].size if len(self.axes) == 3 else 1):
            return ""
        sizes = " by ".join(f"{axis.size:,}" for axis in self.axes)
        return f"This is part of a channel of {sizes} elements."


def _bar(taps: range, shown: range, cell: int, origin: int, level: int, is_across: bool) -> str:
    """Returns the SVG path of one window: a bar, with a tick at each tap.

    `cell` is an element's length along the bar, `origin` is the pixel at which the plane starts
    there, and `level` is the bar's other coordinate. A window that goes on out of view runs to the
    edge.
    """

    def point(at: int) -> str:
        return f"M{at} {level}" if is_across else f"M{level} {at}"

    start = origin + max(cell * (taps.start - shown.start) + 4, 0)
    end = origin + min(cell * (taps.stop - shown.start) - 4, cell * len(shown))
    along, tick = "hv" if is_across else "vh"
    ticks = (origin + cell * n + cell // 2 for n, at in enumerate(shown) if at in taps)
    return f"{point(start)}{along}{end - start}" + "".join(f"{point(at)}{tick}4" for at in ticks)
