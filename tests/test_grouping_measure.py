"""The scoring and the patching behind `make bench BENCH=grouping`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from poolfuzz.benchmarks.fixes import Edit, Fix, StaleFix, copy_of
from poolfuzz.benchmarks.pairs import score


def test_precision_and_recall_count_pairs():
    causes = {"a1": "A", "a2": "A", "a3": "other", "a4": "another", "b": "A"}
    cures = {"a1": {"a"}, "a2": {"a"}, "a3": {"a"}, "a4": {"a"}, "b": {"b"}}
    result = score(causes, cures)
    assert result.joined == [("a1", "a2")]
    assert result.wrongly_joined == [("a1", "b"), ("a2", "b")]
    assert (result.precision, result.recall) == (1 / 3, 1 / 6)


def test_a_finding_without_a_cure_differs_from_a_cured_one_and_is_unknown_beside_its_like():
    result = score(dict.fromkeys("axy", "A"), {"a": {"a"}, "x": set(), "y": set()})
    assert result.wrongly_joined == [("a", "x"), ("a", "y")]
    assert result.undecided == [("x", "y")]
    assert (result.precision, result.recall) == (0, None)


def test_a_finding_with_two_cures_pairs_with_both_bugs_and_does_not_unite_them():
    result = score({"a": "A", "both": "A", "b": "B"}, {"a": {"a"}, "both": {"a", "b"}, "b": {"b"}})
    assert (result.joined, result.wrongly_split) == ([("a", "both")], [("b", "both")])


def test_to_group_nothing_earns_no_precision():
    result = score({"a1": "A", "a2": "B"}, {"a1": {"a"}, "a2": {"a"}})
    assert (result.precision, result.recall) == (None, 0)


@pytest.fixture
def package(tmp_path):
    folder = tmp_path / "lowering"
    folder.mkdir()
    (folder / "__init__.py").write_text("first = 1\nsecond = 1\n")
    return folder


def fix(*edits):
    return Fix("trial", edits, listed={}, plain=[])


def test_a_fix_changes_the_copy_alone(package):
    edits = (
        Edit("__init__.py", "first = 1", replace="first = 2"),
        Edit("__init__.py", "second", before="between = 3\n"),
    )
    with copy_of(package, fix(*edits)) as copy:
        patched = (copy.folder / "lowering" / "__init__.py").read_text()
    assert patched == "first = 2\nbetween = 3\nsecond = 1\n"
    assert (package / "__init__.py").read_text() == "first = 1\nsecond = 1\n"


@pytest.mark.parametrize(
    ("file", "find", "problem"),
    [
        ("__init__.py", "third", "occurs 0 times"),
        ("__init__.py", "= 1", "occurs 2 times"),
        ("moved.py", "first", "there is no"),
    ],
)
def test_a_fix_that_no_longer_applies_is_refused(package, file, find, problem):
    with (
        pytest.raises(StaleFix, match=f"trial no longer applies.*{problem}"),
        copy_of(package, fix(Edit(file, find, replace=""))),
    ):
        pass


def test_the_guard_stops_a_process_that_loads_the_installed_package(package):
    def guarded(guard: Path, path: Path):
        environment = os.environ | {"PYTHONPATH": str(path)}
        return subprocess.run([sys.executable, guard], env=environment, capture_output=True)

    with copy_of(package, None) as copy:
        assert guarded(copy.guard, copy.folder).returncode == 0
        assert b"not the patched copy" in guarded(copy.guard, package.parent).stderr
