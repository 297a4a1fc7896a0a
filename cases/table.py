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
    """Imports and returns the modules of a `families` package, sorted by name."""
    names = sorted(module.name for module in iter_modules(package.__path__))
    return [import_module(f"{package.__name__}.{name}") for name in names]


def _gathered() -> list[Operator]:
    """Returns the operators of all families, sorted by role.

    A file lists its own in `OPERATORS`. It may also define `extended(operator)`, which is applied
    to every operator, to add an argument such as `out` to several families.
    """
    files = family_files(families)
    operators = [operator for file in files for operator in getattr(file, "OPERATORS", ())]
    for extended in (file.extended for file in files if hasattr(file, "extended")):
        operators = list(map(extended, operators))
    return sorted(operators, key=lambda operator: get_args(Role).index(operator.forward.role))


OPERATORS = {operator.name: operator for operator in _gathered()}


def sibling(operator: Operator, **changed: Any) -> Operator | None:
    """Returns the operator that differs from this one only as `changed` says, or None.

    The keywords are `family`, `rank`, `role` and `is_module`.
    """
    fields = ("family", "rank", "role", "is_module")
    return _BY_TRAITS.get(tuple(changed.get(name, getattr(operator, name)) for name in fields))


_BY_TRAITS = {(op.family, op.rank, op.role, op.is_module): op for op in OPERATORS.values()}


def matching(globs: str | tuple[str, ...] | list[str]) -> tuple[str, ...]:
    """Returns the names of the operators that match any of `globs`, or all if there is none.

    Raises BadInput for a glob that matches nothing.
    """
    patterns = [globs] if isinstance(globs, str) else list(globs) or ["*"]
    for glob in patterns:
        if not any(fnmatchcase(name, glob) for name in OPERATORS):
            raise BadInput(f"{quoted(glob)} matches no operator; {suggestion(glob, OPERATORS)}")
    return tuple(name for name in OPERATORS if any(fnmatchcase(name, g) for g in patterns))
