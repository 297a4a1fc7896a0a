"""Which releases of a package there are."""

from collections.abc import Sequence

from packaging.version import InvalidVersion, Version

from poolfuzz.backends.registry import Unavailable
from poolfuzz.cases.model.errors import BadInput
from poolfuzz.fuzz.runtime.install.index import Index
from poolfuzz.fuzz.runtime.install.tools import ToolFailed, output_of


def published(package: str, index: Index, pip: Sequence[str]) -> list[Version]:
    """Returns the releases that have a file for pip's interpreter and platform, oldest first.

    Raises BadInput if there is none, and Unavailable if pip fails for another reason.
    """
    command = [*pip, "index", "versions", "--pre", "--ignore-requires-python", package]
    try:
        listing = output_of(command, index.settings())
    except ToolFailed as error:
        if "No matching distribution" not in str(error):
            raise Unavailable(f"the releases of {package} cannot be listed: {error}") from None
        raise BadInput(
            f"--package: no release of {package} was found for this Python; check the name, "
            "and that the package index can be reached"
        ) from None
    line = listing.partition("Available versions:")[2].partition("\n")[0]
    return sorted({version for text in line.split(",") if (version := _parsed(text))})


def _parsed(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None


def between(releases: Sequence[Version], first: str, last: str) -> list[Version]:
    """Returns the releases from `first` to `last`, with both. Raises BadInput for a wrong end.

    Pre-releases count only if one of the ends is a pre-release.
    """
    old, new = _release(releases, "--from", first), _release(releases, "--to", last)
    if old >= new:
        raise BadInput(f"--from {first} must be older than --to {last}, whichever of them fails")
    early = old.is_prerelease or new.is_prerelease
    inside = [v for v in releases if old < v < new and (early or not v.is_prerelease)]
    # 2.9.0 and 2.9.0+cpu are builds of one release.
    builds = {v.public: v for v in inside if v.public not in (old.public, new.public)}
    return [old, *builds.values(), new]


def _release(releases: Sequence[Version], option: str, text: str) -> Version:
    """Returns the release that `text` names, or raises BadInput with the nearest ones."""
    if (wanted := _parsed(text)) is None:
        raise BadInput(f"{option}: {text!a} is not a version such as 2.1.0")
    for release in releases:
        if wanted in (release, Version(release.public)):
            return release
    listed = [v for v in releases if wanted.is_prerelease or not v.is_prerelease] or releases
    near = [v for v in listed if v < wanted][-3:] + [v for v in listed if v > wanted][:3]
    raise BadInput(
        f"{option}: there is no release {wanted} for this Python (--python chooses another); "
        f"the nearest are {', '.join(map(str, near))}"
    )
