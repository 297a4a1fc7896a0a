"""What only the script's first process does: it tells how it began, and what the script raised."""

from __future__ import annotations

import contextlib
import ctypes
import importlib.metadata
import importlib.util
import os
import sys
import traceback
from collections.abc import Callable, Iterable
from typing import Any

from .stopping import STOP_SIGNAL

HERE = os.path.dirname(__file__)
# These lines may call native code, which has no frame, and what that raises is the script's.
_HANDING_OVER = (
    "function(*args",
    "operator(*args",
    "run_backward(",
    "redispatch(",
    "call(scripted",
    "call_module(",
    "load(module",
    "compile_(model",
)
_PR_SET_PDEATHSIG = 1


def installed(packages: Iterable[str]) -> dict[str, str]:
    """The release of each of these distributions that this interpreter has."""
    versions = {}
    for name in packages:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


def failure(error: BaseException, script: str) -> dict[str, Any]:
    """Returns the event for an error that ended the script, with the script's last line in it."""
    frames = traceback.extract_tb(error.__traceback__)
    script = getattr(sys.modules["__main__"], "__file__", script)  # for `python -m`
    lines = [frame.lineno for frame in frames if frame.filename == script]
    if isinstance(error, SyntaxError) and error.filename == script:
        lines.append(error.lineno)
    # The recorder only hands calls on, so an error that starts in it is its own.
    is_ours = bool(frames) and os.path.dirname(frames[-1].filename) == HERE
    is_ours = is_ours and not any(call in (frames[-1].line or "") for call in _HANDING_OVER)
    return {
        "raised": type(error).__name__,
        "message": str(error)[:2000],
        "file": os.path.basename(script),
        "line": lines[-1] if lines else None,
        "recorder_traceback": "".join(traceback.format_tb(error.__traceback__)) if is_ours else "",
    }


def prepare(script: str, packages: Iterable[str], tell: Callable[[dict[str, Any]], None]) -> None:
    """Tells the host that the script starts, and arranges to tell it of an uncaught error.

    It runs before the script's first line, and ends the process if the interpreter has no torch.
    """
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(STOP_SIGNAL))  # in case poolfuzz is killed
    if importlib.util.find_spec("torch") is None:
        tell({"no_framework": "No module named 'torch'"})
        os._exit(1)
    roots = [os.path.dirname(os.path.realpath(script)), *sys.path]  # for "-m", the current folder
    tell({"started": roots, "installed": installed(packages)})
    show = sys.excepthook

    def tell_and_show(error_type: Any, error: BaseException, frames: Any) -> None:
        if isinstance(error, Exception):
            tell(failure(error, script))
        show(error_type, error, frames)

    sys.excepthook = tell_and_show
