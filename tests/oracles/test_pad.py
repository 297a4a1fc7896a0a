"""`pad` against PyTorch and JAX, alone and before a pool."""

from itertools import product

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import case

from poolfuzz.cases import Undefined
from poolfuzz.cases.families.pad import MODES
from poolfuzz.cases.features.extract import features
from poolfuzz.cases.features.signature import is_ordinary
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.transforms import variants
from poolfuzz.oracles import compare, reference


@pytest.mark.parametrize("mode", MODES)
def test_every_pair_of_amounts_gives_what_torch_gives_or_is_refused_by_both(mode):
    outcomes = []
    for size, before, after in product((1, 3), range(-4, 5), range(-4, 5)):
        args = {"pad": [before, after, 1, 0], "mode": mode}
        example = case([1, 2, size], ("pad", args), dtype="float64")
        x = torch.tensor(example.input.array())
        try:
            outcomes.append(Plan(example).trace.invalid)
        except Undefined:
            assert min(before, after) < 0
            continue
        if outcomes[-1]:
            with pytest.raises(RuntimeError):
                F.pad(x, **args)
        elif not Plan(example).trace.may_raise:
            assert compare(example, F.pad(x, **args)) is None, args
    assert outcomes.count(None) > 15
    assert "negative size" in outcomes


def test_a_circular_pad_wraps_what_the_crop_has_left():
    example = case([1, 4], ("pad", {"pad": [-1, 2], "mode": "circular"}), values=[1, 2, 3, 4])
    assert reference(example)[0].tolist() == [[2, 3, 4, 2, 3]]


def test_the_value_is_rounded_to_the_dtype():
    example = case([1], ("pad", {"pad": [1, 0], "value": 0.1}), dtype="bfloat16")
    assert reference(example)[0][0] == torch.tensor(0.1).bfloat16().item()


def test_the_value_counts_in_the_gradient_of_a_norm():
    steps = ("pad", {"pad": [1, 0], "value": 4}), ("lp_pool1d", {"norm_type": 2, "kernel_size": 2})
    example = case([1, 1], *steps, values=[3], transforms=["grad"])
    assert reference(example)[0].item() == pytest.approx(3 / 5)


@pytest.mark.parametrize(
    ("args", "ordinary"),
    [
        ({"pad": [0, 1], "value": "-inf"}, True),
        ({"pad": [2, 2], "mode": "reflect"}, True),
        ({"pad": [-1, 0]}, False),
        ({"pad": [4, 0]}, False),
        ({"pad": [1, 1], "value": "nan"}, False),
    ],
    ids=str,
)
def test_which_paddings_a_model_could_have(args, ordinary):
    assert is_ordinary(features(Plan(case([1, 3], ("pad", args))))) == ordinary


@pytest.mark.parametrize("backend", ["torch", "jax"])
@pytest.mark.parametrize("mode", MODES)
def test_a_pad_before_a_pool_passes_with_its_gradient(runner, backend, mode):
    value = {"value": 2} if mode == "constant" else {}
    steps = (
        ("pad", {"pad": [2, -1, 0, 1], "mode": mode, **value}),
        ("max_pool2d", {"kernel_size": 2}),
    )
    for transforms in ([], ["vjp"]):
        example = variants(case([1, 2, 3, 5], *steps, transforms=transforms))[-1]
        plan = Plan(runner(backend).backend.adapt(example))
        ties = [np.resize([2.0, 1, 2], 30), *[None] * len(transforms)]
        verdicts = runner(backend).run(plan, [[None] * len(ties), ties])
        assert [verdict.status for verdict in verdicts] == ["pass", "pass"]
