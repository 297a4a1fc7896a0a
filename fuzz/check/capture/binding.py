"""From a call that the recorder has noted to a step.

Each operator says how its call is written. Read backwards, that says how to recognize one.
"""

import ast
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

from poolfuzz.backends.recording.recorder import BY_LAYER, BY_PROGRAM, BY_TORCH
from poolfuzz.cases.model.case import INPUT, Step
from poolfuzz.cases.model.errors import BadInput
from poolfuzz.cases.operators.keys import Item, Key, format_key
from poolfuzz.cases.operators.operands import VIA
from poolfuzz.cases.operators.operator import Operator
from poolfuzz.cases.operators.parameters import Integers, TensorParameter
from poolfuzz.cases.parsing import read_step
from poolfuzz.cases.table import OPERATORS

_INPUT_KEYWORDS = ("input", "self", "tensor", "tensors")
_HOMES = {"F": "functional", "torch.ops.aten": "aten"}
_INDEXED = "_with_indices"  # the parser knows that this ending stands for return_indices


class Spelling(NamedTuple):
    operator: Operator
    home: str  # F.unfold is not Tensor.unfold
    order: tuple[str, ...]  # of the positional arguments, with the input's among them
    listed: tuple[str, ...]  # if the input comes in a list, what is in that list


class Bound(NamedTuple):
    step: Step  # each tensor argument is a Name that `slot` reads
    on: int  # the input's position among the call's tensors


def slot(name: str) -> int:
    """The position among the call's tensors."""
    return int(name.removeprefix("t"))


def is_subject(operator: Operator) -> bool:
    """Whether a call of it is worth a case. A sum or a write is that only beside one that is."""
    is_indexed = any(isinstance(each, Key) for each in operator.parameters.values())
    return operator.role not in ("write", "consumer") or is_indexed


def _names_in(node: ast.expr) -> list[str]:
    return [each.id for each in ast.walk(node) if isinstance(each, ast.Name)]


def _written(operator: Operator) -> tuple[str, Spelling]:
    """The name of the function that its plainest call calls."""
    required = {name: name for name, each in operator.parameters.items() if each.is_required}
    source, home = operator.call(operator, INPUT, required), "tensor"
    match ast.parse(source).body[0]:
        case ast.Expr(ast.Subscript(subject)):
            name, args = "__getitem__", [subject]
        case ast.Assign([ast.Subscript(subject)]):
            name, args = "__setitem__", [subject]
        case ast.Expr(ast.Call(ast.Attribute(owner, name), args)):
            home = _HOMES.get(ast.unparse(owner), home)
            args = [owner] if _names_in(owner) == [INPUT] else args
        case _:
            raise AssertionError(f"no call can be recognized as {source}")
    at = next(at for at, arg in enumerate(args) if INPUT in _names_in(arg))
    listed = tuple(_names_in(args[at])) if isinstance(args[at], ast.List) else ()
    order = [each for each in operator.parameters if each not in listed]
    order.insert(at, INPUT)
    return name, Spelling(operator, home, tuple(order), listed)


@cache
def _spellings() -> dict[str, list[Spelling]]:
    """By the function's name. A module is seen as the function that it calls."""
    found: dict[str, list[Spelling]] = {}
    for operator in OPERATORS.values():
        if not operator.is_module:
            name, spelling = _written(operator)
            names = {name, operator.name} if spelling.home == "functional" else {name}
            if "return_indices" in operator.parameters:
                names.add(name + _INDEXED)
            if operator.is_pool:
                names.add(f"_{name}")  # as aten names some kernels
            for each in names:
                found.setdefault(each, []).append(spelling)
    return found


def wanted() -> dict[str, int]:
    """The names for the recorder to look out for, and from which callers."""

    def callers(operator: Operator) -> int:
        if operator.forward.is_pool:  # vmap(F.max_pool2d) is called from inside torch
            return BY_TORCH
        return BY_LAYER if is_subject(operator) else BY_PROGRAM

    return {n: max(callers(s.operator) for s in own) for n, own in _spellings().items()}


def kernels() -> list[str]:
    """The names that the forward pools may have in aten."""
    return [name for name, own in _spellings().items() if own[0].operator.is_pool]


def candidates(call: Mapping[str, Any]) -> list[Spelling]:
    """The one that is named like the call comes first."""
    named = sorted(_spellings()[call["name"]], key=lambda each: each.operator.name != call["name"])
    return [each for each in named if each.home == call["home"]] or named


def bind(call: Mapping[str, Any]) -> Bound:
    """Raises BadInput, with the reason, if no step can say it."""
    refusals = []
    for spelling in candidates(call):
        try:
            return _bound(spelling, call)
        except BadInput as error:
            refusals.append(error)
    raise refusals[0]


def _bound(spelling: Spelling, call: Mapping[str, Any]) -> Bound:
    operator, given = spelling.operator, dict(_arguments(spelling, call))
    if spelling.listed and isinstance(given.get(INPUT), dict):
        (items,) = given[INPUT].values()
        if not isinstance(items, list) or len(items) != len(spelling.listed):
            raise BadInput(f"it is checked only on {len(spelling.listed)} tensors")
        given |= zip(spelling.listed, items)
    match given.pop(INPUT, None):
        case {"tensor": on}:
            dtype = call["tensors"][on].get("dtype", "")
        case _:
            raise BadInput("its input is no tensor")
    args = {}
    for name, value in given.items():
        parameter = operator.parameters.get(name)
        args[name] = _key(value) if isinstance(parameter, Key) else _data(value)
    if call["schema"] and operator.is_pool:
        args = dict(operator.from_kernel(args, tuple(call["tensors"][on].get("shape", ()))))
        if call["schema"]["results"] == 2:
            args["return_indices"] = True
    if kinds := {form["kind"] for form in call["tensors"] if "kind" in form}:
        if VIA not in operator.parameters:
            raise BadInput(f"it is not checked on a tensor of {min(kinds)}")
        args[VIA] = min(kinds)
    # What the framework draws for itself, such as random samples, is drawn for the step too.
    implied = [
        name
        for name, parameter in operator.parameters.items()
        if isinstance(parameter, TensorParameter) and parameter.is_implied and not args.get(name)
    ]
    name = operator.name + _INDEXED * call["name"].endswith(_INDEXED)
    try:
        step = read_step({"op": name, "args": args | dict.fromkeys(implied, INPUT)}, dtype)
    except BadInput as error:
        has_tensor = len(call["tensors"]) > 1 and '"t' in str(error)
        raise BadInput("a tensor stands for a number" if has_tensor else str(error)) from None
    return Bound(step.without(*implied), on)


def _arguments(spelling: Spelling, call: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    args, order, parameters = call["args"], spelling.order, spelling.operator.parameters
    if call["schema"] and spelling.operator.is_pool:
        _, *names = call["schema"]["arguments"]
        order = (INPUT, *(name if name in parameters else f"_{name}" for name in names))
    if len(args) > len(order):
        if not isinstance(parameters.get(order[-1]), Integers):
            raise BadInput(f"it has {len(args)} positional arguments, and a step has {len(order)}")
        args = [*args[: len(order) - 1], {"tuple": args[len(order) - 1 :]}]  # x.view(2, 3)
    yield from zip(order, args)
    for name, value in call["options"].items():
        if name not in parameters:
            yield INPUT if name in _INPUT_KEYWORDS else name, value
        elif not (call["fills_defaults"] and repr(value) == repr(parameters[name].default)):
            yield name, value


def _data(value: Any) -> Any:
    """An argument as a case file has it."""
    match value:
        case {"tensor": at}:
            return f"t{at}"
        case {"tuple": items} | {"list": items}:
            return [_data(item) for item in items]
        case dict():
            raise BadInput(
                f"a case cannot hold an argument of type {value.get('unknown', 'slice')}"
            )
    return value


def _key(value: Any) -> str:
    items = value["tuple"] if isinstance(value, dict) and "tuple" in value else [value]
    return format_key([_item(each) for each in items] or [...])


def _item(value: Any) -> Item:
    match value:
        case {"ellipsis": _}:
            return ...
        case {"slice": ends} if all(end is None or type(end) is int for end in ends):
            return slice(*ends)
        case None | int() if not isinstance(value, bool):
            return value
    raise BadInput("only integers, slices, ... and None are checked as an index")
