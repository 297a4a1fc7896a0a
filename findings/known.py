"""The known-fault file: faults that people have reviewed, and what a backend lacks by design."""

import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from poolfuzz.cases.errors import BadInput, Undefined, quoted, suggestion
from poolfuzz.cases.features import CATALOGUE, FEATURES
from poolfuzz.cases.files import loads, pointed_at, read_text
from poolfuzz.cases.operators import OPERATORS, matching
from poolfuzz.cases.reading import bare, check_format, dtype_name, fields, items, named, text
from poolfuzz.cases.reading import field as read
from poolfuzz.cases.transforms import TRANSFORMS, variants
from poolfuzz.findings.cause import VERDICTS
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.identity import CHECKS
from poolfuzz.findings.words import Words

FORMAT = 2
_MOST = 100_000
# A vendor may add any other, so only what looks like a slip of one of these is refused.
DEVICES = ("cpu", "cuda", "tpu", "xpu", "mps", "hpu", "npu", "ipu", "mtia", "mlu", "musa")


@dataclass(frozen=True)
class Scope:
    """Where an entry holds. What is left out does not limit it."""

    backend: str  # a glob, for an exclusion
    devices: tuple[str, ...] = ()
    versions: dict[str, SpecifierSet] = field(default_factory=dict)

    def is_on(self, device: str) -> bool:
        return not self.devices or not {device, device.partition(":")[0]}.isdisjoint(self.devices)

    def is_for(self, backend: str, device: str) -> bool:
        return fnmatchcase(backend, self.backend) and self.is_on(device)

    def unmet(self, versions: dict[str, str]) -> list[str]:
        """Each bound that these versions break, in words."""
        installed = {canonicalize_name(name): version for name, version in versions.items()}
        return [
            f"{name} is {version}, not {wanted}" if version else no_such_package(name, versions)
            for name, wanted in self.versions.items()
            if not _satisfies(version := installed.get(canonicalize_name(name)), wanted)
        ]

    def objections(self, device: str, versions: dict[str, str]) -> Iterator[tuple[str, str]]:
        """Each key that turns it off in a way that its writer may not expect, and how."""
        if self.is_on(device):
            if unmet := self.unmet(versions):
                yield "versions", "; ".join(unmet)
        elif odd := [name for name in self.devices if name.partition(":")[0] not in DEVICES]:
            yield "devices", f"the device is {device}, not {', '.join(map(quoted, odd))}"

    def covers(self, backend: str, device: str, versions: dict[str, str]) -> bool:
        return self.is_for(backend, device) and not self.unmet(versions)


def no_such_package(name: str, versions: dict[str, str]) -> str:
    return f"the backend has no package {quoted(name)}; {suggestion(name, versions)}"


def _satisfies(version: str | None, wanted: SpecifierSet) -> bool:
    try:
        return version is not None and wanted.contains(Version(version), prereleases=True)
    except InvalidVersion:
        return False


@dataclass(frozen=True)
class KnownFault:
    scope: Scope
    finding: Finding


@dataclass(frozen=True)
class Exclusion:
    """Each of its operators, dtypes, transforms and features is left out of the search."""

    scope: Scope
    reason: str
    ops: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    transforms: tuple[str, ...] = ()
    features: tuple[str, ...] = ()

    def describe(self, backend: str) -> str:
        left_out = ", ".join((*self.ops, *self.dtypes, *self.transforms, *self.features))
        return f"{backend}: {left_out}" + (f" ({self.reason})" if self.reason else "")


@dataclass(frozen=True)
class Known:
    faults: tuple[KnownFault, ...] = ()
    exclusions: tuple[Exclusion, ...] = ()
    words: dict[str, Words] = field(default_factory=dict)  # of each [[cause]], by its id

    @property
    def entries(self) -> tuple[KnownFault | Exclusion, ...]:
        return (*self.faults, *self.exclusions)

    def notices(self, backend: str, device: str, versions: dict[str, str]) -> list[str]:
        """No entry is turned off in silence, unless it plainly is for another device."""
        off = Counter(
            (key, what, why)
            for what, entries in (("known faults", self.faults), ("exclusions", self.exclusions))
            for entry in entries
            if fnmatchcase(backend, entry.scope.backend)
            for key, why in entry.scope.objections(device, versions)
        )
        return [
            f"{backend}: `{key}` turns off {count} of the {what}: {why}"
            for (key, what, why), count in off.items()
        ]


def _strings(data: dict[str, Any], key: str, reader: Any = text) -> tuple[str, ...]:
    return tuple(
        read(data, key, lambda v: items([v] if isinstance(v, str) else v, reader, _MOST), ())
    )


def version_range(value: Any) -> SpecifierSet:
    if isinstance(value, float):  # 2.10 has become 2.1 by now
        raise BadInput('a version needs quotes, as in "2.10"')
    wanted = text(value).strip()
    try:
        return SpecifierSet(f"=={wanted}" if wanted[:1].isdigit() else wanted)
    except InvalidSpecifier:
        raise BadInput(f'{quoted(value)} is not a range of versions such as ">=2.1,<2.4"') from None


def _versions(data: Any) -> dict[str, SpecifierSet]:
    if not isinstance(data, dict):
        raise BadInput(f'expected a table such as {{ torch = "<2.10" }}, got {quoted(data)}')
    return {name: read(data, name, version_range) for name in data}


def device_name(value: Any) -> str:
    name = text(value).strip().lower()
    kind = name.partition(":")[0]
    if kind not in DEVICES and (close := get_close_matches(kind[:100], DEVICES, 1, cutoff=0.8)):
        raise BadInput(f'unknown device {quoted(value)}; did you mean "{close[0]}"?')
    return name


def _scope(data: dict[str, Any]) -> Scope:
    devices = _strings(data, "devices", device_name)
    return Scope(read(data, "backend", text), devices, read(data, "versions", _versions, {}))


def _feature(value: Any) -> str:
    spellings = {name.lower(): name for name in FEATURES} | {"inf": "infinity"}
    if text(value).startswith("invalid: "):
        return str(value)
    if value.startswith("with "):
        return f"with {named(value.removeprefix('with '), 'operator', OPERATORS)}"
    if value.lower() not in spellings:
        hint = suggestion(value, CATALOGUE, "the report's feature table")
        raise BadInput(f"unknown feature {quoted(value)}; {hint}")
    return spellings[value.lower()]


def _pinned_case(value: Any) -> Any:
    try:
        return variants(loads(text(value)))[0]
    except Undefined as error:
        raise BadInput(f"no backend can fail this case: {error}") from None


def _fault(data: Any) -> KnownFault:
    texts = ("note", "link", "cause", "error", "observed")
    optional = ("title", "ops", "devices", "versions", "earlier", "reproduced", *texts)
    data = fields(data, ("id", "backend", "check", "when", "case"), optional)
    scope = _scope(data)
    finding = Finding(
        id=read(data, "id", text),
        backend=scope.backend,
        check=read(data, "check", lambda value: named(value, "check", CHECKS)),
        case=read(data, "case", _pinned_case),
        signature=tuple(sorted(_strings(data, "when", _feature))),
        ops=list(_strings(data, "ops", lambda value: named(value, "operator", OPERATORS))),
        state="known",
        earlier=read(data, "earlier", lambda value: items(value, _pinned_case, _MOST), ()),
        reproduced=read(data, "reproduced", _flag, True),
        **{name: read(data, name, text, "") for name in texts},
    )
    return KnownFault(scope, finding)


def _flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise BadInput(f"expected true or false, got {quoted(value)}")
    return value


def verdict_name(value: Any) -> str:
    """However it is spelled: wontfix, wont-fix, "By design"."""

    def letters(words: str) -> str:
        return "".join(filter(str.isalpha, words.lower()))

    for verdict in VERDICTS:
        if letters(text(value)) == letters(verdict):
            return verdict
    raise BadInput(f"unknown verdict {quoted(value)}; it is one of: {', '.join(VERDICTS)}")


def _cause(data: Any) -> tuple[str, dict[str, Any]]:
    """Its id, and what it says of each of its findings. Its title and priority are for people."""
    shared = ("owner", "root", "note", "link")
    data = fields(data, ("id",), ("title", "priority", "verdict", *shared))
    said = {name: read(data, name, text, "") for name in shared}
    said["verdict"] = read(data, "verdict", verdict_name, "")
    return read(data, "id", text), {name: value for name, value in said.items() if value}


def _in_its_cause(fault: KnownFault, causes: dict[str, dict[str, Any]]) -> KnownFault:
    finding = fault.finding
    if not finding.cause:
        return fault
    if finding.cause not in causes:
        raise BadInput(
            f"fault {quoted(finding.id)}: no [[cause]] has the id {quoted(finding.cause)}"
        )
    said = {"root": finding.backend, **causes[finding.cause]}
    return replace(fault, finding=replace(finding, **said))


def _exclusion(data: Any) -> Exclusion:
    what = ("ops", "dtypes", "transforms", "features")
    data = fields(data, ("backend",), ("reason", "devices", "versions", *what))
    if not any(data.get(key) for key in what):
        raise BadInput(f"an exclusion needs one of {', '.join(what)}")
    globbed = _strings(data, "ops", lambda value: matching(bare(value)))
    return Exclusion(
        _scope(data),
        read(data, "reason", text, ""),
        tuple(name for names in globbed for name in names),
        _strings(data, "dtypes", dtype_name),
        _strings(data, "transforms", lambda value: named(value, "transform", TRANSFORMS)),
        _strings(data, "features", _feature),
    )


def _line_of(source: str, error: Exception) -> str:
    """tomllib gives the place only in its message."""
    if place := re.search(r"\(at line (\d+), column (\d+)\)$", str(error)):
        return pointed_at(source, int(place[1]), int(place[2]))
    if str(error).endswith("(at end of document)"):
        return pointed_at(source + "\n", source.count("\n") + 2, 1)
    return ""


def load_known(path: str | Path) -> Known:
    try:
        source = read_text(Path(path))
        try:
            data = tomllib.loads(source)
        except (ValueError, RecursionError) as error:
            raise BadInput(f"not TOML: {error}{_line_of(source, error)}") from None
        check_format(data, FORMAT)
        data = fields(data, (), ("format", "cause", "fault", "exclusion"))
        for key in ("cause", "fault", "exclusion"):
            if isinstance(data.get(key), dict):
                raise BadInput(f"[{key}] needs double brackets: [[{key}]]")
        causes = dict(read(data, "cause", lambda value: items(value, _cause, _MOST), ()))
        faults = read(data, "fault", lambda value: items(value, _fault, _MOST), ())
        return Known(
            tuple(_in_its_cause(fault, causes) for fault in faults),
            read(data, "exclusion", lambda value: items(value, _exclusion, _MOST), ()),
            {key: Words(*(said.get(n, "") for n in Words._fields)) for key, said in causes.items()},
        )
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
