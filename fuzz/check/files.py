"""An imported program as a folder of case files."""

import json
import re
from pathlib import Path

from poolfuzz.cases import limits
from poolfuzz.cases.files import write_whole
from poolfuzz.cases.model import Case
from poolfuzz.findings.identity import digest
from poolfuzz.findings.store import StoreError
from poolfuzz.fuzz.check.pieces import Imported, Piece
from poolfuzz.strategies.near import without_values

INDEX = "sources.jsonl"  # not .json, which `replay` would take for a case


def _text(case: Case) -> str:
    text = case.dumps()
    return f"{text if len(text) < limits.FILE_BYTES else without_values(case).dumps()}\n"


def _file_name(piece: Piece) -> str:
    """Such as model-12-max_pool2d-backward-1a2b3c.json. The same call gets it in every import."""
    file, _, line = piece.subject.source.rpartition(":")
    stem = re.sub(r"\W+", "_", Path(file).stem)[:60]
    names = [transform.name for transform in piece.case.transforms]
    key = digest(without_values(piece.case).dumps())[:6]
    return "-".join([stem, line, piece.subject.op, *names, key]) + ".json"


def write_cases(imported: Imported, folder: Path) -> dict[Path, list[str]]:
    """Each file that was written, with its lines. Lines that make the same case share a file."""
    files: dict[Case, Path] = {}
    sources: dict[Path, list[str]] = {}
    try:
        for piece in imported.pieces:
            if (key := without_values(piece.case)) not in files:
                folder.mkdir(parents=True, exist_ok=True)
                files[key] = folder / _file_name(piece)
                write_whole(files[key], _text(piece.case))
            lines = [*sources.get(files[key], ()), *(call.source for call in piece.calls)]
            sources[files[key]] = list(dict.fromkeys(lines))
        if sources:
            entries = ({"file": file.name, "sources": lines} for file, lines in sources.items())
            write_whole(folder / INDEX, "".join(f"{json.dumps(entry)}\n" for entry in entries))
    except OSError as error:
        raise StoreError(f"{folder}: cannot be written: {error.strerror}") from None
    return sources
