"""The frameworks that are installed together, as stacks.toml lists them."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement

TORCH = "torch"  # the distribution, which a backend of the same name runs


@dataclass(frozen=True)
class Stack:
    """One table of stacks.toml, whose heading explains the fields."""

    name: str
    pins: Sequence[str]
    limits: Sequence[str] = ()
    python: str = ">=3.11"
    better_python: str = ""
    devices: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def additions(self, device: str) -> Sequence[str]:
        """Returns the requirements that a device, such as "tpu" or "cuda:1", adds."""
        return self.devices.get(device.partition(":")[0], ())

    def pins_for(self, device: str) -> list[str]:
        """Returns the device's pins, and then those of the stack that they do not replace."""
        device_pins = [entry for entry in self.additions(device) if Requirement(entry).specifier]
        replaced = {Requirement(pin).name for pin in device_pins}
        return [*device_pins, *(pin for pin in self.pins if Requirement(pin).name not in replaced)]

    def unpinned_for(self, device: str) -> list[str]:
        """Returns the requirements besides the pins, which hold with `--latest` too."""
        added = [entry for entry in self.additions(device) if not Requirement(entry).specifier]
        return [*self.limits, *added]

    def name_for(self, device: str) -> str:
        """Returns the name of the environment for a device.

        A device's runtime gets an environment of its own, so that no run on the CPU can start it.
        """
        return f"{self.name}-{device.partition(':')[0]}" if self.additions(device) else self.name


_TABLES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
STACKS = {name: Stack(name, **table) for name, table in _TABLES.items()}
