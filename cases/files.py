"""Reads the files that people save, in whatever encoding their editor chose."""

import codecs
import json
import os
from pathlib import Path
from typing import Any

from poolfuzz.cases import limits
from poolfuzz.cases.errors import BadInput, quoted
from poolfuzz.cases.model import Case
from poolfuzz.cases.parse import parse


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(limits.FILE_BYTES + 1)
    except OSError as error:
        raise BadInput(f"cannot be read: {error.strerror}") from None
    if len(raw) > limits.FILE_BYTES:
        raise BadInput(f"the file is past the limit of {limits.FILE_BYTES:,} bytes")
    try:
        # JSON's rule for telling UTF-8, 16 and 32 apart suits any text that starts with ASCII.
        return codecs.decode(raw, json.detect_encoding(raw)).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        raise BadInput(f"byte {error.start} is not UTF-8 or UTF-16; save it as UTF-8") from None


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise BadInput(f"the key {quoted(key)} is given twice")
        found[key] = value
    return found


def loads(text: str) -> Case:
    try:
        return parse(json.loads(text, object_pairs_hook=_unique))
    except json.JSONDecodeError as error:
        raise BadInput(
            f"line {error.lineno}, column {error.colno}: not JSON: {error.msg}"
        ) from None
    except RecursionError:
        raise BadInput("the JSON is nested too deeply") from None
    except BadInput:
        raise
    except ValueError:  # Python refuses to convert an integer of thousands of digits
        raise BadInput("a number has too many digits") from None


def load(path: str | os.PathLike[str]) -> Case:
    """The case in a file. Raises BadInput, which names the file, the place and the cause."""
    try:
        return loads(read_text(Path(path)))
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
