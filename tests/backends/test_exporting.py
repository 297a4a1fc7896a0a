"""Programs are exported as users export them: with weights inside, and for dynamic sizes."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import case

from poolfuzz.backends.builtin.exported import EXPORT
from poolfuzz.backends.registry import BUILT_IN
from poolfuzz.backends.source.prelude import opening
from poolfuzz.backends.source.program import program
from poolfuzz.cases.model.case import Change
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.oracles.expectation import Oracle

CONV = ("conv2d", {"weight": {"shape": [4, 2, 3, 3]}, "bias": {"shape": [4]}, "padding": 1})
NORM = ("batch_norm", {"running_mean": {"shape": [4]}, "running_var": {"shape": [4]}})
POOL = ("max_pool2d", {"kernel_size": 2})
# Runs in a worker, and returns what is left of a program after its lowering.
OPERATORS_LEFT = """
from unittest import mock
from executorch.exir import EdgeProgramManager

def operators_left(shapes):
    finish, left = EdgeProgramManager.to_executorch, []

    def noting(edge):
        nodes = edge.exported_program().graph.nodes
        left.extend(node.target.__name__ for node in nodes if node.op == "call_function")
        return finish(edge)

    with mock.patch.object(EdgeProgramManager, "to_executorch", noting):
        run(*map(torch.ones, shapes))
    return left
"""


def after_size(made, by, of=-1):
    return replace(made, dynamic=True, earlier=(Change("size", by, of),))


def examples_of(made, inputs=(None,), backend=EXPORT):
    """Runs a case on each input and checks its results. Returns each export's example inputs.

    Eager PyTorch stands in for the runtime.
    """
    plan, examples = Plan(backend.adapt(made)), []
    code, names = program(backend, plan), {}
    exec("".join(opening(EXPORT, "cpu")), names)

    def build(model, given):
        examples.append(given)
        return lambda xs: torch.utils._pytree.tree_leaves(model(*xs))

    names["compiled"] = lambda f, **options: names["built_on_first_call"](f, build)
    exec(code.source, names)
    for values in inputs:
        expected = Oracle(plan).expect(values)
        sent = code.paired(expected.all_storages)
        got = names["run"](*(torch.tensor(p.array(s)).reshape(p.shape) for p, s in sent))
        wanted = [value for call in (expected, *expected.earlier) for value in call.results]
        for result, value in zip(got if isinstance(got, tuple) else [got], wanted, strict=True):
            assert result.shape == value.data.shape
            assert value.accepts(result.double().numpy()).all()
    return examples


def test_weights_are_no_inputs_and_other_weights_are_exported_anew():
    made, twos = case([1, 2, 4, 4], CONV), np.array(2.0)
    examples = examples_of(made, [[None, None, None], [twos, None, None], [None, twos, None]])
    assert [len(example) for example in examples] == [1, 1]


def test_the_inputs_of_an_export_share_the_weights_of_the_case_or_else_of_the_first():
    own, other, x = np.array(2.0), np.array(3.0), np.array(5.0)
    plan = Plan(case([1, 2, 4, 4], CONV).with_values([None, own, None]))
    inputs = [[None, other, other], [x, own, None]]
    assert EXPORT.for_one_compilation(plan, inputs) == [[None, own, None], [x, own, None]]
    inputs = [[None, other, other], [x, x, x]]
    assert EXPORT.for_one_compilation(plan, inputs) == [[None, other, other], [x, other, other]]
    assert BUILT_IN["torch-inductor"].for_one_compilation(plan, inputs) == inputs


@pytest.mark.parametrize(
    ("made", "exports"),
    [
        (after_size(case([2, 2, 4, 6], CONV, POOL), 2), 1),
        (after_size(case([2, 3], ("split", {"split_size": 8, "dim": 1})), 1), 1),
        (after_size(case([1, 2, 4, 6], POOL), 1, of=0), 2),  # a size of 1 is special
        (after_size(case([2, 7], ("split", {"split_size": 3, "dim": 1})), -2), 2),  # a guard
    ],
)
def test_one_export_serves_a_second_size_unless_it_says_that_it_cannot(made, exports):
    assert len(examples_of(made, [None, None])) == exports


def test_a_channels_last_example_has_the_dim_order_that_pytorch_gives_it():
    made = case([1, 2, 4, 6], POOL, strides=[48, 1, 12, 2])
    ((example,),) = examples_of(made, backend=BUILT_IN["executorch"])
    assert example.dim_order() == (0, 2, 3, 1)


@pytest.mark.parametrize("name", ["onnxruntime", "executorch-xnnpack"])
def test_a_convolution_and_a_pool_pass_at_a_second_and_larger_size(runner, name):
    made = after_size(case([2, 2, 4, 18], CONV, POOL), -12)
    assert runner(name).replay(made).status == "pass"


def test_xnnpack_takes_a_convolution_with_its_norm(runner):
    xnnpack = runner("executorch-xnnpack")
    code = program(xnnpack.backend, Plan(case([1, 2, 4, 4], CONV, NORM)))
    request = {"source": code.source + OPERATORS_LEFT, "function": "operators_left"}
    xnnpack.ensure_started()
    reply = xnnpack.worker.ask(request | {"arguments": [[p.shape for p in code.parameters]]}, 120)
    assert set(reply["result"]) == {"executorch_call_delegate", "getitem"}


def test_a_lacking_mode_is_unsupported_although_the_plainest_mode_runs(runner):
    resize = {"size": [2, 5], "mode": "bilinear"}
    steps = [("interpolate", resize), ("interpolate", resize | {"antialias": True})]
    verdicts = [runner("mlir-linalg").replay(case([1, 2, 3, 3], step)) for step in steps]
    assert [verdict.status for verdict in verdicts] == ["pass", "unsupported"]
