"""Notes which lines of a backend's pooling functions run. It suits Python 3.9.

Each such function is compiled again, with a probe before every statement, and keeps its name, its
line numbers and its identity. Nothing else is slowed down, as it would be by a trace function.
"""

from __future__ import annotations

import ast
import builtins
import gc
import hashlib
import inspect
import mmap
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from importlib.util import decode_source, find_spec
from types import CodeType, FunctionType
from typing import Any

POSTPONED_ANNOTATIONS = __import__("__future__").annotations.compiler_flag
LONGEST_TEXT = 80


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]


def clipped(text: str) -> str:
    return text if len(text) <= LONGEST_TEXT else f"{text[: LONGEST_TEXT - 3]}..."


def inner(code: CodeType) -> list[CodeType]:
    return [each for each in code.co_consts if isinstance(each, CodeType)]


def names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*map(names_in, inner(code)))


def pooling_functions(module: CodeType, lines: list[str]) -> list[CodeType]:
    """Returns the functions with "pool" in their name, and undecorated helpers only they call."""
    uses = [(code, names_in(code)) for code in inner(module)]
    functions = [c for c, _ in uses if c.co_flags & inspect.CO_NEWLOCALS and c.co_name[0] != "<"]
    plain = {c.co_name for c in functions if not lines[c.co_firstlineno - 1].startswith("@")}
    chosen: set[str] = set()
    more = {code.co_name for code in functions if "pool" in code.co_name}
    while more:
        chosen |= more
        inside = {name for code, names in uses if code.co_name in chosen for name in names}
        outside = {name for code, names in uses if code.co_name not in chosen for name in names}
        more = (plain & inside) - outside - chosen
    return [code for code in functions if code.co_name in chosen]


def definition(code: CodeType, lines: list[str]) -> Any:
    """Returns the syntax tree of one function. To parse the whole file would delay each start."""
    text = "".join(inspect.getblock(lines[code.co_firstlineno - 1 :]))
    if text[0].isspace():  # an indented definition parses only inside a block
        block: Any = ast.parse("if True:\n" + text).body[0]
        return ast.increment_lineno(block.body[0], code.co_firstlineno - 2)
    return ast.increment_lineno(ast.parse(text).body[0], code.co_firstlineno - 1)


def does_something(statement: ast.stmt) -> bool:
    is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return not (is_text or isinstance(statement, (ast.Global, ast.Nonlocal)))


def blocks(function: ast.AST) -> Iterator[list[ast.stmt]]:
    """Yields each list of statements in a function, at any depth."""
    for node in list(ast.walk(function)):
        for _, value in ast.iter_fields(node):
            if isinstance(value, list) and value and isinstance(value[0], ast.stmt):
                yield value


def probe(flags: str, number: int, place: ast.stmt) -> ast.stmt:
    """Returns the statement `flags[number] = 1`, with the line number of `place`."""
    flag = ast.Subscript(ast.Name(flags, ast.Load()), ast.Constant(number), ast.Store())
    return ast.copy_location(ast.Assign([flag], ast.Constant(1)), place)


def probed(code: CodeType, function: Any, flags: str, first: int) -> tuple[CodeType, list[int]]:
    """Returns the function's code with probes numbered from `first`, and the line of each."""
    numbers: list[int] = []
    for block in blocks(function):
        statements = block.copy()
        block.clear()
        for statement in statements:
            if does_something(statement):
                block.append(probe(flags, first + len(numbers), statement))
                numbers.append(statement.lineno)
            block.append(statement)
    tree = ast.fix_missing_locations(ast.Module([function], []))
    future = code.co_flags & POSTPONED_ANNOTATIONS
    module = compile(tree, code.co_filename, "exec", future, dont_inherit=True)
    (new_code,) = (each for each in inner(module) if each.co_name == code.co_name)
    return new_code, numbers


class Watch:
    """Puts probes into the pooling functions of some modules, and reports on them."""

    def __init__(self, modules: tuple[str, ...]) -> None:
        self.name = f"__lines_{digest(modules)}__"
        self.probes: list[tuple[str, str, int, str]] = []  # file, function, line and text
        self.waiting: dict[str, dict[CodeType, CodeType]] = {}  # by module: old code, new code
        for name in modules:
            with suppress(Exception):  # another release has other files
                self.prepare(name)
        self.digest = digest(self.probes)
        # Forked workers share these, so they outlast a restart and even a crash.
        self.flags = mmap.mmap(-1, len(self.probes) or 1)
        self.told = mmap.mmap(-1, 1 + len(self.flags))
        setattr(builtins, self.name, self.flags)  # so that no module gains a name
        gc.unfreeze()  # or the functions could not be found; the worker freezes before it forks
        self.install()

    def prepare(self, name: str) -> None:
        """Compiles a module's pooling functions with probes, for `install` to swap in.

        It imports nothing: some modules touch a device as they load, which must follow the fork.
        """
        package, *rest = name.split(".")
        spec: Any = find_spec(package)
        path = os.path.join(next(iter(spec.submodule_search_locations)), *rest) + ".py"
        loader, file = SourceFileLoader(name, path), name.replace(".", "/") + ".py"
        lines = [f"{line}\n" for line in decode_source(loader.get_data(path)).split("\n")]
        module: Any = loader.get_code(name)
        for code in pooling_functions(module, lines):
            with suppress(Exception):
                function = definition(code, lines)
                if isinstance(next(filter(does_something, function.body)), ast.Raise):
                    continue  # it only stands for an operator that is not there
                new_code, numbers = probed(code, function, self.name, len(self.probes))
                texts = [clipped(lines[number - 1].strip()) for number in numbers]
                self.probes += [(file, code.co_name, *line) for line in zip(numbers, texts)]
                self.waiting.setdefault(name, {})[code] = new_code

    def install(self) -> None:
        """Swaps the probed code into the modules that have been imported by now."""
        loaded = [name for name in self.waiting if sys.modules.get(name)]
        tables = {id(vars(sys.modules[name])): self.waiting.pop(name) for name in loaded}
        # Decorators and tables of operators hold functions that the module no longer names.
        for each in gc.get_objects() if tables else ():
            table = tables.get(id(each.__globals__)) if type(each) is FunctionType else None
            if table and each.__code__ in table:
                each.__code__ = table[each.__code__]

    def reached(self) -> dict[str, Any] | None:
        """Returns the lines that have not run so far, or None if they are as last returned."""
        self.install()
        flags = self.flags[:]
        if not self.probes or self.told[:] == b"!" + flags:
            return None
        self.told[:] = b"!" + flags  # so that the first call tells, even if nothing has run
        missed = set(self.probes) - {line for line, flag in zip(self.probes, flags) if flag}
        unreached: dict[str, dict[str, dict[str, str]]] = {}
        for file, function, number, text in sorted(missed, key=lambda line: (line[0], line[2])):
            unreached.setdefault(file, {}).setdefault(function, {})[str(number)] = text
        return {"digest": self.digest, "total": len(set(self.probes)), "unreached": unreached}
