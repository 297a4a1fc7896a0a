"""The known-fault file: faults that people have reviewed, and what a backend lacks by design."""

import re
import tomllib
from collections import Counter
from collections.abc import Callable, Iterable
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
from poolfuzz.findings.cause import RESOLUTIONS, Cause
from poolfuzz.findings.evidence import Evidence
from poolfuzz.findings.finding import Finding, History
from poolfuzz.findings.identity import CHECKS
from poolfuzz.findings.scope import Scope, device_name, version_range
from poolfuzz.findings.words import Words, joined

FORMAT = 3
_MOST = 100_000  # items in any one list of the file


@dataclass(frozen=True)
class KnownFault:
    """A [[fault]]. Its finding counts as imported, and has no hits."""

    scope: Scope
    finding: Finding
    cause: str  # the id of its cause
    names_cause: bool = True  # if not, that id is only implied, and a store's grouping wins


@dataclass(frozen=True)
class Listing:
    """What a file says of a cause, apart from its findings."""

    root: str = ""
    owner: str = ""
    words: Words = field(default_factory=Words)
    formerly: tuple[str, ...] = ()  # the ids of the causes that were merged into it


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
    """The contents of a known-fault file. `Known()` stands for having none."""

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
        """Returns the cause with this present or former id, or that of the finding with this id."""
        of_finding = (fault.cause for fault in self.faults if fault.finding.id == key)
        wanted = next(of_finding, self.formerly.get(key, key))
        # Not through `causes`, which would work out the features of every cause's findings.
        members = ((wanted, fault.finding) for fault in self.faults if fault.cause == wanted)
        return self._grouped(members).get(wanted)

    def on(self, backend: str, device: str, versions: dict[str, str]) -> list[Cause]:
        """Returns the causes with only the findings that hold here, moved to this device."""
        covering = (fault for fault in self.faults if fault.scope.covers(backend, device, versions))
        moved = ((fault.cause, replace(fault.finding, device=device)) for fault in covering)
        return list(self._grouped(moved).values())

    def _grouped(self, members: Iterable[tuple[str, Finding]]) -> dict[str, Cause]:
        """Returns causes by id, from pairs of a cause's id and one of its findings."""
        # A finding may be listed twice, with two scopes.
        groups: dict[str, dict[str, Finding]] = {}
        for key, finding in members:
            groups.setdefault(key, {})[finding.id] = finding
        causes = {}
        for key, findings in groups.items():
            listing, listed = self.listings[key], tuple(findings.values())
            causes[key] = Cause(key, listed, listing.root, listing.owner, "known", listing.words)
        return causes

    @property
    def entries(self) -> tuple[KnownFault | Exclusion, ...]:
        return (*self.faults, *self.exclusions)

    def notices(self, backend: str, device: str, versions: dict[str, str]) -> list[str]:
        """Returns a line for each reason why entries for this backend do not hold here."""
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


def _list(data: dict[str, Any], key: str, reader: Callable[[Any], Any]) -> tuple[Any, ...]:
    """Reads an optional list, and each of its items with `reader`."""
    return tuple(read(data, key, lambda value: items(value, reader, _MOST), ()))


def _strings(data: dict[str, Any], key: str, reader: Any = text) -> tuple[str, ...]:
    """As `_list`, but a lone string stands for a list of one."""
    return _list({key: [data[key]]} if isinstance(data.get(key), str) else data, key, reader)


def _versions(data: Any) -> dict[str, SpecifierSet]:
    if not isinstance(data, dict):
        raise BadInput(f'expected a table such as {{ torch = "<2.10" }}, got {quoted(data)}')
    return {name: read(data, name, version_range) for name in data}


def _scope(data: dict[str, Any]) -> Scope:
    devices = _strings(data, "devices", device_name)
    return Scope(read(data, "backend", text), devices, read(data, "versions", _versions, {}))


def _feature(value: Any) -> str:
    """Reads the name of a feature, in upper or lower case, and returns its usual spelling."""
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
    """Reads a [[fault]]. Also returns its own note and link, which only format 1 has."""
    texts = ("note", "link", "cause", "error", "observed", "operator", "kernel", "repair")
    optional = ("title", "ops", "devices", "versions", "earlier", "reproduced", *texts)
    data = fields(data, ("id", "backend", "check", "when", "case"), optional)
    given = {name: read(data, name, text) for name in texts if name in data}
    scope, case = _scope(data), read(data, "case", _pinned_case)
    operator = given.get("operator") or main_op(case)
    ops = _strings(data, "ops", lambda value: named(value, "operator", OPERATORS))
    finding = Finding(
        id=read(data, "id", text),
        backend=scope.backend,
        check=read(data, "check", lambda value: named(value, "check", CHECKS)),
        case=case,
        signature=tuple(sorted(_strings(data, "when", _feature))),
        evidence=Evidence(operator, given.get("kernel") or None, given.get("repair") or None),
        device=scope.devices[0] if scope.devices else "cpu",
        earlier=_list(data, "earlier", _pinned_case),
        reproduced=read(data, "reproduced", _flag, True),
        error=given.get("error", ""),
        observed=given.get("observed", ""),
        is_imported=True,
        history=History(hits=0, ops=ops),
    )
    cause = given.get("cause") or migration.implied_cause_id(finding)
    fault = KnownFault(scope, finding, cause, names_cause=bool(given.get("cause")))
    return fault, migration.entry_words(given)


def _flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise BadInput(f"expected true or false, got {quoted(value)}")
    return value


def resolution_name(value: Any) -> str:
    """Reads a resolution however it is spelled, such as wontfix. Raises BadInput if unknown."""

    def letters(words: str) -> str:
        return "".join(filter(str.isalpha, words.lower()))

    for resolution in RESOLUTIONS:
        if letters(text(value)) == letters(resolution):
            return resolution
    raise BadInput(f"unknown verdict {quoted(value)}; it is one of: {', '.join(RESOLUTIONS)}")


def _cause(data: Any) -> tuple[str, Listing]:
    """Reads a [[cause]] as its id and listing. Its title and priority are only for people."""
    texts = ("root", "owner", "note", "link")
    data = fields(data, ("id",), ("title", "priority", "verdict", "formerly", *texts))
    root, owner, note, link = (read(data, name, text, "") for name in texts)
    words = Words(note, link, read(data, "verdict", resolution_name, ""))
    return read(data, "id", text), Listing(root, owner, words, _strings(data, "formerly"))


def _completed(
    listings: dict[str, Listing], faults: Iterable[tuple[KnownFault, Words]]
) -> dict[str, Listing]:
    """Returns a listing for every cause, with what the file leaves out taken from its faults.

    Raises BadInput if a fault names a cause that the file does not list.
    """
    groups: dict[str, list[tuple[KnownFault, Words]]] = {}
    for fault, words in faults:
        if fault.names_cause and fault.cause not in listings:
            key = quoted(fault.finding.id)
            raise BadInput(f"fault {key}: no [[cause]] has the id {quoted(fault.cause)}")
        groups.setdefault(fault.cause, []).append((fault, words))
    completed = dict(listings)
    for key, members in groups.items():
        listing = listings.get(key, Listing())
        first, _ = members[0]
        root = listing.root or first.finding.backend
        words = listing.words.over(joined(of_fault for _, of_fault in members))
        completed[key] = Listing(root, listing.owner or root, words, listing.formerly)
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
    """Returns the line of a TOML error, with a pointer. Only tomllib's message has the place."""
    if place := re.search(r"\(at line (\d+), column (\d+)\)$", str(error)):
        return pointed_at(source, int(place[1]), int(place[2]))
    if str(error).endswith("(at end of document)"):
        return pointed_at(source + "\n", source.count("\n") + 2, 1)
    return ""


def load_known(path: str | Path) -> Known:
    """Reads a known-fault file. Raises BadInput, which names the file and the place in it."""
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
        listings = dict(_list(data, "cause", _cause))
        faults = _list(data, "fault", _fault)
        exclusions = _list(data, "exclusion", _exclusion)
        return Known(tuple(fault for fault, _ in faults), exclusions, _completed(listings, faults))
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
