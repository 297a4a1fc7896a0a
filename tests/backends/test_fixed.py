"""Faults that the pinned releases have fixed, on the releases that had them."""

import pytest
from support import FAULTS, ROOT, case

from poolfuzz.cases import load
from poolfuzz.findings.review.known import load_known
from poolfuzz.fuzz.runtime.verdict import Trial

FIXED = [fault.finding for fault in load_known(ROOT / "tests" / "samples" / "fixed.toml").faults]


@pytest.mark.parametrize(
    ("name", "backend", "check"),
    [
        ("grad-of-max-pool", "torchax", "rejects-valid"),
        ("infinite-norm", "torch", "values"),
        ("second-derivative-channels-last", "torch", "rejects-valid"),
        ("shift-rows", "torch-inductor", "values"),
        ("snapshot-then-write", "torch-inductor", "values"),
        ("pool-slice-restride", "torch-inductor", "values"),
        ("pool-into-gaps", "torch", "values"),
    ],
)
def test_a_fault_that_was_reported_replays(runner, former_python, name, backend, check):
    assert runner(backend, former_python).replay(load(FAULTS / f"{name}.json")).check == check


@pytest.mark.parametrize("finding", FIXED, ids=lambda finding: f"{finding.backend}-{finding.id}")
def test_a_fault_that_was_found_fails_there_and_passes_now(runner, former_python, finding):
    trial = Trial(finding.case, finding.earlier)
    assert runner(finding.backend, former_python).replay(trial).check == finding.check
    assert runner(finding.backend).replay(trial).status == "pass"


def test_backward_on_torchax_is_torchs_autograd(runner, former_python):
    torchax = runner("torchax", former_python)
    assert torchax.replay(case([2], ("square", {}), transforms=["backward"])).status == "pass"
    assert torchax.worker.versions["torchax"] == "0.0.6"
    layer = ("max_pool2d", {"kernel_size": 3, "stride": 2, "padding": 1})
    assert torchax.replay(case([1, 1, 4, 4], layer, transforms=["backward"])).check == "gradient"
