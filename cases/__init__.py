"""The case as immutable data and JSON, and the rules of the operators."""

from poolfuzz.cases.errors import BadInput, Invalid, Undefined
from poolfuzz.cases.files import load
from poolfuzz.cases.model import Case, Step, Tensor, Transform
from poolfuzz.cases.parse import parse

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
