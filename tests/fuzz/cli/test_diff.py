"""`poolfuzz diff` on real torch. Each side gets its own faults of plants.py."""

import pytest
from support import PLANTS, case, poolfuzz

from poolfuzz.findings.finding import Finding
from poolfuzz.findings.store import Store


@pytest.fixture
def diff(tmp_path):
    def preload(plant):
        path = tmp_path / f"with_{plant.replace(',', '_')}.py"
        path.write_text(
            f"import os, runpy\nos.environ['PLANT'] = {plant!r}\nrunpy.run_path({str(PLANTS)!r})\n"
        )
        return path

    def run(base, change, op="avg_pool2d"):
        sides = ("--base-preload", preload(base), "--preload", preload(change))
        narrow = ("--op", op, "--transform", "none", "--time", "4s", "--seed", 1)
        return poolfuzz(
            "diff", "--backend", "torch", *sides, *narrow, "--store", tmp_path, "--json"
        )

    return run


def titles(done, key):
    return [cause["title"].partition(" when ")[2] for cause in done.json[key]]


def test_a_fault_on_both_sides_is_green(diff):
    done = diff("ceil", "ceil")
    assert (done.returncode, done.json["broken"], done.json["fixed"]) == (0, [], [])
    assert done.json["comparisons"] > 0


def test_it_names_what_a_change_breaks_and_what_it_fixes(diff):
    done = diff("ceil", "divisor")
    assert done.returncode == 1
    assert (titles(done, "broken"), titles(done, "fixed")) == (["divisor_override"], ["ceil_mode"])


def test_a_change_that_only_fixes_is_green(diff):
    done = diff("ceil", "none")
    assert (done.returncode, titles(done, "fixed")) == (0, ["ceil_mode"])


def test_lost_support_is_broken(diff):
    done = diff("none", "lacking")
    assert done.returncode == 1
    assert "NotImplementedError" in done.json["broken"][0]["detail"]


def test_stored_cases_come_first_and_the_store_is_left_alone(diff, tmp_path):
    made = case([1, 1, 3, 3], ("avg_pool2d", {"kernel_size": 2, "ceil_mode": True}))
    with Store(tmp_path, create=True) as store:
        store.put(Finding("old", "torch", "values", made, (), state="fixed"))
    assert titles(diff("none", "ceil", op="square"), "broken") == ["ceil_mode"]
    with Store(tmp_path) as store:
        assert [(f.id, f.state) for f in store.findings()] == [("old", "fixed")]
