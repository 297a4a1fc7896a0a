"""What turns a run red, and what does not. Real torch, with the faults of plants.py."""

import shutil

from nights import PLAIN
from support import FAULTS, poolfuzz, run_script

from poolfuzz.findings.storage.store import Store

NARROW = ("--op", "avg_pool2d", "--dtype", "float32", "--transform", "none", "--seed", 1, "--json")
NARROW += ("--known", PLAIN, "--jobs", 1)


def run(store, *more, backends=("torch",), cases=4, **options):
    chosen = [word for name in backends for word in ("--backend", name)]
    return poolfuzz("run", *chosen, *NARROW, "--cases", cases, "--store", store, *more, **options)


def lives(done):
    return sorted((cause["state"], cause["title"]) for cause in done.json["causes"])


def mark_all(store):
    poolfuzz("triage", "mark", "--all", "--known", store / "known.toml", "--store", store)


CEIL = "avg_pool2d gives wrong values when ceil_mode"


def test_a_fault_that_a_backend_inherits_is_its_bases_cause(tmp_path):
    known, both = shutil.copy(PLAIN, tmp_path), tmp_path / "both"
    (cause,) = run(both, backends=["torch", "torch-aot"], cases=3, plant="kernel").json["causes"]
    assert (cause["title"], cause["backends"]) == (CEIL, ["torch", "torch-aot"])
    assert (cause["owner"], cause["priority"], cause["state"]) == ("plants.py", "high", "new")

    (alone,) = run(tmp_path / "alone", cases=3, plant="kernel").json["causes"]
    poolfuzz("triage", "mark", alone["id"], "--known", known, "--store", tmp_path / "alone")
    dependent = run(
        tmp_path / "dependent", "--known", known, backends=["torch-aot"], cases=3, plant="kernel"
    )
    (joined,) = dependent.json["causes"]
    assert (dependent.returncode, joined["id"], joined["state"]) == (0, cause["id"], "known")
    assert "also on torch-aot" in dependent.stderr


def test_a_fault_of_xla_that_eager_torch_has_too_is_filed_against_torch(tmp_path):
    report = poolfuzz(
        "repro",
        FAULTS / "infinite-norm.json",
        "--backend",
        "xla",
        "--markdown",
        "--store",
        tmp_path,
    ).stdout
    assert report.startswith("# torch 2.9.0")  # the one under torch-xla; later ones are right
    assert "Python 3." in report
    script = report.partition("```python\n")[2].partition("```")[0]
    assert "torch_xla" not in script
    assert "AssertionError" in run_script(script, tmp_path, backend="xla").stderr


def test_fail_on_leaves_a_lesser_cause_green_but_shown(tmp_path):
    done = run(tmp_path / "0", "--fail-on", "medium", cases=40, plant="unchecked")
    (cause,) = done.json["causes"]
    assert (done.returncode, cause["priority"], cause["state"]) == (0, "low", "new")
    assert "1 below --fail-on medium" in done.stderr
    junit = poolfuzz("report", "--format", "junit", "--store", tmp_path / "0").stdout
    assert ("<failure" in junit, "low, new" in junit) == (False, True)
    assert run(tmp_path / "1", cases=40, plant="unchecked").returncode == 1


def test_a_known_error_that_turns_into_a_wrong_result_is_news(tmp_path):
    run(tmp_path, plant="hostile")
    mark_all(tmp_path)
    done = run(tmp_path, cases=1, plant="ceil")
    assert (done.returncode, lives(done)) == (1, [("regressed", CEIL)])
    assert "now fails in another way" in done.stderr


def test_a_known_wrong_result_that_changes_is_a_regression(tmp_path):
    run(tmp_path, plant="ceil")
    mark_all(tmp_path)
    assert lives(run(tmp_path, cases=1, plant="ceil")) == [("known", CEIL)]
    done = run(tmp_path, cases=1, plant="worse")
    assert (done.returncode, lives(done)) == (1, [("regressed", CEIL)])


def test_two_errors_are_two_causes(tmp_path):
    done = run(tmp_path, cases=8, plant="hostile,refusing")
    assert sorted(title.rpartition(" ")[2] for _, title in lives(done)) == [
        "ceil_mode",
        "divisor_override",
    ]


def test_a_rare_wrong_result_is_a_cause_that_was_not_reproduced(tmp_path):
    done = run(tmp_path, cases=100, plant="rare")
    ((cause,), (finding,)) = done.json["causes"], done.json["findings"]
    assert (done.returncode, cause["reproduced"], cause["state"]) == (1, False, "new")
    assert "not reproduced" in cause["title"]
    assert "expected" in finding["detail"]
    assert [state for state, _ in lives(run(tmp_path, cases=1))] == ["new"]


def test_a_pending_failure_is_incomplete_and_is_red_once_it_is_confirmed(tmp_path):
    hurried = ("--minimize-time", 0)
    runs = [run(tmp_path, *more, cases=1, plant="ceil") for more in (hurried, hurried, (), ())]
    assert [done.returncode for done in runs] == [3, 3, 1, 1]


def test_what_waits_is_counted_kept_and_checked_by_the_next_run(tmp_path):
    run(tmp_path, cases=4, plant="ceil")
    mark_all(tmp_path)
    hurried = run(tmp_path, "--minimize-time", 0, cases=6, plant="ceil")
    tally = hurried.json["backends"]["torch"]
    with Store(tmp_path) as store:
        assert len(store.queue()) == tally["waiting"] > 0
    assert (hurried.returncode, hurried.json["incomplete"]) == (0, [])
    assert 0 < tally["shadowed"] <= tally["programs"]
    assert run(tmp_path, cases=1, plant="ceil").json["backends"]["torch"]["waiting"] == 0


def test_a_bound_on_versions_that_turns_entries_off_is_said(tmp_path):
    known = shutil.copy(PLAIN, tmp_path)
    key = run(tmp_path / "0", plant="ceil").json["causes"][0]["id"]
    poolfuzz(
        "triage", "mark", key, "--known", known, "--version", "torch<2", "--store", tmp_path / "0"
    )
    done = run(tmp_path / "1", "--known", known, plant="ceil")
    assert (done.returncode, "`versions` turns off 1 of the known faults" in done.stderr) == (
        1,
        True,
    )
