"""Several programs in one compilation, on the real backends."""

import numpy as np
import pytest
from support import PLANTS, case, graph, step

from poolfuzz.backends import registry
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.fuzz.runtime.batch import run_batch
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.search.execution import varied
from poolfuzz.fuzz.search.search import Search, space_for
from poolfuzz.fuzz.triage.triage import Triage
from poolfuzz.oracles.expectation import Oracle
from poolfuzz.oracles.inputs import Expectations
from poolfuzz.strategies.space import Space

SPECIAL = ("NaN", "infinity", "extreme values", "negative zero")
AVERAGE = case([1, 2, 4, 6], ("avg_pool2d", {"kernel_size": 2}))
INDICES = case([1, 1, 4, 4], ("max_pool2d", {"kernel_size": 2, "return_indices": True}))
PADDED = case([2, 3], ("pad", {"pad": [1, 0]}), strides=[6, 2])
BATCHING = [name for name, backend in registry.BUILT_IN.items() if backend.tuning.batch_size > 1]


def statuses(runner, *cases):
    rng, members = np.random.default_rng(0), []
    for count, each in enumerate(cases, 2):
        plan = Plan(runner.backend.adapt(each))
        inputs = varied(plan, count, 10**6, rng, SPECIAL).inputs
        members.append(Expectations(Oracle(plan), inputs, searching=True))
    found = run_batch(runner, members)
    return found and [[verdict.status for verdict in verdicts] for verdicts in found]


@pytest.mark.parametrize("name", [name for name in BATCHING if "xnnpack" not in name])
def test_each_program_gets_a_verdict_on_each_of_its_inputs(name):
    with Runner(Target(name)) as runner:
        assert statuses(runner, AVERAGE, INDICES, PADDED) == [["pass"] * n for n in (2, 3, 4)]


def test_writes_go_to_their_own_programs(runner):
    write = graph(step("narrow", dim=2, start=1, length=2), step("fill_", value=9))
    found = statuses(runner("torch-aot"), write, INDICES, write)
    assert found == [["pass"] * n for n in (2, 3, 4)]


def test_a_wrong_result_is_one_programs_and_an_error_is_nobodys(runner):
    divided = case([1, 1, 2, 2], ("avg_pool2d", {"kernel_size": 2, "divisor_override": 1}))
    assert statuses(runner("onnxruntime"), divided, AVERAGE) == [["fail"] * 2, ["pass"] * 3]
    one_tuple = case([1, 1, 2, 2], ("avg_pool2d", {"kernel_size": [2]}))
    assert statuses(runner("onnxruntime"), one_tuple, AVERAGE) is None


@pytest.mark.parametrize(("plant", "check"), [("ceil", "values"), ("hostile", "rejects-valid")])
def test_a_search_hands_on_only_what_has_failed_alone(monkeypatch, plant, check):
    monkeypatch.setenv("PLANT", plant)
    with Runner(Target("openvino", preload=str(PLANTS))) as runner:
        wanted = Space(ops=("avg_pool2d",), dtypes=("float32",), invalid=0, tails=0)
        triage, space = Triage(runner), space_for(runner.backend, wanted)
        search = Search(runner, triage, space, 1, (), adaptive=True)
        failures, alone, run = [], [], runner.run
        triage.add = lambda failure: failures.append(failure) or False
        runner.run = lambda plan, *a, **k: alone.append(plan.case.steps) or run(plan, *a, **k)
        search._batcher.is_due = lambda *_: True
        # OpenVINO raises on these without any plant, which would split every batch.
        search._batcher.admits = lambda plan, features: (
            not any(
                word in feature for feature in features for word in ("divisor_override", "1-tuple")
            )
        )
        search._batcher._risk = lambda trait: 0
        search.step(0)
        while search._batcher.waiting:
            search.step(0)
    assert search.executor.tally.programs == 12
    assert len(alone) < 12 or check == "rejects-valid"  # to find an error may take them all
    assert all(failure.case.steps in alone for failure in failures)
    assert any("ceil_mode" in f.seen.features and f.check == check for f in failures)
