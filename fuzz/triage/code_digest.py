"""A digest of the code under test, to tell a fix from a fault that did not show this time."""

import hashlib
import json
import os
import subprocess
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.target import Target

# It runs in the workers' interpreter, and finds each package without importing it.
_LOCATE = """
import importlib.util, json, sys
sys.path[:] = filter(None, sys.path)
specs = filter(None, map(importlib.util.find_spec, sys.argv[1:]))
places = (path for s in specs for path in s.submodule_search_locations or [s.origin])
print(json.dumps(list(filter(None, places))))
"""
_NATIVE = (".so", ".dylib")


def code_digest(runner: Runner) -> str:
    """Returns a digest of the packages' versions and files, the prelude, preload and kernel.

    Neither paths nor times go into it, so installing the same release again does not change it. It
    is computed once for each target and set of versions.
    """
    return _digest(runner.target, tuple(sorted(runner.worker.versions.items())))


@cache
def _digest(target: Target, versions: tuple[tuple[str, str], ...]) -> str:
    prelude = "" if target.kernel else target.backend.prelude  # a kernel's has only its path
    digest = hashlib.sha256(f"{versions}{prelude}".encode())
    preload = [Path(target.preload)] if target.preload else []
    kernel = filter(Path.is_file, map(Path, target.kernel.code if target.kernel else ()))
    for file in (*preload, *kernel, *_package_files(target)):
        # A native library may have gigabytes, and a new build seldom has the same size.
        digest.update(str(file.stat().st_size).encode())
        if file.suffix == ".py":
            digest.update(file.read_bytes())
    return digest.hexdigest()[:10]


def _package_files(target: Target) -> Iterator[Path]:
    """Yields the Python files and native libraries of the backend's packages, in a fixed order."""
    backend = target.backend
    modules = [name.replace("-", "_") for name in backend.packages if "." not in name]
    located = subprocess.run(
        [target.interpreter, "-c", _LOCATE, *modules],
        env={**os.environ, **target.source_variables, **backend.environment(target.device)},
        capture_output=True,
        text=True,
        check=True,
    )
    for root in map(Path, json.loads(located.stdout.splitlines()[-1])):
        for file in sorted(root.rglob("*")) if root.is_dir() else [root]:
            is_code = file.suffix == ".py" or any(each in _NATIVE for each in file.suffixes)
            if is_code and file.is_file():
                yield file
