"""Turns the files in preludes/ into standalone source."""

import ast
import sys
from pathlib import Path

from poolfuzz.backends.backend import Backend

_PACKAGE = "poolfuzz.backends.preludes."
TORCH_IMPORTS = "import torch\nimport torch.nn.functional as F\n"
_ARRAYS = {
    "torch": TORCH_IMPORTS,
    "jax": "import jax\nimport jax.numpy as jnp\n",
}


def _statements(source: str) -> list[tuple[ast.stmt, str]]:
    """Top-level statements with their text, which includes the comments above them."""
    lines, found, start = source.split("\n"), [], 0
    for node in ast.parse(source).body:
        text, start = "\n".join(lines[start : node.end_lineno]), node.end_lineno or 0
        if not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
            found.append((node, text.strip("\n")))
    return found


def prelude(name: str, seen: set[str] | None = None) -> str:
    """A file's text, with the preludes that it imports written out in place."""
    seen = set() if seen is None else seen
    if name in seen:
        return ""
    seen.add(name)
    source = (Path(__file__).parent.parent / "preludes" / f"{name}.py").read_text()
    parts = []
    for node, text in _statements(source):
        module = node.module or "" if isinstance(node, ast.ImportFrom) else ""
        is_piece = module.startswith(_PACKAGE)
        parts.append(prelude(module.removeprefix(_PACKAGE), seen) if is_piece else text)
    return "\n".join(parts) + "\n"


def opening(backend: Backend, device: str) -> tuple[str, str]:
    """The backend's imports, and the rest of what must run before its first program."""
    imports, rest = [], [f"device = {device!r}".replace("'", '"')]
    for node, text in _statements(_ARRAYS[backend.traits.framework] + backend.prelude):
        if isinstance(node, ast.Import | ast.ImportFrom):
            imports.append(text)
        else:
            rest.append(f"\n{text}" if isinstance(node, ast.FunctionDef) else text)
    imports.sort(key=lambda text: text.split()[1].partition(".")[0] not in sys.stdlib_module_names)
    return "\n".join(dict.fromkeys(imports)) + "\n", "\n".join(rest) + "\n"
