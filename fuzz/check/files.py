"""An imported program as a folder of case files."""

import json
import os
import re
from itertools import count
from pathlib import Path

from poolfuzz.cases.files import read_text, write_atomically
from poolfuzz.cases.model import limits
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.errors import BadInput
from poolfuzz.findings.identity import digest
from poolfuzz.findings.storage.store import StoreError
from poolfuzz.fuzz.check.pieces import Imported, Piece

INDEX = "sources.jsonl"  # not .json, which `replay` would take for a case


def _text(case: Case) -> str:
    """Returns the case file's text, without values if they would make it too large to load."""
    text = case.dumps()
    return f"{text if len(text) < limits.FILE_BYTES else case.without_values().dumps()}\n"


def _stem(piece: Piece) -> str:
    """Returns a name such as model-12-max_pool2d-backward-1a2b3c, the same in every import."""
    file, _, line = piece.subject.source.rpartition(":")
    stem = re.sub(r"\W+", "_", Path(file).stem)[:60]
    names = [transform.name for transform in piece.case.transforms]
    key = digest(piece.case.dumps())[:6]
    return "-".join([stem, line, piece.subject.op, *names, key])


def _write_new(folder: Path, stem: str, text: str) -> Path:
    """Returns a file with this text, and writes it if there is none.

    A file of that name with another text may have been edited, so the new one gets a number.
    """
    names = (f"{stem}-{number}.json" if number > 1 else f"{stem}.json" for number in count(1))
    for file in (folder / name for name in names):
        if not os.path.lexists(file):
            write_atomically(file, text)
            break
        if file.is_file() and file.read_bytes() == text.encode():
            break
    return file


def read_index(folder: Path) -> dict[str, list[str]]:
    """Returns the script's lines for each case file that earlier imports wrote to the folder.

    Raises BadInput if poolfuzz did not write the index, since an import would overwrite it.
    """
    path, index = folder / INDEX, dict[str, list[str]]()
    if not os.path.lexists(path):
        return index
    not_ours = BadInput(f"{path}: poolfuzz did not write this file; choose another --out")
    try:
        entries = [json.loads(line) for line in read_text(path).splitlines() if line.strip()]
    except ValueError:
        raise not_ours from None
    for entry in entries:
        match entry:
            case {"file": str(name), "sources": [*lines], **rest} if not rest and name not in index:
                if not name.endswith(".json") or not all(isinstance(each, str) for each in lines):
                    raise not_ours
                index[name] = lines
            case _:
                raise not_ours
    return index


def write_cases(imported: Imported, folder: Path) -> dict[Path, list[str]]:
    """Writes each piece as a case file, and returns the script's lines for each file.

    Lines that make the same case share a file. No file in the folder is replaced but the index,
    which keeps what earlier imports have listed. Raises StoreError if it cannot be written.
    """
    files: dict[Case, Path] = {}
    sources: dict[Path, list[str]] = {}
    index = read_index(folder)
    try:
        for piece in imported.pieces:
            if piece.case not in files:
                folder.mkdir(parents=True, exist_ok=True)
                files[piece.case] = _write_new(folder, _stem(piece), _text(imported.shown(piece)))
            file = files[piece.case]
            lines = [*sources.get(file, ()), *(call.source for call in piece.calls)]
            sources[file] = list(dict.fromkeys(lines))
            index[file.name] = list(dict.fromkeys([*index.get(file.name, ()), *lines]))
        if sources:
            entries = ({"file": name, "sources": lines} for name, lines in index.items())
            write_atomically(folder / INDEX, "".join(f"{json.dumps(entry)}\n" for entry in entries))
    except OSError as error:
        raise StoreError(f"{folder}: cannot be written: {error.strerror}") from None
    return sources
