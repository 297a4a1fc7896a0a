"""What a --preload file needs that a stack may lack."""

import re
from importlib.util import find_spec
from pathlib import Path

from poolfuzz.backends.backend import Backend


def borrows_torch(backend: Backend, preload: str | None) -> bool:
    """JAX's environment has no torch for the file to import, and poolfuzz's own does."""
    file = Path(preload or "")
    if "torch" in backend.packages or not file.is_file():
        return False
    wants_torch = re.search(rb"(?m)^(import|from) torch\b", file.read_bytes())
    return bool(wants_torch) and all(map(find_spec, ("torch", *backend.packages)))
