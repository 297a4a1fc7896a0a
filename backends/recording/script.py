"""Runs a script as `python SCRIPT` would, and tells how it began and what it raised."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import importlib.metadata
import os
import runpy
import sys
import traceback
from collections.abc import Iterable
from typing import Any

from .stopping import STOP_SIGNAL

HERE = os.path.dirname(__file__)
# What is raised past these is the script's own.
_HANDING_OVER = (
    *("function(*args", "operator(*args", "(*operands)", "run_backward(", "redispatch("),
    *("call(scripted", "submit(executor", "start(thread", "run_path(", "yield"),
)
_PR_SET_PDEATHSIG = 1


def installed(packages: Iterable[str]) -> dict[str, str]:
    """The release of each of these distributions that this interpreter has. It has torch."""
    found = {"torch": str(sys.modules["torch"].__version__)}  # a checkout has no metadata
    for name in packages:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found


def failure(error: BaseException, script: str) -> dict[str, Any]:
    """The error, and the last line of the script that led to it."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == script]
    if isinstance(error, SyntaxError) and error.filename == script:
        lines.append(error.lineno)
    last = [frame.line or "" for frame in frames if os.path.dirname(frame.filename) == HERE][-1]
    is_ours = isinstance(error, Exception) and not any(call in last for call in _HANDING_OVER)
    return {
        "raised": type(error).__name__,
        "message": str(error)[:2000],
        "line": lines[-1] if lines else None,
        "recorder_traceback": "".join(traceback.format_tb(error.__traceback__)) if is_ours else "",
    }


def main() -> None:
    from .process import SETTINGS, channel

    script, *arguments = sys.argv[1:]
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(STOP_SIGNAL))  # in case poolfuzz is killed
    try:
        importlib.import_module("torch")
    except ImportError as error:
        return channel.tell({"no_framework": str(error)})
    sys.argv[:] = [script, *arguments]
    sys.path.insert(0, os.path.dirname(os.path.realpath(script)))
    channel.tell({"started": sys.path, "installed": installed(SETTINGS["packages"])})
    try:
        runpy.run_path(script, run_name="__main__")
    except SystemExit:
        raise
    except BaseException as error:
        channel.tell(failure(error, script))
        sys.exit(1)
