"""Cases with several tensors, modes or earlier calls: their results, and what is left open."""

import re
from dataclasses import replace

import numpy as np
import pytest
from support import case, graph, step

from poolfuzz.cases import BadInput, Undefined
from poolfuzz.cases.files import loads
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.oracles import reference
from poolfuzz.oracles.expectation import Oracle

COUNTING = {"shape": [4], "values": [1, 2, 3, 4]}
TWO = {"shape": [2], "values": [8, 9]}
HEAD, TAIL = step("index", "x", "head", key=":2"), step("index", "x", "tail", key="1:3")
POOL = step("avg_pool2d", kernel_size=2)
RIGHT = {
    "cat": (graph(step("cat", other=TWO), **COUNTING), [1, 2, 3, 4, 8, 9]),
    "slice_scatter": (graph(step("slice_scatter", src=TWO, step=2), **COUNTING), [8, 2, 9, 4]),
    "select_scatter": (
        graph(
            step("view", size=[2, 2]), step("select_scatter", src=TWO, dim=1, index=-1), **COUNTING
        ),
        [1, 8, 3, 9],
    ),
    "diagonal_scatter": (
        graph(step("view", size=[2, 2]), step("diagonal_scatter", src=TWO), **COUNTING),
        [8, 2, 3, 9],
    ),
    "as_strided_scatter": (
        graph(step("as_strided_scatter", src=TWO, size=[2], stride=[3]), **COUNTING),
        [8, 2, 3, 9],
    ),
    "shift": (
        graph(
            HEAD, step("clone", names="c"), step("assign", "x", key="1:3", value="c"), **COUNTING
        ),
        [1, 1, 2, 4],
    ),
    "augmented assignment": (
        graph(HEAD, step("add_", other=1), step("assign", "x", key=":2", value="head"), **COUNTING),
        [2, 3, 3, 4],
    ),
    "broadcast": (
        graph(step("view", size=[2, 2]), step("mul_", other=TWO), **COUNTING),
        [8, 18, 24, 36],
    ),
    "bits": (graph(step("view_dtype", dtype="int32"), shape=[1], values=1), [0x3F800000]),
    "bytes": (graph(step("view_dtype", dtype="uint8"), shape=[1], values=-2), [0, 0, 0, 0xC0]),
    "a write through bits": (
        graph(
            step("view_dtype", dtype="int32"),
            step("add_", other=2**23),
            step("clone", "x"),
            **COUNTING,
        ),
        [2, 4, 6, 8],
    ),
    "aliases": (
        graph(
            step("zero_"),
            step("clone", "b"),
            inputs={"b": {**TWO, "storage": "x", "offset": 3}},
            **COUNTING,
        ),
        [0, 9],
    ),
    "quantized": (
        graph(
            step("avg_pool2d", kernel_size=2, via="quint8"),
            shape=[1, 1, 2, 2],
            values=[1, 0, 0, 0.3],
        ),
        [0.25],
    ),
    "oneDNN": (
        graph(
            step("max_pool2d", kernel_size=2, via="mkldnn"), shape=[1, 1, 2, 2], values=[1, 5, 0, 3]
        ),
        [5],
    ),
    "resized out": (
        graph(
            step("avg_pool2d", kernel_size=2, out="y"),
            shape=[1, 1, 2, 2],
            values=3,
            inputs={"y": {"shape": [0]}},
        ),
        [3],
    ),
}


@pytest.mark.parametrize("name", RIGHT)
def test_the_reference_and_torch_give_the_right_result(runner, name):
    example, right = RIGHT[name]
    assert reference(example)[0].ravel().tolist() == right
    assert runner("torch").replay(loads(example.dumps())).status == "pass"


def test_a_result_is_read_after_the_last_write_and_every_written_input_is_compared():
    steps = HEAD, step("copy_", "y", src="head"), step("neg_", "x")
    expected = Oracle(Plan(graph(*steps, inputs={"y": TWO}, results=["head"], **COUNTING))).expect()
    assert expected.results[1].data.tolist() == [-1, -2]
    after = {name: value.data.tolist() for name, value in expected.bases.items()}
    assert after == {"x": [-1, -2, -3, -4], "y": [1, 2]}


def test_an_earlier_call_differs_in_one_thing_and_in_its_values():
    changes = [{"change": "argument", "of": "kernel_size", "to": 4}, {"change": "size", "by": 2}]
    expected = Oracle(Plan(graph(POOL, earlier=changes))).expect()
    shapes = [call.results[0].data.shape for call in (*expected.earlier, expected)]
    assert shapes == [(1, 2, 1, 1), (1, 2, 2, 3), (1, 2, 2, 2)]
    assert expected.earlier[0].values[0].tolist() != expected.values[0].tolist()


@pytest.mark.parametrize(
    ("example", "reason"),
    [
        (
            graph(HEAD, TAIL, step("copy_", src="head"), **COUNTING),
            "source and destination overlap",
        ),
        (graph(HEAD, step("assign", "x", key="1:3", value="head"), **COUNTING), "overlap"),
        (graph(step("max_pool2d", kernel_size=1, out="x")), "overlap"),
        (graph(step("square"), step("flatten"), step("zero_")), "free to copy or not"),
        (graph(step("avg_pool2d", kernel_size=2, out="x")), "a resize leaves open"),
        (graph(POOL, modes=["no_grad"], transforms=["grad"]), "a mode that has none"),
        (graph(POOL, earlier=[{"change": "size", "by": -3}]), "must be valid"),
    ],
    ids=range(7),
)
def test_where_pytorch_promises_nothing_the_verdict_says_so(runner, example, reason):
    with pytest.raises(Undefined, match=reason):
        reference(example)
    verdict = runner("torch").replay(example)
    assert (verdict.status, reason in verdict.reason) == ("unsupported", True)


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ({"modes": ["nograd"]}, 'modes[0]: unknown mode "nograd"; did you mean "no_grad"?'),
        ({"results": ["y"]}, 'results: no input or earlier result is named "y"'),
        ({"inputs": {"y": {**TWO, "storage": "z"}}}, "can only lie in that of the first"),
        ({"earlier": [{"change": "sizes"}]}, 'did you mean "size"?'),
        ({"earlier": [{"change": "argument", "of": "kernel"}]}, 'did you mean "kernel_size"?'),
        ({"earlier": [{"change": "size", "to": 3}]}, 'earlier[0]: unknown key "to"'),
        ({"earlier": [{"change": "size", "by": 2**30}]}, "past the limit"),
        ({"earlier": [{"change": "values"}] * 5}, "past the limit of 4"),
    ],
)
def test_a_mistake_is_refused_with_its_place(rest, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        graph(POOL, **rest)


@pytest.mark.parametrize("mode", ["threads", "deterministic"])
def test_a_setting_of_the_process_is_restored_even_after_an_error(runner, mode):
    torch = runner("torch")
    assert torch.replay(graph(step("avg_pool2d", kernel_size=9), modes=[mode])).status == "pass"
    source = """def run():
    return torch.tensor([torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()])"""
    request = {"source": source, "parameters": [], "inputs": [[]], "kept": [], "may_hurry": False}
    request["scrambles"] = False
    (_, (dtype, _, data)), *_ = torch.worker.ask(request, 10)["runs"][0]["outputs"]
    assert np.frombuffer(data, dtype).tolist() == [1, 0]


def test_a_stride_that_is_never_taken_may_forbid_a_view_as_bytes(runner):
    steps = ("reshape", {"shape": [-1, 1, 1]}), ("view_dtype", {"dtype": "uint8"})
    assert runner("torch").replay(case([1], *steps, strides=[2])).status == "pass"


def test_a_scatter_whose_bound_vmap_would_count_up_to_is_not_run(runner):
    far = step("slice_scatter", src={"shape": [1]}, start=-(2**32))
    verdicts = [runner("torch").replay(graph(far, shape=[1], transforms=t)) for t in ([], ["vmap"])]
    assert [verdict.status for verdict in verdicts] == ["pass", "unsupported"]


@pytest.mark.parametrize(("dtype", "status"), [("bfloat16", "pass"), ("float16", "unsupported")])
def test_an_earlier_call_has_the_16_bit_type_of_its_autocast_region(runner, dtype, status):
    earlier = [{"change": "dtype", "to": dtype}]
    joined = graph(step("cat", other=TWO), modes=["autocast"], earlier=earlier, **COUNTING)
    assert runner("torch").replay(joined).status == status


def test_a_change_does_not_pass_to_another_argument_of_the_same_name():
    windows = step("unfold", dimension=0, size=2, step=2)
    earlier = [{"change": "argument", "of": "size", "to": [1, 4]}]
    both = graph(windows, step("view", size=[4, 1]), earlier=earlier, **COUNTING)
    assert Plan(both).earlier
    with pytest.raises(Undefined, match="size cannot take"):
        Plan(replace(both, steps=both.steps[:1]))


def test_autocast_has_no_meta_device(runner):
    assert runner("torch-meta").replay(graph(POOL, modes=["autocast"])).status == "unsupported"


def test_a_dtype_that_only_an_earlier_call_lacks_is_unsupported(runner):
    example = graph(step("avg_pool3d", kernel_size=1), earlier=[{"change": "dtype", "to": "half"}])
    assert runner("torch").replay(example).status == "unsupported"
