"""Case files as people save them, and everything that is not a case."""

import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import FAULTS, case

from poolfuzz.backends.registry import BUILT_IN
from poolfuzz.backends.source.program import program
from poolfuzz.cases import BadInput, Undefined, load, parse
from poolfuzz.cases.files import loads
from poolfuzz.cases.model import limits
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.transforms import variants
from poolfuzz.strategies import cases

CLEAN = (FAULTS / "nan-in-window.json").read_text()


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n").encode(),
        json.dumps(json.loads(CLEAN), sort_keys=True).encode(),
        CLEAN.replace("float32", "torch.float32").encode(),
        CLEAN.replace("max_pool2d", "F.max_pool2d").encode(),
        CLEAN.replace("max_pool2d", "torch.nn.functional.max_pool2d").encode(),
        CLEAN.replace("2]", "2.0]").replace(": 2}", ": 2.0}").replace(": 1,", ": 1.0,").encode(),
        CLEAN.replace('"nan"', "NaN").encode(),
        CLEAN.replace('["nan", 1, 2, 3]', '[[[["NaN", 1], [2, 3]]]]').encode(),
        CLEAN.replace("float32", "fp32").encode(),
        CLEAN.replace("max_pool2d", "aten::max_pool2d").encode(),
        CLEAN.replace("max_pool2d", "torch.ops.aten.max_pool2d.default").encode(),
    ],
    ids=range(14),
)
def test_a_file_as_people_save_it_is_the_same_case(tmp_path, saved):
    (tmp_path / "case.json").write_bytes(saved)
    assert load(tmp_path / "case.json").dumps() == loads(CLEAN).dumps()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "kernel_size",
            "kernelsize",
            'steps[0].args: unknown argument "kernelsize" for max_pool2d; did you mean',
        ),
        (
            "max_pool2d",
            "maxpool2d",
            'steps[0].op: unknown operator "maxpool2d"; did you mean "max_pool2d"?',
        ),
        (": 2}", ": 2.5}", "steps[0].args.kernel_size: expected an integer, got 2.5"),
        (": 2}", ": true}", "expected an integer, got true"),
        ('"kernel_size": 2', "", 'max_pool2d needs "kernel_size"'),
        ("1, 2, 3]", "1, 2]", "input.values: 3 values, but shape [1, 1, 2, 2] has 4"),
        ("1, 2, 3]", "1, 2, 1e60]", "input.values[3]: 1e+60 does not fit float32"),
        ("float32", "int8", "input.values[0]"),
        ('["nan", 1, 2, 3]', '{"fill": 1}', 'input.values: "except" is missing'),
        ('["nan", 1, 2, 3]', '{"except": [1]}', "input.values.except: expected an object"),
        ('["nan", 1, 2, 3]', '{"except": {"4": 1}}', '"4" is no row-major position among 4'),
        ('["nan", 1, 2, 3]', '{"except": {"-1": 1}}', '"-1" is no row-major position'),
        ('["nan", 1, 2, 3]', '{"except": {"0": 1e60}}', "values.except.0: 1e+60 does not fit"),
        ('"format": 1', '"format": 4, "more": 0', "format 4 is newer"),
        ('"format": 1', '"format": 1, "format": 1', "given twice"),
        ('"format": 1,', '"format": 1', "line 3, column 3: not JSON"),
        ('"format": 1', '"transforms": ["vmap", "backward"]', "autograd cannot run inside vmap"),
        (
            '"format": 1',
            '"transforms": [{"name": "vmap", "in_dims": [0, 0]}]',
            "transforms[0]: in_dims needs 1",
        ),
        ('"op"', '"take": 1, "op"', '"take" is 1'),
        (": 2}", ': 2, "kernel_size": 3}', 'steps[0].args: the key "kernel_size" is given twice'),
        (": 2}", ": 2,}", "a comma may not follow the last item"),
        (": 2}", ": (2, 2)}", "write a tuple as a list"),
        (": 2}", ': "(2, 2)"}', "kernel_size: write a tuple as a list"),
        (": 2}", ': 2, "stride": None}', "write true, false and null"),
        ('"op"', "'op'", "plain double quotes"),
        ('"op"', '"stride": 1, "op"', 'arguments go inside "args"'),
        ('{"kernel_size": 2}', "[2, 2]", "named arguments (kernel_size, stride,"),
        ('"shape"', '"requires_grad": true, "shape"', '"transforms": ["backward"]'),
        ("max_pool2d", "MaxPool2d(2)", "give only the name"),
        ("max_pool2d", "Maxpool2d", 'did you mean "MaxPool2d"?'),
        ("max_pool2d", "mean", '"mean"; docs/case-format.md lists'),
        ("max_pool2d", "aten.slice.Tensor", 'unknown operator "aten.slice.Tensor"'),
        ("max_pool2d", "FractionalMaxPool2d", '"_random_samples", a tensor whose "shape" is'),
    ],
)
def test_an_error_names_the_file_the_place_and_the_cause(tmp_path, old, new, message):
    (tmp_path / "case.json").write_text(CLEAN.replace(old, new))
    with pytest.raises(BadInput, match=r"case\.json: ") as raised:
        load(tmp_path / "case.json")
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        (("aten.select.int", {"dim": 0, "index": 1}), ("select", {"dim": 0, "index": 1})),
        (("Tensor.sum", {"axis": 0, "keepdims": True}), ("sum", {"dim": 0, "keepdim": True})),
        (("index", {"key": -1}), ("index", {"key": "-1"})),
    ],
)
def test_a_step_as_pytorch_also_spells_it_is_the_same(typed, clean):
    assert case([2, 3], typed) == case([2, 3], clean)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("last", [7, 2.0, 0.1, 200, -1e39, 2**63 - 1, 2**63, 2**1024, True, "nan"])
def test_a_long_list_of_values_is_read_as_a_short_one_is(dtype, last):
    def read(count):
        try:
            example = case([count + 1], ("square", {}), dtype=dtype, values=[1] * count + [last])
        except BadInput as error:
            return str(error).removeprefix(f"input.values[{count}]")
        return repr(example.input.values[-1])

    assert read(300) == read(1)


@pytest.mark.parametrize(
    "key", ["__import__('os').abort()", "0]; import os; x[0", "1+1", "::0x1", "", "1\n2"]
)
def test_a_key_is_never_code(key):
    with pytest.raises(BadInput, match="is not an integer, a slice"):
        case([4], ("index", {"key": key}))


POOL = ("max_pool2d", {"kernel_size": 3})


@pytest.mark.parametrize(
    "make",
    [
        lambda: case([2**14, 2**14], ("square", {})),
        lambda: case([2, 2], ("square", {}), strides=[2**30, 1]),
        lambda: case([1], ("expand", {"size": [2**20, 2**20]})),
        lambda: case([1, 4096, 4096], ("max_pool2d", {"kernel_size": 2000, "stride": 1})),
        lambda: case([1, 1, 1], ("adaptive_avg_pool2d", {"output_size": 2**30})),
        lambda: case([2**20], ("split", {"split_size": 1})),
        lambda: case([1], *[("square", {})] * (limits.STEPS + 1)),
        lambda: case([1, 3, 3], POOL, transforms=["vmap"] * (limits.TRANSFORM_DEPTH + 1)),
        lambda: case([1, 300, 300], POOL, transforms=["jacrev"]),
        lambda: case([1, 3, 3], POOL, transforms=[{"name": "vmap", "size": 2**30}]),
        lambda: case([2**12, 2**12], ("square", {}), values={"except": {}}),
        lambda: loads("[" * 10**6),
    ],
)
def test_past_a_limit_nothing_large_is_allocated(make):
    assert _peak_of_refusal(make) < 2**24


def _peak_of_refusal(make):
    tracemalloc.start()
    try:
        with pytest.raises(BadInput, match=r"limit|too deeply"):
            make()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(limits.FILE_BYTES + 1)
    assert _peak_of_refusal(lambda: load(tmp_path / "huge.json")) < 2**24


def test_the_stem_of_a_real_model_is_within_the_limits():
    stem = case([32, 64, 112, 112], ("max_pool2d", {"kernel_size": 3, "stride": 2, "padding": 1}))
    assert Plan(stem).stages[0].result.shape == (32, 64, 56, 56)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_default_values_are_distinct_and_of_both_signs(dtype):
    values = case([200], ("square", {}), dtype=dtype).input.array()
    assert len(set(values)) == 200
    assert (DTYPES[dtype].round(values) == values).all()
    assert (values.min() < 0) == (dtype != "uint8")


@settings(max_examples=300)
@given(cases(ops=["*", "*backward"], dtypes=list(DTYPES)))
def test_a_case_with_values_survives_the_round_trip(example):
    assert loads(example.dumps()).dumps() == example.dumps()


@pytest.mark.parametrize(
    ("values", "abridged", "version"),
    [
        ([1] * 99 + ["nan"], {"fill": 1, "except": {"99": "nan"}}, 2),
        (["nan"] * 99 + [1], {"fill": "nan", "except": {"99": 1}}, 2),
        ([-0.0] + [0] * 99, {"fill": 0, "except": {"0": -0.0}}, 2),
        (["inf", *case([100], POOL).input.array()[1:].tolist()], {"except": {"0": "inf"}}, 2),
        ([3] * 100, 3, 1),
        ([1] * 9 + [2], [1] * 9 + [2], 1),
        (list(range(100)), list(range(100)), 1),
    ],
    ids=range(7),
)
def test_only_a_long_list_with_few_exceptions_is_abridged(values, abridged, version):
    example = case([len(values)], ("square", {}), values=values)
    written = example.abridged().to_json()
    assert (written["input"]["values"], written["format"]) == (abridged, version)
    assert parse(written).input.array().tobytes() == example.input.array().tobytes()
    assert parse(written).to_json() == written
    assert (example.to_json()["input"]["values"], example.to_json()["format"]) == (values, 1)


JUNK = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-3, 5)
    | st.integers()
    | st.floats()
    | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["shape", "name", "x"]), inner)
    ),
    max_leaves=4,
)


def _places(data):
    for key in data if isinstance(data, dict) else range(len(data)):
        yield data, key
        if isinstance(data[key], dict | list):
            yield from _places(data[key])


@settings(max_examples=1500)
@given(
    cases(ops=["*", "*backward"]),
    st.lists(st.sampled_from(["vmap", "vjp", "jvp"]), max_size=2),
    st.data(),
)
def test_a_damaged_case_is_refused_or_else_makes_a_program(example, transforms, data):
    damaged = example.with_values([None] * 9).to_json() | {"transforms": transforms}
    holder, key = data.draw(st.sampled_from(list(_places(damaged))))
    holder[key] = data.draw(JUNK)
    try:
        plan = Plan(variants(parse(damaged))[0])
    except (BadInput, Undefined):
        return
    assert compile(program(BUILT_IN["torch"], plan).source, "program", "exec")


def test_the_cotangent_of_any_result_can_be_written_down():
    widest = case([1] * (limits.RANK - 1), ("unsqueeze", {"dim": 0}), transforms=["vjp"])
    assert all(parse(pinned.to_json()) == pinned for pinned in variants(widest))
