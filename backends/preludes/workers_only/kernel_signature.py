"""Reads what a user's kernel takes. It runs where the kernel does, and returns plain data."""

from __future__ import annotations

import importlib
import inspect
import os
import re
import sys
import sysconfig
from typing import Any

_KINDS = {
    inspect.Parameter.POSITIONAL_ONLY: "positional",
    inspect.Parameter.POSITIONAL_OR_KEYWORD: "either",
    inspect.Parameter.KEYWORD_ONLY: "keyword",
    inspect.Parameter.VAR_POSITIONAL: "*",
    inspect.Parameter.VAR_KEYWORD: "**",
}
_WORDS = ("str", "literal")  # the annotations that allow a string
# It decides whether Triton compiles a kernel, and must be set before anything imports Triton.
CARRIED_VARIABLES = ("TRITON_INTERPRET",)


class Unfit(Exception):
    """The object cannot serve as a kernel. The message completes a sentence on it."""


def _alternatives(annotation: object) -> list[str]:
    """Returns the types that an annotation allows besides None, without what they contain."""
    text = annotation.__name__ if type(annotation) is type else str(annotation)
    text = re.sub(r"typing\.|collections\.abc\.|\s", "", text).lower()
    text, count = re.sub(r"^(?:optional|union)\[(.*)\]$", r"\1", text), 1
    while count:
        text, count = re.subn(r"\[[^][]*\]", "", text)
    return [name for name in re.split(r"[|,]", text) if name not in ("none", "nonetype")]


def _form(annotation: object) -> str:
    """Returns "int" if its numbers must come as one, "list" if in a sequence, and otherwise ""."""
    names = set(_alternatives(annotation)).difference(_WORDS)
    if names and names <= {"int", "float"}:
        return "int"
    return "list" if names and names <= {"list", "tuple", "sequence"} else ""


def _takes_words(annotation: object) -> bool:
    return any(name in _WORDS for name in _alternatives(annotation))


def _default(value: object) -> str:
    if value is inspect.Parameter.empty:
        return ""
    is_plain = value is None or type(value) in (bool, int, str)
    return repr(value) if is_plain else "..."


def _of_schema(schema: Any) -> dict[str, Any]:
    parameters = [
        (
            argument.name,
            "keyword" if argument.kwarg_only else "either",
            _default(argument.default_value) if argument.has_default_value() else "",
            _form(argument.type),
            _takes_words(argument.type),
        )
        for argument in schema.arguments
    ]
    return {"style": "function", "parameters": parameters, "returns_pair": len(schema.returns) == 2}


def _of_callable(function: Any, style: str, skipped: int = 0) -> dict[str, Any]:
    """Describes a Python callable, without its first `skipped` parameters."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        raise Unfit("has no signature to read; wrap it in a Python function") from None
    parameters = []
    for each in list(signature.parameters.values())[skipped:]:
        kind = _KINDS[each.kind]
        if style == "autograd" and kind == "either":  # `apply` takes no keywords
            kind = "positional"
        annotated = _form(each.annotation), _takes_words(each.annotation)
        parameters.append((each.name, kind, _default(each.default), *annotated))
    returns_pair = _form(signature.return_annotation) == "list"
    return {"style": style, "parameters": parameters, "returns_pair": returns_pair}


def signature_of(kernel: Any) -> dict[str, Any]:
    """Returns the fields of a `Signature` for a function, a custom operator, or a class.

    The class is an autograd Function or a Module. Raises Unfit for anything else.
    """
    torch: Any = importlib.import_module("torch")
    owner = getattr(kernel, "__self__", kernel)  # of a Function's `apply`
    if isinstance(owner, type) and issubclass(owner, torch.autograd.Function):
        function: Any = owner
        usual = torch.autograd.Function
        takes_context = getattr(owner, "setup_context", 0) is getattr(usual, "setup_context", 0)
        return _of_callable(function.forward, "autograd", skipped=int(takes_context))
    if isinstance(kernel, type) and issubclass(kernel, torch.nn.Module):
        return _of_callable(kernel, "module")
    if isinstance(kernel, torch.nn.Module):
        return _of_callable(kernel.forward, "function")
    # Those of torch.library.custom_op, of torch.ops.space.name, and of one overload of that.
    for operator in (getattr(kernel, "_opoverload", 0), getattr(kernel, "default", 0), kernel):
        if schema := getattr(operator, "_schema", None):
            return _of_schema(schema)
    if type(kernel).__module__.startswith("triton.runtime"):
        raise Unfit("needs a grid; name the Python function that launches it")
    if not callable(kernel):
        raise Unfit(f"is of type {type(kernel).__name__}, and cannot be called")
    return _of_callable(kernel, "function")


def _own_files(module: Any) -> list[str]:
    """Returns the files of the module's package, and all others that are not installed ones."""
    package = module.__name__.partition(".")[0]
    installed = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))
    files = set()
    for name, each in list(sys.modules.items()):
        file = getattr(each, "__dict__", {}).get("__file__")
        if isinstance(file, str) and os.path.isabs(file) and os.path.isfile(file):
            is_installed = file.startswith(installed) or "site-packages" in file
            if name.partition(".")[0] == package or not is_installed:
                files.add(file)
    return sorted(files)


def account_of(module: Any, function: str) -> dict[str, Any]:
    """Returns all that the host needs to know of `function`, a dotted name in the module.

    If a part of the name is `missing`, that comes with the `choices` for it. If the object is no
    kernel, `unfit` says why.
    """
    kernel = module
    for part in function.split("."):
        if not hasattr(kernel, part):
            names = [name for name in dir(kernel) if not name.startswith("_")]
            choices = [name for name in names if callable(getattr(kernel, name, None))]
            return {"missing": part, "choices": choices}
        kernel = getattr(kernel, part)
    try:
        signature = signature_of(kernel)
    except Unfit as error:
        return {"unfit": str(error)}
    return {
        "signature": signature,
        "files": _own_files(module),
        "variables": {name: os.environ[name] for name in CARRIED_VARIABLES if name in os.environ},
    }
