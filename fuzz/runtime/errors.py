"""What stays the same in an error or a crash from one case to the next, and whose it is."""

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


def environment_fault(errors: Iterable[str], owner: str) -> str:
    """Returns the words that show a broken environment, or "" if the errors may be the backend's.

    `owner` is the backend's top-level module. A module that is missing inside it is its own fault.
    """
    for error in errors:
        if found := _BROKEN_ENVIRONMENT.search(error):
            return found[0][:300]
        if missing := _MISSING_MODULE.search(error):
            is_own = missing[1] == owner and missing[2]
            if not is_own:
                return missing[0]
    return ""


def _words(message: str) -> str:
    text, count = _APPENDIX.split(message.strip(), 1)[0], 1
    while count:
        text, count = _BRACKETED.subn(" ", text)
    words = re.findall(r"[A-Za-z_]{2,}", _VARYING.sub("", text))
    return " ".join([word for word, _ in groupby(words)][:MOST_WORDS])


def error_key(kind: str, message: str, frame: str) -> str:
    """The exception's type, its message without numbers, and the owner's innermost frame."""
    return f"{kind}: {_words(message)}" + (f" @ {frame}" if frame else "")


def frame_of(key: str) -> str:
    return key.partition(" @ ")[2]


def without_frame(key: str) -> str:
    """Each backend has an owner of its own, and so another frame for one error."""
    return key.partition(" @ ")[0]


def crash_key(cause: str, diagnostics: str) -> str:
    """Empty without a native frame: a signal alone does not tell two crashes apart."""
    found = _NATIVE_FRAME.search(diagnostics.partition("Fatal Python error")[0])
    return error_key(cause, found[2], found[1]) if found else ""
