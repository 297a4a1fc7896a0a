"""The operator table, gathered from the files in families/."""

from fnmatch import fnmatchcase
from importlib import import_module
from pkgutil import iter_modules
from types import ModuleType
from typing import Any, get_args

from poolfuzz.cases import families
from poolfuzz.cases.model.errors import BadInput, quoted, suggestion
from poolfuzz.cases.operators.operator import Operator, Role


def family_files(package: ModuleType) -> list[ModuleType]:
    names = sorted(module.name for module in iter_modules(package.__path__))
    return [import_module(f"{package.__name__}.{name}") for name in names]


def _gathered() -> list[Operator]:
    files = family_files(families)
    found = [operator for file in files for operator in getattr(file, "OPERATORS", ())]
    for extended in (file.extended for file in files if hasattr(file, "extended")):
        found = list(map(extended, found))
    return sorted(found, key=lambda operator: get_args(Role).index(operator.forward.role))


OPERATORS = {operator.name: operator for operator in _gathered()}


def sibling(operator: Operator, **changed: Any) -> Operator | None:
    """The operator that differs from this one only in `family`, `rank`, `role` or `is_module`."""
    fields = ("family", "rank", "role", "is_module")
    return _BY_TRAITS.get(tuple(changed.get(name, getattr(operator, name)) for name in fields))


_BY_TRAITS = {(op.family, op.rank, op.role, op.is_module): op for op in OPERATORS.values()}


def matching(globs: str | tuple[str, ...] | list[str]) -> tuple[str, ...]:
    """The names that match any of `globs`, each of which must match something."""
    patterns = [globs] if isinstance(globs, str) else list(globs) or ["*"]
    for glob in patterns:
        if not any(fnmatchcase(name, glob) for name in OPERATORS):
            raise BadInput(f"{quoted(glob)} matches no operator; {suggestion(glob, OPERATORS)}")
    return tuple(name for name in OPERATORS if any(fnmatchcase(name, g) for g in patterns))
