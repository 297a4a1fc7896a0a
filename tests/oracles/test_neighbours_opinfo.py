"""The pointwise steps, `cat`, `flip` and index tensors against PyTorch's own OpInfo samples."""

from collections import Counter
from dataclasses import replace

import pytest
import torch

from poolfuzz.cases import BadInput, Invalid, Undefined, parse
from poolfuzz.cases.families.cat import OTHERS
from poolfuzz.cases.operators.keys import LETTERS, format_key
from poolfuzz.cases.plans.dependence import differentiable
from poolfuzz.cases.table import OPERATORS
from poolfuzz.oracles import compare, reference

OPINFO_NAMES = {
    **{name: name for name in ("add", "mul", "cat", "flip", "gather", "index_select", "index_put")},
    "relu": "nn.functional.relu",
    "batch_norm": "nn.functional.batch_norm",
    "advanced_index": "__getitem__",
}
SCALAR = "operators differ in which dimensions a scalar has"
# For each operator, how many samples agree, and why no case judges the others.
SAMPLES = {
    "add": (11, {}),
    "mul": (9, {}),
    "relu": (4, {}),
    "flip": (10, {}),
    "cat": (7, {"cat skips a tensor of shape [0], whatever the other is": 2}),
    "batch_norm": (5, {"training": 6, "batch_norm of a tensor without channels": 1}),
    "advanced_index": (13, {"no index tensor": 2, "mask": 1}),
    "index_put": (2, {"mask": 2}),
    "index_select": (2, {SCALAR: 1}),
    "gather": (
        3,
        {
            SCALAR: 2,
            "an index tensor must be int64 or int32, and is uint8": 1,
            "gather does not check the shape of an index that is empty or a scalar": 1,
        },
    ),
}


def _opinfo(op):
    from torch.testing._internal.common_methods_invocations import op_db

    return next(info for info in op_db if info.name == OPINFO_NAMES[op])


def _key(key):
    """Returns the arguments that stand for a key. A list of integers counts as a tensor."""
    items, tensors = [], {}
    for item in key if isinstance(key, tuple) else (key,):
        if isinstance(item, list | torch.Tensor):
            items.append(LETTERS[len(tensors)])
            tensors[items[-1]] = torch.as_tensor(item)
        else:
            items.append(item)
    if not tensors:
        raise Undefined("no index tensor")
    return {"key": format_key(items), **tensors}


def _arguments(op, sample):
    """Returns the sample's input and its other arguments by name. Raises Undefined."""
    x, args, names = sample.input, sample.args, list(OPERATORS[op].parameters)
    if op == "cat":
        if not isinstance(x, list | tuple) or not x or any(each is None for each in x):
            raise Undefined("no list of tensors")
        x, given = x[0], dict(zip(OTHERS, x[1:])) | dict(zip(["dim"], args))
    elif op == "advanced_index":
        given = _key(args[0])
    elif op == "index_put":
        given = dict(zip(LETTERS, args[0]), values=args[1])
    else:
        given = dict(zip(names, args))
    given |= sample.kwargs
    for reason in ("training", "out"):
        if given.get(reason, False) is not False:
            raise Undefined(reason)
    if any(getattr(value, "dtype", None) == torch.bool for value in given.values()):
        raise Undefined("mask")
    return x, given


def _tensor(x):
    return {"shape": list(x.shape), "dtype": str(x.dtype), "values": x.detach().flatten().tolist()}


def _case(op, x, given, named=(), transforms=()):
    """Returns the case of one call. The `named` arguments become further inputs."""
    args = {k: _tensor(v) if isinstance(v, torch.Tensor) else v for k, v in given.items()}
    inputs = {name: args[name] for name in named}
    step = {"op": op, "args": args | {name: name for name in named}}
    return parse({"input": _tensor(x), "inputs": inputs, "steps": [step], "transforms": transforms})


@pytest.mark.parametrize("op", SAMPLES)
def test_it_agrees_with_the_values_and_every_gradient_of_the_samples(op):
    torch.manual_seed(0)
    info, agreed, left_open = _opinfo(op), 0, Counter()
    for sample in info.sample_inputs("cpu", torch.float64, requires_grad=True):
        result = info.op(sample.input, *sample.args, **sample.kwargs)
        try:
            x, given = _arguments(op, sample)
            assert compare(_case(op, x, given), result) is None, sample
        except Undefined as reason:
            left_open[str(reason)] += 1
            continue
        named = [name for name in differentiable(OPERATORS[op]) if given.get(name) is not None]
        cotangent = torch.randn_like(result)
        for name, tensor in {"x": x, **{name: given[name] for name in named}}.items():
            (gradient,) = torch.autograd.grad(result, tensor, cotangent, retain_graph=True)
            transform = {"name": "backward", "cotangent": _tensor(cotangent), "wrt": name}
            assert compare(_case(op, x, given, named, [transform]), gradient) is None, name
        agreed += 1
    assert (agreed, left_open) == SAMPLES[op]


def test_it_rejects_the_error_inputs():
    rejected, left_open = Counter(), Counter()
    for op in SAMPLES:
        info = _opinfo(op)
        for error in info.error_inputs("cpu") if info.error_inputs_func else ():
            try:
                example = _case(op, *_arguments(op, error.sample_input))
                with pytest.raises(Invalid):
                    reference(example)
                rejected[op] += 1
            except (Undefined, BadInput) as reason:
                left_open[str(reason)] += 1
    assert rejected == {"cat": 7, "gather": 4}
    assert left_open == {"out": 9, "no list of tensors": 3}


def test_the_samples_would_show_a_wrong_reference():
    sample = next(iter(_opinfo("flip").sample_inputs("cpu", torch.float64)))
    example = _case("flip", *_arguments("flip", sample))
    wrong = replace(example, steps=(example.steps[0].with_args(dims=(0, 1)),))
    assert compare(wrong, sample.input.flip(sample.kwargs["dims"])).check == "values"
