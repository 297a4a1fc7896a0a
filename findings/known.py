"""The known-fault file: faults that people have reviewed, and what a backend lacks by design."""

import json
import tomllib
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import tomlkit
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from tomlkit.items import Array

from poolfuzz.cases.errors import BadInput, Undefined, quoted, suggestion
from poolfuzz.cases.features import CATALOGUE
from poolfuzz.cases.files import loads, read_text, write_whole
from poolfuzz.cases.operators import OPERATORS, matching
from poolfuzz.cases.reading import bare, check_format, dtype_name, fields, items, named, text
from poolfuzz.cases.reading import field as read
from poolfuzz.cases.transforms import TRANSFORMS, variants
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.identity import CHECKS

FORMAT = 1
_MOST = 100_000


@dataclass(frozen=True)
class Scope:
    """Where an entry holds. What is left out does not limit it."""

    backend: str  # a glob, for an exclusion
    devices: tuple[str, ...] = ()
    versions: dict[str, SpecifierSet] = field(default_factory=dict)

    def covers(self, backend: str, device: str, versions: dict[str, str]) -> bool:
        installed = {canonicalize_name(name): version for name, version in versions.items()}
        return (
            fnmatchcase(backend, self.backend)
            and (
                not self.devices or not {device, device.partition(":")[0]}.isdisjoint(self.devices)
            )
            and all(
                _satisfies(installed.get(canonicalize_name(name)), wanted)
                for name, wanted in self.versions.items()
            )
        )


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

    @property
    def entries(self) -> tuple[KnownFault | Exclusion, ...]:
        return (*self.faults, *self.exclusions)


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


def _scope(data: dict[str, Any]) -> Scope:
    devices = tuple(device.lower() for device in _strings(data, "devices"))
    return Scope(read(data, "backend", text), devices, read(data, "versions", _versions, {}))


def _feature(value: Any) -> str:
    spellings = {name.lower(): name for name in CATALOGUE} | {"inf": "infinity"}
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
    optional = ("title", "note", "link", "ops", "devices", "versions")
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
        note=read(data, "note", text, ""),
        link=read(data, "link", text, ""),
    )
    return KnownFault(scope, finding)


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


def load_known(path: str | Path) -> Known:
    try:
        source = read_text(Path(path))
        try:
            data = tomllib.loads(source)
        except (ValueError, RecursionError) as error:
            raise BadInput(f"not TOML: {error}") from None
        check_format(data, FORMAT)
        data = fields(data, (), ("format", "fault", "exclusion"))
        for key in ("fault", "exclusion"):
            if isinstance(data.get(key), dict):
                raise BadInput(f"[{key}] needs double brackets: [[{key}]]")
        return Known(
            read(data, "fault", lambda value: items(value, _fault, _MOST), ()),
            read(data, "exclusion", lambda value: items(value, _exclusion, _MOST), ()),
        )
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None


def mark_known(
    path: Path, finding: Finding, devices: list[str], versions: dict[str, SpecifierSet]
) -> None:
    """Adds or updates the finding's entry. The rest of the file, comments too, stays as it is."""
    if path.exists():
        load_known(path)
    document = tomlkit.parse(read_text(path) if path.exists() else f"format = {FORMAT}\n\n")
    faults = document.setdefault("fault", tomlkit.aot())
    entry = next((each for each in faults if each["id"] == finding.id), None)
    limits = tomlkit.inline_table()
    limits.update({name: str(wanted) for name, wanted in versions.items()})
    case = json.dumps(finding.case.to_json())
    values = {
        **{name: getattr(finding, name) for name in ("id", "backend", "title", "note", "link")},
        "devices": devices,
        "versions": limits,
        "check": finding.check,
        "ops": finding.ops,
        "when": list(finding.signature),
        "case": tomlkit.string(case, literal=True),
    }
    fresh = tomlkit.inline_table() if isinstance(faults, Array) else tomlkit.table()
    table = fresh if entry is None else entry
    table.update({key: value for key, value in values.items() if value or key == "when"})
    if entry is None:
        faults.append(table)
    write_whole(path, tomlkit.dumps(document))
