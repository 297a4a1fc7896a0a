"""What a campaign does before all of its backends are ready."""

from dataclasses import replace

import pytest
from support import ROOT

from poolfuzz.findings.review.known import load_known
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.search.campaign import Campaign
from poolfuzz.fuzz.search.options import Options

pytestmark = pytest.mark.usefixtures("cold_workers")


class UntilStarted:
    """Notes which backends had compared something, whenever one was not ready."""

    def __init__(self):
        self.early = set()

    def announce(self, cause, finding):
        pass

    def update(self, campaign):
        for name, tally in campaign.run.backends.items():
            if tally.comparisons and campaign.phase == "starting":
                others = campaign.run.backends.items()
                self.early |= {(name, other) for other, its in others if not its.versions}
        campaign.interrupted = campaign.phase != "starting"


def early(store, names, known):
    options = Options(tuple(map(Target, names)), store, 1, known=known, seconds=600, jobs=1)
    Campaign(options, watcher := UntilStarted()).execute()
    return watcher.early


def test_a_backend_searches_before_the_next_starts_unless_it_builds_on_that(tmp_path):
    known = load_known(ROOT / "ci" / "known.toml")
    known = replace(known, faults=tuple(f for f in known.faults if f.scope.backend == "jax"))
    assert early(tmp_path, ["torch-meta", "jax", "torch"], known) == {("jax", "torch")}


def test_a_lazy_worker_runs_plain_cases_without_the_slow_imports_and_is_then_replaced():
    def has_dynamo(runner):
        source = "import sys\nrun = lambda: torch.tensor('torch._dynamo' in sys.modules)"
        asked = {"source": source, "parameters": [], "inputs": [[]], "kept": [], "may_hurry": False}
        asked["scrambles"] = False
        return runner.worker.ask(asked, 60)["runs"][0]["outputs"][0][1][2] == b"\x01"

    with Runner(Target(), lazy=True) as runner:
        runner.start()
        assert not has_dynamo(runner)
        runner.worker.is_lazy = False
        runner.start()
        assert has_dynamo(runner)
