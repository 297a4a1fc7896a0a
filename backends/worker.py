"""The worker. It is run by path, needs only NumPy and its framework, and suits Python 3.9.

The first process only imports the framework, which starts no runtime. For each socket that it is
handed it forks a child that serves programs, so replacing a crashed or leaky worker is cheap.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import dis
import faulthandler
import gc
import importlib
import importlib.metadata
import os
import pickle
import platform
import re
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
from typing import Any

HEADER = struct.Struct("<4sQ")
MAGIC = b"pool"
FULL, LAZY = b"!", b"?"  # ask for a child; a cold one comes sooner, without the head start
WRAPPERS = (
    "torch._dynamo",
    "torch._inductor",
    "torch.onnx",
)  # whose errors only pass one on
SCRIPTS = ("__main__", "preload", "<run_path>")  # the program, and what stands in for a kernel
# This one keeps nothing of the other but its words.
QUOTED = re.compile(r"Dynamo failed to run FX node.*?: got (\w+)\(['\"](.*)['\"]\)", re.DOTALL)
M_PERTURB = -6  # the option of glibc's mallopt that fills memory as it is allocated and freed


def send(channel: socket.socket, message: Any) -> None:
    data = pickle.dumps(message, 4)
    channel.sendall(HEADER.pack(MAGIC, len(data)) + data)


def receive(channel: socket.socket) -> Any:
    """The next message, or None if the other side has gone."""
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
    """A worker stuck in a kernel never notices that its socket has closed."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG


def cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def fill_new_memory(byte: int) -> None:
    """Changes what a kernel finds in memory that it has not written. 0 turns that off."""
    with contextlib.suppress(AttributeError):  # another C library
        ctypes.CDLL(None).mallopt(M_PERTURB, byte)


def message_of(error: BaseException, boilerplate: str) -> str:
    return re.sub(boilerplate, "", str(error), flags=re.DOTALL)


def described(error: BaseException, boilerplate: str = "") -> str:
    text = f"{type(error).__name__}: {message_of(error, boilerplate)}"
    return text if len(text) < 6000 else f"{text[:4000]}\n...\n{text[-2000:]}"


def unwrapped(error: Any) -> Any:
    """A bare Exception with a cause is how a pass manager names the pass that failed."""
    while True:
        kind = type(error)
        inner = error.__cause__ if kind is Exception else error.__cause__ or error.__context__
        if not inner or not (kind is Exception or kind.__module__.startswith(WRAPPERS)):
            return error
        error = inner


def causes(error: Any) -> list[str]:
    """The error and those that it passes on, in words, so that the host can see what is missing.

    An error that was being handled counts only if this one quotes or names it. Otherwise the fault
    of a fallback would be put down to the optional module that it stands in for.
    """
    found: list[str] = []
    while error is not None and len(found) < 10:
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        if isinstance(error, OSError) and frames and frames[-1].f_code.co_name == "_execute_child":
            found.append(f"a program does not start: {error.filename}: {error.strerror}")
        found.append(described(error))
        handled = error.__context__
        is_named = handled and (getattr(handled, "name", None) or str(handled)) in str(error)
        is_wrapper = type(error).__module__.startswith(WRAPPERS)
        error = error.__cause__ or (handled if is_named or is_wrapper else None)
    return found


def origin(error: Any, owner: str, boilerplate: str) -> tuple[str, str, str]:
    """The type and message of the error, and its innermost frame in the owner's Python code."""
    if quoted := QUOTED.match(str(error)):
        return quoted[1], quoted[2][:4000], ""
    frame, entry = "", error.__traceback__
    while entry:
        module, code = entry.tb_frame.f_globals.get("__name__") or "", entry.tb_frame.f_code
        if module.partition(".")[0] == owner:
            frame = f"{module}.{code.co_name}"
        # Many callers lead to one native error, so none of them tells it from another.
        if not entry.tb_next and module.partition(".")[0] == owner:
            frame = "" if "CALL" in dis.opname[code.co_code[entry.tb_lasti]] else frame
        elif not entry.tb_next and module in SCRIPTS:
            frame = ""
        entry = entry.tb_next
    return type(error).__name__, message_of(error, boilerplate)[:4000], frame


class TorchArrays:
    def __init__(self, device: Any) -> None:
        self.torch: Any = importlib.import_module("torch")
        self.target = device
        self.device = str(self.torch.zeros(1).to(device).device)
        self.has_values = self.device != "meta"

    def upload(self, array: Any, dtype: str) -> Any:
        return self.torch.tensor(array, dtype=getattr(self.torch, dtype)).to(self.target)

    def describe(self, result: Any) -> tuple[Any, ...]:
        dtype = result.dtype and str(result.dtype).replace("torch.", "")
        if not isinstance(result, self.torch.Tensor):  # only a type was inferred
            return result.shape, dtype, None, None, 0
        return (
            tuple(result.shape),
            dtype,
            str(result.device),
            result.stride(),
            result.storage_offset(),
        )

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
        kind = JaxArrays if settings["framework"] == "jax" else TorchArrays
        self.arrays = kind(names["device"])
        self.built_for: tuple[Any, ...] = ()
        self.program = names

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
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
                break  # it would fail again, and perhaps compile again first
        if request["scrambles"]:
            fill_new_memory(0)
        return {
            "runs": runs,
            "fell_back": "fell_back" in self.names and bool(self.names["fell_back"]()),
            "reached": self.names["reached"]() if "reached" in self.names else None,
            "spoiled": "error" in runs[-1] and not self.device_works(),
            "cpu": cpu_seconds() - started,
        }

    def device_works(self) -> bool:
        """After a failed assertion or a bad access, a GPU refuses everything."""
        try:
            self.arrays.download(self.arrays.upload(self.numpy.ones(1, "float32"), "float32"))
        except Exception:
            return False
        return True

    def attempt(self, request: dict[str, Any], operands: list[bytes]) -> dict[str, Any]:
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
            return self.account_of(error) | {"outputs": [(fact, None) for fact in facts]}
        overwritten = [
            position
            for position, array in after.items()
            if array is not None and not self.is_same(operands[position], array)
        ]
        packed = [None if v is None else (v.dtype.name, v.shape, v.tobytes()) for v in values]
        return {"outputs": list(zip(facts, packed)), "overwritten": overwritten}

    def account_of(self, error: Exception) -> dict[str, Any]:
        """Apart from `attempt`, whose frame and tensors a local exception would keep alive."""
        inner = unwrapped(error)
        said = "\n\n".join(dict.fromkeys([described(inner, self.boilerplate), described(error)]))
        where = origin(inner, self.owner, self.boilerplate)
        return {"error": said, "origin": where, "causes": causes(error)}

    def is_same(self, data: bytes, array: Any) -> bool:
        if array.tobytes() == data:
            return True
        before = self.numpy.frombuffer(data, array.dtype)  # NaN has many bit patterns
        return bool(self.numpy.array_equal(before, array.ravel(), equal_nan=True))


def version_of(package: str) -> str:
    """The imported code's own word wins: torch-xla's wheel overwrites torchax with an older one."""
    imported = str(getattr(sys.modules.get(package.replace("-", "_")), "__version__", ""))
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        installed = importlib.metadata.version(package)
        if not imported or imported.startswith(installed):
            return installed
    return imported


def path_of(package: str) -> str:
    """Where the code came from. An editable install lies elsewhere than its metadata."""
    file: str = getattr(sys.modules.get(package.replace("-", "_")), "__file__", "")
    if file:
        is_package = os.path.basename(file) == "__init__.py"
        return os.path.realpath(os.path.dirname(file) if is_package else file)
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return os.path.realpath(str(importlib.metadata.distribution(package).locate_file("")))
    return ""


def serve(channel: socket.socket, settings: dict[str, Any], names: dict[str, Any]) -> None:
    try:
        server = Server(channel, settings, names)
    except BaseException as error:
        send(channel, {"failed": described(error)})
        return
    versions = {name: found for name in settings["packages"] if (found := version_of(name))}
    system = f"Python {platform.python_version()} on {platform.platform()}"
    loaded = {"versions": versions, "paths": {name: path_of(name) for name in versions}}
    send(channel, {"device": server.arrays.device, "platform": system, **loaded})
    while (request := receive(channel)) is not None:
        send(channel, server.answer(request))
    if settings["releases_device"]:
        atexit._run_exitfuncs()  # that is where frameworks give it back, and a fork skips them


def import_framework(settings: dict[str, Any]) -> dict[str, Any]:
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


def get_ahead(settings: dict[str, Any], names: dict[str, Any]) -> None:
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
    for made in gc.get_objects():
        if type(made) is tempfile.TemporaryDirectory:
            made.cleanup()


def main() -> None:
    die_with_parent()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable(all_threads=False)
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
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
            get_ahead(settings, names)
    except Exception as error:
        send(
            control, {"failed": described(error), "missing": isinstance(error, ModuleNotFoundError)}
        )
        return
    send(control, {"imported": True})
    while (asked := socket.recv_fds(control, 1, 1))[1]:
        if asked[0] != LAZY and not is_ahead:
            get_ahead(settings, names)
            is_ahead = True
        gc.freeze()  # children then share these pages, and collect faster
        with socket.socket(fileno=asked[1][0]) as channel:
            channel.set_inheritable(False)
            if not (pid := os.fork()):
                try:
                    gc.enable()
                    control.close()
                    os.setpgid(0, 0)  # so that a compiler that it starts can be ended with it
                    die_with_parent()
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
