"""Text from a case, a note or a backend, made harmless in Markdown, in a link and in a CSV."""

import re
from urllib.parse import quote

from poolfuzz.findings.text import inert

_WEB_ADDRESS = re.compile(r"https?://[^\s/\\?#]\S*", re.IGNORECASE | re.ASCII)
_TOKEN = re.compile(r"[\w@#:/.%?=+-]+|[\\`*\[\]<|~&$]")
# GitHub makes links, mentions and emoji of these even when they are escaped, but not in code.
_LINKED = re.compile(r"@|://|www\.|#\d|gh-\d|:[\w+-]+:", re.IGNORECASE)
_EMPHASIS = re.compile(r"(?<![^\W_])_|_(?![^\W_])|#")  # inside a word, _ is a letter
_BLOCK_START = re.compile(r"^(?=[-+>=])|^\d+(?=[.)](?: |$))")


def one_line(text: str) -> str:
    return " ".join(inert(text).split())


def web_link(link: str) -> str:
    """Returns the link, quoted for use in markup, or an empty text unless it is http or https."""
    link = inert(link).strip()
    return quote(link, safe=":/?#@&=+,;%~") if _WEB_ADDRESS.fullmatch(link) else ""


def _escaped(match: re.Match[str]) -> str:
    """Returns one word or special character as Markdown that shows it literally."""
    token = match[0]
    if token in "\\`|":  # an entity, since these three meet a table's and a code span's own rules
        return f"&#{ord(token)};"
    if token in "*[]<~&$":
        return f"\\{token}"
    return f"`{token}`" if _LINKED.search(token) else _EMPHASIS.sub(r"\\\g<0>", token)


def prose(text: str) -> str:
    """Returns Markdown that shows the text literally on one line. It is safe in a table's cell."""
    return _BLOCK_START.sub(r"\g<0>\\", _TOKEN.sub(_escaped, one_line(text)), count=1)


def _ticks(text: str, least: int) -> str:
    """Returns at least `least` backticks, and more than the text has in a row."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def code(text: str) -> str:
    """Returns the text as a code span, for use outside tables: there a `|` would end the cell."""
    text = one_line(text)
    ticks = _ticks(text, 1)
    gap = " " if "`" in text else ""  # keeps the text's own backticks apart from the delimiters
    return f"{ticks}{gap}{text}{gap}{ticks}" if text else ""


def fenced(text: str, language: str = "text") -> str:
    text = inert(text).strip("\n")
    ticks = _ticks(text, 3)
    return f"{ticks}{language}\n{text}\n{ticks}"


def linked(link: str) -> str:
    """Returns a Markdown link for a web address, and plain text for anything else."""
    return f"<{address}>" if (address := web_link(link)) else prose(link)


def folded(summary: str, body: str) -> str:
    """Returns a section that opens on a click. `summary` is not escaped, so it must be ours."""
    return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>"


def table(head: list[str], body: list[list[str]]) -> str:
    """Returns a Markdown table. The body's cells are escaped, and the head's are not."""
    lines = [head, ["---"] * len(head), *([prose(cell) for cell in row] for row in body)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def spreadsheet_cell(text: str) -> str:
    """Returns the text, after an apostrophe if a spreadsheet could take it for a formula."""
    starts = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")  # and their wide forms
    return f"'{text}" if text.lstrip().startswith(starts) or text.startswith(("\t", "\n")) else text
