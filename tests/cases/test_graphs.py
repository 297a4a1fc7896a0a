"""Cases whose steps use earlier values by name: from the file to a verdict, and reduced."""

import re

import pytest
from support import ROOT, graph, step

from poolfuzz.backends.registry import BUILT_IN
from poolfuzz.cases import BadInput, Case, Step, Tensor, Undefined
from poolfuzz.cases.files import loads
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.transforms import variants
from poolfuzz.fuzz.reduce.reducer import reduce
from poolfuzz.fuzz.runtime.verdict import Trial
from poolfuzz.oracles import reference

POOL = step("max_pool2d", names=["y", "where"], kernel_size=2, return_indices=True)
UNPOOL = step("max_unpool2d", indices="where", kernel_size=2)
POOLED = {"g": {"shape": [1, 2, 2, 2], "strides": [1, 1, 2, 4], "offset": 3}}
BACKWARD = step(
    "max_pool2d_with_indices_backward", "x", grad_output="g", indices="where", kernel_size=2
)
ROWS = step("split", names=["top", "bottom"], split_size=2, dim=2)
GRAPHS = {
    "round trip": graph(POOL, step("square"), UNPOOL),
    "its gradient": graph(POOL, step("square"), UNPOOL, transforms=["vmap", "vjp"]),
    "further input": graph(POOL, {**UNPOOL, "on": "g"}, inputs=POOLED),
    "dead branch": graph(step("square"), step("sum", "x", dim=1), transforms=["jvp"]),
    "backward call": graph(POOL, BACKWARD, inputs=POOLED),
    "computed gradient": graph(
        step("index", names="g", key="..., ::2, 1::2"),
        step("_adaptive_avg_pool2d_backward", "x", grad_output="g"),
    ),
    "write": graph(
        ROWS,
        step("transpose", "x", "turned", dim0=2, dim1=3),
        step("neg_", "bottom"),
        step("avg_pool2d", "turned", kernel_size=2),
    ),
}


def test_an_unpool_takes_the_indices_of_an_earlier_pool():
    example = graph(POOL, step("square"), UNPOOL, shape=[1, 2, 2], values=[1, 3, -4, 2])
    assert reference(example)[0].tolist() == [[[0, 9], [0, 0]]]


def test_a_named_view_sees_a_later_write_and_a_named_result_does_not():
    def after_write(first):
        steps = first, step("add_", "x", other=10), step("sum", "kept")
        return reference(graph(*steps, shape=[1, 2], values=[1, 2]))[0]

    assert after_write(step("index", names="kept", key=":, 1:")) == 12
    assert after_write(step("max_pool1d", names="kept", kernel_size=2)) == 2


def test_a_derivative_leaves_out_a_branch_that_is_not_used():
    steps = step("square"), step("index", "x", key="1:")
    example = graph(*steps, shape=[2], values=[3, 5], transforms=["grad"])
    assert reference(example)[0].tolist() == [0, 1]


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_passes_on_torch(runner, name):
    assert runner("torch").replay(GRAPHS[name]).status == "pass"


@pytest.mark.parametrize("name", ["round trip", "its gradient", "further input", "dead branch"])
def test_a_graph_passes_on_jax(runner, name):
    assert runner("jax").replay(GRAPHS[name]).status == "pass"


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_is_written_as_format_2_and_read_again(name):
    assert GRAPHS[name].to_json()["format"] == 2
    assert loads(GRAPHS[name].dumps()) == GRAPHS[name]


def test_a_chain_is_built_and_written_as_before():
    example = Case(Tensor((2,)), (Step("split", {"split_size": 1}, 1), Step("square")), (), False)
    assert example.to_json() == {
        "format": 1,
        "input": {"shape": [2], "dtype": "float32"},
        "steps": [
            {"op": "split", "args": {"split_size": 1}, "take": 1},
            {"op": "square", "args": {}},
        ],
        "dynamic": False,
    }


def test_the_examples_in_the_docs_are_valid():
    text = (ROOT / "docs" / "case-format.md").read_text()
    examples = [loads(block) for block in re.findall(r"```json\n(.*?)```", text, re.DOTALL)]
    are_chains = [example.is_chain for example in examples if reference(example)]
    assert are_chains == [True, False, True, False]


@pytest.mark.parametrize(
    ("steps", "rest", "message"),
    [
        ([POOL, {**UNPOOL, "on": "wher"}], {}, 'is named "wher"; did you mean "where"?'),
        ([UNPOOL, POOL], {}, 'steps[0]: no input or earlier result is named "where"'),
        ([POOL, POOL], {}, 'steps[1].as: the name "y" is taken'),
        ([step("square", names=["a", "b"])], {}, '"as" has more names than there are results'),
        ([step("square", names="a = 1; b")], {}, "steps[0].as: expected a name"),
        ([POOL, step("max_unpool2d", indices="y\n", kernel_size=2)], {}, "expected a name"),
        ([POOL], {"inputs": {"a)": {"shape": [1]}}}, "inputs: expected a name"),
        ([POOL], {"inputs": {"x": {"shape": [1]}}}, '"x" is the name of the input'),
        ([POOL], {"inputs": {"a": {"shape": [1], "dtype": "int8"}}}, "inputs.a: its dtype must"),
        ([step("square", "g")], {"inputs": POOLED}, "the first step applies to the input"),
    ],
)
def test_a_wrong_name_is_refused_with_its_place(steps, rest, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        graph(*steps, **rest)


@pytest.mark.parametrize(
    ("example", "reason"),
    [
        (graph(POOL, UNPOOL, values=1), "several legal values"),
        (graph(POOL, step("square", "g"), inputs=POOLED, transforms=["vjp"]), "does not depend"),
    ],
    ids=range(2),
)
def test_what_the_reference_cannot_settle_is_undefined(example, reason):
    with pytest.raises(Undefined, match=reason):
        reference(example)


def reduced(example, fails):
    def still_fails(attempt):
        return attempt.trial.case if fails(attempt.trial.case) else None

    *_, smallest = reduce(Trial(variants(example)[0]), still_fails, BUILT_IN["torch"])
    return smallest.case


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_reduces_to_the_one_step_that_is_at_fault(name):
    op = GRAPHS[name].steps[-1].op
    smallest = reduced(GRAPHS[name], lambda example: example.steps[-1].op == op)
    assert (len(smallest.steps), smallest.format) == (1, 1)


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_shrinks_around_the_names_that_a_fault_needs(name):
    uses = GRAPHS[name].steps[-1].uses
    smallest = reduced(GRAPHS[name], lambda example: example.steps[-1].uses == uses)
    assert len(smallest.steps) <= 2
    assert Plan(smallest).work < Plan(variants(GRAPHS[name])[0]).work
    assert loads(smallest.dumps()) == smallest
