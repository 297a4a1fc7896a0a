"""Makes a traced model's sizes symbolic, and adds calls at other sizes, for `--dynamic`."""

from __future__ import annotations

import copy
import importlib
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from .spelling import Uncapturable
from .storages import tensors_within
from .tracer import Describe, Tracer

MOST_SIZES = 3  # besides the script's own
# Many models take only some sizes, such as multiples of 32. Those that they refuse are left out.
_CHANGES = (4, -1, 32, 1, -4, -32)


class _Range(NamedTuple):
    """The sizes that one dimension of one input may have."""

    least: int = 1
    most: float = float("inf")
    step: int = 1


Ranges = dict[int, dict[int, _Range]]  # by a tensor's id, and its dimension


def _range_of(dim: Any) -> _Range | None:
    """Reads one entry of `torch.export`'s dynamic shapes. Returns None if it is static."""
    if dim is None or isinstance(dim, int) or "STATIC" in repr(dim):
        return None
    step = dim.fn(1) - dim.fn(0) if hasattr(dim, "root") else 1
    least, most = getattr(dim, "min", None), getattr(dim, "max", None)
    return _Range(max(int(least or 1), 1), float(most or "inf"), int(step))


def _named_ranges(torch: Any, value: Any, shapes: Any) -> Iterator[tuple[int, dict[int, _Range]]]:
    """Walks an argument beside its dynamic shapes, and yields each tensor's id and ranges."""
    if shapes is None:
        return
    entries = shapes.items() if isinstance(shapes, dict) else enumerate(shapes)
    if isinstance(value, torch.Tensor):
        ranges = {dim % value.dim(): _range_of(each) for dim, each in entries}
        yield id(value), {dim: each for dim, each in ranges.items() if each}
    else:
        for key, inner in entries:
            yield from _named_ranges(torch, value[key], inner)


def _ranges(
    torch: Any, model: Any, args: Any, options: Mapping[str, Any], dynamic: Mapping[str, Any]
) -> Ranges:
    if "dims" in dynamic:
        return {
            id(x): {dim % x.dim(): _Range() for dim in dynamic["dims"] if -x.dim() <= dim < x.dim()}
            for x in tensors_within(torch, [args, options])
        }
    shapes = dynamic["shapes"]
    if hasattr(shapes, "dynamic_shapes"):  # a ShapesCollection
        shapes = shapes.dynamic_shapes(model, tuple(args), dict(options))
    named = inspect.signature(getattr(model, "forward", model)).bind(*args, **options).arguments
    return dict(
        _named_ranges(torch, named if isinstance(shapes, dict) else [*named.values()], shapes)
    )


def _resized(torch: Any, tensor: Any, ranges: Mapping[int, _Range], change: int) -> Any:
    """Returns a tensor with each dynamic size changed, filled with its own values over again."""
    resized = tensor.detach()
    for dim, allowed in ranges.items():
        size = tensor.shape[dim] + change * allowed.step
        if not allowed.least <= size <= allowed.most:
            raise ValueError(f"{size} is out of range")
        positions = torch.arange(size, device=tensor.device) % tensor.shape[dim]
        resized = resized.index_select(dim, positions)
    dim_order = sorted(range(tensor.dim()), key=lambda dim: -tensor.stride(dim))
    if tensor.is_contiguous():
        dim_order.sort()
    like = torch.empty_permuted(resized.shape, dim_order, dtype=tensor.dtype, device=tensor.device)
    return like.copy_(resized)


def _with_inputs(arguments: Any, old: Sequence[Any], new: Sequence[Any]) -> Any:
    """Returns a copy of the arguments, with other tensors in place of the inputs."""
    return copy.deepcopy(arguments, {id(before): after for before, after in zip(old, new)})


def _symbolic_nodes(
    torch: Any, model: Any, arguments: Any, dims: list[set[int]], describe: Describe
) -> list[dict[str, Any]]:
    """Runs the model on tensors without values, whose `dims` are symbolic, and traces that."""
    symbolic = importlib.import_module("torch.fx.experimental.symbolic_shapes")
    fakes = torch._subclasses.FakeTensorMode(
        shape_env=symbolic.ShapeEnv(), allow_non_fake_inputs=True
    )
    inputs = tensors_within(torch, arguments)
    fake_inputs = []
    for tensor, varying in zip(inputs, dims):
        sizes = [
            symbolic.DimDynamic["DYNAMIC" if d in varying else "STATIC"]
            for d in range(tensor.dim())
        ]
        context = symbolic.StatelessSymbolicContext(dynamic_sizes=sizes)
        fake_inputs.append(fakes.from_tensor(tensor, symbolic_context=context))
    args, options = _with_inputs(arguments, inputs, fake_inputs)
    tracer = Tracer(torch, model, fake_inputs, describe, copies=False)
    with fakes, torch._dispatch.python.enable_python_dispatcher(), tracer.mode():
        model(*args, **options)
    if tracer.problem:
        raise Uncapturable(tracer.problem["reason"])
    for tensor, varying in zip(fake_inputs, dims):
        if fixed := [dim for dim in varying if not symbolic.free_symbols(tensor.shape[dim])]:
            raise Uncapturable(f"fixes the size of dimension {fixed[0]}, as `len` and `int` do")
    return list(tracer.graph["nodes"])


def add_other_sizes(
    tracer: Tracer,
    model: Any,
    args: Sequence[Any],
    options: Mapping[str, Any],
    dynamic: Mapping[str, Any],
    describe: Describe,
) -> None:
    """Adds calls at other sizes to the tracer's graph, and rewrites its nodes for any size.

    A copy of the model makes these calls, so that the script's own stays as it is. If that fails,
    the graph is left for one size, and gets a caveat with the reason.
    """
    torch, graph = tracer.torch, tracer.graph
    inputs = tensors_within(torch, [args, options])
    try:
        ranges = _ranges(torch, model, args, options, dynamic)
        own_ranges = [ranges.get(id(tensor), {}) for tensor in inputs]
        if not any(own_ranges):
            graph["caveats"].append({"caveat": "no such dimension", "place": None})
            return
        with torch.random.fork_rng(devices=[]):
            calls, examples = [], []
            for change in _CHANGES:
                try:
                    resized = [
                        _resized(torch, x, own, change) for x, own in zip(inputs, own_ranges)
                    ]
                    call = {"inputs": tracer.storages.copy(resized)}
                    other_args, other_options = _with_inputs((args, options), inputs, resized)
                    result = copy.deepcopy(model)(*other_args, **other_options)
                except (ValueError, RuntimeError, AssertionError, IndexError):
                    continue
                if tracer.is_repeatable:
                    call["results"] = tracer.storages.copy(tensors_within(torch, result))
                calls.append(call)
                examples.append((sum(map(torch.numel, resized)), (other_args, other_options)))
                if len(calls) == MOST_SIZES:
                    break
            if not calls:
                raise Uncapturable("ran at none of the other sizes that were tried")
            _, largest = max(
                examples, key=lambda example: example[0]
            )  # a size of 1 is never symbolic
            dims = [set(own) for own in own_ranges]
            nodes = _symbolic_nodes(torch, copy.deepcopy(model), largest, dims, describe)
        _take_sizes(graph["nodes"], nodes)
        graph["calls"] += calls
    except Exception as error:
        reason = str(error) if isinstance(error, Uncapturable) else f"raises {error!r}"
        graph["caveats"].append({"caveat": "one size", "place": None, "reason": reason[:300]})


def _take_sizes(nodes: list[dict[str, Any]], symbolic: list[dict[str, Any]]) -> None:
    """Gives each node the text of its symbolic twin. Raises Uncapturable if they do not pair up."""
    if [(n["op"], n["defines"]) for n in nodes] != [(n["op"], n["defines"]) for n in symbolic]:
        raise Uncapturable("makes other calls at another size, or draws random numbers")
    for node, twin in zip(nodes, symbolic):
        node.update({key: twin[key] for key in ("text", "in_evaluation", "reads")})
