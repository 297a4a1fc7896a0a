"""A check passes only what it has compared, and a wrong model is never a small matter."""

import sys
from contextlib import closing
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from poolfuzz.fuzz.check.capture.in_process import record_call
from poolfuzz.fuzz.check.checking import check_program
from poolfuzz.fuzz.check.models.bench import Reference
from poolfuzz.fuzz.check.models.fixing import make_fix
from poolfuzz.fuzz.check.models.judging import Blame, ModelOutcome
from poolfuzz.fuzz.check.pieces import cut_into_pieces
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.search.options import Options

WRONG_ON_A_NEGATIVE_DIVISOR = """
import torch.nn.functional as F
real = F.avg_pool2d
F.avg_pool2d = lambda *a, **k: real(*a, **k) * (2 if (k.get("divisor_override") or 0) < 0 else 1)
"""


def vouched_for(model, *inputs):
    """For each call of a model that has passed, whether that says that the call is right."""
    recording = record_call(model, inputs)
    (captured,) = recording.models
    passed = ModelOutcome("pass", graph=captured.graph, is_rest_right=True)
    return [passed.vouches_for(call, captured) for call in recording.calls]


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (lambda x, mask: (mask.unsqueeze(0), mask[1:])[0], [True, False]),
        (lambda x, mask: (mask.unsqueeze(0), mask[:1].unsqueeze(0))[0], [True, False, False]),
        (lambda x, mask: [each.unsqueeze(0) for each in (mask, ~mask)][-1], [False]),
        (lambda x, mask: F.local_response_norm(x, 2), [True]),
        (lambda x, mask: (F.local_response_norm(x, 2), x + 1)[1], [False]),
    ],
    ids=["another call", "other sizes", "a repeat", "an inner kernel", "an unused inner kernel"],
)
def test_a_model_vouches_for_no_call_whose_result_it_drops(model, expected):
    assert vouched_for(model, torch.rand(1, 2, 3), torch.eye(3, dtype=torch.bool)) == expected


def test_a_fault_of_a_model_is_not_laid_on_another_call_of_its_line():
    recording = record_call(lambda x: x.flip(0).unsqueeze(0), [torch.rand(2)])
    (model,) = recording.models
    blame = Blame(model.graph.nodes[1:], fault=object())
    failed = ModelOutcome("fail", graph=model.graph, blames=[blame], is_rest_right=True)
    assert [failed.faults_call(call) for call in recording.calls] == [False, True]
    assert [failed.vouches_for(call, model) for call in recording.calls] == [True, False]


def test_a_silently_wrong_model_counts_though_the_call_at_fault_is_unusual(tmp_path):
    (plant := tmp_path / "plant.py").write_text(WRONG_ON_A_NEGATIVE_DIVISOR)
    recording = record_call(
        lambda x: F.avg_pool2d(x, 2, divisor_override=-1), [torch.rand(1, 1, 2, 2)]
    )
    options = Options(targets=(Target(preload=str(plant)),), store=tmp_path, fail_on="high", seed=0)
    checked = check_program(cut_into_pieces(recording), options)
    assert [each.finding.priority for each in checked.failures] == ["medium"]
    assert checked.status == 1


def test_a_fix_without_repairs_is_not_said_to_work():
    recording = record_call(torch.sin, [torch.rand(2)])
    (model,) = recording.models
    outcomes = {Target(): {model: ModelOutcome("pass", graph=model.graph, is_rest_right=True)}}
    assert make_fix(recording, outcomes, print).to_json()["works"] is False


def test_the_reference_is_computed_again_only_for_other_values():
    first, second = (record_call(torch.sin, [torch.rand(2)]).models[0].graph for _ in range(2))
    with closing(Reference(sys.executable)) as reference:
        one, again, other = (
            reference.comparison(graph).exact[0][0].array
            for graph in (first, replace(first), second)
        )
    assert one is again
    assert (one != other).all()
