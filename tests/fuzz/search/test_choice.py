"""What a search of a compiling backend chooses to run. No framework is needed to count that."""

import runpy
from collections import Counter
from dataclasses import replace

import pytest
from support import FAULTS, ROOT

from poolfuzz.cases import load
from poolfuzz.cases.features.extract import program_features
from poolfuzz.cases.model.case import Change
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.fuzz.search import choice
from poolfuzz.fuzz.search.batching import Batcher
from poolfuzz.fuzz.search.coverage import coverage, kind_of, novelty, resizes_windows
from poolfuzz.strategies.space import is_pooling

INGREDIENTS = runpy.run_path(str(ROOT / "benchmarks" / "ingredients.py"))
SAMPLES = {
    "shift-rows": "shift-rows",
    "snapshot-then-write": "snapshot-then-write",
    "pool-slice-restride": "pool-slice-restride",
    "dynamic-width": "adaptive-at-any-size",
    "earlier-divisor": "divisor-of-an-earlier-call",
}


def planned(name):
    return Plan(load(FAULTS / f"{name}.json"))


@pytest.fixture
def searched(monkeypatch):
    monkeypatch.setattr(choice, "MOST_CANDIDATES", 3)  # the shares do not depend on it
    return lambda backend, seconds: list(INGREDIENTS["searched"](backend, seconds, 0))


@pytest.mark.parametrize("name", SAMPLES)
def test_the_count_knows_each_fault_from_the_others(name):
    is_whole = INGREDIENTS["FAULTS"][name].whole
    assert [other for other in SAMPLES if is_whole(planned(SAMPLES[other]))] == [name]


def test_a_long_program_is_less_new_once_it_has_run_and_another_is_not():
    shift, snapshot = planned("shift-rows"), planned("snapshot-then-write")
    keys, other_keys = (coverage(plan, program_features(plan)) for plan in (shift, snapshot))
    covered = Counter(keys)
    assert novelty(shift, keys, covered) == novelty(shift, keys, Counter()) / 2
    assert novelty(snapshot, other_keys, covered) > 0.8 * novelty(snapshot, other_keys, Counter())


def test_a_second_size_tells_more_along_the_windows_than_along_the_batch():
    along_width = planned("adaptive-at-any-size")
    along_batch = Plan(replace(along_width.case, earlier=(Change("size", 2, 0),)))
    assert resizes_windows(along_width)
    assert not resizes_windows(along_batch)


def test_a_failure_with_dynamic_sizes_keeps_no_static_program_out_of_batches():
    batcher, static = Batcher(16), planned("divisor-under-ceil-mode")
    dynamic, features = planned("adaptive-at-any-size"), program_features(static)
    for _ in range(3):
        batcher.learn(static, features, has_failed=False)
    before = batcher._risk((dynamic.operators[0].name, None))
    batcher.learn(dynamic, program_features(dynamic), has_failed=True)
    assert batcher._risk((dynamic.operators[0].name, None)) == before


def test_inductor_gets_half_pools_and_many_programs_of_writes_and_of_layers(searched):
    plans = searched("torch-inductor", 600)
    kinds = Counter(map(kind_of, plans))
    assert sum(any(map(is_pooling, plan.operators)) for plan in plans) >= len(plans) / 2
    assert min(kinds["only writes"], kinds["with layers"]) > len(plans) / 20


def test_every_large_family_is_exported_with_dynamic_sizes_beside_batches(searched):
    plans = searched("iree", 300)
    dynamic = {kind_of(plan) for plan in plans if plan.case.dynamic and plan.earlier}
    large = {
        "max_pool",
        "avg_pool",
        "adaptive_avg_pool",
        "adaptive_max_pool",
        "conv",
        "interpolate",
    }
    assert large <= dynamic
