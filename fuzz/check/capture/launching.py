"""A script to record, and how Python must be started to run it."""

import ast
import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from poolfuzz.cases.model.errors import BadInput, quoted

_NOT_SCRIPTS = {
    ".json": "`poolfuzz replay` runs a case file",
    ".ipynb": "in a notebook, call poolfuzz.check(model, *inputs)",
}


class Launch(NamedTuple):
    command: list[str]  # Python's arguments, up to the script's own
    search_path: list[str]  # folders to add to PYTHONPATH


@dataclass(frozen=True)
class Script:
    """A script to record, with its arguments and the limits after which it is stopped."""

    path: Path | str  # a file, or the name of a module as for `python -m`
    arguments: tuple[str, ...] = ()
    seconds: float = 60.0
    patience: float = 10.0  # the seconds for which it may do nothing but repeat itself
    reads_values: bool = True
    traces_models: bool = False
    dynamic: tuple[int, ...] = ()  # the dimensions of the models' inputs whose sizes vary

    @property
    def name(self) -> str:
        return self.path if isinstance(self.path, str) else self.path.name

    def launch(self) -> Launch:
        """Returns how to run it. Raises BadInput if it is no readable script.

        A file with relative imports is run as a module of its package, since they fail otherwise.
        """
        if isinstance(self.path, str):
            if not all(part.isidentifier() for part in self.path.split(".")):
                raise BadInput(f"-m: {quoted(self.path)} is no name such as package.train")
            return Launch(["-m", self.path], [])
        if hint := _NOT_SCRIPTS.get(self.path.suffix.lower()):
            raise BadInput(f"{self.path}: this is no Python script; {hint}")
        try:
            depth = _relative_depth(self.path.read_bytes())
        except OSError as error:
            raise BadInput(f"{self.path}: cannot be read: {error.strerror}") from None
        file = Path(os.path.abspath(self.path))
        if not depth or depth >= len(file.parents):
            return Launch([str(file)], [])
        root = file.parents[depth]
        while (root / "__init__.py").exists() and root != root.parent:
            root = root.parent
        return Launch(["-m", ".".join(file.relative_to(root).with_suffix("").parts)], [str(root)])


def _relative_depth(source: bytes) -> int:
    """Returns the most dots that a relative import at the top level of the script has."""
    try:
        statements = ast.parse(source).body
    except (SyntaxError, ValueError):  # the script's own Python is the judge of that
        return 0
    return max((each.level for each in statements if isinstance(each, ast.ImportFrom)), default=0)
