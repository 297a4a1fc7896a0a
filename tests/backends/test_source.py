"""The source of programs whose variables and modules are easy to get wrong."""

import pytest
from hypothesis import given, settings
from support import poolfuzz, run_script

from poolfuzz.backends.registry import BUILT_IN
from poolfuzz.backends.source.program import program
from poolfuzz.cases import parse
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.strategies import cases

ROW = {"shape": [2]}
CAT = {"op": "cat", "args": {"other": ROW, "other2": ROW}}


@pytest.mark.parametrize(
    "steps", [[CAT, {"op": "add", "args": {"other": {"shape": [1]}}}], [{"op": "relu"}, CAT]]
)
def test_no_two_tensors_share_a_variable(steps):
    made = parse({"input": ROW, "steps": steps, "earlier": [{"change": "values"}] * 2})
    names = [parameter.name for parameter in program(BUILT_IN["torch"], Plan(made)).parameters]
    assert len(set(names)) == len(names)


def test_the_script_of_an_invalid_module_passes_if_its_constructor_refuses(tmp_path):
    sizes = {"in_channels": 1, "out_channels": 1, "kernel_size": 1, "weight": {"shape": [1, 1, 1]}}
    step = {"op": "Conv1d", "args": {**sizes, "stride": 2, "padding": "same"}}
    file = tmp_path / "case.json"
    file.write_text(parse({"input": {"shape": [1, 1, 4]}, "steps": [step]}).dumps())
    source = poolfuzz("repro", file, "--backend", "torch", "--store", tmp_path).stdout
    assert "expected an error" in source
    assert run_script(source, tmp_path).returncode == 0


@settings(max_examples=25, derandomize=True, deadline=None)
@given(cases(ops="cat"))
def test_the_public_strategy_joins_just_the_input_and_other(made):
    assert set(made.steps[0].args) == {"other", "dim"}
