"""The built-in backends, and those that other packages add."""

from collections.abc import Sequence
from functools import cache
from importlib.metadata import entry_points

from poolfuzz.backends.backend import Backend
from poolfuzz.backends.builtin import (
    compilers,
    eager,
    exported,
    mlir,
    on_equinox,
    on_executorch,
    on_flax,
    on_jax,
    on_keras,
    on_onnx,
    on_openvino,
    xla,
)
from poolfuzz.backends.trackers import TRACKERS
from poolfuzz.backends.traits import Tracker
from poolfuzz.cases.model.errors import BadInput, quoted, suggestion

DEFAULT = eager.TORCH.name
ENTRY_POINT = "poolfuzz.backends"
BUILT_IN = {
    backend.name: backend
    for backend in (
        *(eager.TORCH, eager.META, compilers.AOT, compilers.INDUCTOR),
        *(xla.XLA, xla.XLA_NOFUNC, on_jax.TORCHAX, on_jax.JAX),
        *(mlir.LINALG, mlir.TOSA, mlir.STABLEHLO, mlir.SHAPES, mlir.IREE),
        *(on_onnx.RUNTIME, on_openvino.OPENVINO, on_executorch.PORTABLE, on_executorch.XNNPACK),
        *(on_flax.FLAX, on_equinox.EQUINOX, on_keras.KERAS),
    )
}
# Front ends that several backends share, or that have an owner of their own. None is searched.
_FRONT_ENDS = {each.name: each for each in (exported.EXPORT, mlir.IMPORT, on_onnx.EXPORTER)}


class Unavailable(Exception):
    """The backend cannot run here. The message says why, and what would help."""


@cache
def names() -> tuple[str, ...]:
    return tuple(dict.fromkeys([*BUILT_IN, *sorted(entry_points(group=ENTRY_POINT).names)]))


def chosen(wanted: Sequence[str]) -> tuple[str, ...]:
    """The backends that a command line names; all of them if it names none."""
    for name in wanted:
        if name not in names():
            raise BadInput(f"unknown backend {quoted(name)}; {suggestion(name, names())}")
    return tuple(dict.fromkeys(wanted)) or names()


@cache
def backend(name: str) -> Backend:
    if built_in := (BUILT_IN | _FRONT_ENDS).get(name):
        return built_in
    chosen([name])
    try:
        found = entry_points(group=ENTRY_POINT)[name].load()
    except Exception as error:
        raise Unavailable(f"its plug-in does not load: {type(error).__name__}: {error}") from None
    if not isinstance(found, Backend) or found.name != name:
        raise Unavailable(f"its entry point must be a Backend with the name {quoted(name)}")
    return found


def trackers() -> dict[str, Tracker]:
    """Returns where each owner of a built-in backend takes bug reports."""
    return TRACKERS
