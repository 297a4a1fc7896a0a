"""The known-fault file: faults that people have reviewed, and what a backend lacks by design."""

import re
import tomllib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet

from poolfuzz.cases.features.extract import CATALOGUE, FEATURES
from poolfuzz.cases.features.signature import main_op
from poolfuzz.cases.files import loads, pointed_at, read_text
from poolfuzz.cases.model.errors import BadInput, Undefined, quoted, suggestion
from poolfuzz.cases.plans.transforms import TRANSFORMS, variants
from poolfuzz.cases.reading.plain import bare, check_format, dtype_name, fields, items, named, text
from poolfuzz.cases.reading.plain import field as read
from poolfuzz.cases.table import OPERATORS, matching
from poolfuzz.findings import migration
from poolfuzz.findings.cause import VERDICTS, Cause
from poolfuzz.findings.evidence import Evidence
from poolfuzz.findings.finding import Finding, History
from poolfuzz.findings.identity import CHECKS
from poolfuzz.findings.scope import Scope, device_name, version_range
from poolfuzz.findings.words import Words, joined

FORMAT = 3
_MOST = 100_000


@dataclass(frozen=True)
class KnownFault:
    """A [[fault]]. Its finding counts as imported, and has no hits."""

    scope: Scope
    finding: Finding
    cause: str  # its id
    names_cause: bool = True  # if not, the id is implied, and says nothing against a store's


@dataclass(frozen=True)
class Listing:
    """What a file says of a cause, apart from its findings."""

    root: str = ""
    owner: str = ""
    words: Words = field(default_factory=Words)
    formerly: tuple[str, ...] = ()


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
    listings: dict[str, Listing] = field(default_factory=dict)  # by the id of the cause

    @cached_property
    def causes(self) -> dict[str, Cause]:
        """Each cause that has a finding, by its id, with all its findings."""
        return self._grouped((fault.cause, fault.finding) for fault in self.faults)

    @cached_property
    def formerly(self) -> dict[str, str]:
        """The id of the cause to which each former id leads."""
        live = {fault.cause for fault in self.faults}
        return {
            old: key
            for key, listing in self.listings.items()
            for old in listing.formerly
            if key in live and old not in live
        }

    def cause(self, key: str) -> Cause | None:
        """The cause with this id, now or formerly, or of the finding with it."""
        of_finding = (fault.cause for fault in self.faults if fault.finding.id == key)
        wanted = next(of_finding, self.formerly.get(key, key))
        own = ((wanted, fault.finding) for fault in self.faults if fault.cause == wanted)
        return self._grouped(own).get(wanted)

    def on(self, backend: str, device: str, versions: dict[str, str]) -> list[Cause]:
        """The causes with only those of their findings that hold there, moved to that device."""
        covering = (fault for fault in self.faults if fault.scope.covers(backend, device, versions))
        moved = ((fault.cause, replace(fault.finding, device=device)) for fault in covering)
        return list(self._grouped(moved).values())

    def _grouped(self, members: Iterable[tuple[str, Finding]]) -> dict[str, Cause]:
        # A finding may be listed twice, with two scopes.
        groups: dict[str, dict[str, Finding]] = {}
        for key, finding in members:
            groups.setdefault(key, {})[finding.id] = finding
        causes = {}
        for key, findings in groups.items():
            said, own = self.listings[key], tuple(findings.values())
            causes[key] = Cause(key, own, said.root, said.owner, "known", said.words)
        return causes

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


def _versions(data: Any) -> dict[str, SpecifierSet]:
    if not isinstance(data, dict):
        raise BadInput(f'expected a table such as {{ torch = "<2.10" }}, got {quoted(data)}')
    return {name: read(data, name, version_range) for name in data}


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


def _fault(data: Any) -> tuple[KnownFault, Words]:
    """The entry, and any words that it has of its own."""
    texts = ("note", "link", "cause", "error", "observed", "operator", "kernel", "repair")
    optional = ("title", "ops", "devices", "versions", "earlier", "reproduced", *texts)
    data = fields(data, ("id", "backend", "check", "when", "case"), optional)
    said = {name: read(data, name, text) for name in texts if name in data}
    scope, case = _scope(data), read(data, "case", _pinned_case)
    operator = said.get("operator") or main_op(case)
    ops = _strings(data, "ops", lambda value: named(value, "operator", OPERATORS))
    finding = Finding(
        id=read(data, "id", text),
        backend=scope.backend,
        check=read(data, "check", lambda value: named(value, "check", CHECKS)),
        case=case,
        signature=tuple(sorted(_strings(data, "when", _feature))),
        evidence=Evidence(operator, said.get("kernel") or None, said.get("repair") or None),
        device=scope.devices[0] if scope.devices else "cpu",
        earlier=read(data, "earlier", lambda value: items(value, _pinned_case, _MOST), ()),
        reproduced=read(data, "reproduced", _flag, True),
        error=said.get("error", ""),
        observed=said.get("observed", ""),
        is_imported=True,
        history=History(hits=0, ops=ops),
    )
    cause = said.get("cause") or migration.implied_cause_id(finding)
    fault = KnownFault(scope, finding, cause, names_cause=bool(said.get("cause")))
    return fault, migration.entry_words(said)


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


def _cause(data: Any) -> tuple[str, Listing]:
    """Its id, and what it says. Its title and priority are only for people."""
    texts = ("root", "owner", "note", "link")
    data = fields(data, ("id",), ("title", "priority", "verdict", "formerly", *texts))
    root, owner, note, link = (read(data, name, text, "") for name in texts)
    words = Words(note, link, read(data, "verdict", verdict_name, ""))
    return read(data, "id", text), Listing(root, owner, words, _strings(data, "formerly"))


def _completed(
    listings: dict[str, Listing], faults: Iterable[tuple[KnownFault, Words]]
) -> dict[str, Listing]:
    """The listings, with what they leave out taken from their faults."""
    groups: dict[str, list[tuple[KnownFault, Words]]] = {}
    for fault, words in faults:
        if fault.names_cause and fault.cause not in listings:
            key = quoted(fault.finding.id)
            raise BadInput(f"fault {key}: no [[cause]] has the id {quoted(fault.cause)}")
        groups.setdefault(fault.cause, []).append((fault, words))
    completed = dict(listings)
    for key, members in groups.items():
        said, (first, _) = listings.get(key, Listing()), members[0]
        root = said.root or first.finding.backend
        words = said.words.over(joined(own for _, own in members))
        completed[key] = Listing(root, said.owner or root, words, said.formerly)
    return completed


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
            tuple(fault for fault, _ in faults),
            read(data, "exclusion", lambda value: items(value, _exclusion, _MOST), ()),
            _completed(causes, faults),
        )
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
