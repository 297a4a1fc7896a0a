"""Turns the values of `--kernel` into kernels, by reading each function in its own interpreter."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from poolfuzz.backends.builtin.eager import TORCH
from poolfuzz.backends.devices import require_device
from poolfuzz.backends.kernels.description import backend_for
from poolfuzz.backends.kernels.kernel import Kernel, Signature
from poolfuzz.backends.registry import Unavailable
from poolfuzz.backends.source.prelude import TORCH_IMPORTS, workers_call
from poolfuzz.backends.source.reproducer import preloading
from poolfuzz.cases.model.errors import BadInput, quoted, suggestion
from poolfuzz.fuzz.runtime.process import START_SECONDS
from poolfuzz.fuzz.runtime.target import Target

# The answer goes to a file, since the user's module may print. The last line skips exit handlers.
_PROBE = """
import sys
sys.path[:] = filter(None, sys.path)
{imports}
{importing}
import json
account = {account}
account["file"] = getattr(kernel_module, "__file__", None)
with open(sys.argv[-1], "w") as answer:
    json.dump(account, answer)
os._exit(0)
"""
MOST_LINES = 6  # of the traceback of a failed import


def read_kernels(values: Sequence[str], setting: Target, flag: str = "--kernel") -> list[Kernel]:
    """Returns a kernel for each function among the values, with all the operators given for it.

    `setting` has the interpreter, the preload and the checkout. Raises BadInput if a function
    cannot be imported or does not fit, and Unavailable if the machine lacks the device.
    """
    by_name: dict[str, Kernel] = {}
    for value in values:  # all are parsed first, so that a slip costs no import
        try:
            kernel = Kernel.parse(value)
        except BadInput as error:
            raise BadInput(f"{flag} {value}: {error}") from None
        if same := by_name.get(kernel.name):
            if same.file != kernel.file:
                raise BadInput(f"{flag}: two files are called {kernel.owner}; run them in turn")
            kernel = replace(same, ops=tuple(dict.fromkeys(same.ops + kernel.ops)))
        by_name[kernel.name] = kernel
    kernels = []
    for kernel in by_name.values():
        try:
            kernels.append(_completed(kernel, setting))
            backend_for(kernels[-1])
        except BadInput as error:
            raise BadInput(f"{flag}: {kernel.owner}: {error}") from None
    return kernels


def _completed(kernel: Kernel, setting: Target) -> Kernel:
    """Returns the kernel with what only importing it can tell."""
    account = _account(kernel, setting)
    if kernel.file and not (account["file"] and os.path.samefile(account["file"], kernel.file)):
        raise BadInput(f"another module is called {quoted(kernel.module)}; rename the file")
    if missing := account.get("missing"):
        choices = account["choices"]
        advice = f"; {suggestion(missing, choices, 'its source')}" if choices else ""
        raise BadInput(f"there is no {quoted(missing)} in it{advice}")
    if reason := account.get("unfit"):
        raise BadInput(f"{kernel.function} {reason}")
    return replace(
        kernel,
        signature=Signature.from_json(account["signature"]),
        variables=tuple(account["variables"].items()),
        code=tuple(account["files"]),
    )


def _account(kernel: Kernel, setting: Target) -> dict[str, Any]:
    """Imports the kernel as a worker would, and returns what `account_of` says of it."""
    require_device(TORCH, setting.device)  # an import may start the device's runtime
    python = setting.python or sys.executable
    source = _PROBE.format(
        imports=TORCH_IMPORTS + (preloading(ascii(setting.preload)) if setting.preload else ""),
        importing=kernel.importing,
        account=workers_call("kernel_signature", f"account_of(kernel_module, {kernel.function!a})"),
    )
    with TemporaryDirectory(prefix="poolfuzz-") as folder:
        answer, log = Path(folder, "answer.json"), Path(folder, "log")
        try:
            with log.open("wb") as output:  # a pipe would be held open by a compiler's server
                done = subprocess.run(
                    [python, "-c", source, str(answer)],
                    env={**os.environ, **setting.source_variables},
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    timeout=START_SECONDS,
                )
        except subprocess.TimeoutExpired:
            raise BadInput(f"importing it takes more than {START_SECONDS:g} s") from None
        except OSError as error:
            raise Unavailable(f"{python} does not run: {error.strerror}") from None
        if answer.exists():
            return dict(json.loads(answer.read_text()))
        reason = _last_words(log.read_text(errors="replace")) or f"status {done.returncode}"
        raise BadInput(f"it does not import in {python} (see --python):\n{reason}")


def _last_words(output: str) -> str:
    """Returns the end of a traceback, without the frames of the probe and the import system."""
    ours = ('  File "<', "Traceback (")
    lines = [line[:300] for line in output.strip().splitlines() if not line.startswith(ours)]
    machinery = [at for at, line in enumerate(lines) if "_bootstrap._gcd_import" in line]
    rest = lines[machinery[0] + 1 :] if machinery else lines
    return "\n".join(line for line in rest[-MOST_LINES:] if line.strip(" ^~"))
