"""What the recorder makes of a program, on the real torch of this process."""

import copy
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from poolfuzz.backends.builtin.eager import TORCH
from poolfuzz.backends.source.program import program
from poolfuzz.cases import parse
from poolfuzz.cases.plans.build import plainest
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.table import OPERATORS
from poolfuzz.fuzz.check.capture.binding import is_recorded
from poolfuzz.fuzz.check.capture.in_process import record_call
from poolfuzz.fuzz.check.groups import connected
from poolfuzz.fuzz.check.packing import packs
from poolfuzz.fuzz.check.pieces import cut_into_pieces
from poolfuzz.fuzz.check.wiring import wired
from poolfuzz.oracles import reference
from poolfuzz.oracles.expectation import Oracle


def cases_of(model, *inputs, **options):
    found = cut_into_pieces(record_call(model, inputs), **options)
    cases = list(map(found.shown, found.pieces))
    assert all(parse(case.to_json()) == case for case in cases)
    return cases


def steps(case):
    return [(step.op, dict(step.args)) for step in case.steps]


def names(case):
    return [transform.name for transform in case.transforms]


def image(*shape, **options):
    return torch.randn(shape or (2, 3, 8, 8), **options)


@pytest.mark.parametrize("op", [op for op, each in OPERATORS.items() if is_recorded(each)])
def test_every_operator_of_the_table_is_recorded_as_itself(op):
    plan = Plan(plainest(op))
    made, scope = program(TORCH, plan), {"torch": torch, "F": F, "device": "cpu"}
    exec(made.source, scope)
    tensors = [
        torch.tensor(each.array(storage).reshape(each.shape))
        for each, storage in zip(made.parameters, Oracle(plan).expect().storages)
    ]
    recording = record_call(scope["run"], tensors)
    (group,) = connected(recording.sightings)
    case, operator = wired(group, (), recording.tensors_of), OPERATORS[op]
    assert [step.op for step in case.steps] == [operator.forward.name if operator.is_module else op]
    for ours, theirs in zip(reference(case), reference(plan.case), strict=True):
        np.testing.assert_allclose(ours, theirs)


@pytest.mark.parametrize(
    ("call", "op", "args"),
    [
        (lambda x: F.max_pool2d(x, 2), "max_pool2d", {"kernel_size": 2}),
        (lambda x: F.max_pool2d(x, (3,), 2), "max_pool2d", {"kernel_size": (3,), "stride": 2}),
        (lambda x: F.avg_pool2d(x, 2, padding=0), "avg_pool2d", {"kernel_size": 2, "padding": 0}),
        (nn.MaxPool2d(3, 2, 1), "max_pool2d", {"kernel_size": 3, "stride": 2, "padding": 1}),
        (
            lambda x: F.max_pool2d(input=x, kernel_size=np.int64(2), return_indices=True),
            "max_pool2d",
            {"kernel_size": 2, "return_indices": True},
        ),
        (nn.AdaptiveAvgPool2d((None, 1)), "adaptive_avg_pool2d", {"output_size": (None, 1)}),
        (lambda x: x.view(6, -1), "view", {"size": (6, -1)}),
        (lambda x: torch.reshape(x, x.shape), "reshape", {"shape": (2, 3, 8, 8)}),
        (lambda x: x.view(torch.int32), "view_dtype", {"dtype": "int32"}),
        (lambda x: x[:32, ..., None, 0], "index", {"key": ":32, ..., None, 0"}),
        (lambda x: x.unfold(2, 2, 1), "unfold", {"dimension": 2, "size": 2, "step": 1}),
        (lambda x: F.unfold(x, 2, 2), "im2col", {"kernel_size": 2, "dilation": 2}),
        (lambda x: torch.split(x, 2, dim=1), "split", {"split_size": 2, "dim": 1}),
        (
            lambda x: F.max_pool2d(x.to_mkldnn(), 2),
            "max_pool2d",
            {"kernel_size": 2, "via": "mkldnn"},
        ),
    ],
)
def test_arguments_keep_their_spelling(call, op, args):
    (case,) = cases_of(call, image())
    assert steps(case) == [(op, args)]


def test_the_input_keeps_its_dtype_strides_and_offset():
    x = image(4, 3, 8, 8).bfloat16().contiguous(memory_format=torch.channels_last)[2:]
    (case,) = cases_of(nn.AvgPool2d(2), x)
    assert (case.input.dtype, case.input.layout) == ("bfloat16", (x.shape, x.stride(), 384))


def test_connected_calls_are_one_case_and_another_operator_ends_it():
    def model(x):
        pooled = F.avg_pool2d(F.pad(x, (1, 1)), 2)
        return F.relu(pooled, inplace=True).flatten(1).sum()

    first, second = cases_of(model, image())
    assert [op for op, _ in steps(first)] == ["pad", "avg_pool2d"]
    assert (second.input.shape, [op for op, _ in steps(second)]) == (
        (2, 3, 4, 5),
        ["flatten", "sum"],
    )
    assert (first.format, second.format) == (1, 1)


def test_a_result_that_the_rest_of_the_program_takes_is_compared_too():
    def model(x):
        pooled = F.max_pool2d(x, 2)
        return pooled.exp(), pooled[0, 0]

    (case,) = cases_of(model, image())
    assert sorted(each.shape for each in reference(case)) == [(2, 3, 4, 4), (4, 4)]


def test_a_write_is_connected_to_whatever_has_read_its_storage():
    def model(snapshot, state):
        snapshot[0:] = state[0:]
        state.mul_(2)

    (case,) = cases_of(model, torch.zeros(2), torch.tensor([1.0, 2.0]), shares_values=True)
    assert [each.tolist() for each in reference(case)] == [[2, 4], [1, 2]]


def test_inputs_that_share_a_storage_still_do():
    def model(a, b):
        a.add_(10)
        return b.view(2, 2)

    whole = torch.arange(8.0)
    (case,) = cases_of(model, whole[:4], whole[3:7], shares_values=True)
    assert reference(case)[0].tolist() == [[13, 4], [5, 6]]


def test_an_unpool_gets_its_pools_indices_across_another_operator():
    def model(x):
        y, where = F.max_pool2d(x, 2, return_indices=True)
        return F.max_unpool2d(y.tanh(), where, 2)

    (case,) = cases_of(model, image())
    assert case.steps[1].args["indices"] == case.steps[0].names[1]


def test_a_gradient_is_checked_only_where_one_flows():
    model = nn.Sequential(nn.MaxPool2d(2), nn.PReLU(), nn.AvgPool2d(2))
    seen = [(case.steps[0].op, names(case)) for case in cases_of(model, image())]
    assert seen == [("max_pool2d", []), ("avg_pool2d", []), ("avg_pool2d", ["backward"])]
    with torch.no_grad():
        assert {(case.modes, case.transforms) for case in cases_of(model, image())} == {
            (("no_grad",), ())
        }


def test_each_result_of_a_split_gets_its_gradient_and_indices_get_none():
    def takes(model):
        cases = cases_of(model, image(requires_grad=True))
        return [case.steps[-1].take for case in cases if case.transforms]

    assert takes(lambda x: x.split(1, 1)) == [0, 1, 2]
    assert takes(nn.MaxPool2d(2, return_indices=True)) == [0]


@pytest.mark.parametrize("side", [8, 1100])
def test_values_that_numpy_writes_into_one_tensor_are_kept(side):
    def model(frame):
        x = torch.from_numpy(frame)
        for value in (0.5, np.nan):
            frame[:] = value
            F.avg_pool2d(x, 2)

    (piece,) = cut_into_pieces(record_call(model, [np.zeros((1, side, side), "float32")])).pieces
    np.testing.assert_array_equal([sample[0][0] for sample in piece.samples], [0.5, np.nan])


def test_a_gradient_under_an_autocast_that_casts_nothing_is_checked():
    def model(x):
        with torch.autocast("cpu"):
            F.max_pool2d(x, 2)

    found = cut_into_pieces(record_call(model, [image(dtype=torch.bfloat16, requires_grad=True)]))
    assert ([names(piece.case) for piece in found.pieces], found.gaps) == ([[], ["backward"]], {})


def test_a_copied_modules_buffer_is_one_and_a_recorded_tensor_can_be_swapped():
    def model(x):
        norm = copy.deepcopy(nn.BatchNorm1d(3))
        norm.running_mean[1:]
        x.flatten()
        torch.utils.swap_tensors(x, torch.ones(1))

    assert [case.input.buffer for case in cases_of(model, image())] == [True, False]


def test_a_gradient_that_no_case_takes_is_a_gap_if_the_program_trains():
    def model(x):
        return x.clone()[0].mul_(2)

    x = image(requires_grad=True)
    assert cut_into_pieces(record_call(model, [x])).gaps == {}
    (gap,) = cut_into_pieces(record_call(lambda x: model(x).mean().backward(), [x])).gaps.values()
    assert "a write under a transform" in gap.reason


def test_modes_are_kept():
    with torch.inference_mode(), torch.autocast("cpu"):
        (case,) = cases_of(nn.MaxPool2d(2), image())
    assert case.modes == ("autocast", "inference_mode")


def test_the_transforms_of_torch_func_are_kept_in_their_order():
    def pulled(x):
        return torch.func.grad(lambda x: F.max_pool2d(x, 2).sum())(x)

    plain, transformed = cases_of(torch.func.vmap(pulled), image(5, 3, 8, 8))
    assert (names(plain), names(transformed)) == ([], ["vmap", "vjp"])
    assert (transformed.input.shape, transformed.transforms[0].size) == ((3, 8, 8), 5)


def test_a_buffer_is_told_from_another_tensor():
    def model(x):
        module = nn.Module()
        module.register_buffer("kept", torch.zeros(32, 2))
        return module.double().kept[:32, ...], x[:1]

    assert [case.input.buffer for case in cases_of(model, image())] == [True, False]


def test_repeats_are_merged_and_counted_with_their_line():
    def model(x):
        for _ in range(50):
            x = F.avg_pool2d(x, 3, 1, 1)

    found = cut_into_pieces(record_call(model, [image()]))
    (call,) = found.calls
    assert (len(found.pieces), call.count) == (1, 50)
    assert call.source.endswith(f"test_recording.py:{model.__code__.co_firstlineno + 2}")


def test_no_call_is_dropped_whose_arguments_differ():
    def model(x, large):
        for start in range(2100):
            x[start : start + 2]
        return [F.avg_pool2d(large, kernel, 8) for kernel in (1, 2, 3)]

    found = cut_into_pieces(record_call(model, [image(2200), image(4, 64, 65, 65)]))
    assert (len(found.calls), found.gaps_without_case) == (2103, [])


def test_calls_past_the_room_of_a_recording_are_a_gap(monkeypatch):
    monkeypatch.setattr("poolfuzz.fuzz.check.capture.recording.MOST_CALLS", 3)
    found = cut_into_pieces(record_call(lambda x: [x[start:] for start in range(4)], [image(8)]))
    (gap,) = found.gaps_without_case
    assert "no room for further distinct calls" in gap.reason


@pytest.mark.parametrize("shape", [(1, 1, 2, 2), (1, 1, 5, 5)])
def test_values_are_shown_only_if_asked_for(shape):
    secret = image(*shape)
    assert cases_of(nn.MaxPool2d(2), secret)[0].input.values is None
    (case,) = cases_of(nn.MaxPool2d(2), secret, shares_values=True)
    np.testing.assert_array_equal(case.input.array(), secret)


def test_a_late_round_of_a_loop_is_kept_if_its_values_are_of_a_new_kind():
    rounds = [torch.rand(1, 1, 4, 4) / 2 + 0.5 for _ in range(100)]
    rounds[70][0, 0, 0, 0], rounds[90] = torch.nan, rounds[90] * 1e6
    (piece,) = cut_into_pieces(record_call(lambda: [F.max_pool2d(x, 2) for x in rounds])).pieces
    kept = [sample[0].tobytes() for sample in piece.samples]
    assert kept == [rounds[each].numpy().tobytes() for each in (*range(16), 70, 90)]


@pytest.mark.parametrize(
    "call",
    [
        lambda v, i: torch.ops.aten.max_unpool2d(v, i, [4, 5]),
        lambda v, i: torch._C._nn.max_unpool2d(v, i, [4, 4]),
        lambda v, i: torch.ops.aten.max_unpool3d(v[None], i[None], [3, 4, 4], [2] * 3, [0] * 3),
        lambda v, i: torch.ops.aten.adaptive_max_pool2d(v, [1, 2]),
        lambda v, i: torch.ops.aten._adaptive_avg_pool2d.default(v, [1, 2]),
        lambda v, i: torch.ops.aten.max_pool2d_with_indices(v, [1, 2], [], [0, 0], [1, 1], True),
        lambda v, i: torch.ops.aten.fractional_max_pool2d(v, [1, 1], [1, 1], torch.zeros(1, 1, 2)),
        lambda v, i: torch.adaptive_max_pool1d(v[0], [1]),
    ],
)
def test_a_direct_call_of_a_kernel_is_recorded_as_the_same_computation(call):
    inputs = image(1, 1, 2, 2), torch.tensor([[[[0, 3], [9, 15]]]])
    found = cut_into_pieces(record_call(call, inputs), shares_values=True)
    (piece,) = (each for each in found.pieces if each.subject.has_windows)
    got = call(*inputs)
    got = got if isinstance(got, tuple) else (got,)
    assert (piece.gap, found.gaps_without_case) == (None, [])
    for ours, theirs in zip(reference(found.shown(piece)), got):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, strict=False)
        assert ours.shape == theirs.shape


def test_in_place_arithmetic_that_no_view_can_see_is_another_operator():
    def block(x):
        shortcut = F.max_pool2d(x, 2)
        y = shortcut.exp()
        y += shortcut
        return F.avg_pool2d(y, 2)

    found = cut_into_pieces(record_call(block, [image(requires_grad=True)]))
    assert [call.op for call in found.calls] == ["max_pool2d", "avg_pool2d"]
    assert (found.others(), found.gaps) == (["add_", "exp"], {})


def test_a_second_derivative_and_a_dual_tensor_are_checked_as_such():
    def penalty(x):
        torch.autograd.grad(F.avg_pool2d(x, 2).exp().mean(), x, create_graph=True)

    def dual(x):
        with torch.autograd.forward_ad.dual_level():
            F.avg_pool2d(torch.autograd.forward_ad.make_dual(x, torch.ones_like(x)), 2)

    assert ["backward", "backward"] in map(names, cases_of(penalty, image(requires_grad=True)))
    assert ["jvp"] in map(names, cases_of(dual, image()))


def test_a_recording_leaves_torch_and_python_as_they_were():
    def state():
        patched = (threading.Thread.start, ThreadPoolExecutor.submit, os.fork, os.environ.copy())
        has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
        engine = torch.autograd.Variable._execution_engine
        return patched, engine, has_kernel("aten::avg_pool2d", "BackendSelect")

    before = state()
    with pytest.raises(ZeroDivisionError):
        record_call(lambda: 1 / 0)
    assert (state(), torch._C._len_torch_function_stack()) == (before, 0)


def test_what_torch_does_for_its_own_ends_is_not_the_programs():
    def train(x):
        model = nn.Sequential(nn.Conv2d(3, 2, 1), nn.BatchNorm2d(2), nn.Flatten())
        model(x).sum().backward()
        torch.optim.SGD(model.parameters(), 0.1, momentum=0.9).step()

    found = cut_into_pieces(record_call(train, [image()]))
    assert [call.op for call in found.calls] == ["conv2d", "flatten", "sum"]
    assert found.others() == ["add_", "batch_norm"]


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda x: x[x > 0], "only integers, slices"),
        (lambda x: (x > 0).view(-1), "a tensor of bool"),
        (lambda x: x.view(7), "breaks a rule of PyTorch's: element count differs"),
        (lambda x: x.narrow(0, torch.tensor(0), 1), "a tensor stands for a number"),
        (lambda x: torch.cat([x] * 40), "a list of up to 33"),
    ],
)
def test_a_call_without_a_case_is_listed_with_the_reason(call, reason):
    def model(x):
        with suppress(RuntimeError):
            call(x)

    found = cut_into_pieces(record_call(model, [image()]))
    (untested,) = found.untested
    assert not found.pieces
    assert reason in found.gaps[untested].reason


def test_a_call_past_the_limits_gets_a_smaller_batch_and_says_so():
    x = torch.empty(256, 64, 112, 112, device="meta")
    (piece,) = cut_into_pieces(record_call(nn.MaxPool2d(3, 2, 1), [x])).pieces
    assert piece.case.input.shape == (64, 64, 112, 112)
    assert "past a case's limits" in piece.gap.reason


def test_a_pack_has_the_results_of_every_case_in_it():
    def model(x):
        a, b = x.exp().permute(1, 0, 2, 3).split(2)
        return a[0], b, x.cos().flatten(1), F.pad(x.sin(), (1, 0))[..., ::2], F.max_pool2d(x, 2)

    found = cut_into_pieces(record_call(model, [image()]), shares_values=True)
    *movers, pool = found.pieces
    (pack,) = packs(found.pieces)
    assert (list(pack.parts), pool.subject.op) == (movers, "max_pool2d")
    apart = [each.tolist() for piece in movers for each in reference(found.shown(piece))]
    packed = [each.tolist() for each in reference(parse(found.shown(pack).to_json()))]
    assert sorted(map(repr, packed)) == sorted(map(repr, apart))
