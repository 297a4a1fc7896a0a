"""A compiler that takes long over a large case has not hung."""

from dataclasses import replace

from support import PLANTS, case

from poolfuzz.cases.plans.plan import Plan
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.target import Target


def test_only_a_small_case_shows_that_a_compiler_hangs(monkeypatch):
    monkeypatch.setenv("PLANT", "hang")
    pool = ("avg_pool2d", {"kernel_size": 2, "ceil_mode": True})
    small, large = (Plan(case([1, 1, 2, width], pool)) for width in (2, 5000))
    with Runner(Target(preload=str(PLANTS), timeout=0.5)) as runner:
        assert runner.run(large, searching=True)[0].check == "hang"
        runner.backend = replace(runner.backend, compiles=True)
        assert runner.run(small, searching=True)[0].check == "hang"
        assert runner.run(large, searching=True)[0].status == "unsupported"


def test_a_window_of_padding_is_large_for_a_compiler(monkeypatch):
    monkeypatch.setenv("PLANT", "hang")
    window = {"kernel_size": [2, 8191], "padding": [0, 4095], "ceil_mode": True}
    padded = Plan(case([1, 1, 2, 2], ("avg_pool2d", window)))
    with Runner(Target(preload=str(PLANTS), timeout=0.5)) as runner:
        assert runner.run(padded, searching=True)[0].check == "hang"
        runner.backend = replace(runner.backend, compiles=True)
        assert runner.run(padded, searching=True)[0].status == "unsupported"
