"""A user's function as plain data, which can be sent to a lane and stored with a finding."""

import ast
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from keyword import iskeyword
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from poolfuzz.backends.preludes.workers_only.kernel_signature import CARRIED_VARIABLES
from poolfuzz.cases.model.errors import BadInput, quoted, suggestion
from poolfuzz.cases.operators.keys import Key
from poolfuzz.cases.operators.operator import Operator
from poolfuzz.cases.table import OPERATORS

FORMAT = "OP=FILE.py:FUNCTION or OP=module:function"


def _has_a_kernel(operator: Operator) -> bool:
    """Whether a function can stand in for the operator.

    A view computes nothing, what stands in brackets is no argument, and a module is tested through
    the name of its function.
    """
    if operator.is_module or any(isinstance(each, Key) for each in operator.parameters.values()):
        return False
    return operator.role in ("pool", "backward", "layer", "rearrangement")


KERNEL_OPS = tuple(name for name, operator in OPERATORS.items() if _has_a_kernel(operator))


def is_kernel_name(backend: str) -> bool:
    """Whether a backend's name is that of a user's function, such as "mine.py:my_pool"."""
    return ":" in backend


def kernel_op(op: str) -> str:
    """Returns `op`. Raises BadInput if no function can stand in for it."""
    if op in KERNEL_OPS:
        return op
    if op in OPERATORS and OPERATORS[op].is_module:
        raise BadInput(f"name the operator as {OPERATORS[op].forward.name}, even for a module")
    raise BadInput(f"{quoted(op)} is no operator with a kernel; {suggestion(op, KERNEL_OPS)}")


def _checked_name(name: str) -> str:
    """Returns a dotted name that is safe to write into source. Raises BadInput for any other."""
    if not all(part.isidentifier() and not iskeyword(part) for part in name.split(".")):
        raise BadInput(f"{quoted(name)} is not a Python name")
    return name


class Parameter(NamedTuple):
    """One parameter of a user's function."""

    name: str
    kind: str  # "positional", "keyword", "either", "*" or "**"
    default: str  # as source; "..." if it is no plain value, and "" if there is none
    form: str = ""  # "int" or "list", if its annotation allows only one number or only a list
    takes_words: bool = False  # whether its annotation allows a string too, such as "same"


class Signature(NamedTuple):
    """How a user's function is called."""

    # An "autograd" Function is called through `apply`, and a "module" is made and then called.
    style: Literal["function", "autograd", "module"] = "function"
    parameters: tuple[Parameter, ...] = ()
    returns_pair: bool = False  # by its annotation or schema

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """Reads what `signature_of` returns. Nothing but names and literals gets through."""
        parameters = []
        for name, kind, default, *annotated in data["parameters"]:
            if default not in ("", "..."):
                default = repr(ast.literal_eval(default))
            parameters.append(Parameter(_checked_name(name), kind, default, *annotated))
        return cls(data["style"], tuple(parameters), bool(data["returns_pair"]))


@dataclass(frozen=True)
class Kernel:
    """A function that stands in for some operators. `parse` leaves the last three fields empty."""

    ops: tuple[str, ...]
    module: str  # its name for `import`
    function: str  # its dotted name in the module
    file: str = ""  # if it was given by its path
    signature: Signature = field(default_factory=Signature)
    variables: tuple[tuple[str, str], ...] = ()  # those of the environment that it depends on
    code: tuple[str, ...] = ()  # the files whose change may be a fix

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads a value of `--kernel`, and imports nothing. Raises BadInput."""
        if not (parts := re.fullmatch(r"([^=]+)=(.+):([^:]+)", text, re.DOTALL)):
            raise BadInput(f"expected {FORMAT}")
        ops, place, function = (kernel_op(parts[1]),), parts[2], _checked_name(parts[3])
        if not (place.endswith(".py") or os.sep in place):
            return cls(ops, _checked_name(place), function)
        file = Path(os.path.abspath(os.path.expanduser(place)))
        if not (file.suffix == ".py" and os.path.isfile(file)):
            raise BadInput(f"{place} is not a Python file that can be read")
        names = [] if file.stem == "__init__" else [file.stem]
        for folder in file.parents:  # inside a package, its relative imports must work
            if not os.path.isfile(folder / "__init__.py"):
                break
            names.insert(0, folder.name)
        if any("." in name for name in names):
            raise BadInput(f"{place} cannot be imported, since its name has a further dot")
        return cls(ops, ".".join(names), function, str(file))

    @property
    def owner(self) -> str:
        """The file's name, or the module's."""
        return os.path.basename(self.file) or self.module

    @property
    def name(self) -> str:
        """Its name as a backend. It has no folder, so that ids are the same on every machine."""
        return f"{self.owner}:{self.function}"

    @property
    def option(self) -> str:
        """The option that would name it again."""
        place = self.file or self.module
        return " ".join(f"--kernel {op}={place}:{self.function}" for op in self.ops)

    @property
    def importing(self) -> str:
        """Source that imports its module, and binds it to `kernel_module`."""
        if self.file:
            depth = self.module.count(".") + 1 + (os.path.basename(self.file) == "__init__.py")
            folder = os.path.normpath(os.path.join(self.file, *[os.pardir] * depth))
            spelled = "os.path.expanduser" if folder.startswith("~") else "os.path.abspath"
            on_path = f"sys.path.insert(0, {spelled}({folder!a}))"
        else:
            on_path = "sys.path.append(os.getcwd())"
        lines = ["import importlib", "import os", "import sys", on_path]
        return "\n".join([*lines, f"kernel_module = importlib.import_module({self.module!a})\n"])

    def to_json(self) -> dict[str, Any]:
        style, parameters, returns_pair = self.signature
        return {
            "ops": list(self.ops),
            "module": self.module,
            "function": self.function,
            "file": self.file,
            "style": style,
            "parameters": list(map(list, parameters)),
            "returns_pair": returns_pair,
            "variables": dict(self.variables),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """Reads `to_json` back. Raises BadInput, since a store may come from anyone."""
        try:
            ops, function = tuple(map(kernel_op, data["ops"])), _checked_name(data["function"])
            kernel = cls(ops, str(data["module"]), function, str(data["file"]))
            given = data["variables"]
            variables = [(name, str(given[name])) for name in CARRIED_VARIABLES if name in given]
            return replace(kernel, signature=Signature.from_json(data), variables=tuple(variables))
        except (AttributeError, KeyError, SyntaxError, TypeError, ValueError) as error:
            raise BadInput(f"the record of its kernel is damaged: {error}") from None
