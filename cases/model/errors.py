"""The three ways in which a case can be other than plainly valid."""

import json
from collections.abc import Iterable
from difflib import SequenceMatcher
from itertools import islice


class BadInput(ValueError):
    """What the user gave is not a case, or is past a limit. The message names place and cause."""


class Invalid(Exception):
    """The case breaks one of PyTorch's rules, so a backend must raise. The message is the rule."""


class Undefined(Exception):
    """PyTorch promises no particular behaviour, so no backend can be blamed."""


def require(condition: object, rule: str) -> None:
    """Raises Invalid, with `rule` as its message, unless `condition` is true."""
    if not condition:
        raise Invalid(rule)


def quoted(value: object) -> str:
    """Returns a user's value for an error message: escaped, and at most 60 characters long."""
    if isinstance(value, str):
        text = f'"{ascii(value[:60])[1:-1]}"'
    else:  # spelled as in the file, and piece by piece, since it may be huge
        encoder = json.JSONEncoder(skipkeys=True, check_circular=False, default=repr)
        text = "".join(islice(encoder.iterencode(value), 61))
    return text if len(text) <= 60 else text[:57] + "..."


def suggestion(name: object, choices: Iterable[str], listed_in: str = "docs/case-format.md") -> str:
    """Returns the end of a message about an unknown `name`.

    It names the closest of `choices` if any is close. Otherwise it lists them all or, if there are
    many, points to `listed_in`.
    """
    options, typed = list(choices), str(name)[:100]
    likeness = {option: SequenceMatcher(None, option, typed).ratio() for option in options}
    if not typed.islower():
        likeness |= {option: 1.0 for option in options if option.lower() == typed.lower()}
    if (best := max(likeness.values(), default=0)) > 0.65:
        close = [f'"{option}"' for option in options if likeness[option] == best]
        return f"did you mean {' or '.join(close[:3])}?"
    if len(options) > 16:
        return f"{listed_in} lists the choices"
    return f"choose from {', '.join(options)}" if options else "it takes none"
