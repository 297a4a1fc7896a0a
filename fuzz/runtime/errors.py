"""Keys that identify an error or a crash across cases, and the signs of a broken environment."""

import re
from collections.abc import Iterable
from itertools import groupby

MOST_WORDS = 24
_APPENDIX = re.compile(r"\n\n|\*\*\* Begin stack|Exception raised from|\bnote: |\n\s*(at |@ |#\d)")
_BRACKETED = re.compile(r"\[[^\[\]]*\]|\{[^{}]*\}|<[^<>]*>|\((?:[^()]*[\d,=][^()]*)?\)")
_VARYING = re.compile(
    r"\S*/\S*|0x\w+|\d+[dD]?"
    r"|\b(torch\.)?(b?float|u?int|b?f|s|u|i)\d+\b|\b(Float|Double|Half|BFloat16|Long|Int|Char|Byte)\b"
)
_NATIVE_FRAME = re.compile(r"(\w+\.(?:cc|cpp|cu|h|hpp)):\d+\]?:? (.*)")
_MISSING_MODULE = re.compile(r"ModuleNotFoundError\W+No module named \W*(\w+)(\.)?[\w.]*\W?")
_BROKEN_ENVIRONMENT = re.compile(
    "|".join(
        (
            r"^(ModuleNotFoundError(?!\W+No module named)|PackageNotFoundError).*",
            r"a program does not start: .*",  # the worker's own words
            r"InvalidCxxCompiler.*|Failed to find C compiler|TritonMissing.*",
            r"cannot execute \W+(cc1|cc1plus|as|ld)\b.*|cannot find -l\S+",
            r"fatal error: \W?(Python|omp)\.h.*",
            r"\S+ cannot open shared object file.*|version \WGLIBC\S+ not found",
            r"No space left on device|Disk quota exceeded|Read-only file system",
        )
    )
)


def environment_fault(errors: Iterable[str], owner: str) -> str | None:
    """Returns the words that show a broken environment, or None if the errors may be the backend's.

    `owner` is the backend's top-level module. A module that is missing inside it is its own fault.
    """
    for error in errors:
        if broken := _BROKEN_ENVIRONMENT.search(error):
            return broken[0][:300]
        if missing := _MISSING_MODULE.search(error):
            is_own = missing[1] == owner and missing[2]
            if not is_own:
                return missing[0]
    return None


def _words(message: str) -> str:
    """Returns a message's first words, without what varies: numbers, shapes, dtypes and paths."""
    text, count = _APPENDIX.split(message.strip(), 1)[0], 1
    while count:
        text, count = _BRACKETED.subn(" ", text)
    words = re.findall(r"[A-Za-z_]{2,}", _VARYING.sub("", text))
    return " ".join([word for word, _ in groupby(words)][:MOST_WORDS])


def error_key(exception: str, message: str, frame: str) -> str:
    """Returns a key of the exception's type, its bare message, and the owner's innermost frame.

    For example, ("ValueError", "bad size [2, 3]", "pool") gives "ValueError: bad size @ pool".
    """
    return f"{exception}: {_words(message)}" + (f" @ {frame}" if frame else "")


def frame_of(key: str) -> str:
    return key.partition(" @ ")[2]


def without_frame(key: str) -> str:
    """Returns a key that compares across backends, which see one error in different frames."""
    return key.partition(" @ ")[0]


def crash_key(cause: str, diagnostics: str) -> str:
    """Returns the key of a crash, or "" without a native frame: a signal alone tells too little."""
    frame = _NATIVE_FRAME.search(diagnostics.partition("Fatal Python error")[0])
    return error_key(cause, frame[2], frame[1]) if frame else ""
