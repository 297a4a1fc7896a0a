"""Looks for an accelerator without starting its runtime.

A TPU runtime contacts a cloud metadata service as it starts, so it must not be how we find out.
"""

import re
from contextlib import suppress
from pathlib import Path

from poolfuzz.backends.backend import Backend
from poolfuzz.backends.registry import Unavailable
from poolfuzz.cases.model.errors import BadInput, quoted

_GOOGLE = "0x1ae0"  # also the vendor of a cloud machine's disks and network cards
_TPU_CHIPS = ("0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076")


def device_name(text: str) -> str:
    """Returns the value of `--device` in lower case. Raises BadInput if it is no such name."""
    name = text.strip().lower()
    if not re.fullmatch(r"[a-z][a-z0-9_]*(:[0-9]+)?", name):
        raise BadInput(f"--device: {quoted(text)} is not a name such as cpu, cuda or cuda:1")
    return name


def has_tpu(pci: Path = Path("/sys/bus/pci/devices")) -> bool:
    for slot in pci.glob("*"):
        with suppress(OSError):
            vendor, chip = ((slot / name).read_text().strip() for name in ("vendor", "device"))
            if vendor == _GOOGLE and chip in _TPU_CHIPS:
                return True
    return False


def has_cuda() -> bool:
    """Looks for NVIDIA's driver, its stand-in under WSL, or ROCm's, which torch calls cuda too."""
    return any(Path("/dev", node).exists() for node in ("nvidiactl", "dxg", "kfd"))


def require_device(backend: Backend, device: str) -> None:
    """Raises Unavailable if the backend cannot use the device, or this machine lacks it."""
    device_type = device.partition(":")[0]
    if backend.devices is not None and device not in backend.devices:
        raise Unavailable(f"it has no device {device}, only {', '.join(backend.devices)}")
    if device_type == "xla" and backend.devices is None:
        raise Unavailable(f"device {device} is reached through the xla, torchax and jax backends")
    if (device_type == "tpu" and not has_tpu()) or (device_type == "cuda" and not has_cuda()):
        raise Unavailable(f"this machine has no {device_type} device")
