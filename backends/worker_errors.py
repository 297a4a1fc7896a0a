"""Describes an exception as plain data. It is part of the worker, so it cannot import poolfuzz."""

from __future__ import annotations

import dis
import re
import traceback
from typing import Any

WRAPPERS = ("torch._dynamo", "torch._inductor", "torch.onnx")  # their errors only pass one on
SCRIPTS = ("__main__", "preload", "<run_path>")  # the program, and what stands in for a kernel
# This error of Dynamo's keeps only the type and the message of the one that it passes on.
QUOTED = re.compile(r"Dynamo failed to run FX node.*?: got (\w+)\(['\"](.*)['\"]\)", re.DOTALL)


def message_of(error: BaseException, boilerplate: str) -> str:
    return re.sub(boilerplate, "", str(error), flags=re.DOTALL)


def described(error: BaseException, boilerplate: str = "") -> str:
    """Returns "Type: message", without what `boilerplate` matches or the middle of a long text."""
    text = f"{type(error).__name__}: {message_of(error, boilerplate)}"
    return text if len(text) < 6000 else f"{text[:4000]}\n...\n{text[-2000:]}"


def unwrapped(error: Any) -> Any:
    """Returns the error that a compiler's wrappers pass on, or else the error itself.

    A bare Exception with a cause counts as a wrapper: a pass manager names the failed pass so.
    """
    while True:
        is_bare = type(error) is Exception
        inner = error.__cause__ if is_bare else error.__cause__ or error.__context__
        if not inner or not (is_bare or type(error).__module__.startswith(WRAPPERS)):
            return error
        error = inner


def causes(error: Any) -> list[str]:
    """Describes the error and those that it passes on, so that the host can see what is missing.

    An error that was being handled counts only if this one quotes or names it. Otherwise the fault
    of a fallback would be put down to the optional module that it stands in for.
    """
    texts: list[str] = []
    while error is not None and len(texts) < 10:
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        if isinstance(error, OSError) and frames and frames[-1].f_code.co_name == "_execute_child":
            texts.append(f"a program does not start: {error.filename}: {error.strerror}")
        texts.append(described(error))
        handled = error.__context__
        is_named = handled and (getattr(handled, "name", None) or str(handled)) in str(error)
        is_wrapper = type(error).__module__.startswith(WRAPPERS)
        error = error.__cause__ or (handled if is_named or is_wrapper else None)
    return texts


def origin(error: Any, owner: str, boilerplate: str) -> tuple[str, str, str]:
    """Returns the error's type and message, and the innermost function of `owner` that it passed.

    `owner` is a top-level module. The function is "" where it would not tell errors apart.
    """
    if quoted := QUOTED.match(str(error)):
        return quoted[1], quoted[2][:4000], ""
    frame, entry = "", error.__traceback__
    while entry:
        module, code = entry.tb_frame.f_globals.get("__name__") or "", entry.tb_frame.f_code
        if module.partition(".")[0] == owner:
            frame = f"{module}.{code.co_name}"
        # Many callers lead to one native error, so none of them tells it from another.
        if not entry.tb_next and module.partition(".")[0] == owner:
            frame = "" if "CALL" in dis.opname[code.co_code[entry.tb_lasti]] else frame
        elif not entry.tb_next and module in SCRIPTS:
            frame = ""
        entry = entry.tb_next
    return type(error).__name__, message_of(error, boilerplate)[:4000], frame


def account_of(error: Exception, owner: str, boilerplate: str) -> dict[str, Any]:
    """Returns the error's text, its `origin` and its `causes`, as the host gets them.

    Keep this out of the function that catches the error. A variable there that held the inner
    exception would keep that frame, and so its tensors, alive.
    """
    inner = unwrapped(error)
    text = "\n\n".join(dict.fromkeys([described(inner, boilerplate), described(error)]))
    return {"error": text, "origin": origin(inner, owner, boilerplate), "causes": causes(error)}
