"""A person's word on causes: `poolfuzz triage mark`, `merge` and `split`"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from poolfuzz.cases.model.errors import BadInput
from poolfuzz.findings.cause import VERDICTS, Cause
from poolfuzz.findings.storage.store import Store, StoreError
from poolfuzz.findings.words import Words
from poolfuzz.fuzz.cli.ids import cause_in, finding_in
from poolfuzz.fuzz.cli.options import DEFAULT_STORE, StoreDir, folder_of, say

if TYPE_CHECKING:
    from poolfuzz.findings.review.judging import Judging

Ids = Annotated[list[str], typer.Argument(metavar="ID...")]
AlsoKnown = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Keep it in this known-fault file too.")
]


@contextmanager
def _judging(context: typer.Context, folder: Path, known: Path | None) -> Iterator["Judging"]:
    """The store and the file change together or not at all, and nobody else writes meanwhile."""
    from poolfuzz.findings.review.judging import Judging
    from poolfuzz.findings.review.marking import locked

    try:
        with (
            Store(folder_of(context, folder)) as store,
            store.transaction(),
            locked(known) if known else nullcontext(),
        ):
            yield Judging(store, known)
    except OSError as error:
        raise StoreError(f"{known}: cannot be written: {error.strerror}") from None


def _require_packages(causes: list[Cause], names: Iterable[str]) -> None:
    """A bound on a package that the backend lacks would turn its entries off."""
    from packaging.utils import canonicalize_name

    from poolfuzz.findings.scope import no_such_package

    for cause in causes:
        seen = {name: found for each in cause.findings for name, found in each.versions.items()}
        for name in names if seen else ():
            if canonicalize_name(name) not in map(canonicalize_name, seen):
                raise BadInput(f"--version: {no_such_package(name, seen)}")


def mark(
    context: typer.Context,
    known: Annotated[Path, typer.Option(metavar="FILE", help="The known-fault file to write.")],
    key: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="A cause, or one of its findings.")
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="Every new or regressed cause.")] = False,
    verdict: Annotated[str, typer.Option(help=f"One of: {', '.join(VERDICTS)}.")] = "",
    note: Annotated[str, typer.Option(help="What is known about it.")] = "",
    link: Annotated[str, typer.Option(metavar="URL", help="The upstream report.")] = "",
    device: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only on these.")] = None,
    version: Annotated[
        list[str] | None, typer.Option(metavar="RANGE", help="Such as 'torch<2.10'.")
    ] = None,
    store: StoreDir = DEFAULT_STORE,
) -> None:
    """Mark a cause as known, in a file that can be reviewed. It is no longer red then."""
    from packaging.requirements import InvalidRequirement, Requirement

    from poolfuzz.findings.review.known import verdict_name
    from poolfuzz.findings.scope import device_name

    if every == (key is not None):
        raise BadInput("give either the id of a cause, or --all for every red one")
    try:
        versions = {each.name: each.specifier for each in map(Requirement, version or [])}
    except InvalidRequirement:
        raise BadInput("--version takes a package and a range, such as 'torch<2.10'") from None
    said = Words(note, link, verdict and verdict_name(verdict))
    devices = list(map(device_name, device or []))
    with _judging(context, store, known) as judging:
        if key is None:
            chosen = [cause for cause in judging.store.causes() if cause.is_alarming()]
        else:
            chosen = [cause_in(judging.store, key)]
        _require_packages(chosen, versions)
        marked = judging.mark(chosen, said, devices, versions)
    for cause in marked:
        say(f"{known}: {cause.id} is known, with {', '.join(each.id for each in cause.findings)}")
    if not marked:
        say("No cause is red, so there is nothing to mark.")


def merge(
    context: typer.Context, keys: Ids, known: AlsoKnown = None, store: StoreDir = DEFAULT_STORE
) -> None:
    """Say that one fix cures these causes. The first keeps its id, and the others' lead to it."""
    with _judging(context, store, known) as judging:
        named = (cause_in(judging.store, key) for key in keys)
        kept, *others = {cause.id: cause for cause in named}.values()
        if not others:
            raise BadInput(f"there is nothing to merge: every id leads to the cause {kept.id}")
        merged = judging.merge(kept, others)
    say(f"{merged.id} now has {len(merged.findings)} findings")


def split(
    context: typer.Context, keys: Ids, known: AlsoKnown = None, store: StoreDir = DEFAULT_STORE
) -> None:
    """Say that these findings need a fix of their own. They leave their cause for a new one."""
    from poolfuzz.backends import registry

    with _judging(context, store, known) as judging:
        named = (finding_in(judging.store, key) for key in keys)
        leaving = list({finding.id: finding for finding in named}.values())
        old, first = cause_in(judging.store, keys[0]), leaving[0]
        if any(old.finding(finding.id) is None for finding in leaving):
            raise BadInput("these findings are not all of one cause")
        if len(leaving) == len(old.findings):
            raise BadInput(f"{old.id} has no other finding, so there is nothing to split it from")
        is_installed = first.backend in registry.names()
        owner = first.backend
        if is_installed:
            owner = registry.backend(first.backend).on(first.device).owner
        new = judging.split(old, leaving, owner)
    say(f"{new.id} is a cause of its own now, apart from {old.id}")
