"""The three ways in which a case can be other than plainly valid."""

import difflib
from collections.abc import Iterable


class BadInput(ValueError):
    """What the user gave is not a case, or is past a limit. The message names place and cause."""


class Invalid(Exception):
    """The case breaks one of PyTorch's rules, so a backend must raise. The message is the rule."""


class Undefined(Exception):
    """PyTorch promises no particular behaviour, so no backend can be blamed."""


def require(condition: object, rule: str) -> None:
    if not condition:
        raise Invalid(rule)


def quoted(value: object) -> str:
    """User text made short and inert, for an error message."""
    text = f'"{ascii(value)[1:-1]}"' if isinstance(value, str) else ascii(value)
    return text if len(text) <= 60 else text[:57] + "..."


def suggestion(name: object, choices: Iterable[str]) -> str:
    options = list(choices)
    if close := difflib.get_close_matches(str(name)[:100], options, n=1):
        return f'did you mean "{close[0]}"?'
    if len(options) > 16:
        return "docs/case-format.md lists the choices"
    return f"choose from {', '.join(options)}" if options else "it takes none"
