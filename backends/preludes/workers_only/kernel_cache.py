"""Gives each state of torch's C++ headers a cache of Inductor's kernels of its own.

Inductor finds a built kernel by its source and its command line. After an edit to a header it
would run the old kernel, and a fault in the edit would pass.
"""

import hashlib
import os
from pathlib import Path


def headers_digest(torch_folder: Path) -> str:
    """Changes when a header is added, removed or written to."""
    digest = hashlib.sha256()
    for root in ("include", "_inductor/codegen"):
        for folder, _, names in sorted(os.walk(torch_folder / root, followlinks=True)):
            for name in sorted(each for each in names if each.endswith((".h", ".hpp", ".cuh"))):
                if os.path.exists(path := os.path.join(folder, name)):  # a link may be broken
                    facts = os.stat(path)
                    digest.update(os.fsencode(f"{path} {facts.st_size} {facts.st_mtime_ns}\n"))
    return digest.hexdigest()[:16]


def use_own_kernel_cache(torch_file: str, usual_cache: str) -> None:
    own = f"headers-{headers_digest(Path(torch_file).parent)}"
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.path.join(usual_cache, own)
