"""How convolutions, interpolation and their neighbours are recorded, and which are tested alone."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import poolfuzz as package
from poolfuzz.fuzz.check.capture.in_process import record_call
from poolfuzz.fuzz.check.left_to_models import MOST_ALONE, left_to_models
from poolfuzz.fuzz.check.models.judging import ModelOutcome
from poolfuzz.fuzz.check.models.patches import fix_source, patches_for
from poolfuzz.fuzz.check.pieces import cut_into_pieces
from poolfuzz.oracles import reference

ROWS = torch.tensor([1, 0, 1])


def imported(model, *inputs, **options):
    return cut_into_pieces(record_call(model, inputs), **options)


def assigned(x):
    x[:, ROWS[:2]] = 3
    return x


@pytest.mark.parametrize(
    ("call", "ops"),
    [
        (lambda x: torch.conv2d(x, x[:, :2, :2, :3].exp(), None, 2, (1,), 1, 2), ["conv2d"]),
        (nn.Conv2d(4, 2, 2, padding="same", dilation=2), ["conv2d"]),
        (nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect", groups=4), ["conv2d"]),
        (nn.ConvTranspose2d(4, 2, 3, 2, 1, 1, groups=2, dilation=2), ["conv_transpose2d"]),
        (nn.Upsample(scale_factor=(1.3, 2)), ["interpolate"]),
        (nn.UpsamplingBilinear2d(7), ["interpolate"]),
        (lambda x: F.interpolate(x, x.shape[:2], mode="area"), ["interpolate"]),
        (lambda x: F.interpolate(x, 3, mode="bicubic", antialias=True), ["interpolate"]),
        (lambda x: torch.cat((x, x.exp(), x), dim=1), ["cat"]),
        (lambda x: torch.flip(x, [1, -1]), ["flip"]),
        (lambda x: x[ROWS, 1:, -ROWS], ["advanced_index"]),
        (lambda x: torch.index_select(x, 1, ROWS), ["index_select"]),
        (lambda x: x.index_put((ROWS,), x.amax(0), accumulate=True), ["index_put"]),
        (assigned, ["advanced_assign"]),
    ],
)
def test_the_last_case_computes_what_the_script_got(call, ops):
    x = torch.randn(2, 4, 5, 5)
    found = imported(call, x.clone(), shares_values=True)
    case = found.shown(found.pieces[-1])
    assert ([step.op for step in case.steps], found.gaps) == (ops, {})
    np.testing.assert_allclose(reference(case)[0], call(x).detach(), atol=1e-4)


def test_weights_are_private():
    found = imported(nn.Conv1d(1, 1, 2), torch.rand(1, 3))
    (piece,) = found.pieces
    assert [tensor.values for tensor in found.shown(piece).tensors()] == [None] * 3
    assert [values.size for values in piece.samples[0]] == [3, 2, 1]


@pytest.mark.parametrize(
    ("model", "shapes"),
    [
        (lambda x: nn.Conv1d(2, 4, 2)(x.detach()), [(4, 2, 2), (4,)]),
        (lambda x: nn.Conv1d(2, 4, 2).requires_grad_(False)(x), [(2, 3)]),
        (lambda x: torch.cat([x.exp(), torch.ones(5, 3), x.amax(0, True)]), [(2, 3), (1, 3)]),
    ],
)
def test_the_gradient_is_taken_by_the_tensors_that_the_script_trains(model, shapes):
    found = imported(lambda x: model(x).mean().backward(), torch.rand(2, 3, requires_grad=True))
    (case,) = (piece.case for piece in found.pieces if piece.case.transforms)
    assert [case.named_inputs[name].shape for name in case.transforms[0].wrt] == shapes
    assert found.gaps == {}


def test_a_weights_gradient_under_torch_func_is_a_gap():
    def model(weight):
        return torch.func.grad(lambda w: F.conv1d(torch.ones(1, 3), w).mean())(weight)

    (gap,) = imported(model, torch.rand(1, 1, 2)).gaps.values()
    assert "only the gradient of its first tensor" in gap.reason


def test_only_what_a_model_has_run_and_needs_is_left_to_it():
    small = [nn.Conv2d(2, 2, 1, padding=padding) for padding in range(MOST_ALONE + 1)]
    large, dropped = nn.Conv2d(2, 256, 9), nn.Conv2d(2, 256, 10)

    def model(x):
        for layer in small:
            x = layer(x)
        dropped(x)
        return F.interpolate(large(x)[:, :1], 3)

    found = imported(model, torch.rand(1, 2, 16, 16))
    (captured,) = found.recording.models
    left = left_to_models(found, {captured: ModelOutcome("pass", graph=captured.graph)})
    assert left == set(found.calls[MOST_ALONE - 1 : MOST_ALONE + 1]) | {found.calls[-3]}
    assert left_to_models(found, {captured: ModelOutcome("unsupported")}) == set()


def test_a_network_is_right_though_its_large_layer_is_not_run_alone():
    net = nn.Sequential(nn.Conv2d(1, 64, 1), nn.Upsample(scale_factor=2), nn.Conv2d(64, 96, 5))
    result = package.check(net, torch.rand(1, 1, 8, 8), backends="torch")
    assert (bool(result), result.incomplete) == (True, [])
    assert list(result.frame.verdict) == ["pass"] * 3
    assert list(result.frame.reason == "as part of its model") == [False, False, True]


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (nn.Conv2d(2, 4, 3, padding=1, dilation=2, groups=2), "groups split"),
        (nn.ConvTranspose2d(2, 1, 2, 2, 1, 1, bias=False), "output_padding as padding"),
        (nn.Upsample(scale_factor=(1.1, 1.5)), "sizes given"),
    ],
)
def test_each_fix_of_a_layer_replaces_only_that_call_and_computes_the_same(layer, expected):
    x, other = torch.rand(1, 2, 4, 4), nn.Conv2d(2, 4, 2, padding=1, dilation=2, groups=2)
    patches = list(patches_for(record_call(layer, [x]).models[0].graph))
    assert expected in [patch.repair.name for patch in patches]
    for patch in patches:
        exec(fix_source([patch]), fix := {})
        results = []

        def noting(*args, repair=fix["repair_1"], results=results, **options):
            results.append(repair(*args, **options))
            return results[-1]

        fix["REPAIRS"][0] = fix["REPAIRS"][0][0], noting
        for each in (layer, other):
            torch.testing.assert_close(fix["apply"](each)(x), each(x))
        assert [each is not None for each in results] in ([True], [True, False])
