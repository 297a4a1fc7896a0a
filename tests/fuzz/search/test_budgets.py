"""A slow backend gets small programs, and cannot keep a run past its time."""

import time
from dataclasses import replace

import pytest
from support import PLANTS, case

from poolfuzz.cases.plans.plan import Plan
from poolfuzz.fuzz.runtime.deadline import OutOfTime, supervised
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.target import EAGER, Target
from poolfuzz.fuzz.search import campaign
from poolfuzz.fuzz.search.difference import Unwatched
from poolfuzz.fuzz.search.throttle import Throttle
from poolfuzz.strategies.space import Space


def pool(shape, kernel_size=2, **args):
    return Plan(case(shape, ("avg_pool2d", {"kernel_size": kernel_size, **args})))


def throttle_after(seconds, *, is_on=True):
    """Returns the throttle of a minute's search, in which one small pool has taken `seconds`."""
    throttle = Throttle(Target(), is_on=is_on)
    throttle.plan_for(60)
    throttle.note(pool([1, 2, 8, 8]), 1, seconds)
    return throttle


def test_sizes_follow_the_measured_speed():
    large = pool([1, 2, 400, 400])
    assert throttle_after(1e-5).affordable_inputs(large, 6) == 6
    assert throttle_after(0.01).affordable_inputs(large, 6) == 0
    assert 0 < throttle_after(0.01).affordable_inputs(pool([1, 2, 64, 64]), 6) < 6
    assert throttle_after(0.01, is_on=False).affordable_inputs(large, 6) == 6


def test_a_large_plane_says_nothing_of_many_small_ones():
    throttle = throttle_after(0.01)
    throttle.note(pool([1, 1, 400, 400]), 1, 0.02)
    assert throttle.affordable_inputs(pool([1, 1, 800, 800]), 1) == 1
    assert throttle.affordable_inputs(pool([1, 4000, 2, 2]), 1) == 0


def test_a_backend_that_is_slow_at_any_size_is_still_searched():
    assert throttle_after(5).affordable_inputs(pool([1, 2, 9, 9]), 6) == 1


def test_a_long_call_is_named_as_it_runs_and_is_cut_short_at_the_deadline(monkeypatch):
    monkeypatch.setenv("PLANT", "hang")
    monkeypatch.setattr(Target, "budget", replace(EAGER, long_call_seconds=0))
    hanging, named = pool([1, 1, 3, 3], ceil_mode=True), []
    with Runner(Target(preload=str(PLANTS), timeout=600), lazy=True) as runner:
        runner.start()
        with supervised(2, named.append), pytest.raises(OutOfTime) as cut:
            runner.run(hanging)
        assert named == [cut.value.case] == [hanging.case]
        assert runner.run(pool([1, 1, 3, 3]))[0].status == "pass"


def test_a_run_that_its_deadline_cuts_short_is_incomplete(tmp_path, monkeypatch):
    # The lanes are forks of this process, and this one is stuck outside any call to a worker.
    monkeypatch.setattr("poolfuzz.fuzz.search.search.Search.step", lambda *_: time.sleep(600))
    monkeypatch.setattr(campaign.signal, "signal", lambda *_: None)
    target, space = Target(timeout=0.5), Space(ops=("avg_pool2d",))
    options = campaign.Options((target,), tmp_path, 1, space=space, seconds=0.5, jobs=1)
    run = campaign.Campaign(options, Unwatched())
    run.execute()
    assert run.assessment.status == 3
    assert "the time was up" in run.run.problems[0]
