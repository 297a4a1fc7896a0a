"""What a TPU needs, tried on stand-ins that compute on the CPU. No accelerator is started."""

from dataclasses import replace
from pathlib import Path

import pytest
from support import case

from poolfuzz.backends import Backend, devices, registry
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.fuzz.runtime import process, target
from poolfuzz.fuzz.runtime.hosts import DaskHost
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.search.campaign import Campaign
from poolfuzz.fuzz.search.difference import Unwatched
from poolfuzz.fuzz.search.options import Options
from poolfuzz.strategies.space import Space

# It has one owner at a time, and stays locked unless that owner's exit handlers run.
DEVICE = """
import atexit
import pathlib
device, lock = "cpu", pathlib.Path({folder!r}, "lock")
with lock.with_name("starts").open("a") as starts:
    starts.write("x")
if (busy := lock.with_name("busy")).exists():
    busy.unlink()
    raise RuntimeError("the device is busy")
lock.touch(exist_ok=False)
atexit.register(lock.unlink)
"""
POOL = ("max_pool2d", {"kernel_size": 2})


@pytest.fixture
def starts(tmp_path, monkeypatch):
    """Adds two backends that share the device, and counts the workers that asked for it."""
    for name in ("one", "two"):
        made = Backend(name=name, prelude=DEVICE.format(folder=str(tmp_path)), devices=("npu",))
        monkeypatch.setitem(registry.BUILT_IN, name, made)
        monkeypatch.setitem(registry._DESCRIBED, name, made)
    monkeypatch.setattr(process, "RETRY_SECONDS", (0, 0))
    yield lambda: len(Path(tmp_path, "starts").read_text())
    for cached in (registry.backend, registry.names, target._described):
        cached.cache_clear()


def test_a_worker_gives_the_device_back_and_a_failed_start_is_tried_again(starts, tmp_path):
    with Runner(Target("one", device="npu")) as runner:
        runner.start()
        runner.worker.stop()
        (tmp_path / "busy").touch()
        assert runner.replay(case([1, 1, 2, 2], POOL)).status == "pass"
    assert (starts(), (tmp_path / "lock").exists()) == (3, False)


def test_bad_indices_cost_no_restart_on_an_accelerator(starts):
    indices = {"shape": [1, 1, 2], "values": [0, 9]}
    outside = case([1, 1, 2], ("max_unpool1d", {"indices": indices, "kernel_size": 1}))
    with Runner(Target("one", device="npu")) as runner:
        assert [runner.replay(outside).status for _ in range(3)] == ["pass"] * 3
    assert starts() == 1


@pytest.mark.parametrize("names", [("one",), ("one", "two")])
def test_a_campaign_hands_the_device_on_and_leaves_it_free(starts, tmp_path, monkeypatch, names):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    targets = tuple(Target(name, device="npu") for name in names)
    options = Options(targets, tmp_path / "store", 1, space=Space(ops=("square",)), cases=3)
    campaign = Campaign(options, Unwatched())
    campaign.execute()
    assert (campaign.run.problems, (tmp_path / "lock").exists()) == ([], False)
    assert starts() == {1: 1, 2: 4}[len(names)]  # taking turns: one to get ready, one to search


def test_only_one_dask_worker_of_a_machine_takes_its_accelerator():
    from distributed import LocalCluster

    def where(order):
        from distributed import get_worker

        return get_worker().address

    quiet = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": quiet}
    with LocalCluster(n_workers=3, processes=False, protocol="tcp", **local) as cluster:
        host, seen = DaskHost(cluster.scheduler_address, 3, where, int, on_accelerator=True), []
        for key in "abc":
            host.submit(key, None)
        while len(seen) < 3:
            seen += [address for _, address in host.collect(1)]
        host.close()
    assert (host.slots, len(set(seen))) == (1, 1)


@pytest.mark.parametrize("name", ["torch", "xla", "torchax", "jax"])
def test_a_tpu_is_not_asked_for_64_bits(name):
    wide = [case([1, 1, 2, 2], POOL, dtype=dtype) for dtype in ("float64", "int64")]
    wide.append(case([2], ("sum", {}), dtype="int32"))
    indexed = case([1, 1, 2, 2], ("max_pool2d", {"kernel_size": 2, "return_indices": True}))
    cpu, tpu = (Target(name, device=device).backend for device in ("cpu", "tpu"))
    assert all(tpu.cannot_run(Plan(each)) and not cpu.cannot_run(Plan(each)) for each in wide)
    assert tpu.cannot_run(Plan(indexed)) is None


def test_torch_takes_a_tpu_and_its_faults_go_to_torchtpu(monkeypatch):
    monkeypatch.setattr(devices, "has_tpu", lambda: True)
    on_tpu = Target("torch", device="tpu").backend
    devices.require_device(on_tpu, "tpu")
    assert on_tpu.owner == "torch-tpu"
    assert Target("xla", device="tpu").advice == "run `poolfuzz setup xla --device tpu`"


def test_a_tpus_want_of_a_variadic_reduce_window_is_no_finding(tmp_path):
    preload = tmp_path / "preload.py"
    preload.write_text(
        "from jax import lax\nreal = lax.reduce_window\n"
        "def reduce_window(x, *rest, **options):\n"
        "    if isinstance(x, tuple):\n"
        "        raise RuntimeError('UNIMPLEMENTED: Variadic reduce-window')\n"
        "    return real(x, *rest, **options)\n"
        "lax.reduce_window = reduce_window\n"
    )
    indexed = case([1, 1, 2, 2], ("max_pool2d", {"kernel_size": 2, "return_indices": True}))
    with Runner(on_cpu := Target("jax", preload=str(preload))) as runner:
        assert runner.replay(indexed).check == "rejects-valid"
        runner.backend = replace(on_cpu, device="tpu").backend
        assert runner.replay(indexed).status == "unsupported"
