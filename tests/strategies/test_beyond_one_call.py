"""The strategies reach each kind of case that is more than one plain call, and torch agrees."""

from random import Random

import numpy as np
import pytest

from poolfuzz.backends.registry import BUILT_IN
from poolfuzz.cases.features.extract import program_features
from poolfuzz.cases.files import loads
from poolfuzz.cases.model.case import Tensor
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.writes import overlap
from poolfuzz.fuzz.search.search import space_for
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.graphs import Graph
from poolfuzz.strategies.space import Space
from poolfuzz.strategies.stream import stream
from poolfuzz.strategies.values import values


def plans_for(backend, count):
    space = space_for(BUILT_IN[backend], Space())
    return [Plan(made) for made in map(stream(space, seed=0), range(count))]


@pytest.fixture(scope="module")
def plans():
    return plans_for("torch", 2500)


def roles(plan):
    return {operator.role for operator in plan.operators}


def moves_a_copy_of_itself(plan):
    copied = {stage.result.home: stage.source for stage in plan.stages if stage.step.op == "clone"}
    return any(
        overlap(copied[flow.home], stage.destination)
        for stage in plan.stages
        for flow in stage.operands.values()
        if stage.destination and flow.home in copied
    )


def reads_after_a_write(plan):
    return any(plan.trace.named[name].home in plan.trace.written for name in plan.case.results)


KINDS = {
    "a write to a further input": lambda plan: set(plan.compared_inputs) - {"x", "out"},
    "a write to inputs that alias": lambda plan: plan.shared and "x" in plan.compared_inputs,
    "a write of a copy of the destination": moves_a_copy_of_itself,
    "a result that is read after a write": reads_after_a_write,
    "eight steps": lambda plan: len(plan.stages) >= 8,
    "pads, pools, views and writes": lambda plan: (
        roles(plan) >= {"rearrangement", "pool", "view", "write"}
    ),
    "a long program's gradient": lambda plan: len(plan.stages) > 4 and plan.derivative_order,
    "three calls": lambda plan: len(plan.earlier) > 1,
    "a second call's gradient": lambda plan: plan.earlier and plan.derivative_order,
    "threads on a large tensor": lambda plan: "threads" in plan.case.modes and plan.work > 2**16,
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_is_reached(plans, kind):
    assert any(map(KINDS[kind], plans))


def test_no_operand_is_cut_from_an_empty_input():
    wanted = Tensor((2,), "float32")
    for seed in range(30):
        growing = Graph(Dice(Random(seed).randrange), Space(), Tensor((3, 2), "float32"))
        empty = growing.add_input((0, 2))
        growing._operand(wanted, growing.flows["x"], None)
        assert all(step.on != empty for step in growing.case.steps)


def test_each_is_written_and_read_again(plans):
    for plan in plans[:600]:
        assert loads(plan.case.dumps()) == plan.case


@pytest.mark.parametrize("backend", ["jax", "xla", "onnxruntime"])
def test_a_backend_is_given_only_what_it_is_able_to_do(backend):
    drawn = set().union(*(plan.abilities for plan in plans_for(backend, 200)))
    assert drawn <= BUILT_IN[backend].abilities


def test_torch_agrees_with_the_reference_on_programs_of_views_and_writes(plans, runner):
    rng, statuses = np.random.default_rng(0), []
    for plan in plans:
        is_plain = roles(plan) <= {"view", "write", "consumer"} and not plan.case.transforms
        if is_plain and "several steps" in program_features(plan) and not plan.trace.invalid:
            with np.errstate(all="ignore"):
                inputs = [values(plan, pattern, rng) for pattern in ("distinct", "random")]
            verdicts = runner("torch").run(plan, inputs, searching=True)
            statuses += [(verdict.status, verdict.case) for verdict in verdicts]
    assert len(statuses) > 400
    assert [made for status, made in statuses if status != "pass"] == []
