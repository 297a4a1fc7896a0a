"""Turns a call that the recorder has noted into a step of a case.

Each operator can write its own call as source text. Parsing that text tells which function to look
out for, and how its arguments are laid out, so a new operator needs no code here.
"""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from poolfuzz.backends.recording.recorder import BY_LAYER, BY_PROGRAM, BY_TORCH
from poolfuzz.cases.families import pointwise
from poolfuzz.cases.model.case import INPUT, Step
from poolfuzz.cases.model.errors import BadInput
from poolfuzz.cases.operators.keys import LETTERS, Item, Key, KeyWithTensors, format_key
from poolfuzz.cases.operators.operands import VIA
from poolfuzz.cases.operators.operator import Operator
from poolfuzz.cases.operators.parameters import Integers, TensorParameter
from poolfuzz.cases.operators.restricted import Index
from poolfuzz.cases.parsing import read_step
from poolfuzz.cases.table import OPERATORS

_INPUT_KEYWORDS = ("input", "self", "tensor", "tensors")
_HOMES = {"F": "functional", "torch.ops.aten": "aten"}
_INDEXED = "_with_indices"  # the parser knows that this ending stands for return_indices


class Signature(NamedTuple):
    """How a program passes its arguments to one operator."""

    operator: Operator
    home: str  # "functional", "aten" or "tensor": F.unfold is not Tensor.unfold
    positional: tuple[str, ...]  # the names of the arguments by position, INPUT among them
    # The tensors that come in one list, if any do. The first of them stands for it in `positional`.
    listed: tuple[str, ...]


def slot(name: str) -> int:
    """Returns the position among a call's tensors that a name such as "t2" stands for."""
    return int(name.removeprefix("t"))


def is_recorded(operator: Operator) -> bool:
    """Returns whether a program's calls of the operator are noted.

    Pointwise arithmetic is on most lines of a program, and would chain all its calls together. It
    goes wrong where it is fused with its neighbours, which the test of the whole model covers.
    """
    return operator not in pointwise.OPERATORS


def is_subject(operator: Operator) -> bool:
    """Returns whether a call of the operator is worth a case by itself.

    Pools, layers, views and indexing are. A sum or an in-place write is checked only beside those.
    """
    is_indexed = any(isinstance(each, Key) for each in operator.parameters.values())
    return is_indexed or not (operator.is_write or operator.is_consumer)


def self_drawn(operator: Operator) -> dict[str, TensorParameter]:
    """Returns the tensors that PyTorch draws if a call leaves them out, such as random samples."""
    return {
        name: parameter
        for name, parameter in operator.parameters.items()
        if isinstance(parameter, TensorParameter)
        and parameter.is_implied
        and not isinstance(parameter, Index)
    }


def _has_tensors_in_key(operator: Operator) -> bool:
    return any(isinstance(each, KeyWithTensors) for each in operator.parameters.values())


def _names_in(node: ast.expr) -> list[str]:
    return [each.id for each in ast.walk(node) if isinstance(each, ast.Name)]


def _signature_of(operator: Operator) -> tuple[str, Signature]:
    """Returns the name of the function that the operator calls, and its signature."""
    parameters = operator.parameters
    given = {n: n for n, p in parameters.items() if p.is_required or isinstance(p, TensorParameter)}
    source, home = operator.call(operator, INPUT, given), "tensor"
    match ast.parse(source).body[0]:
        case ast.Expr(ast.Subscript(subject)):
            name, args = "__getitem__", [subject]
        case ast.Assign([ast.Subscript(subject)]):
            name, args = "__setitem__", [subject]
        case ast.Expr(ast.Call(ast.Attribute(owner, name), args)):
            home = _HOMES.get(ast.unparse(owner), home)
            args = [owner, *args] if _names_in(owner) == [INPUT] else args
        case _:
            raise AssertionError(f"no call can be recognized as {source}")
    at = next(at for at, arg in enumerate(args) if INPUT in _names_in(arg))
    lists = (_names_in(arg) for arg in args if isinstance(arg, ast.List))
    listed = tuple(next(lists, ()))
    inside_others = LETTERS if _has_tensors_in_key(operator) else listed[1:]
    positional = [each for each in parameters if each not in inside_others]
    positional.insert(at, INPUT)
    return name, Signature(operator, home, tuple(positional), listed)


@cache
def _signatures() -> dict[str, list[Signature]]:
    """Returns the signatures by function name. A module is seen as the function it calls."""
    by_name: dict[str, list[Signature]] = {}
    for operator in OPERATORS.values():
        if is_recorded(operator) and not operator.is_module:
            name, signature = _signature_of(operator)
            names = {name, operator.name} if signature.home == "functional" else {name}
            if "return_indices" in operator.parameters:
                names.add(name + _INDEXED)
            if operator.is_pool:
                names.add(f"_{name}")  # as aten names some kernels
            for each in names:
                by_name.setdefault(each, []).append(signature)
    return by_name


def wanted() -> dict[str, int]:
    """Returns the function names for the recorder to note, each with the callers that count."""

    def callers(operator: Operator) -> int:
        if operator.forward.is_pool:  # vmap(F.max_pool2d) is called from inside torch
            return BY_TORCH
        return BY_LAYER if is_subject(operator) else BY_PROGRAM

    by_name = _signatures().items()
    return {name: max(callers(s.operator) for s in signatures) for name, signatures in by_name}


def kernels() -> list[str]:
    """The names that the forward pools may have in aten."""
    return [name for name, signatures in _signatures().items() if signatures[0].operator.is_pool]


def layers() -> list[str]:
    """The names of the convolutions and interpolations."""
    return [name for name, signatures in _signatures().items() if signatures[0].operator.is_layer]


def candidates(call: Mapping[str, Any]) -> list[Signature]:
    """Returns the signatures that a noted call may have, the one of its own name first."""

    def rank(each: Signature) -> tuple[bool, bool]:
        return each.operator.name != call["name"], _has_tensors_in_key(each.operator)

    named = sorted(_signatures()[call["name"]], key=rank)
    return [each for each in named if each.home == call["home"]] or named


def bind(call: Mapping[str, Any]) -> tuple[Step, int]:
    """Returns the noted call's step, and the position of its input among the call's tensors.

    Each tensor argument of the step is a Name that `slot` reads. Raises BadInput, with the reason,
    if no step can hold the call.
    """
    refusals = []
    for signature in candidates(call):
        try:
            return _bound(signature, call)
        except BadInput as error:
            refusals.append(error)
    raise refusals[0]


def _bound(signature: Signature, call: Mapping[str, Any]) -> tuple[Step, int]:
    """Reads the call by one signature. Raises BadInput if it does not fit."""
    operator, given = signature.operator, dict(_arguments(signature, call))
    if (listed := signature.listed) and isinstance(given.get(listed[0]), dict):
        (items,) = given[listed[0]].values()
        if not isinstance(items, list) or len(items) > len(listed) or None in items:
            raise BadInput(f"it is checked only on a list of up to {len(listed)} tensors")
        given |= zip(listed, items)
    match given.pop(INPUT, None):
        case {"tensor": on}:
            dtype = call["tensors"][on].get("dtype", "")
        case _:
            raise BadInput("its input is no tensor")
    args: dict[str, Any] = {}
    for name, value in given.items():
        if isinstance(operator.parameters.get(name), Key):
            args[name], index_tensors = _key(value, call["tensors"])
            args |= index_tensors
        else:
            args[name] = _data(value)
    if call["schema"] and operator.is_pool:
        args = dict(operator.from_kernel(args, tuple(call["tensors"][on].get("shape", ()))))
        if call["schema"]["results"] == 2:
            args["return_indices"] = True
    if tensor_types := {form["kind"] for form in call["tensors"] if "kind" in form}:
        if VIA not in operator.parameters:
            raise BadInput(f"it is not checked on a tensor of {min(tensor_types)}")
        args[VIA] = min(tensor_types)
    # What the framework draws for itself, such as random samples, is drawn for the step too.
    implied = [name for name in self_drawn(operator) if not args.get(name)]
    name = operator.name + _INDEXED if call["name"].endswith(_INDEXED) else operator.name
    try:
        step = read_step({"op": name, "args": args | dict.fromkeys(implied, INPUT)}, dtype)
    except BadInput as error:
        has_tensor = len(call["tensors"]) > 1 and '"t' in str(error)
        raise BadInput("a tensor stands for a number" if has_tensor else str(error)) from None
    return step.without(*implied), on


def _arguments(signature: Signature, call: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yields each argument's name and noted value, but for defaults that torch filled in."""
    args = call["args"]
    positional, parameters = signature.positional, signature.operator.parameters
    if call["schema"] and signature.operator.is_pool:
        _, *names = call["schema"]["arguments"]
        positional = (INPUT, *(name if name in parameters else f"_{name}" for name in names))
    most = len(positional)
    if len(args) > most:
        if not isinstance(parameters.get(positional[-1]), Integers):
            raise BadInput(f"it has {len(args)} positional arguments, and a step has {most}")
        args = [*args[: most - 1], {"tuple": args[most - 1 :]}]  # x.view(2, 3)
    yield from zip(positional, args)
    for name, value in call["options"].items():
        if name not in parameters:
            yield INPUT if name in _INPUT_KEYWORDS else name, value
        elif not (call["fills_defaults"] and repr(value) == repr(parameters[name].default)):
            yield name, value


def _data(value: Any) -> Any:
    """Returns a noted argument as a case file has it. Raises BadInput if no case can hold it."""
    match value:
        case {"tensor": at}:
            return f"t{at}"
        case {"tuple": items} | {"list": items}:
            return [_data(item) for item in items]
        case dict():
            type_name = value.get("unknown", "slice")
            raise BadInput(f"a case cannot hold an argument of type {type_name}")
    return value


def _key(value: Any, forms: Sequence[Mapping[str, Any]]) -> tuple[str, dict[str, str]]:
    """Returns a noted index, the part in brackets of `x[1:, 0]`, as a case file's text.

    Each tensor in it becomes a letter, and the tensors are returned too, by their letters.
    """
    items: list[Item] = []
    tensors: dict[str, str] = {}
    for each in value["tuple"] if isinstance(value, dict) and "tuple" in value else [value]:
        is_tensor = isinstance(each, dict) and "tensor" in each
        is_mask = is_tensor and forms[each["tensor"]].get("dtype") in ("bool", "uint8")
        if is_tensor and not is_mask and len(tensors) < len(LETTERS):
            items.append(letter := LETTERS[len(tensors)])
            tensors[letter] = _data(each)
        else:
            items.append(_item(each))
    return format_key(items or [...]), tensors


def _item(value: Any) -> Item:
    match value:
        case {"ellipsis": _}:
            return ...
        case {"slice": ends} if all(end is None or type(end) is int for end in ends):
            return slice(*ends)
        case None | int() if not isinstance(value, bool):
            return value
    raise BadInput(
        "only integers, slices, ..., None and a few tensors of positions are checked as an index"
    )


def spelled_arguments(call: Mapping[str, Any]) -> tuple[str, str, str]:
    """Returns source by which a function of `x` and further parameters recognizes a noted call.

    That is those parameters, an expression of them, and that expression's value in this call. A
    function that is written in Python reaches a hook with its defaults filled in, except under
    `torch.compile`, so its arguments are known by name. Raises BadInput if `x` does not come first.
    """
    if call["args"][:1] != [{"tensor": 0}]:
        raise BadInput("its input is not its first argument")
    signature = candidates(call)[0]
    if signature.operator.weight:
        return _spelled_with_weights(signature, call)
    if not (call["fills_defaults"] and call["home"] == "functional"):
        args = tuple(map(_python_value, call["args"][1:]))
        options = {name: _python_value(each) for name, each in call["options"].items()}
        return "*args, **options", "(args, options)", _literal((args, options))
    given = dict(zip(signature.positional, call["args"])) | call["options"]
    parameters = {n: p for n, p in signature.operator.parameters.items() if n in given}
    written = [n if p.is_required else f"{n}={p.default!r}" for n, p in parameters.items()]
    values = [_python_value(given[name]) for name in parameters]
    return ", ".join(written), f"[{', '.join(parameters)}]", _literal(values)


def _spelled_with_weights(signature: Signature, call: Mapping[str, Any]) -> tuple[str, str, str]:
    """Like `spelled_arguments`, for a call whose further tensors are known by their shapes."""
    given = dict(zip(signature.positional, call["args"])) | call["options"]
    written, read, values = [], [], []
    for name, parameter in signature.operator.parameters.items():
        written.append(name if parameter.is_required else f"{name}={parameter.default!r}")
        value = given.get(name, parameter.default)
        if isinstance(parameter, TensorParameter):
            read.append(f"None if {name} is None else {name}.shape")
            values.append(value and tuple(call["tensors"][value["tensor"]]["shape"]))
        else:
            read.append(name)
            values.append(_python_value(value))
    return ", ".join(written), f"[{', '.join(read)}]", _literal(values)


def _literal(value: Any) -> str:
    return re.sub(r"\b(inf|nan)\b", r'float("\1")', repr(value))


def _python_value(value: Any) -> Any:
    """Returns the argument that was noted as `value`. Raises BadInput if it is no plain value."""
    match value:
        case {"tuple": items}:
            return tuple(map(_python_value, items))
        case {"list": items}:
            return list(map(_python_value, items))
        case {"slice": ends}:
            return slice(*map(_python_value, ends))
        case {"ellipsis": _}:
            return ...
        case dict():
            raise BadInput("an argument is no plain value")
    return value
