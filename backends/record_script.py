"""Runs a script as `python SCRIPT` would, with the recorder on. It is run by path.

Each event is a line of JSON on a pipe. The other side stops the script by closing that pipe.
"""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import runpy
import sys
import threading
import traceback
from typing import Any

HERE = os.path.dirname(os.path.abspath(__file__))
_HANDING_OVER = ("function(*args", "run_path(")  # what is raised past these calls is the script's


def neighbour(name: str) -> Any:
    """A file of this folder, under a name that no import of the script's can meet."""
    spec = importlib.util.spec_from_file_location(f"poolfuzz_{name}", f"{HERE}/{name}.py")
    assert spec and spec.loader
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def failure(error: BaseException, script: str) -> dict[str, Any]:
    """The error, and the last line of the script that led to it."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == script]
    if isinstance(error, SyntaxError) and error.filename == script:
        lines.append(error.lineno)
    last = [frame.line or "" for frame in frames if os.path.dirname(frame.filename) == HERE][-1]
    ours = not any(call in last for call in _HANDING_OVER)
    return {
        "raised": type(error).__name__,
        "message": str(error)[:2000],
        "line": lines[-1] if lines else None,
        "recorder_traceback": "".join(traceback.format_tb(error.__traceback__)) if ours else "",
    }


def in_each_new_thread(recorder: Any) -> None:
    """A mode belongs to one thread, and a profiler is the first thing that a new one calls."""

    def enter(*_: object) -> None:
        sys.setprofile(None)
        recorder.mode().__enter__()

    threading.setprofile(enter)


def main() -> None:
    settings, (script, *arguments) = json.loads(sys.argv[1]), sys.argv[2:]
    pipe = settings["pipe"]
    os.set_inheritable(pipe, False)
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != HERE]
    neighbour("worker").die_with_parent()

    def tell(event: dict[str, Any]) -> None:
        data = memoryview(json.dumps(event).encode() + b"\n")
        try:
            while data:
                data = data[os.write(pipe, data) :]
        except OSError:  # here it is between two operators, and not in the middle of saving a file
            os._exit(0)

    try:
        recorder = neighbour("recorder").Recorder(settings["wanted"], tell, settings["most_values"])
    except ImportError as error:
        return tell({"no_framework": str(error)})
    os.register_at_fork(after_in_child=lambda: setattr(recorder, "is_on", False))
    in_each_new_thread(recorder)
    sys.argv[:] = [script, *arguments]
    sys.path.insert(0, os.path.dirname(os.path.realpath(script)))
    tell({"started": sys.path})
    try:
        with recorder.noting():
            runpy.run_path(script, run_name="__main__")
    except SystemExit:
        raise
    except BaseException as error:
        tell(failure(error, script))
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        sys.exit(1)


if __name__ == "__main__":
    main()
