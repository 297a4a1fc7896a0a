"""Takes a user's folders and name out of what may be published.

A store keeps them, since `replay` must be able to say where a finding was seen. So this is done
as a finding leaves the store, which also covers those of older releases and of other machines.
"""

import getpass
import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.location import Location
from poolfuzz.findings.run import Run, Tally

_SYSTEM = re.compile(r"/(usr|lib|lib64|bin|sbin|etc|proc|sys|dev(?!/shm))/")
_OUR_ENVIRONMENT = re.compile(r"(^~/\.cache)?/poolfuzz/environments/[\w.+-]+/bin/python$")
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/(.+)")
_HOME = re.compile(r"/(?:home|Users)/(\w(?:[\w.@+-]*\w)?)")
_CHARACTER = r"""[^\s'"`<>()\[\]{},;:|\\]"""
# It starts a word, a compiler's option such as -I, or an address of a file, and is no web address.
_START = r"(?:(?<![\w/.~)\]<*-])|(?<=-[ILo])|(?<=-isystem)|(?<=file://)|(?<=\\n))"
_PATH = re.compile(
    r"""(?<=")/\w[^"\n]*\.\w+(?=")|(?<=')/\w[^'\n]*\.\w+(?=')"""  # in quotes, it may hold spaces
    rf"|{_START}(?:~\w*|\.\.)?/(?!/){_CHARACTER}+/{_CHARACTER}*"
)


def _own_folders() -> list[str]:
    """Returns the working folder and the home, also with links resolved, the longest first."""
    folders = [os.path.expanduser("~")]
    with suppress(OSError):  # it may have been removed
        folders.append(os.getcwd())
    both = {spelled for each in folders for spelled in (each, os.path.realpath(each))}
    return sorted((each for each in both if len(each) > 1), key=len, reverse=True)


def _user_names(text: str) -> set[str]:
    """Returns this user's names, and those of any home folders in the text.

    `root` is left out: it identifies nobody, and is a common word in errors.
    """
    names = {*_HOME.findall(text), os.path.basename(os.path.expanduser("~"))}
    with suppress(OSError, KeyError):
        names.add(getpass.getuser())
    return {name for name in names if len(name) > 1} - {"root"}


def _without_names(text: str, names: set[str], word: str) -> str:
    """Replaces each name with USER, unless it is next to a character that matches `word`."""
    for name in sorted(names, key=len, reverse=True):
        text = re.sub(rf"(?<!{word}){re.escape(name)}(?!{word})", "USER", text)
    return text


def _shortened(path: str) -> str:
    """Returns the end of a path, which says what the file is but not whose."""
    if installed := _INSTALLED.match(path):
        return f".../{installed[1]}"
    if ours := _OUR_ENVIRONMENT.search(path):
        return ours[0] if ours[1] else f"...{ours[0]}"
    if _SYSTEM.match(path) and not _HOME.search(path):
        return path
    end = PurePosixPath(path)
    if end.parent.name == "bin":
        return f".../bin/{end.name}"
    return f".../{end.name}" if end.suffix and not _HOME.fullmatch(path.rstrip(".")) else "..."


def without_paths(text: str) -> str:
    """Returns the text with no user name, and with only the end of each path but the system's.

    `/home/ann/env/lib/python3.11/site-packages/torch/nn.py` becomes `.../torch/nn.py`, and
    `/tmp/build_ann/kernel.cpp` becomes `.../kernel.cpp`.
    """
    names = _user_names(text)

    def public(path: re.Match[str]) -> str:
        is_installed = _INSTALLED.match(path[0])  # a user called max does not own max_pool.py
        short = _shortened(path[0])
        return short if is_installed else _without_names(short, names, "[A-Za-z]")

    for folder in _own_folders():
        # The pattern would miss the end of one with a space, and one at the top such as /root.
        alone = rf"{_START}{re.escape(folder)}(?![\w.-])"
        is_seen_whole = re.fullmatch(f"{_CHARACTER}+", folder)
        text = re.sub(f"{alone}(?!/)" if is_seen_whole else alone, "/private/folder", text)
    return _without_names(_PATH.sub(public, text), names, r"\w")


def path_to_run(path: str) -> str:
    """Returns a path for a script that hides the user: from the working folder or the home.

    A file that lies elsewhere is looked for in the working folder, unless it is the system's.
    """
    file = Path(path)
    spellings = []
    with suppress(ValueError, OSError):
        spellings.append(str(file.relative_to(Path.cwd())))
    with suppress(ValueError, RuntimeError):
        spellings.append(f"~/{file.relative_to(Path.home())}")
    if not file.is_absolute() or _SYSTEM.match(path) or path.startswith("/opt/"):
        spellings.append(path)
    names = _user_names(path)
    safe = (each for each in spellings if _without_names(each, names, "[A-Za-z]") == each)
    return next(safe, _without_names(file.name, names, "[A-Za-z]"))


def public_location(location: Location) -> Location:
    texts = ("place", "stage", "traceback")
    place, stage, traceback = (without_paths(getattr(location, name)) for name in texts)
    return replace(location, place=place, stage=stage, traceback=traceback)


def public_finding(finding: Finding) -> Finding:
    """Returns the finding without paths and user names in its messages and its interpreter.

    Its id and `error` stay, as they identify it. So does `preload`, which a reproducer must be able
    to load; see `path_to_run`.
    """
    # They are cleaned as one text, so that a name which one gives away is taken out of all.
    parts = (finding.detail, finding.diagnostics, finding.python, finding.preload)
    joined = "\n\0".join(part.replace("\0", "") for part in parts)
    detail, diagnostics, python, _ = without_paths(joined).split("\n\0")
    location = finding.location and public_location(finding.location)
    return replace(
        finding, detail=detail, diagnostics=diagnostics, python=python, location=location
    )


def public_cause(cause: Cause) -> Cause:
    return replace(cause, findings=tuple(map(public_finding, cause.findings)))


def _public_tally(tally: Tally) -> Tally:
    return replace(
        tally,
        reason=without_paths(tally.reason),
        last_unexplained=without_paths(tally.last_unexplained),
        harness_error=without_paths(tally.harness_error),
    )


def public_run(run: Run) -> Run:
    return replace(
        run,
        backends={name: _public_tally(tally) for name, tally in run.backends.items()},
        notices=list(map(without_paths, run.notices)),
        problems=list(map(without_paths, run.problems)),
    )
