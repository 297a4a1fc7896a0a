"""Reads the files that people save, in whatever encoding their editor chose, and writes files."""

import codecs
import json
import os
import re
import shutil
from pathlib import Path
from typing import Any

from poolfuzz.cases.model import limits
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.errors import BadInput, quoted
from poolfuzz.cases.parsing import parse
from poolfuzz.cases.reading.plain import at

CONTEXT = 60  # characters on each side of a syntax error
# Hints for common mistakes, by a pattern for the text at which parsing stopped.
_SYNTAX_HINTS = {
    r"\Z": "the text ends too early",
    "['\u2018\u2019\u201c\u201d]": 'strings take plain double quotes, "like this"',
    r"\(": "write a tuple as a list, such as [3, 3]",
    r"True|False|None": "write true, false and null",
    r"-?(nan|inf)|float\(": 'write "nan", "inf" and "-inf" in quotes',
    r"//|/\*|#": "comments are not allowed",
    "[\u00a0\u200b]": "this is a no-break or zero-width space",
}


def read_text(path: Path) -> str:
    """Returns the text of a UTF-8, UTF-16 or UTF-32 file.

    Raises BadInput if it cannot be read or decoded, or is too large. The message omits the path.
    """
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size  # 0 for a pipe, so the read is bounded too
            raw = b"" if size > limits.FILE_BYTES else file.read(limits.FILE_BYTES + 1)
    except OSError as error:
        raise BadInput(f"cannot be read: {error.strerror}") from None
    if max(size, len(raw)) > limits.FILE_BYTES:
        raise BadInput(f"the file is past the limit of {limits.FILE_BYTES:,} bytes")
    try:
        # JSON's rule for telling UTF-8, 16 and 32 apart suits any text that starts with ASCII.
        return codecs.decode(raw, json.detect_encoding(raw)).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        raise BadInput(f"byte {error.start} is not UTF-8 or UTF-16; save it as UTF-8") from None


def _objects(data: Any) -> Any:
    """Turns the tuples of pairs that stand for JSON objects into dicts.

    Raises BadInput for a repeated key. `json` builds objects from the inside out, so its own hook
    could not tell where the key is.
    """
    if isinstance(data, tuple):
        members: dict[str, Any] = {}
        for key, value in data:
            if key in members:
                raise BadInput(f"the key {quoted(key)} is given twice")
            with at(key):
                members[key] = _objects(value)
        return members
    if isinstance(data, list) and tuple in map(type, data):
        for position, item in enumerate(data):
            if isinstance(item, tuple):
                with at(position):
                    data[position] = _objects(item)
    return data


def _syntax_hint(error: json.JSONDecodeError) -> str:
    """Returns the likely mistake behind a syntax error, or else the parser's own message."""
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos : error.pos + 8]
    if not before and not after:
        return "it is empty"
    if before.endswith(",") and after.startswith(("]", "}")):
        return "a comma may not follow the last item"
    if error.msg == "Extra data" and after.startswith(("{", ",")):
        return "a file holds one case; put several in a folder"
    hints = (hint for start, hint in _SYNTAX_HINTS.items() if re.match(start, after))
    return next(hints, error.msg)


def pointed_at(text: str, line: int, column: int) -> str:
    """Returns an excerpt of a line, with a caret under the column, to append to a message.

    Lines and columns count from 1. The result starts with a newline, or is empty if `text` is
    blank.
    """
    whole = text.split("\n", line)[line - 1].rstrip()
    if not whole.strip():  # the text broke off, and its last line shows where
        whole = text.rstrip().rpartition("\n")[2]
        column = len(whole) + 1
    start = max(0, column - 1 - CONTEXT)
    before = ("..." if start else "") + whole[start : column - 1]
    after = whole[column - 1 : column + CONTEXT] + ("..." if len(whole) > column + CONTEXT else "")
    before, after = _printable(before).lstrip(), _printable(after)
    return f"\n  {before}{after}\n  {' ' * len(before)}^" if whole else ""


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text.replace("\t", " "))


def loads(text: str) -> Case:
    """Returns the case in a JSON text. Raises BadInput, which names the place and the cause."""
    try:
        return parse(_objects(json.loads(text, object_pairs_hook=tuple)))
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        line = pointed_at(text, error.lineno, error.colno)
        raise BadInput(f"{place}: not JSON: {_syntax_hint(error)}{line}") from None
    except RecursionError:
        raise BadInput("the JSON is nested too deeply") from None
    except BadInput:
        raise
    except ValueError:  # Python refuses to convert an integer of thousands of digits
        raise BadInput("a number has too many digits") from None


def load(path: str | os.PathLike[str]) -> Case:
    """Returns the case in a file. Raises BadInput, which names the file, place and cause."""
    try:
        return loads(read_text(Path(path)))
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None


def write_atomically(path: Path, text: str) -> None:
    """Writes a file atomically, so that a full disk leaves the old one. Raises OSError."""
    if path.exists() and not path.is_file():  # a pipe or a terminal
        path.write_text(text, encoding="utf-8", newline="")
        return
    path = path.resolve()  # a link stays a link
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(text, encoding="utf-8", newline="")
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
