"""`poolfuzz triage mark`, `merge` and `split`, which record a person's decisions on causes."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from poolfuzz.backends import registry
from poolfuzz.cases.model.errors import BadInput
from poolfuzz.findings.cause import RESOLUTIONS, Cause
from poolfuzz.findings.storage.store import Store, StoreError
from poolfuzz.findings.words import Words
from poolfuzz.fuzz.cli.ids import cause_in, finding_in
from poolfuzz.fuzz.cli.options import DEFAULT_STORE, Repeated, StoreDir, folder_of, option, say
from poolfuzz.reports.wording import counted

if TYPE_CHECKING:
    from poolfuzz.findings.review.judging import Judging

Ids = Annotated[list[str], typer.Argument(metavar="ID...", help="Give ids from `poolfuzz triage`.")]
AlsoKnown = Annotated[Path | None, option("FILE", "Record it in this known-fault file too.")]


@contextmanager
def _judging(context: typer.Context, folder: Path, known: Path | None) -> Iterator["Judging"]:
    """Opens the store and the known-fault file for one decision, and locks out other writers.

    Both are changed, or neither is. Raises StoreError if the file cannot be written.
    """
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
    """Raises BadInput if --version names a package that a cause was not seen with.

    A range for such a package would never hold, and so would turn the cause's entries off.
    """
    from packaging.utils import canonicalize_name

    from poolfuzz.findings.scope import no_such_package

    for cause in causes:
        versions: dict[str, str] = {}
        for finding in cause.findings:
            versions |= finding.versions
        for name in names:
            if versions and canonicalize_name(name) not in map(canonicalize_name, versions):
                raise BadInput(f"--version: {no_such_package(name, versions)}")


def mark(
    context: typer.Context,
    known: Annotated[Path, option("FILE", "Write the cause into this known-fault file.")],
    key: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Give a cause's id, or its finding's.")
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="Mark all new or regressed causes.")] = False,
    resolution: Annotated[
        str, option("TEXT", f"Record what came of it: {', '.join(RESOLUTIONS)}.", "--verdict")
    ] = "",
    note: Annotated[str, option("TEXT", "Record what you know about it.")] = "",
    link: Annotated[str, option("URL", "Record the address of the upstream report.")] = "",
    device: Annotated[Repeated, option("NAME", "Make it known only on this device.")] = None,
    version: Annotated[
        Repeated, option("RANGE", "Make it known only in these releases, such as 'torch<2.10'.")
    ] = None,
    store: StoreDir = DEFAULT_STORE,
) -> None:
    """Mark a cause as known, in a file that can be reviewed.

    A known cause does not make the exit status 1. Pass the file to later runs with --known.

    \b
    Example:
      poolfuzz triage mark d9314f8b8f --known known.toml --verdict reported
    """
    from packaging.requirements import InvalidRequirement, Requirement

    from poolfuzz.findings.review.known import resolution_name
    from poolfuzz.findings.scope import device_name

    if every == (key is not None):
        raise BadInput("give either the id of a cause, or --all for every red one")
    try:
        versions = {each.name: each.specifier for each in map(Requirement, version or [])}
    except InvalidRequirement:
        raise BadInput("--version takes a package and a range, such as 'torch<2.10'") from None
    words = Words(note, link, resolution_name(resolution) if resolution else "")
    devices = list(map(device_name, device or []))
    with _judging(context, store, known) as judging:
        if key is None:
            chosen = [cause for cause in judging.store.causes() if cause.is_alarming()]
        else:
            chosen = [cause_in(judging.store, key)]
        _require_packages(chosen, versions)
        marked = judging.mark(chosen, words, devices, versions)
    for cause in marked:
        say(f"{known}: {cause.id} is known, with {', '.join(each.id for each in cause.findings)}")
    if not marked:
        say("No cause is red, so there is nothing to mark.")


def merge(
    context: typer.Context, keys: Ids, known: AlsoKnown = None, store: StoreDir = DEFAULT_STORE
) -> None:
    """Merge causes that one fix cures.

    The first keeps its id, and the ids of the others lead to it from then on.

    \b
    Example:
      poolfuzz triage merge d9314f8b8f cd4b329d23 --known known.toml
    """
    with _judging(context, store, known) as judging:
        named = (cause_in(judging.store, key) for key in keys)
        kept, *others = {cause.id: cause for cause in named}.values()
        if not others:
            raise BadInput(f"there is nothing to merge: every id leads to the cause {kept.id}")
        merged = judging.merge(kept, others)
    say(f"{merged.id} now has {counted(len(merged.findings), 'finding')}")


def split(
    context: typer.Context, keys: Ids, known: AlsoKnown = None, store: StoreDir = DEFAULT_STORE
) -> None:
    """Move findings that need a fix of their own to a new cause.

    The ids are those of findings of one cause, which `poolfuzz triage` lists in brackets.

    \b
    Example:
      poolfuzz triage split de15fd1caa --known known.toml
    """
    with _judging(context, store, known) as judging:
        named = (finding_in(judging.store, key) for key in keys)
        leaving = list({finding.id: finding for finding in named}.values())
        old = cause_in(judging.store, keys[0])
        if any(old.finding(finding.id) is None for finding in leaving):
            raise BadInput("these findings are not all of one cause")
        if len(leaving) == len(old.findings):
            raise BadInput(f"{old.id} has no other finding, so there is nothing to split it from")
        first = leaving[0]
        owner = first.backend  # the best guess for a plug-in that is not installed here
        if first.backend == old.root:  # its owner may be a user's kernel or preload
            owner = old.owner
        elif first.backend in registry.names():
            owner = registry.backend(first.backend).on(first.device).owner
        new = judging.split(old, leaving, owner)
    say(f"{new.id} is a cause of its own now, apart from {old.id}")
