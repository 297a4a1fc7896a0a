"""The worker. It is run by path, on Python 3.9 or later, with only NumPy and its framework.

The first process only imports the framework, which starts no runtime. For each socket that it is
handed it forks a child that serves programs, so replacing a crashed or leaky worker is cheap.
The host's side, which writes the `settings` and the requests, is in fuzz/runtime/.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import faulthandler
import gc
import importlib
import importlib.metadata
import os
import pickle
import platform
import resource
import runpy
import select
import signal
import socket
import struct
import sys
import sysconfig
import tempfile
import time
import traceback
from typing import TYPE_CHECKING, Any

HERE = os.path.dirname(os.path.abspath(__file__))
if TYPE_CHECKING or __package__:
    from .worker_errors import account_of, described
else:  # it is run by path, and `main` takes the folder off the search path again
    sys.path.insert(0, HERE)
    from worker_errors import account_of, described

HEADER = struct.Struct("<4sQ")  # MAGIC, and the length of the pickle that follows
MAGIC = b"pool"
FULL, LAZY = (
    b"!",
    b"?",
)  # each asks for a child; a lazy start is sooner, and skips `prepare_for_forks`
BARE = b"."  # asks for a child that does not run the preload
M_PERTURB = -6  # the option of glibc's mallopt that fills memory as it is allocated and freed


def send(channel: socket.socket, message: Any) -> None:
    data = pickle.dumps(message, 4)
    channel.sendall(HEADER.pack(MAGIC, len(data)) + data)


def receive(channel: socket.socket) -> Any:
    """Returns the next message, or None if the other side has gone."""
    header = channel.recv(HEADER.size, socket.MSG_WAITALL)
    if len(header) < HEADER.size:
        return None
    data, size = bytearray(), HEADER.unpack(header)[1]
    while len(data) < size:
        if not (chunk := channel.recv(size - len(data), socket.MSG_WAITALL)):
            return None
        data += chunk
    return pickle.loads(data)


def die_with_parent() -> None:
    """Has Linux kill this process with its parent. One stuck in a kernel would live on."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG


def cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def fill_new_memory(byte: int) -> None:
    """Changes what a kernel finds in memory that it has not written. 0 turns that off."""
    with contextlib.suppress(AttributeError):  # another C library
        ctypes.CDLL(None).mallopt(M_PERTURB, byte)


class TorchArrays:
    """Moves NumPy arrays to torch's device and back. `JaxArrays` does the same for JAX."""

    def __init__(self, device: Any) -> None:
        self.torch: Any = importlib.import_module("torch")
        self.target = device
        self.device = str(self.torch.zeros(1).to(device).device)
        self.has_values = self.device != "meta"

    def upload(self, array: Any, dtype: str) -> Any:
        return self.torch.tensor(array, dtype=getattr(self.torch, dtype)).to(self.target)

    def describe(self, result: Any) -> tuple[Any, ...]:
        """Returns the shape, dtype, device, strides and offset, with None for what is unknown."""
        dtype = result.dtype and str(result.dtype).replace("torch.", "")
        if not isinstance(result, self.torch.Tensor):  # only a type was inferred
            return result.shape, dtype, None, None, 0
        layout = result.stride(), result.storage_offset()
        return tuple(result.shape), dtype, str(result.device), *layout

    def download(self, result: Any) -> Any:
        if not self.has_values or not isinstance(result, self.torch.Tensor):
            return None
        result = result.detach().cpu()
        return (result.float() if result.dtype == self.torch.bfloat16 else result).numpy(force=True)


class JaxArrays:
    def __init__(self, device: str) -> None:
        self.jax: Any = importlib.import_module("jax")
        self.numpy: Any = importlib.import_module("numpy")
        self.target = self.jax.devices(device)[0]
        self.device = str(self.target)

    def upload(self, array: Any, dtype: str) -> Any:
        return self.jax.device_put(array.astype(getattr(self.jax.numpy, dtype)), self.target)

    def describe(self, result: Any) -> tuple[Any, ...]:
        return result.shape, str(result.dtype), ", ".join(map(str, result.devices())), None, 0

    def download(self, result: Any) -> Any:
        array = self.numpy.asarray(result)
        return array.astype("float32") if str(array.dtype) == "bfloat16" else array


class Server:
    """Runs programs in a child. `names` is the namespace in which the imports have run."""

    def __init__(
        self, channel: socket.socket, settings: dict[str, Any], names: dict[str, Any]
    ) -> None:
        self.numpy: Any = importlib.import_module("numpy")
        if settings["preload"]:
            sys.path.insert(0, os.path.dirname(settings["preload"]))
            self.preloaded = runpy.run_path(settings["preload"], run_name="preload")
        self.names, self.owner = names, settings["owner"]
        self.boilerplate = settings["boilerplate"]
        names["note"] = lambda text: send(channel, {"note": text[-20000:]})
        exec(settings["setup"], names)
        arrays = JaxArrays if settings["framework"] == "jax" else TorchArrays
        self.arrays = arrays(names["device"])
        self.built_for: tuple[Any, ...] = ()
        self.program = names

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        """Runs the request's program on each of its inputs, up to the first that raises.

        With `may_hurry`, the first run, which compiles, takes the backend's `shortcut`. With
        `scrambles`, new memory holds another byte in each run, which exposes unwritten results.
        """
        started, reported = cpu_seconds(), time.monotonic()
        runs: list[dict[str, Any]] = []
        shortcut = self.names.get("shortcut") if request["may_hurry"] else None
        for number, operands in enumerate(request["inputs"]):
            if request["scrambles"]:
                fill_new_memory(1 + (63 + 37 * number) % 255)
            if time.monotonic() - reported > 0.05:  # the timeout is for each input
                self.names["note"]("")
                reported = time.monotonic()
            with shortcut() if shortcut and not runs else contextlib.nullcontext():
                runs.append(self.attempt(request, operands))
            if "overwritten" not in runs[-1]:
                break  # it has raised or crashed, would do so again, and might compile first
        if request["scrambles"]:
            fill_new_memory(0)
        return {
            "runs": runs,
            "fell_back": "fell_back" in self.names and bool(self.names["fell_back"]()),
            "reached": self.names["reached"]() if "reached" in self.names else None,
            "spoiled": "error" in runs[-1] and not self.device_works(),
            "cpu": cpu_seconds() - started,
        }

    def call(self, request: dict[str, Any]) -> dict[str, Any]:
        """Runs the request's source, and returns the `result` of one of its functions.

        An `error` or a `crash` comes back as from `attempt`, with the names of its `frames`.
        """
        names = dict(self.names)
        try:
            exec(request["source"], names)
            return {"result": names[request["function"]](*request["arguments"])}
        except ChildProcessError as error:
            return {"crash": described(error)}
        except Exception as error:
            frames = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
            return account_of(error, self.owner, self.boilerplate) | {"frames": frames}

    def device_works(self) -> bool:
        """Tries the device, since a GPU refuses all work after a bad access or assertion."""
        try:
            self.arrays.download(self.arrays.upload(self.numpy.ones(1, "float32"), "float32"))
        except Exception:
            return False
        return True

    def attempt(self, request: dict[str, Any], operands: list[bytes]) -> dict[str, Any]:
        """Runs the program once, building it first if it is new, and returns plain data.

        That is `outputs` and the positions of the `kept` inputs that were `overwritten`; or an
        `error`, as from `account_of`; or the `crash` of a compiler's own process.
        """
        facts: list[tuple[Any, ...]] = []
        try:
            wanted = request["source"], request["parameters"]  # an export fixes shapes and dtypes
            if wanted != self.built_for:
                self.built_for, self.program = (), dict(self.names)
                exec(request["source"], self.program)
                self.built_for = wanted
            tensors = [
                self.arrays.upload(self.numpy.frombuffer(data, carrier).reshape(shape), dtype)
                for data, (dtype, carrier, shape) in zip(operands, request["parameters"])
            ]
            results = self.program["run"](*tensors)
            results = results if isinstance(results, (tuple, list)) else [results]
            # A copy to the host would hide the device, so every result is described first.
            facts = [self.arrays.describe(result) for result in results]
            values = [self.arrays.download(result) for result in results]
            after = {at: self.arrays.download(tensors[at]) for at in request["kept"]}
        except ChildProcessError as error:  # a compiler that runs in a process of its own
            return {"crash": described(error)}
        except Exception as error:
            # No tensor of this call may live on: a lazy device would fail on it in the next one.
            self.built_for, self.program = (), self.names
            outputs = [(fact, None) for fact in facts]
            return account_of(error, self.owner, self.boilerplate) | {"outputs": outputs}
        overwritten = [
            position
            for position, array in after.items()
            if array is not None and not self.is_same(operands[position], array)
        ]
        packed = [None if v is None else (v.dtype.name, v.shape, v.tobytes()) for v in values]
        return {"outputs": list(zip(facts, packed)), "overwritten": overwritten}

    def is_same(self, data: bytes, array: Any) -> bool:
        if array.tobytes() == data:
            return True
        before = self.numpy.frombuffer(data, array.dtype)  # NaN has many bit patterns
        return bool(self.numpy.array_equal(before, array.ravel(), equal_nan=True))


def version_of(package: str) -> str:
    """Returns the version that is in use, or "" if the package is absent.

    The module wins over its metadata, since torch-xla's wheel overwrites torchax with an older one.
    """
    imported = str(getattr(sys.modules.get(package.replace("-", "_")), "__version__", ""))
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        installed = importlib.metadata.version(package)
        if not imported or imported.startswith(installed):
            return installed
    return imported


def path_of(package: str) -> str:
    """Returns where the code came from. An editable install lies elsewhere than its metadata."""
    file: str = getattr(sys.modules.get(package.replace("-", "_")), "__file__", "")
    if file:
        is_package = os.path.basename(file) == "__init__.py"
        return os.path.realpath(os.path.dirname(file) if is_package else file)
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return os.path.realpath(str(importlib.metadata.distribution(package).locate_file("")))
    return ""


def serve(channel: socket.socket, settings: dict[str, Any], names: dict[str, Any]) -> None:
    """Sets up a child, tells the host what it runs on, and answers until the host hangs up."""
    try:
        server = Server(channel, settings, names)
    except BaseException as error:
        send(channel, {"failed": described(error)})
        return
    versions = {name: version for name in settings["packages"] if (version := version_of(name))}
    system = f"Python {platform.python_version()} on {platform.platform()}"
    loaded = {"versions": versions, "paths": {name: path_of(name) for name in versions}}
    send(channel, {"device": server.arrays.device, "platform": system, **loaded})
    while (request := receive(channel)) is not None:
        send(channel, server.call(request) if "function" in request else server.answer(request))
    if settings["releases_device"]:
        atexit._run_exitfuncs()  # that is where frameworks give it back, and a fork skips them


def import_framework(settings: dict[str, Any]) -> dict[str, Any]:
    """Runs the backend's imports, and returns the namespace that they have filled."""
    names: dict[str, Any] = {"__name__": "__main__"}
    importlib.import_module("numpy")  # without it the backend is not installed, and not broken
    try:
        exec(settings["imports"], names)
    except ImportError as error:
        if "libpython" not in str(error):
            raise
        # torch_xla links against it, and a statically linked Python has not loaded it.
        ctypes.CDLL(os.path.join(*sysconfig.get_config_vars("LIBDIR", "INSTSONAME")))
        exec(settings["imports"], names)
    return names


def prepare_for_forks(settings: dict[str, Any], names: dict[str, Any]) -> None:
    """Does once what each child would otherwise do again."""
    for module in settings["preimports"]:
        with contextlib.suppress(Exception):  # only a head start
            importlib.import_module(module)
    with contextlib.suppress(Exception):
        exec(settings["head_start"], names)
        names["warm_up"]()
    exec(settings.get("watch", ""), names)
    # Workers are killed, so what an import meant to remove at exit would pile up.
    gc.unfreeze()
    for value in gc.get_referrers(tempfile.TemporaryDirectory):
        if type(value) is tempfile.TemporaryDirectory:
            value.cleanup()


def main() -> None:
    """Imports the framework, and then forks one child at a time, telling of its pid and its end."""
    die_with_parent()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable(all_threads=False)
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != HERE]
    control = socket.socket(fileno=int(sys.argv[1]))
    control.set_inheritable(False)
    hung_up = select.poll()  # the parent may have died before it could take this process along
    hung_up.register(control, select.POLLHUP)
    if (settings := receive(control)) is None or hung_up.poll(0):
        return
    try:
        gc.disable()  # an import leaves little garbage, and collections take a fifth of its time
        names = import_framework(settings)
        if is_ahead := not settings["is_lazy"]:
            prepare_for_forks(settings, names)
    except Exception as error:
        is_missing = isinstance(error, ModuleNotFoundError)
        send(control, {"failed": described(error), "missing": is_missing})
        return
    send(control, {"imported": True})
    while True:
        start, descriptors, *_ = socket.recv_fds(control, 1, 1)
        if not descriptors:
            return
        if start != LAZY and not is_ahead:
            prepare_for_forks(settings, names)
            is_ahead = True
        gc.freeze()  # children then share these pages, and collect faster
        with socket.socket(fileno=descriptors[0]) as channel:
            channel.set_inheritable(False)
            if not (pid := os.fork()):
                try:
                    gc.enable()
                    control.close()
                    os.setpgid(0, 0)  # so that a compiler that it starts can be ended with it
                    die_with_parent()
                    if start == BARE:
                        settings["preload"] = None
                    serve(channel, settings, names)
                except BaseException:
                    traceback.print_exc()
                finally:
                    os._exit(1)
        send(control, {"pid": pid})
        send(control, {"status": os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])})


if __name__ == "__main__":
    main()
    os._exit(0)  # a framework's exit handlers can take seconds
