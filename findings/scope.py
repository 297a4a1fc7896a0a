"""Where an entry of a known-fault file holds: on which backends, devices and versions."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from poolfuzz.cases.model.errors import BadInput, quoted, suggestion
from poolfuzz.cases.reading.plain import text

# A vendor may add any other, so only what looks like a slip of one of these is refused.
DEVICES = ("cpu", "cuda", "tpu", "xpu", "mps", "hpu", "npu", "ipu", "mtia", "mlu", "musa")


@dataclass(frozen=True)
class Scope:
    """Where an entry holds. With no devices or no versions, it holds on all of them."""

    backend: str  # a glob, for an exclusion
    devices: tuple[str, ...] = ()
    versions: dict[str, SpecifierSet] = field(default_factory=dict)

    def is_on(self, device: str) -> bool:
        """Returns whether it holds on the device. "cuda" stands for "cuda:1" too."""
        return not self.devices or not {device, device.partition(":")[0]}.isdisjoint(self.devices)

    def unmet(self, versions: dict[str, str]) -> list[str]:
        """Returns a message for each of its bounds that the installed `versions` break."""
        installed = {canonicalize_name(name): version for name, version in versions.items()}
        return [
            f"{name} is {version}, not {wanted}" if version else no_such_package(name, versions)
            for name, wanted in self.versions.items()
            if not _satisfies(version := installed.get(canonicalize_name(name)), wanted)
        ]

    def objections(self, device: str, versions: dict[str, str]) -> Iterator[tuple[str, str]]:
        """Yields each key that turns the entry off here, with the reason, for a notice to the user.

        An entry that is plainly for another well-known device yields nothing.
        """
        if self.is_on(device):
            if unmet := self.unmet(versions):
                yield "versions", "; ".join(unmet)
        elif odd := [name for name in self.devices if name.partition(":")[0] not in DEVICES]:
            yield "devices", f"the device is {device}, not {', '.join(map(quoted, odd))}"

    def covers(self, backend: str, device: str, versions: dict[str, str]) -> bool:
        return (
            fnmatchcase(backend, self.backend) and self.is_on(device) and not self.unmet(versions)
        )


def no_such_package(name: str, versions: dict[str, str]) -> str:
    return f"the backend has no package {quoted(name)}; {suggestion(name, versions)}"


def _satisfies(version: str | None, wanted: SpecifierSet) -> bool:
    try:
        return version is not None and wanted.contains(Version(version), prereleases=True)
    except InvalidVersion:
        return False


def version_range(value: Any) -> SpecifierSet:
    """Reads a range such as ">=2.1,<2.4", or one exact version. Raises BadInput otherwise."""
    if isinstance(value, float):  # 2.10 has become 2.1 by now
        raise BadInput('a version needs quotes, as in "2.10"')
    wanted = text(value).strip()
    try:
        return SpecifierSet(f"=={wanted}" if wanted[:1].isdigit() else wanted)
    except InvalidSpecifier:
        raise BadInput(f'{quoted(value)} is not a range of versions such as ">=2.1,<2.4"') from None


def device_name(value: Any) -> str:
    """Reads a device's name. Raises BadInput if it looks like a misspelling of a common one."""
    name = text(value).strip().lower()
    device_type = name.partition(":")[0]
    if device_type not in DEVICES and (
        close := get_close_matches(device_type[:100], DEVICES, 1, cutoff=0.8)
    ):
        raise BadInput(f'unknown device {quoted(value)}; did you mean "{close[0]}"?')
    return name
