"""The case as immutable data and JSON, and the rules of the operators."""

from poolfuzz.cases.files import load
from poolfuzz.cases.model.case import Case, Step, Tensor, Transform
from poolfuzz.cases.model.errors import BadInput, Invalid, Undefined
from poolfuzz.cases.parsing import parse

__all__ = [
    "BadInput",
    "Case",
    "Invalid",
    "Step",
    "Tensor",
    "Transform",
    "Undefined",
    "load",
    "parse",
]
