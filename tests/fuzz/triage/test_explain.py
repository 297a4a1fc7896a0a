"""Which evidence lets a known finding cover a failure."""

from dataclasses import replace

from support import case

from poolfuzz.findings.finding import Finding
from poolfuzz.fuzz.runtime.errors import error_key
from poolfuzz.fuzz.runtime.verdict import Verdict
from poolfuzz.fuzz.triage.backlog import ROOM, Backlog
from poolfuzz.fuzz.triage.explain import Covered, Cure, New, Reduce, explain
from poolfuzz.fuzz.triage.failure import Failure, has_changed
from poolfuzz.oracles.checks import Mismatch


def pool(op="max_pool2d", dtype="float32", shape=(1, 1, 5, 5), **args):
    return case(list(shape), (op, {"kernel_size": 2, **args}), dtype=dtype)


def finding(made, check, *signature, **more):
    return Finding(" ".join((check, *signature)), "torch", check, made, signature, **more)


def failure(made, check, error="", **more):
    return Failure(Verdict("fail", Mismatch(check, "detail"), made, error=error), **more)


DILATED = finding(pool(dilation=2), "values", "dilation > 1")
INTEGER = finding(pool(dtype="int64"), "values", "integer dtype")


def test_features_alone_cover_nothing():
    seen = failure(pool(dilation=2, padding=1), "values")
    assert explain(seen, [DILATED]) == Cure(DILATED)
    assert explain(replace(seen, cured={DILATED.id: True}), [DILATED]) == Covered(DILATED)
    assert explain(replace(seen, cured={DILATED.id: False}), [DILATED]) == Reduce()


def test_a_wide_finding_covers_only_what_reduces_to_it():
    made = pool(dtype="int64", dilation=2)
    assert explain(failure(made, "values"), [INTEGER]) == Reduce(INTEGER)
    narrower = finding(made, "values", "dilation > 1", "integer dtype")
    assert explain(failure(made, "values", minimal=narrower), [INTEGER]) == New(narrower)
    same = finding(pool(dtype="int8"), "values", "int8", "integer dtype")
    assert explain(failure(made, "values", minimal=same), [INTEGER]) == Covered(INTEGER)


def test_errors_are_told_apart_by_their_words_and_not_their_numbers():
    def key(message):
        return error_key("RuntimeError", message, "ops.pool")

    known = finding(pool(), "rejects-valid", error=key("size 3 is not [2, 2]"))
    same = failure(pool("avg_pool2d"), "rejects-valid", key("size 17 is not [4]"))
    assert explain(same, [known]) == Covered(known)
    assert explain(failure(pool(), "rejects-valid", key("no kernel")), [known]) == Reduce()


def test_another_error_of_the_same_function_needs_a_cure():
    known = replace(DILATED, check="rejects-valid", error="E: one @ ops.pool")
    made = pool(dilation=2)
    assert explain(failure(made, "rejects-valid", "E: two @ ops.pool"), [known]) == Cure(known)
    assert explain(failure(made, "rejects-valid", "E: two @ ops.pad"), [known]) == Reduce()


def test_an_error_on_odd_input_does_not_cover_it_on_ordinary_input():
    known = finding(pool(shape=(0, 1, 5, 5)), "rejects-valid", "empty tensor", error="E: no")
    assert explain(failure(pool(), "rejects-valid", "E: no"), [known]) == Reduce()


def test_a_known_error_never_covers_a_wrong_result():
    known = replace(DILATED, check="rejects-valid", error="E: no")
    assert explain(failure(pool(dilation=2), "values"), [known]) == Reduce()


def test_an_unchecked_rule_is_one_cause_in_every_rank_and_spelling():
    rule = "invalid: padding over half the kernel"
    known = finding(pool(padding=2), "accepts-invalid", "invalid", rule)
    other_rank = failure(pool("MaxPool1d", shape=(1, 1, 5), padding=3), "crash")
    assert explain(other_rank, [known]) == Covered(known)
    assert explain(failure(pool(padding=-1), "accepts-invalid"), [known]) == Reduce()
    assert explain(failure(pool("avg_pool2d", padding=2), "accepts-invalid"), [known]) == Reduce()


def test_a_case_has_changed_when_its_check_error_or_wrong_result_has():
    def wrong(value):
        excerpt = {"start": 0, "observed": [value], "wrong": [True]}
        return Verdict("fail", Mismatch("values", "", excerpt=excerpt), DILATED.case)

    known = replace(DILATED, observed=wrong(3.0).observed)
    assert not has_changed(known, wrong(3.0000001))
    assert has_changed(known, wrong(4.0))
    assert not has_changed(known, wrong(4.5e-41))  # stray memory
    assert has_changed(replace(DILATED, check="rejects-valid"), wrong(3.0))


def test_a_full_backlog_counts_what_it_drops_and_keeps_the_rare_kind():
    backlog, seen = Backlog(hangs_first=True), failure(pool(), "values")
    backlog.add(seen, "rare")
    for _ in range(ROOM + 9):
        backlog.add(seen, "common")
    assert (len(list(backlog)), len(backlog.dropped)) == (ROOM, 10)
    assert len(backlog.lookalikes["rare"]) == 1


def test_a_fault_that_needs_a_large_tensor_gets_it_from_any_dimension():
    known = finding(pool(shape=(1, 1, 70, 70), dilation=2), "values", "dilation > 1", "large plane")
    deep, small = (failure(pool(shape=(1, n, 5, 5), dilation=2), "values") for n in (200, 2))
    assert [explain(each, [known]) for each in (deep, small)] == [Cure(known), Reduce()]
    assert explain(deep, [replace(known, case=pool(shape=(1, 1, 11, 11)))]) == Reduce()
    assert explain(deep, [replace(known, signature=("large plane",))]) == Reduce()
