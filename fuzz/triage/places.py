"""Chooses the place of a fault from what a worker has seen: frames, messages and lowerings.

Nothing here runs a case. locating.py does, and asks these functions.
"""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from poolfuzz.cases.table import OPERATORS
from poolfuzz.findings.finding import Finding

PROGRAM = "<string>"  # the file of the frames of the case's own source
_NATIVE_LINE = re.compile(r"""([\w./+~-]*\w\.(?:cc|cpp|cu|cuh|h|hpp))["']?:(\d+)""")
_FAILED_CHECK = re.compile(r"check|assert|unreachable", re.IGNORECASE)
_NOT_A_SOURCE = re.compile(r"^/usr/|\w{40}")  # the system's headers, and generated files


class Frame(NamedTuple):
    file: str  # from its package's folder, or only its name if it is in no package
    is_in_package: bool
    line: int
    function: str
    text: str
    is_at_call: bool  # if it is the innermost, what it called is native or refused its arguments

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line} in {self.function}"


class Lowering(NamedTuple):
    """The code with which a backend has translated one operator."""

    operator: str  # in the backend's words, such as "max_pool2d_with_indices"
    places: Sequence[str]  # of the registered function, and of each that it hands its work on to


def function_at(place: str) -> str:
    return place.rpartition(" in ")[2]


def traceback_of(frames: Sequence[Frame], message: str) -> str:
    """Returns a traceback as Python prints it, or "" if there are no frames."""
    lines = ["Traceback (most recent call last):"]
    for frame in frames:
        lines.append(f'  File "{frame.file}", line {frame.line}, in {frame.function}')
        if frame.text:
            lines.append(f"    {frame.text}")
    return "\n".join([*lines, message]) if frames else ""


def native_place(diagnostics: str, *, only_checks: bool = False) -> str:
    """Returns the "FILE:LINE" of C++ that a message names, or "".

    A failed check is preferred, and then the last, since each caller puts its own in front. A
    crash's output has harmless log lines too, so pass `only_checks` for that.
    """
    places: list[str] = []
    for line in diagnostics.splitlines():
        for path, number in _NATIVE_LINE.findall(line):
            if _NOT_A_SOURCE.search(path):
                continue
            is_from_root = not path.startswith(("/", ".", "~"))  # others have the builder's folders
            places.append(f"{path if is_from_root else PurePosixPath(path).name}:{number}")
            if _FAILED_CHECK.search(line):
                return places[-1]
    return places[-1] if places and not only_checks else ""


def is_owned(file: str, owner: str) -> bool:
    """Returns whether a file is the owner's. An owner names a file, a module or a distribution."""
    if owner.endswith(".py"):
        return PurePosixPath(file).name == owner
    top = file.removesuffix(".py").partition("/")[0]
    return top == owner.replace("-", "_").partition(".")[0]


def error_place(
    frames: Sequence[Frame],
    message: str,
    lowerings: Sequence[Lowering],
    owner: str,
    *,
    is_framework: bool,
) -> str:
    """Returns the innermost place in the owner's code that an error has passed, or "".

    Two innermost frames would mislead. One calls a lowering that does not take its arguments, and
    that lowering is returned. The other is a framework's wrapper of its own native code, and the
    line that the message names is returned, if any.
    """
    registered = {function_at(each.places[0]): each.places[0] for each in lowerings if each.places}
    for function, place in registered.items():
        if f"TypeError: {function}()" in message:
            return place
    owned = [frame for frame in frames if is_owned(frame.file, owner)]
    if not owned or frames[-1].file == PROGRAM:
        return native_place(message)
    lowering = next((frame for frame in reversed(owned) if frame.function in registered), None)
    if is_framework and lowering is None and frames[-1] is owned[-1]:
        if frames[-1].is_at_call:
            return native_place(message)
        if failed_check := native_place(message, only_checks=True):  # the frame only passes it on
            return failed_check
    # Such a helper as `torch._check` raises on behalf of its caller.
    callers = [frame for frame in owned if not frame.function.startswith("_check")]
    frame = (callers or owned)[-1]
    if lowering is None or lowering is frame:
        return frame.place
    return f"{frame.place}, under {lowering.place}"  # a helper may serve several operators


def foreign_place(frames: Sequence[Frame]) -> str:
    """Returns the innermost frame's place if a package's Python code has raised there, or "".

    This is the last resort, for a backend that spans packages as the ONNX exporter does.
    """
    is_raised = bool(frames) and frames[-1].is_in_package and not frames[-1].is_at_call
    return frames[-1].place if is_raised else ""


def _stem(operator: str) -> str:
    """Returns what the forms of an operator share: "max_pool" for "max_pool2d_with_indices"."""
    return re.sub(r"\dd.*|_backward$", "", operator).strip("_")


def innermost(places: Sequence[str], operator: str) -> str:
    """Returns the last of a lowering's places whose function is still about this operator.

    So `max_pool2d`, which only calls `max_pool`, gives way to that, but `sum` does not give way to
    a helper that all reductions share.
    """
    chosen = places[0] if places else ""
    for place in places[1:]:
        if _stem(operator) not in function_at(place):
            break
        chosen = place
    return chosen


def lowering_place(finding: Finding, lowerings: Sequence[Lowering]) -> str:
    """Returns the place of the lowering of the finding's operator at fault, or "" if in doubt.

    The backend may know the operator by a longer name, so names that contain its stem count. Of
    these, one for a backward pass is preferred if the fault needs a derivative, and then the
    closest. With no such name, a lowering is chosen only if all those used are of one operator.
    """
    name = finding.evidence.operator
    stem = _stem(OPERATORS[name].forward.name if name in OPERATORS else name)
    is_backward = bool(finding.case.transforms) or name.endswith("_backward")

    def distance(lowering: Lowering) -> tuple[bool, bool, int]:
        is_other_pass = lowering.operator.endswith("_backward") != is_backward
        return is_other_pass, lowering.operator != name, len(lowering.operator)

    whole_words = re.compile(rf"(?<![a-z]){re.escape(stem)}(?![a-z])")
    named = [each for each in lowerings if each.places and whole_words.search(each.operator)]
    if named:
        return innermost(min(named, key=distance).places, name)
    if len({each.operator.removesuffix("_backward") for each in lowerings}) == 1:
        only = min(lowerings, key=distance)
        return innermost(only.places, only.operator)
    return ""
