"""What the recorder makes of a program, on the real torch of this process."""

from contextlib import suppress

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from poolfuzz.backends.eager import TORCH
from poolfuzz.backends.program import program
from poolfuzz.cases import parse
from poolfuzz.cases.build import plainest
from poolfuzz.cases.operators import OPERATORS
from poolfuzz.cases.plan import Plan
from poolfuzz.fuzz.check import recording
from poolfuzz.fuzz.check.groups import connected
from poolfuzz.fuzz.check.in_process import record_call
from poolfuzz.fuzz.check.packing import packs
from poolfuzz.fuzz.check.pieces import imported
from poolfuzz.fuzz.check.wiring import wired
from poolfuzz.oracles import reference
from poolfuzz.oracles.expectation import Oracle


def cases_of(model, *inputs, **options):
    found = imported(record_call(model, inputs, **options))
    assert all(parse(piece.case.to_json()) == piece.case for piece in found.pieces)
    return [piece.case for piece in found.pieces]


def steps(case):
    return [(step.op, dict(step.args)) for step in case.steps]


def names(case):
    return [transform.name for transform in case.transforms]


def image(*shape, **options):
    return torch.randn(shape or (2, 3, 8, 8), **options)


@pytest.mark.parametrize("op", OPERATORS)
def test_every_operator_of_the_table_is_recorded_as_itself(op):
    plan = Plan(plainest(op))
    made, scope = program(TORCH, plan), {"torch": torch, "F": F, "device": "cpu"}
    exec(made.source, scope)
    tensors = [
        torch.tensor(each.array(storage).reshape(each.shape))
        for each, storage in zip(made.parameters, Oracle(plan).expect().storages)
    ]
    (group,) = connected(record_call(scope["run"], tensors, keeps_values=True).sightings)
    case, operator = wired(group, ()), OPERATORS[op]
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

    (case,) = cases_of(model, torch.zeros(2), torch.tensor([1.0, 2.0]))
    assert [each.tolist() for each in reference(case)] == [[2, 4], [1, 2]]


def test_inputs_that_share_a_storage_still_do():
    def model(a, b):
        a.add_(10)
        return b.view(2, 2)

    whole = torch.arange(8.0)
    (case,) = cases_of(model, whole[:4], whole[3:7])
    assert reference(case)[0].tolist() == [[13, 4], [5, 6]]


def test_an_unpool_gets_its_pools_indices_across_another_operator():
    def model(x):
        y, where = F.max_pool2d(x, 2, return_indices=True)
        return F.max_unpool2d(y.tanh(), where, 2)

    (case,) = cases_of(model, image())
    assert case.steps[1].args["indices"] == case.steps[0].names[1]


def test_a_gradient_is_checked_only_where_one_flows():
    model = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(3, 2, 1), nn.AvgPool2d(2))
    seen = [(case.steps[0].op, names(case)) for case in cases_of(model, image())]
    assert seen == [("max_pool2d", []), ("avg_pool2d", []), ("avg_pool2d", ["backward"])]
    with torch.no_grad():
        assert {(case.modes, case.transforms) for case in cases_of(model, image())} == {
            (("no_grad",), ())
        }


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

    found = imported(record_call(model, [image()]))
    (call,) = found.calls
    assert (len(found.pieces), call.count) == (1, 50)
    assert call.source.endswith(f"test_recording.py:{model.__code__.co_firstlineno + 2}")


def test_a_line_that_is_new_every_time_is_sampled_and_says_so():
    found = imported(record_call(lambda x: [x[i : i + 2] for i in range(100)], [image(200)]))
    assert len(found.calls) == recording.MOST_ON_ONE_SHAPE
    assert list(found.recording.left_out.values()) == [100 - len(found.calls)]


def test_values_are_kept_only_if_they_are_few_or_asked_for():
    secret = image(1, 1, 5, 5)
    assert cases_of(nn.MaxPool2d(2), secret)[0].input.values is None
    for x, options in ((secret[..., :4, :4], {}), (secret, {"keeps_values": True})):
        np.testing.assert_array_equal(cases_of(nn.MaxPool2d(2), x, **options)[0].input.array(), x)


def test_what_torch_does_for_its_own_ends_is_not_the_programs():
    def train(x):
        model = nn.Sequential(nn.Conv2d(3, 2, 1), nn.BatchNorm2d(2), nn.Flatten())
        model(x).sum().backward()
        torch.optim.SGD(model.parameters(), 0.1, momentum=0.9).step()

    found = imported(record_call(train, [image()]))
    assert [call.op for call in found.calls] == ["flatten", "sum"]
    assert found.others == ["add_", "batch_norm", "conv2d"]


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda x: x[x > 0], "only integers, slices"),
        (lambda x: (x > 0).view(-1), "a tensor of bool"),
        (lambda x: x.view(7), "breaks a rule of PyTorch's: element count differs"),
        (lambda x: x.narrow(0, torch.tensor(0), 1), "a tensor stands for a number"),
        (lambda x: torch.cat([x, x, x]), "only on 2 tensors"),
    ],
)
def test_a_call_without_a_case_is_listed_with_the_reason(call, reason):
    def model(x):
        with suppress(RuntimeError):
            call(x)

    found = imported(record_call(model, [image()]))
    (untested,) = found.untested
    assert not found.pieces
    assert reason in found.gaps[untested]


def test_a_call_past_the_limits_gets_a_smaller_batch_and_says_so():
    x = torch.empty(256, 64, 112, 112, device="meta")
    (piece,) = imported(record_call(nn.MaxPool2d(3, 2, 1), [x])).pieces
    assert piece.case.input.shape == (64, 64, 112, 112)
    assert "past a case's limits" in piece.caveat


def test_a_pack_has_the_results_of_every_case_in_it():
    def model(x):
        a, b = x.exp().permute(1, 0, 2, 3).split(2)
        return a[0], b, x.cos().flatten(1), F.pad(x.sin(), (1, 0))[..., ::2], F.max_pool2d(x, 2)

    *movers, pool = cases = cases_of(model, image())
    ((pack, inside),) = packs(cases)
    assert (inside, pool.steps[0].op) == (movers, "max_pool2d")
    apart = [each.tolist() for case in movers for each in reference(case)]
    together = [each.tolist() for each in reference(parse(pack.to_json()))]
    assert sorted(map(repr, together)) == sorted(map(repr, apart))
