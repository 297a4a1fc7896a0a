"""Turns the files in preludes/ into standalone source."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

from poolfuzz.backends.backend import Backend

_PACKAGE = "poolfuzz.backends.preludes."
_FOLDER = Path(__file__).parent.parent / "preludes"
TORCH_IMPORTS = "import torch\nimport torch.nn.functional as F\n"
_ARRAY_IMPORTS = {"torch": TORCH_IMPORTS, "jax": "import jax\nimport jax.numpy as jnp\n"}


def _statements(source: str) -> Iterator[tuple[ast.stmt, str]]:
    """Yields each top-level statement but docstrings, with its text and the comments above it."""
    lines = source.split("\n")
    start = 0
    for node in ast.parse(source).body:
        if not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
            yield node, "\n".join(lines[start : node.end_lineno]).strip("\n")
        start = node.end_lineno or 0


def prelude(name: str) -> str:
    """Returns the text of a file in preludes/, such as "mlir/linalg", as standalone source.

    Each prelude that it imports is written out once, in place of the first import of it.
    """
    included: set[str] = set()

    def expanded(name: str) -> str:
        if name in included:
            return ""
        included.add(name)
        parts = []
        for node, text in _statements((_FOLDER / f"{name}.py").read_text()):
            if isinstance(node, ast.ImportFrom) and node.module and _PACKAGE in node.module:
                text = expanded(node.module.removeprefix(_PACKAGE).replace(".", "/"))
            parts.append(text)
        return "\n".join(parts) + "\n"

    return expanded(name)


def pooling_lines(*modules: str) -> str:
    """Returns source for `Hooks.watch` that notes which lines of these modules' pools have run.

    The probes get a namespace of their own, so that no program can clash with their names.
    """
    probes = (_FOLDER / "workers_only" / "line_probes.py").read_text()
    return (
        "reached = {'__name__': 'line_probes'}\n"
        f"exec({probes!r}, reached)\n"
        f"reached = reached['Watch']({modules!r}).reached\n"
    )


def workers_call(name: str, call: str) -> str:
    """Returns an expression that makes `call` to a function of a file in preludes/workers_only/.

    The file runs in a namespace of its own, so that no program can clash with its names.
    """
    source = (_FOLDER / "workers_only" / f"{name}.py").read_text()
    function, _, arguments = call.partition("(")
    loading = f"lambda names: exec({source!a}, names) or names"
    return f"({loading})({{'__name__': {name!a}}})[{function!a}]({arguments}"


def opening(backend: Backend, device: str) -> tuple[str, str]:
    """Returns what must run before the backend's first program: the imports, and the rest.

    They are apart because a worker imports before it forks, and may touch a device only after.
    The first line of the rest sets `device`. The standard library's imports come first.
    """
    imports, rest = [], [f"device = {device!r}".replace("'", '"')]
    for node, text in _statements(_ARRAY_IMPORTS[backend.traits.framework] + backend.prelude):
        if isinstance(node, ast.Import | ast.ImportFrom):
            imports.append(text)
        else:
            rest.append(f"\n{text}" if isinstance(node, ast.FunctionDef) else text)
    imports.sort(key=lambda text: text.split()[1].partition(".")[0] not in sys.stdlib_module_names)
    return "\n".join(dict.fromkeys(imports)) + "\n", "\n".join(rest) + "\n"
