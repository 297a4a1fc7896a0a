"""Which evidence gives a failure the cause of a known finding."""

from dataclasses import replace

from support import a_finding, case

from poolfuzz.fuzz.runtime.errors import error_key
from poolfuzz.fuzz.triage.match import adds_nothing, lookalikes, match, new_cause_id


def pool(op="max_pool2d", dtype="float32", shape=(1, 1, 5, 5), **args):
    return case(list(shape), (op, {"kernel_size": 2, **args}), dtype=dtype)


def finding(made, check, *signature, **more):
    return a_finding(" ".join((check, *signature)), made, check, *signature, **more)


def failure(made, check, **more):
    return a_finding("", made, check, minimized=False, **more)


DILATED = finding(pool(dilation=2), "values", "dilation > 1")
INTEGER = finding(pool(dtype="int64"), "values", "integer dtype")
CEILING = finding(pool(ceil_mode=True), "values", "ceil_mode", repair="ceil_mode as padding")


def test_features_alone_match_nothing():
    seen = failure(pool(dilation=2, padding=1), "values", repair="")
    assert (lookalikes(seen, [DILATED]), match(seen, [DILATED])) == ([DILATED], None)
    assert match(seen, [DILATED], passes_without=[DILATED.id]) == DILATED


def test_one_narrow_repair_in_one_kernel_is_one_cause_whatever_the_symptom():
    seen = failure(
        pool("MaxPool1d", shape=(1, 1, 5), ceil_mode=True), "crash", repair=CEILING.evidence.repair
    )
    assert match(seen, [CEILING]) == CEILING
    assert new_cause_id(seen) == new_cause_id(CEILING)


def test_one_repair_joins_other_triggers_only_if_they_differ_in_ordinary_ways():
    def divided(check, *needs):
        made = pool("avg_pool2d", divisor_override=3)
        return finding(made, check, "divisor_override", *needs, repair="divided afterwards")

    padded = divided("values", "padding > 0")
    assert match(divided("values", "ceil_mode"), [padded]) == padded
    assert match(divided("rejects-valid"), [padded]) == padded
    assert match(divided("values", "argument past 2^30"), [padded]) is None
    assert match(divided("rejects-valid", "ceil_mode"), [padded]) is None
    assert (
        match(
            failure(pool("avg_pool2d", divisor_override=5), "values", repair="divided afterwards"),
            [padded],
        )
        is None
    )


def test_the_same_repair_in_another_kernel_is_another_cause():
    others = (
        pool("avg_pool2d", ceil_mode=True),
        pool("max_pool3d", shape=(1, 1, 5, 5, 5), ceil_mode=True),
        pool(ceil_mode=True, via="quint8"),
        pool(
            "max_pool2d_with_indices_backward",
            grad_output={"shape": [1, 1, 2, 2]},
            indices={"shape": [1, 1, 2, 2], "dtype": "int64"},
        ),
    )
    for made in others:
        assert match(failure(made, "values", repair=CEILING.evidence.repair), [CEILING]) is None


def test_a_compiler_has_one_lowering_for_every_rank():
    options = {"backend": "xla", "repair": CEILING.evidence.repair}
    known = finding(pool(ceil_mode=True), "values", "ceil_mode", **options)
    deep = pool("max_pool3d", shape=(1, 1, 5, 5, 5), ceil_mode=True)
    assert match(failure(deep, "values", **options), [known]) == known


def test_a_backward_call_is_the_gradient_of_its_function_and_not_the_function():
    made = pool("avg_pool2d_backward", grad_output={"shape": [1, 1, 2, 2]}, stride=2)
    seen = finding(made, "values", "derivative", "stride given")
    forward = finding(pool("avg_pool2d", stride=2), "values", "stride given")
    gradient = replace(forward, check="gradient", signature=seen.signature)
    assert (match(seen, [gradient]), match(seen, [forward])) == (gradient, None)


def test_a_broad_repair_is_no_evidence():
    known = finding(pool(dilation=2), "values", "dilation > 1", repair="from slices")
    assert match(failure(pool(padding=1), "values", repair="from slices"), [known]) is None


def test_another_narrow_repair_outranks_the_trigger_and_the_error():
    known = replace(CEILING, check="rejects-valid", error="E: no")
    made = pool(ceil_mode=True, padding=1)
    seen = failure(made, "rejects-valid", error="E: no", repair="padded first")
    assert match(seen, [known]) is None
    assert match(replace(seen, minimized=True, signature=("ceil_mode",)), [known]) is None


def test_an_error_of_empty_tensors_does_not_take_one_that_a_repair_explains():
    empty = pool(shape=(0, 1, 5, 5))
    known = finding(empty, "rejects-valid", "empty tensor", error="E: no", repair="")
    wide = pool("max_pool1d", shape=(1, 1, 1), ceil_mode=True)
    for repair in (None, "ceil_mode as padding"):
        assert match(failure(wide, "rejects-valid", error="E: no", repair=repair), [known]) is None


def test_a_wide_finding_takes_only_what_reduces_to_it():
    made = pool(dtype="int64", dilation=2)
    assert match(finding(made, "values", "dilation > 1", "integer dtype"), [INTEGER]) is None
    same = finding(pool(dtype="int8"), "values", "int8", "integer dtype")
    assert match(same, [INTEGER]) == INTEGER


def test_errors_are_told_apart_by_their_words_and_family_and_not_their_numbers():
    def raised(made, message):
        key = error_key("RuntimeError", message, "ops.pool")
        return failure(made, "rejects-valid", error=key, repair="")

    known = replace(raised(pool(), "size 3 is not [2, 2]"), id="known", minimized=True)
    assert match(raised(pool("MaxPool2d"), "size 17 is not [4]"), [known]) == known
    assert match(raised(pool("avg_pool2d"), "size 17 is not [4]"), [known]) is None
    assert match(raised(pool(), "no kernel"), [known]) is None


def test_an_error_may_name_the_call_that_was_made_inside_another():
    strided = case([4], ("as_strided", {"size": [2], "stride": [1], "storage_offset": 1}))
    padded = case([1, 2], ("pad", {"pad": [1, 1], "mode": "circular"}))
    for error, is_same in (("E: while lowering as_strided", True), ("E: bad offset", False)):
        known = finding(strided, "rejects-valid", "storage_offset", error=error, repair="")
        seen = failure(padded, "rejects-valid", error=error, repair="pad as cat")
        assert (match(seen, [known]) == known) == is_same


def test_a_crash_may_show_as_an_error_and_not_the_reverse():
    crash = replace(DILATED, id="crash", check="crash")
    error = replace(DILATED, id="error", check="rejects-valid", error="E: out of range")
    assert (match(error, [crash]), match(crash, [error])) == (crash, None)


def test_another_error_is_alike_only_if_the_same_function_raises_it():
    known = replace(DILATED, check="rejects-valid", error="E: one @ ops.pool")
    for frame, expected in (("pool", [known]), ("pad", [])):
        seen = failure(pool(dilation=2), "rejects-valid", error=f"E: two @ ops.{frame}")
        assert lookalikes(seen, [known]) == expected


def test_a_failure_that_is_worse_than_its_cause_is_minimized_and_kept():
    loud = replace(CEILING, check="rejects-valid", error="E: no")
    odd = replace(CEILING, case=pool(dtype="int8", ceil_mode=True))
    seen = failure(pool(ceil_mode=True, padding=1), "values", repair=CEILING.evidence.repair)
    minimal = replace(seen, id="minimal", minimized=True, signature=("ceil_mode", "padding > 0"))
    for known in (loud, odd):
        assert (match(seen, [known]), match(minimal, [known])) == (None, known)
        assert not adds_nothing(minimal, known)
    assert adds_nothing(minimal, CEILING)


def test_an_unchecked_rule_is_one_cause_in_every_rank_and_spelling():
    rule = "invalid: padding over half the kernel"
    known = finding(pool(padding=2), "accepts-invalid", "invalid", rule)
    other_rank = failure(pool("MaxPool1d", shape=(1, 1, 5), padding=3), "crash")
    assert match(other_rank, [known]) == known
    assert match(failure(pool(padding=-1), "accepts-invalid"), [known]) is None
    assert match(failure(pool("avg_pool2d", padding=2), "accepts-invalid"), [known]) is None


def test_a_fault_that_needs_a_large_tensor_gets_it_from_any_dimension():
    known = finding(pool(shape=(1, 1, 70, 70), dilation=2), "values", "dilation > 1", "large plane")
    deep, small = (failure(pool(shape=(1, n, 5, 5), dilation=2), "values") for n in (200, 2))
    assert [lookalikes(each, [known]) for each in (deep, small)] == [[known], []]
    assert lookalikes(deep, [replace(known, case=pool(shape=(1, 1, 11, 11)))]) == []
    assert lookalikes(deep, [replace(known, signature=("large plane",))]) == []
