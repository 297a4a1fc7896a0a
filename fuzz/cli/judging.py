"""A person's word on causes: `poolfuzz triage mark`, `merge` and `split`"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from poolfuzz.cases.errors import BadInput
from poolfuzz.findings.cause import VERDICTS, Cause
from poolfuzz.findings.finding import ALARMING
from poolfuzz.findings.identity import digest
from poolfuzz.findings.store import Store, StoreError, now
from poolfuzz.fuzz.cli.options import DEFAULT_STORE, StoreDir, cause_in, finding_in, say, store_of

Ids = Annotated[list[str], typer.Argument(metavar="ID...")]
AlsoKnown = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Keep it in this known-fault file too.")
]


def _accept(store: Store, key: str, known: Path | None, said: Mapping[str, str]) -> Cause:
    """Stores what was said of a cause. Once it is in a known-fault file, it is no news."""
    for finding in cause_in(store, key).findings:
        state = "known" if known and finding.state in ALARMING else finding.state
        words: dict[str, Any] = {name: value for name, value in said.items() if value}
        words["is_listed"] = bool(known) or finding.is_listed
        store.put(replace(finding, state=state, cause=finding.cause_id, updated=now(), **words))
    return cause_in(store, key)


def _write(known: Path, causes: list[Cause], **more: Any) -> None:
    """Comes last: a read-only store fails before it, and the store is undone if this fails."""
    from poolfuzz.findings.marking import mark_known

    try:
        mark_known(known, causes, **more)
    except OSError as error:
        raise StoreError(f"{known}: cannot be written: {error.strerror}") from None


def mark(
    context: typer.Context,
    key: Annotated[str, typer.Argument(metavar="ID", help="A cause, or one of its findings.")],
    known: Annotated[Path, typer.Option(metavar="FILE", help="The known-fault file to write.")],
    verdict: Annotated[str, typer.Option(help=f"One of: {', '.join(VERDICTS)}.")] = "",
    note: Annotated[str, typer.Option(help="What is known about it.")] = "",
    link: Annotated[str, typer.Option(metavar="URL", help="The upstream report.")] = "",
    device: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only on these.")] = None,
    version: Annotated[
        list[str] | None, typer.Option(metavar="RANGE", help="Such as 'torch<2.10'.")
    ] = None,
    store: StoreDir = DEFAULT_STORE,
) -> None:
    """Mark a cause as known, in a file that can be reviewed."""
    from packaging.requirements import InvalidRequirement, Requirement
    from packaging.utils import canonicalize_name

    from poolfuzz.findings.known import device_name, no_such_package, verdict_name

    try:
        versions = {each.name: each.specifier for each in map(Requirement, version or [])}
    except InvalidRequirement:
        raise BadInput("--version takes a package and a range, such as 'torch<2.10'") from None
    said = {"note": note, "link": link, "verdict": verdict and verdict_name(verdict)}
    with store_of(context, store) as opened, opened.transaction():
        cause = _accept(opened, key, known, said)
        seen = {name: found for each in cause.findings for name, found in each.versions.items()}
        for name in versions if seen else ():
            if canonicalize_name(name) not in map(canonicalize_name, seen):
                raise BadInput(f"--version: {no_such_package(name, seen)}")
        _write(known, [cause], devices=list(map(device_name, device or [])), versions=versions)
    say(f"{known}: {cause.id} is known, with {', '.join(each.id for each in cause.findings)}")


def merge(
    context: typer.Context, keys: Ids, known: AlsoKnown = None, store: StoreDir = DEFAULT_STORE
) -> None:
    """Say that one fix cures these causes. The first keeps its id, and the others' lead to it."""
    with store_of(context, store) as opened, opened.transaction():
        kept, *others = {each.id: each for each in (cause_in(opened, k) for k in keys)}.values()
        if not others:
            raise BadInput(f"there is nothing to merge: every id leads to the cause {kept.id}")
        lead = kept.lead.in_cause_of(kept.lead)
        for finding in kept.findings:
            opened.put(finding.in_cause_of(lead))
        for cause in others:
            opened.absorb(cause.id, lead)
        merged = _accept(opened, kept.id, known, {})
        if known:
            _write(known, [merged], absorbed={cause.id: kept.id for cause in others})
    say(f"{merged.id} now has {len(merged.findings)} findings")


def split(
    context: typer.Context, keys: Ids, known: AlsoKnown = None, store: StoreDir = DEFAULT_STORE
) -> None:
    """Say that these findings need a fix of their own. They leave their cause for a new one."""
    from poolfuzz.backends import registry

    with store_of(context, store) as opened, opened.transaction():
        leaving = list({each.id: each for each in (finding_in(opened, k) for k in keys)}.values())
        old, first = cause_in(opened, keys[0]), leaving[0]
        if any(finding.cause_id != old.id for finding in leaving):
            raise BadInput("these findings are not all of one cause")
        if len(leaving) == len(old.findings):
            raise BadInput(f"{old.id} has no other finding, so there is nothing to split it from")
        is_installed = first.backend in registry.names()
        owner = first.backend
        if is_installed:
            owner = registry.backend(first.backend).on(first.device).owner
        key = digest("split from", old.id, first.id)
        for finding in leaving:  # what was said of the old cause is not about the new one
            moved = replace(finding, cause=key, root=first.backend, owner=owner)
            opened.put(replace(moved, note="", link="", verdict="", is_listed=False))
        said = {"note": old.note, "link": old.link, "verdict": old.verdict}
        causes = [_accept(opened, old.id, known, said), _accept(opened, key, known, {})]
        if known:
            _write(known, causes)
    say(f"{key} is a cause of its own now, apart from {old.id}")
