"""Whole campaigns on real torch, with the faults of plants.py."""

import json
import shutil
import signal
import sys
import time

import psutil
import pytest
from nights import PLAIN
from support import case, poolfuzz, run_script, start

from poolfuzz.findings.storage.store import Store
from poolfuzz.fuzz.runtime.hosts import DaskHost

NARROW = ("--backend", "torch", "--op", "avg_pool2d", "--dtype", "float32", "--transform", "none")
NARROW += ("--known", PLAIN)


def run(store, *more, cases=6, seed=1, jobs=1, **options):
    search = ("--cases", cases, "--seed", seed, "--jobs", jobs)
    return poolfuzz("run", *NARROW, *search, "--store", store, "--json", *more, **options)


def drawn(done):
    return sum(done.json["backends"]["torch"][name] for name in ("programs", "excluded"))


def states(done):
    return [(finding["essential"], finding["state"]) for finding in done.json["findings"]]


def test_a_clean_backend_is_green_and_the_seed_settles_what_is_drawn(tmp_path):
    one, two = (run(tmp_path / str(jobs), jobs=jobs, cases=20, plant="chatty") for jobs in (1, 2))
    assert (one.returncode, one.json["findings"]) == (0, [])
    first, second = (done.json["backends"]["torch"] for done in (one, two))
    assert (first["status"], drawn(one)) == ("ran", 20)
    assert first["comparisons"] == second["comparisons"] == one.json["comparisons"] > 400
    assert first["features"] == second["features"]
    assert "noise" not in one.stderr


def test_a_findings_life(tmp_path):
    store, known = tmp_path / "store", shutil.copy(PLAIN, tmp_path)
    found = run(store, cases=12, jobs=2, plant="ceil")
    assert (found.returncode, states(found)) == (1, [(["ceil_mode"], "new")])
    key = found.json["findings"][0]["id"]
    cause = found.json["causes"][0]["id"]
    assert f"new {cause} torch: avg_pool2d gives wrong values when ceil_mode" in found.stderr
    assert run(tmp_path / "other", seed=2, plant="ceil").json["findings"][0]["id"] == key

    script = poolfuzz("repro", key, "--store", store).stdout
    assert len(script.splitlines()) <= 30
    assert "AssertionError" in run_script(script, tmp_path, plant="ceil").stderr
    assert run_script(script, tmp_path).returncode == 0
    assert "```python" in poolfuzz("repro", key, "--markdown", "--store", store).stdout
    assert "\ndef test_avg_pool2d():" in poolfuzz("repro", key, "--pytest", "--store", store).stdout

    assert (
        poolfuzz(
            "triage", "mark", key, "--known", known, "--note", "seen", "--store", store
        ).returncode
        == 0
    )
    elsewhere = run(tmp_path / "fresh", "--known", known, plant="ceil")
    assert (elsewhere.returncode, states(elsewhere)) == (0, [(["ceil_mode"], "known")])

    fixed = run(store, "--known", known)
    assert (fixed.returncode, states(fixed)) == (0, [(["ceil_mode"], "fixed")])
    back = run(store, "--known", known, plant="ceil,divisor")
    assert back.returncode == 1
    assert states(back) == [(["ceil_mode"], "regressed"), (["divisor_override"], "new")]
    assert poolfuzz("triage", "--store", store).stdout.split()[1] == "regressed"


def test_a_flaky_fault_shows_its_rate(tmp_path):
    (finding,) = run(tmp_path, cases=12, plant="flaky").json["findings"]
    assert finding["essential"] == ["ceil_mode"]
    assert 0 < finding["failure_rate"] < 1


@pytest.mark.parametrize(
    ("plant", "check", "detail"),
    [
        ("abort", "crash", "SIGABRT"),
        ("hang", "hang", "no answer"),
        ("garbage", "crash", "garbage"),
    ],
)
def test_a_lost_worker_gives_a_minimized_finding_and_the_search_goes_on(
    tmp_path, plant, check, detail
):
    timeout = "0.5s" if check == "hang" else "60s"  # a busy machine must not add a hang
    done = run(tmp_path, "--timeout", timeout, plant=plant)
    (finding,) = done.json["findings"]
    assert (finding["check"], finding["essential"], finding["minimized"]) == (
        check,
        ["ceil_mode"],
        True,
    )
    assert detail in finding["detail"]
    assert (done.returncode, drawn(done)) == (1, 6)


@pytest.fixture
def ceiling(tmp_path):
    made = case([1, 1, 3, 3], ("avg_pool2d", {"kernel_size": 2, "ceil_mode": True}))
    (tmp_path / "case.json").write_text(made.dumps())
    return tmp_path / "case.json"


def test_a_worker_is_ended_before_it_takes_the_machines_memory(ceiling):
    limit = {"POOLFUZZ_WORKER_MEMORY": "1.2e9"}
    done = poolfuzz("replay", ceiling, "--backend", "torch", plant="memory", env=limit)
    assert (done.returncode, "crash: the worker ran out of memory" in done.stdout) == (1, True)


def test_a_crash_that_needs_an_earlier_case_is_not_blamed_on_a_later_one(tmp_path):
    done = run(tmp_path, cases=40, plant="poison")
    # Two pools in one program are a true case of it, and so is a case with an earlier call.
    cases = [finding["case"] for finding in done.json["findings"]]
    assert [each for each in cases if len(each["steps"]) == 1 and "earlier" not in each] == []
    assert done.returncode == (1 if done.json["causes"] else 3)
    assert " lost, and no single case does it" in done.json["incomplete"][0]


def test_a_backends_message_is_neither_code_nor_a_control_sequence(tmp_path):
    done = run(tmp_path, plant="hostile")
    key = done.json["findings"][0]["id"]
    assert "\x1b" not in done.stderr + poolfuzz("triage", "show", key, "--store", tmp_path).stdout
    assert "abort" not in poolfuzz("repro", key, "--store", tmp_path).stdout


@pytest.mark.parametrize(
    ("plant", "message"),
    [
        ("import", "died of SIGABRT as it started"),
        ("lacking", "compared: every valid program was unsupported"),
        ("abort,once", "no plain case passes"),
    ],
)
def test_a_backend_that_was_not_really_tested_is_never_green(tmp_path, plant, message):
    marks = {"PLANT_MARKS": str(tmp_path / "marks")}
    done = run(tmp_path / "store", cases=40, plant=plant, env=marks)
    assert done.returncode == 3
    assert message in done.stderr
    assert message in done.json["incomplete"][0]


def test_exclusions_are_left_out_and_reported(tmp_path):
    known = tmp_path / "known.toml"
    known.write_text(
        PLAIN.read_text()
        + '[[exclusion]]\nbackend = "torch"\nfeatures = ["ceil_mode", "NaN"]\n'
        + 'reason = "by design"\n'
    )
    done = run(tmp_path, "--known", known, cases=40, plant="ceil")
    assert (done.returncode, done.json["exclusions"][1:]) == (
        0,
        ["torch: ceil_mode, NaN (by design)"],
    )
    assert done.json["backends"]["torch"]["excluded"] > 0
    assert "NaN" not in done.json["backends"]["torch"]["features"]


def first_announced(process):
    return next(line.split()[1] for line in process.stderr if line.startswith("new "))


def survivors(processes):
    def is_alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 30
    while any(map(is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.1)
    return list(filter(is_alive, processes))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_ended_campaign_keeps_its_findings_and_leaves_no_process(tmp_path, number, cold_workers):
    endless = ("--time", "1h", "--seed", 1, "--jobs", 2 if number == signal.SIGKILL else 1)
    with start("run", *NARROW, *endless, "--store", tmp_path, plant="ceil") as process:
        try:
            key = first_announced(process)
            for _ in range(300):  # a lane, its worker's parent, and a worker, which comes and goes
                if len(family := psutil.Process(process.pid).children(recursive=True)) >= 3:
                    break
                time.sleep(0.1)
            process.send_signal(number)
            out, _ = process.communicate(timeout=60)
        finally:
            process.kill()
    assert len(family) >= 3
    assert survivors(family) == []
    with Store(tmp_path) as store:
        assert store.cause(key).lead.essential == ["ceil_mode"]
        assert not store.runs()[0].finished
        cause = store.cause(key).id
    if number != signal.SIGKILL:
        assert (process.returncode, "Interrupted after" in out, cause in out) == (1, True, True)


def test_the_next_run_finishes_a_pending_minimization(tmp_path):
    (pending,) = run(tmp_path, "--minimize-time", 0, cases=1, plant="ceil").json["findings"]
    assert not pending["minimized"]
    (finished,) = run(tmp_path, cases=1, seed=3, plant="ceil").json["findings"]
    assert finished["minimized"]
    assert (
        poolfuzz("triage", "show", pending["id"], "--store", tmp_path, "--json").json["id"]
        == finished["id"]
    )


def test_two_campaigns_share_a_store(tmp_path):
    command = ("run", *NARROW, "--cases", 12, "--seed", 1, "--jobs", 1, "--store", tmp_path)
    with start(*command, plant="ceil") as one, start(*command, plant="divisor") as two:
        assert [
            process.communicate(timeout=300) and process.returncode for process in (one, two)
        ] == [1, 1]
    with Store(tmp_path) as store:
        assert sorted(f.essential for f in store.findings()) == [
            ["ceil_mode"],
            ["divisor_override"],
        ]
        assert len(store.runs()) == 2


def test_a_finding_says_what_the_other_backends_do(tmp_path):
    done = poolfuzz(
        *(
            "run",
            "--backend",
            "torch",
            "--backend",
            "jax",
            "--op",
            "avg_pool2d",
            "--transform",
            "none",
        ),
        *("--cases", 4, "--seed", 1, "--dtype", "float32", "--store", tmp_path),
        *("--python", sys.executable),  # the plant imports torch, which JAX's own stack lacks
        plant="ceil",
    )
    assert "right on jax" in done.stdout


def test_a_lost_dask_worker_loses_no_finding_and_does_not_end_the_campaign(tmp_path, monkeypatch):
    from distributed import LocalCluster

    monkeypatch.setenv("PLANT", "ceil")  # the cluster's workers pass it on
    quiet = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs=quiet,
    ) as cluster:
        where = ("--scheduler", cluster.scheduler_address, "--store", tmp_path, "--json")
        with start("run", *NARROW, "--cases", 120, *where, plant="ceil") as process:
            try:
                key = first_announced(process)
                psutil.Process(next(iter(cluster.workers.values())).pid).kill()
                out, err = process.communicate(timeout=300)
            finally:
                process.kill()
    assert process.returncode == 1, err
    result = json.loads(out)
    assert [cause["id"] for cause in result["causes"]] == [key]
    assert sum(result["backends"]["torch"][name] for name in ("programs", "excluded")) == 120


def test_the_timeout_is_for_one_input_and_not_for_all_of_a_programs(tmp_path):
    done = run(tmp_path, "--timeout", "0.8s", cases=2, plant="slow")
    assert (done.returncode, done.json["findings"]) == (0, [])
    assert done.json["comparisons"] >= 8


def test_a_stored_case_that_starts_to_crash_is_a_new_finding(tmp_path):
    run(tmp_path, plant="ceil")
    elsewhere = ("--backend", "torch", "--op", "square", "--cases", 1, "--jobs", 1)
    done = poolfuzz("run", *elsewhere, "--store", tmp_path, "--json", plant="abort")
    assert [(f["check"], f["state"]) for f in done.json["findings"]] == [
        ("values", "new"),
        ("crash", "new"),
    ]


def test_a_campaign_sleeps_while_its_cluster_has_no_news():
    from distributed import LocalCluster

    quiet = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": quiet}
    with LocalCluster(n_workers=1, processes=False, protocol="tcp", **local) as cluster:
        host, polls, until = (
            DaskHost(cluster.scheduler_address, None, id, int),
            0,
            time.monotonic() + 1,
        )
        while time.monotonic() < until:
            polls += not host.collect(0.25)
        host.close()
    assert 1 <= polls <= 5  # a slow machine only makes them fewer
