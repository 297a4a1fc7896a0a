"""The worker's side of locating a fault. fuzz/triage/locating.py sends it, and reads its notes.

It suits Python 3.9. A backend's `Locator` adds source of its own, which may define two functions:

    watching(record)  A context in which `record(operator, function)` is called for each lowering.
    stage(passes)     Calls `passes()` under other settings, and returns a dict. `words` says which
                      part of the backend is at fault. If that settles which lowering is, `lowering`
                      is that function, or None if it is none of them.
"""

import ast
import dis
import inspect
import json
import linecache
import os
import sys
import textwrap
import threading
from contextlib import ExitStack, suppress
from queue import SimpleQueue
from typing import Any

MARK = "located: "  # starts each note
MOST_FRAMES = MOST_LOWERINGS = 30  # so that a note stays within the size that a worker sends


def file_of(module: str, path: str) -> tuple[str, bool]:
    """Returns a file's name without any folder above its package, and whether it is in a package.

    Generated code may have a package's module name and lie elsewhere. It is in no package.
    """
    stem = module.replace(".", "/")
    for name in (f"{stem}.py", f"{stem}/__init__.py"):
        if "/" in name and path.endswith(f"/{name}"):
            return name, True
    return os.path.basename(path), False


def definition(function: Any) -> tuple[str, Any]:
    """Returns "FILE:LINE in NAME" for the line of a function's `def`, and its syntax tree."""
    lines, first = inspect.getsourcelines(function.__code__)
    tree = ast.parse(textwrap.dedent("".join(lines))).body[0]
    file, _ = file_of(function.__globals__["__name__"], function.__code__.co_filename)
    return f"{file}:{first + tree.lineno - 1} in {function.__code__.co_name}", tree


def handed_on_to(function: Any, tree: Any) -> Any:
    """Returns `helper` if the function ends in `return helper(...)`, and otherwise None."""
    last = tree.body[-1]
    if not (isinstance(last, ast.Return) and isinstance(last.value, ast.Call)):
        return None
    first, *attributes = ast.unparse(last.value.func).split(".")
    helper = function.__globals__.get(first)
    for name in attributes:
        helper = getattr(helper, name, None)
    return helper


def places_of(function: Any) -> list[str]:
    """Returns the place of a function, and those of the functions that it hands its work on to.

    The list ends at a function of another package, or at one that has no source.
    """
    places: list[str] = []
    with suppress(Exception):
        function = inspect.unwrap(function)
        package = function.__module__.partition(".")[0]
        while function.__module__.partition(".")[0] == package and len(places) < 4:
            place, tree = definition(function)
            places.append(place)
            function = inspect.unwrap(handed_on_to(function, tree))
    return places


def frames_of(error: BaseException) -> list[dict[str, Any]]:
    """Returns the frames that the error has passed, the innermost last, without this file's."""
    frames, entry = [], error.__traceback__
    while entry:
        code, names = entry.tb_frame.f_code, entry.tb_frame.f_globals
        module = names.get("__name__") or ""
        file, is_in_package = file_of(module, code.co_filename)
        if names is not globals():
            frames.append(
                {
                    "file": file,
                    "is_in_package": is_in_package,
                    "line": entry.tb_lineno,
                    "function": code.co_name,
                    "text": linecache.getline(code.co_filename, entry.tb_lineno or 0).strip()[:120],
                    "is_at_call": "CALL" in dis.opname[code.co_code[entry.tb_lasti]],
                }
            )
        entry = entry.tb_next
    return frames[-MOST_FRAMES:]


def account_of(error: BaseException, boilerplate: str) -> dict[str, Any]:
    """Returns the frames and the message of the error that a compiler's wrappers pass on."""
    worker_errors = sys.modules["worker_errors"]
    inner = worker_errors.unwrapped(error)
    return {
        "frames": frames_of(inner),
        "message": worker_errors.described(inner, boilerplate)[:2000],
    }


class Inconclusive(Exception):
    """The case neither passed nor failed as before, so the experiment says nothing."""


class Session:
    """Runs one program again and again: first watched, and then as the locator's `stage` asks."""

    def __init__(self, program: str, locator: str, names: dict[str, Any]) -> None:
        self.program, self.names = program, names
        self.locator: dict[str, Any] = {"__name__": "locator"}
        exec(locator, self.locator)
        self.answers: Any = SimpleQueue()  # to `stage`: whether the case passed
        self.questions: Any = SimpleQueue()  # from it: None to ask for a run, or else its result

    def tell(self, facts: dict[str, Any]) -> None:
        self.names["note"](MARK + json.dumps(facts))

    def run(self, inputs: Any) -> Any:
        """Builds the program anew, so that the present settings apply to it, and runs it."""
        names = dict(self.names)
        exec(self.program, names)
        return names["run"](*inputs)

    def watch(self, inputs: Any, boilerplate: str) -> Any:
        """Runs the program, and tells of the lowerings that it used and of any error."""
        used: dict[tuple[str, int], Any] = {}
        facts: dict[str, Any] = {"has_stage": "stage" in self.locator}

        def record(operator: str, function: Any) -> None:
            used.setdefault((operator, id(function)), function)

        try:
            with ExitStack() as stack:
                with suppress(Exception):  # it relies on private names, which a release may lack
                    stack.enter_context(self.locator["watching"](record))
                return self.run(inputs)
        except Exception as error:
            facts.update(account_of(error, boilerplate))
            raise
        finally:
            lowerings = [(operator, places_of(each)) for (operator, _), each in used.items()]
            self.tell({**facts, "lowerings": lowerings[:MOST_LOWERINGS]})

    def begin(self, inputs: Any) -> Any:
        """Starts `stage`, and goes on as `resume` does.

        Only the host can judge a result, and a bisector expects to be the caller. So `stage` has a
        thread of its own, which waits in `passes` while this one runs the program.
        """
        threading.Thread(target=self.find_stage, daemon=True).start()
        return self.next_experiment(inputs)

    def resume(self, inputs: Any, passed: Any) -> Any:
        """Takes the verdict on the last run. Makes the next run, or else tells of the result."""
        self.answers.put(passed)
        return self.next_experiment(inputs)

    def next_experiment(self, inputs: Any) -> Any:
        if (result := self.questions.get()) is None:
            return self.run(inputs)
        if "lowering" in result:
            result["lowering"] = places_of(result["lowering"])
        self.tell(result)
        return ()

    def passes(self) -> bool:
        self.questions.put(None)
        if (passed := self.answers.get()) is None:
            raise Inconclusive
        return bool(passed)

    def find_stage(self) -> None:
        result = {}
        with suppress(Exception):
            result = self.locator["stage"](self.passes)
        self.questions.put(result)
