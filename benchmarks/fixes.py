"""Fixes of real bugs, kept as data, and the temporary copies of a package that get them."""

import shutil
import tempfile
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

# A worker runs this before its first case, so no verdict can come from the installed package.
_GUARD = """\
import {package}

if {package}.__file__ != {expected!r}:
    raise RuntimeError("the worker loaded " + {package}.__file__ + ", and not the patched copy")
"""


class StaleFix(Exception):
    """A fix does not fit the installed package, or does not do there what it is meant to."""


@dataclass(frozen=True)
class Edit:
    """Replaces text that occurs exactly once in a file of the package, or puts lines before it."""

    file: str
    find: str
    replace: str | None = None
    before: str = ""

    @property
    def new_text(self) -> str:
        return self.before + (self.find if self.replace is None else self.replace)


@dataclass(frozen=True)
class Fix:
    """The edits that mend one bug, and the cases that show that they still do."""

    name: str
    edits: Sequence[Edit]
    listed: dict[str, list[str]]  # the cases that the fix must cure, as JSON, by their listed cause
    plain: Sequence[str]  # cases that pass with and without the fix


@dataclass(frozen=True)
class Copy:
    """Where a copy of a package is, and how to be sure that a worker uses it."""

    folder: Path  # for PYTHONPATH
    guard: Path  # for --preload: it stops a worker that has loaded the package from elsewhere


def load_fixes(file: Path) -> list[Fix]:
    return [
        Fix(fix["name"], [Edit(**edit) for edit in fix["edit"]], fix["listed"], fix["plain"])
        for fix in tomllib.loads(file.read_text())["fix"]
    ]


def patched_files(package: Path, fix: Fix) -> dict[str, str]:
    """Returns the new text of each file that the fix changes, and writes nothing.

    Raises StaleFix if the place of an edit is gone or ambiguous.
    """
    texts: dict[str, str] = {}
    for edit in fix.edits:
        path = package / edit.file
        if not path.is_file():
            raise StaleFix(f"the fix {fix.name} no longer applies: there is no {path}")
        text = texts.get(edit.file) or path.read_text()
        if (count := text.count(edit.find)) != 1:
            raise StaleFix(
                f"the fix {fix.name} no longer applies:"
                f" {edit.find!r} occurs {count} times in {path}, and not once"
            )
        texts[edit.file] = text.replace(edit.find, edit.new_text)
    return texts


@contextmanager
def copy_of(package: Path, fix: Fix | None) -> Iterator[Copy]:
    """Yields a temporary copy of the package, with the fix if there is one."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        copied = shutil.copytree(package, folder / package.name)
        if fix:
            for file, text in patched_files(package, fix).items():
                (copied / file).write_text(text)
        # A worker puts the folder of its preload on sys.path, so the guard is kept in another.
        guard = folder / "preload" / "guard.py"
        guard.parent.mkdir()
        guard.write_text(_GUARD.format(package=package.name, expected=str(copied / "__init__.py")))
        yield Copy(folder, guard)
