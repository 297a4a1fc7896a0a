"""The verdict on a whole model, and its lines at fault, with faults planted in real torch."""

import inspect
import os
import subprocess
import sys
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from poolfuzz.fuzz.check.capture.in_process import record_call
from poolfuzz.fuzz.check.models.bench import Bench, Reference
from poolfuzz.fuzz.check.models.comparing import Comparison, Result
from poolfuzz.fuzz.check.models.judging import ModelJudge
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.target import Target

PLANTS = Path(__file__).with_name("model_plants.py")


@pytest.fixture(scope="module")
def reference():
    with closing(Reference(sys.executable)) as made:
        yield made


@pytest.fixture(scope="module")
def planted():
    with Runner(Target(preload=str(PLANTS))) as made:
        yield made


@pytest.fixture
def judged(reference, planted):
    torch.manual_seed(0)

    def judge(model, *inputs, trains=False, runner=planted, values=False, shapes=None, **kwargs):
        recording = record_call(model, inputs, kwargs, shapes)
        recording.derivative_order = int(trains)
        (captured,) = recording.models
        judge = ModelJudge(Bench(runner, reference), recording, lambda doing: None)
        outcome = judge.outcome(captured)
        judge.explain(outcome, {}, 600, shares_values=values)
        return outcome

    return judge


def operators(outcome):
    return [[node.op for node in blame.nodes] for blame in outcome.faults]


def fails(script, folder):
    (folder / "script.py").write_text(script)
    environment = {**os.environ, "POOLFUZZ_PRELOAD": str(PLANTS)}
    command = [sys.executable, "script.py"]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    return done.stderr


def convolutions(*channels):
    layers = (nn.Conv2d(a, b, 3, padding=1) for a, b in pairwise(channels))
    return nn.Sequential(*(each for conv in layers for each in (conv, nn.ReLU(inplace=True))))


def test_every_faulty_line_is_named_and_the_rest_is_shown_to_be_right(judged, tmp_path):
    first, second = convolutions(3, 4, 4), convolutions(4, 5, 4)

    def model(x):
        x = F.gelu(first(x))
        x = second(x)
        x = torch.flip(torch.tanh(x), [2])
        return x.sum(1)

    outcome = judged(model, torch.randn(2, 3, 6, 6))
    assert operators(outcome) == [["gelu"], ["conv2d"], ["tanh", "flip"]]
    start = inspect.getsourcelines(model)[1]
    assert [int(line.rpartition(":")[2]) - start for line in outcome.lines] == [1, 2, 3]
    assert (outcome.word, outcome.is_rest_right) == ("wrong", True)
    assert "Tensor-likes are not close" in fails(outcome.faults[1].script, tmp_path)


def test_other_rounding_ties_kinks_randomness_and_an_argmax_raise_no_alarm(judged):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(convolutions(3, 8, 8), nn.BatchNorm2d(8), nn.Dropout())
            self.twin = nn.Conv2d(3, 8, 3)

        def forward(self, image, *, noise):
            tied = F.max_pool2d(image, 2)
            y = self.body(image) + noise * torch.randn(8, 1, 1)
            # These are equal but for rounding, so each of their comparisons can go either way.
            a, b = self.twin(image * 3), self.twin(image) * 3 - 2 * self.twin.bias[:, None, None]
            return {
                "y": y,
                "tied": tied,
                "kink": (a - b).relu() + a,
                "max": torch.stack([a, b]).argmax(0),
            }

    image = torch.randint(3, (2, 3, 8, 8)).float().requires_grad_()
    outcome = judged(Net(), image, noise=0.1, trains=True)
    assert (outcome.status, outcome.failure, outcome.gap) == ("pass", None, None)


def test_a_parameters_gradient_is_compared_only_if_the_script_trains(judged):
    model = nn.Sequential(nn.Linear(4, 4), nn.Softplus(), nn.Linear(4, 2))
    assert judged(model, torch.randn(3, 4)).status == "pass"
    outcome = judged(model, torch.randn(3, 4), trains=True)
    assert outcome.failure.words.startswith("the gradient of w0_weight is off")
    assert operators(outcome) == [["softplus"]]


def test_an_input_that_is_written_to_is_compared(judged):
    outcome = judged(lambda state: state.mul_(7).sum(), torch.randn(5))
    assert outcome.failure.words.startswith("x after the call")


def test_a_second_input_shows_what_a_placeholder_hides(judged):
    assert judged(nn.SiLU(), torch.ones(2, 8)).failure.difference.call == 1


def test_a_reproducer_has_none_of_the_users_weights(judged):
    model = nn.Conv2d(1, 5, 1)
    nn.init.constant_(model.weight, 987654.0)
    (blame,) = judged(model, torch.full((1, 1, 2, 2), 876543.0)).faults
    assert "RandomState" in blame.script
    assert not any(text in blame.script for text in ("98765", "87654", "b64decode"))


class Halved(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x + 1

    @staticmethod
    def backward(ctx, grad):
        return grad / 2


class Reversed(Halved):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)


SCRIPTED = torch.jit.CompilationUnit("def f(x):\n    return x.sin()\n")


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (lambda x: SCRIPTED.f(x) + 1, "uses the result of TorchScript"),
        (lambda x: torch.vmap(torch.sin)(x), "transform of torch.func"),
        (lambda x: x.to_sparse().sum(), "sparse"),
        (lambda x: torch.autograd.grad(x.sin().sum(), x), "takes gradients inside"),
        (lambda x: Halved.apply(x).cos(), "custom autograd.Function"),
        (lambda x: Reversed.apply(x * 2).cos(), "custom autograd.Function"),
    ],
)
def test_what_cannot_be_captured_says_why_and_is_no_pass(judged, model, reason):
    outcome = judged(model, torch.randn(3, requires_grad=True), trains=True)
    assert outcome.status in ("unsupported", "incomplete")
    assert reason in outcome.gap.reason


def test_a_write_that_the_trace_has_missed_is_noticed(judged):
    def model(x):
        y = x + 1
        with torch._C.DisableTorchFunction():
            y.neg_()
        return y

    assert "a replay of its calls gives other results" in judged(model, torch.rand(3)).gap.reason


def test_a_branch_on_values_is_incomplete_only_where_the_model_is_compiled(judged, runner):
    def model(x):
        return x.sin() if x.sum() > 0 else x.cos()

    assert judged(model, torch.rand(3)).status == "pass"
    compiled = judged(model, torch.rand(3), runner=runner("torch-aot"))
    assert (compiled.status, "reads a tensor's values" in compiled.gap.reason) == (
        "incomplete",
        True,
    )


def test_sizes_that_the_model_computes_follow_its_input(judged):
    def model(x):
        small = F.avg_pool2d(x, 2)
        return F.interpolate(small, x.shape[2:]).view(-1, x.shape[2] * x.shape[3]) + x.shape[3] // 2

    even = 2 * torch.export.Dim("half", max=20)
    outcome = judged(
        model, torch.rand(1, 2, 8, 6), shapes={"x": {2: even, 3: torch.export.Dim.AUTO}}
    )
    sizes = {call["x"].layout.shape[2:] for call in outcome.graph.calls}
    assert (outcome.status, sizes) == ("pass", {(8, 6), (16, 10), (6, 5), (10, 7)})
    fixed = judged(
        lambda x: x.view(len(x), -1), torch.rand(2, 3), shapes=({0: torch.export.Dim.AUTO},)
    )
    assert (fixed.status, "fixes the size of dimension 0" in fixed.gap.reason) == (
        "incomplete",
        True,
    )


@pytest.mark.parametrize("backend", ["torch-aot", "torchax", "mlir-linalg", "executorch"])
def test_a_model_in_training_is_right_on_each_route(judged, runner, backend):
    layers = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.Dropout()
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 3))
    outcome = judged(model, torch.randn(3, 2, 4, 4), trains=True, runner=runner(backend))
    assert (outcome.failure, outcome.gap, outcome.status) == (None, None, "pass")
    assert outcome.graph.has_gradients == bool(runner(backend).backend.transforms)


def test_buffers_are_compared_after_the_call(judged, runner):
    """torch_xla updates the running variance with the biased estimate."""
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.ReLU())
    outcome = judged(model, torch.randn(2, 3), trains=True, runner=runner("xla"))
    assert outcome.failure.words.startswith("w1_running_var after the call is off")
    assert (operators(outcome), outcome.is_rest_right) == ([["batch_norm"]], True)


def test_a_mask_excuses_no_error_beside_it(judged):
    conv, mask = nn.Conv2d(1, 5, 1), torch.eye(4, dtype=torch.bool)
    for masked in (lambda y: y.masked_fill(mask, -1e4), lambda y: y + mask * -1e9):
        outcome = judged(lambda x, masked=masked: masked(conv(x)), torch.randn(1, 1, 4, 4))
        assert operators(outcome) == [["conv2d"]]


def test_an_operator_with_dropout_stays_in_the_model(judged):
    lstm = nn.LSTM(4, 4, 2, dropout=0.2)

    def model(x):
        y, _ = lstm(x)
        return F.scaled_dot_product_attention(y, y, y, None, 0.1)

    outcome = judged(model, torch.randn(3, 2, 4), trains=True)
    assert outcome.status == "pass"
    assert {"lstm", "scaled_dot_product_attention"} <= {node.op for node in outcome.graph.nodes}


@pytest.mark.parametrize("handed_over", [lambda y: y.detach().numpy(), lambda y: None])
def test_a_result_that_is_not_returned_as_a_tensor_is_compared(judged, handed_over):
    conv = nn.Conv2d(1, 5, 1)
    assert judged(lambda x: handed_over(conv(x)), torch.randn(1, 1, 2, 2)).status == "fail"


def test_an_empty_batch_and_listed_data_are_captured(judged):
    outcome = judged(lambda x: x.type(torch.FloatTensor) + x.new_tensor([987.25]), torch.rand(0, 4))
    assert outcome.status == "pass"
    assert not any("987" in node.text for node in outcome.graph.nodes)


def test_no_result_is_vouched_for_where_eager_has_overflowed():
    def run(dtype, *values):
        return [[Result(dtype, np.array(values))]]

    comparison = Comparison(run("float16", np.nan, np.nan), run("float64", 1.0, 2.0), 0)
    assert comparison.is_blind(run("float16", 7.0, 7.0))
