"""A second tensor as a reference receives it, and one tensor laid over part of another."""

from collections.abc import Callable

from poolfuzz.cases.model.layout import Layout
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.oracles.family import Computed, Tensors
from poolfuzz.oracles.tolerance import Value

Reference = Callable[[Stage, Value, Tensors], Computed]


def error_of(name: str) -> str:
    """The key of the bound on a tensor argument that an earlier step has computed."""
    return f"error of {name}"


def operand(tensors: Tensors, name: str) -> Value:
    return Value(tensors[name], tensors.get(error_of(name)))


def overlaid(flat: Value, layout: Layout, value: Value) -> Value:
    data, error = flat.data.copy(), flat.bound().copy()
    layout.window(data)[...], layout.window(error)[...] = value.data, value.bound()
    return Value(data, error)
