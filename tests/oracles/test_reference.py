"""The reference against sources that share none of its code."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import ROOT, case

from poolfuzz.cases import BadInput, Invalid, Transform, Undefined, parse
from poolfuzz.cases.features.extract import features
from poolfuzz.cases.model.windows import output_size
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.transforms import variants
from poolfuzz.cases.table import OPERATORS
from poolfuzz.findings.review.known import load_known
from poolfuzz.oracles import compare, reference
from poolfuzz.strategies.space import Space
from poolfuzz.strategies.stream import stream
from poolfuzz.strategies.values import values

POOLS = tuple(name for name, op in OPERATORS.items() if op.role == "pool" and not op.is_module)


def test_ceil_mode_drops_a_window_that_would_start_in_the_padding():
    assert output_size(size=3, kernel=2, stride=2, padding=1, ceil_mode=True) == 2


def test_an_integer_average_rounds_towards_zero_and_is_exact_past_2_to_the_53():
    big = 2**60 + 1
    pooled = case(
        [2, 2], ("avg_pool1d", {"kernel_size": 2}), dtype="int64", values=[-3, -4, big, big]
    )
    assert reference(pooled)[0].ravel().tolist() == [-3, big]


def test_gaps_hold_a_value_that_shows_and_the_last_of_shared_values_stands():
    gaps = case([2], ("as_strided", {"size": [3], "stride": [1]}), strides=[2], values=[1, 2])
    assert reference(gaps)[0].tolist() == [1, 28672, 2]
    assert reference(case([2], ("square", {}), strides=[0], values=[1, 3]))[0].tolist() == [9, 9]


def test_it_agrees_with_eager_torch_apart_from_the_known_faults(runner):
    known = [
        f.finding
        for f in load_known(ROOT / "ci" / "known.toml").faults
        if f.finding.backend == "torch"
    ]
    eager, rng, passed = runner("torch"), np.random.default_rng(0), 0
    for drawn in map(stream(Space(dtypes=("float32", "float64")), seed=7), range(1200)):
        plan = Plan(drawn)
        with np.errstate(all="ignore"):
            inputs = [values(plan, name, rng) for name in ("random", "ties", "NaN")]
        for verdict in eager.run(plan, inputs, searching=True):
            passed += verdict.status == "pass"
            if verdict.case:
                present = features(Plan(verdict.case))
                assert any(f.fits(verdict.check, present) for f in known), (verdict, verdict.case)
    assert passed > 2800


@pytest.mark.parametrize("inner", [(), ("vjp",), ("vjp", "jvp")])
def test_each_order_of_derivative_agrees_with_finite_differences_of_the_one_below(inner):
    space = Space(POOLS, ("float64",), (), invalid=0, layouts=False, buffers=False)
    rng, nonzero = np.random.default_rng(1), 0
    for drawn in map(stream(space, seed=len(inner)), range(100)):
        if not drawn.is_chain or drawn.results:
            continue
        squared = replace(drawn, steps=(*drawn.steps, *case([1], ("square", {})).steps * 2))
        if Plan(drawn).work > 5000 or Plan(drawn).trace.may_raise or not drawn.input.layout.size:
            continue
        below = variants(replace(squared, transforms=tuple(map(Transform, inner))))[-1]
        x = (
            rng.permutation(size := drawn.input.layout.size) / size
            + 0.5
            + rng.random(size) / size / 4
        )
        direction = rng.standard_normal(size)

        def at(point, below=below):
            return reference(replace(below, input=replace(below.input, values=point)))[0]

        step = 1e-7
        slope = (at(x + step * direction) - at(x - step * direction)) / (2 * step)
        weights = rng.standard_normal(slope.shape)
        cotangent = replace(below.input, shape=slope.shape, values=weights.ravel())
        above = replace(below, transforms=(Transform("vjp", (cotangent,)), *below.transforms))
        gradient = at(x, above).ravel()
        scale = np.abs(slope * weights).sum() + np.abs(at(x)).sum()
        assert gradient @ direction == pytest.approx((slope * weights).sum(), abs=1e-5 * scale), (
            above
        )
        nonzero += bool(gradient.any())
    assert nonzero > 40


def _tensor(x):
    return {"shape": list(x.shape), "dtype": str(x.dtype), "values": x.detach().flatten().tolist()}


def _case_of(name, sample):
    given = dict(zip(_parameters(name), sample.args)) | sample.kwargs
    args = {k: _tensor(v) if isinstance(v, torch.Tensor) else v for k, v in given.items()}
    return parse({"input": _tensor(sample.input), "steps": [{"op": name, "args": args}]})


def _parameters(name):
    return list(OPERATORS[name].defaults)


def _pooling_opinfos():
    from torch.testing._internal.common_methods_invocations import op_db

    infos = [(info.name.rpartition(".")[2], info) for info in op_db if "pool" in info.name]
    assert len(infos) >= 20
    return infos


def test_it_agrees_with_every_pooling_sample_of_opinfo():
    torch.manual_seed(0)
    count = 0
    for name, info in _pooling_opinfos():
        for sample in info.sample_inputs("cpu", torch.float64):
            x, args, options = sample.input, sample.args, dict(sample.kwargs)
            if name.startswith("fractional"):  # these samples leave the draw to the operator
                rank = int(name[-2])
                planes = x.shape[:-rank] if x.dim() == rank + 2 else (1, x.shape[0])
                options["_random_samples"] = torch.rand(*planes, rank, dtype=x.dtype)
            sample.kwargs = options
            if name.endswith("backward"):  # OpInfo wraps it in the forward call, with ones
                results = info.op(x, *args, **options)
                example = replace(
                    _case_of("max_pool2d", sample), transforms=(Transform("backward"),)
                )
            else:
                results = getattr(torch.nn.functional, name)(x, *args, **options)
                example = _case_of(name, sample)
            assert compare(example, results) is None, (name, sample.args, sample.kwargs)
            count += 1
    assert count > 700


def test_it_rejects_every_pooling_error_input_of_opinfo():
    count, left_open = 0, Counter()
    for name, info in _pooling_opinfos():
        for error in info.error_inputs("cpu") if info.error_inputs_func else ():
            try:
                example = _case_of(name, error.sample_input)
                rejected = Plan(example).trace.invalid
            except BadInput as refusal:
                assert "past the limit" in str(refusal)
                continue
            except Undefined as reason:
                left_open[str(reason)] += 1
                continue
            assert rejected, (name, example.input.shape, example.steps)
            with pytest.raises(Invalid):
                reference(example)
            count += 1
    assert count > 40
    # The reference claims nothing for these, so no backend is judged on them.
    assert left_open == {
        "a global pool may be taken as a mean, which checks neither rank nor size": 1,
        "indices must be int64, and is float32": 3,
        "max_unpool does not check its window, which only implies a size": 1,
    }
