"""The words that describe a case."""

import pytest
from support import a_cause, a_finding, case

from poolfuzz.cases.features.extract import CATALOGUE, FEATURES, features
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.table import OPERATORS
from poolfuzz.findings.review.known import load_known
from poolfuzz.findings.review.marking import mark_known
from poolfuzz.strategies.space import Space
from poolfuzz.strategies.stream import stream


def written_and_read(folder, example, words):
    mark_known(folder / "known.toml", [a_cause("A", a_finding("a", example, "crash", *words))])
    return load_known(folder / "known.toml").faults[0].finding.signature


def test_a_one_tuple_output_size_can_be_marked_as_known(tmp_path):
    example = case([1, 2, 2], ("adaptive_avg_pool2d", {"output_size": [2]}))
    words = tuple(sorted(features(Plan(example))))
    assert "1-tuple output_size" in words
    assert written_and_read(tmp_path, example, words) == words


def test_whatever_a_drawn_case_has_can_be_marked_as_known(tmp_path):
    drawn = list(map(stream(Space(invalid=0.5, dynamic=True), seed=0), range(600)))
    words = tuple(sorted(set(CATALOGUE).union(*(features(Plan(example)) for example in drawn))))
    assert written_and_read(tmp_path, drawn[0], words) == words


def test_a_feature_refers_only_to_words_that_exist():
    named = {words for one in FEATURES.values() for words in (*one.implies, *one.prerequisites)}
    assert named - {*CATALOGUE, *(f"with {op}" for op in OPERATORS)} == set()


@pytest.mark.parametrize(
    ("args", "spelling"),
    [
        ({"kernel_size": 2}, {"int spelling"}),
        ({"kernel_size": [2]}, {"1-tuple"}),
        ({"kernel_size": [2, 2], "stride": [2]}, {"tuple spelling", "1-tuple", "1-tuple stride"}),
        ({"kernel_size": [2, 1]}, {"tuple spelling", "non-square window"}),
    ],
)
def test_the_spelling_of_a_window_is_a_feature(args, spelling):
    present = features(Plan(case([1, 1, 4, 4], ("max_pool2d", args))))
    assert present - {"float32", "with max_pool2d", "stride omitted", "stride given"} == spelling
