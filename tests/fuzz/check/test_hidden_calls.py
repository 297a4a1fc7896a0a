"""Calls that PyTorch's own hook does not show. Each is recorded, or else named as a gap."""

import multiprocessing
import queue
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from poolfuzz.fuzz.check.capture.in_process import record_call
from poolfuzz.fuzz.check.capture.launching import Script
from poolfuzz.fuzz.check.capture.script import record
from poolfuzz.fuzz.check.pieces import cut_into_pieces


def pool(x):
    return F.avg_pool2d(x, 3, 1, 1)


def ways_of(found):
    """Each recorded pool, with the transforms under which it is checked."""
    pools = (piece for piece in found.pieces if piece.subject.has_windows)
    return {(p.subject.op, *(each.name for each in p.case.transforms)) for p in pools}


class Blur(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x * 2)
    backward = staticmethod(lambda context, gradient: pool(gradient))


@torch.library.custom_op("poolfuzz_tests::smooth", mutates_args=())
def smooth(x: torch.Tensor) -> torch.Tensor:
    return pool(x)


def in_a_hook(x):
    (y := x * 2).register_hook(pool)
    torch.autograd.grad(y.mean(), x)


def in_a_new_thread(x):
    thread = threading.Thread(target=pool, args=[x])
    thread.start()
    thread.join()


FORWARD, BOTH = {("avg_pool2d",)}, {("avg_pool2d",), ("avg_pool2d", "backward")}
HIDDEN = {
    "custom backward": (lambda x: Blur.apply(x).mean().backward(), FORWARD),
    "hook": (in_a_hook, FORWARD),
    "checkpoint": (lambda x: checkpoint(pool, x, use_reentrant=True).mean().backward(), BOTH),
    "new checkpoint": (lambda x: checkpoint(pool, x, use_reentrant=False).mean().backward(), BOTH),
    "cond": (lambda x: torch.cond(x.mean() > 0, pool, torch.exp, (x,)).mean().backward(), BOTH),
    "thread": (in_a_new_thread, BOTH),
    "custom operator": (lambda x: smooth(x.detach()), FORWARD),
    "torch's own function": (
        lambda x: F.local_response_norm(x, 2),
        {("avg_pool3d",), ("avg_pool3d", "backward")},
    ),
}


@pytest.mark.parametrize("name", HIDDEN)
def test_a_hidden_pool_is_recorded_with_its_gradient(name):
    model, expected = HIDDEN[name]
    found = cut_into_pieces(record_call(model, [torch.rand(1, 2, 6, 6, requires_grad=True)]))
    assert (ways_of(found), found.gaps_without_case) == (expected, [])
    assert all("test_hidden_calls.py:" in call.source for call in found.calls)


def test_a_job_of_an_older_executor_is_recorded():
    with ThreadPoolExecutor(1) as executor:
        executor.submit(int).result()
        model = lambda x: executor.submit(lambda: pool(x[0])).result()  # noqa: E731
        found = cut_into_pieces(record_call(model, [torch.rand(1, 2, 6, 6)]))
    assert ([call.op for call in found.calls], found.gaps_without_case) == (
        ["index", "avg_pool2d"],
        [],
    )


def test_a_pool_in_an_older_thread_is_recorded_and_the_rest_is_a_gap():
    jobs, results = queue.Queue(), queue.Queue()
    thread = threading.Thread(target=lambda: results.put(pool(jobs.get())))
    thread.start()
    found = cut_into_pieces(
        record_call(lambda x: (jobs.put(x), results.get()), [torch.rand(1, 2, 6, 6)])
    )
    thread.join()
    (gap,) = found.gaps_without_case
    assert (ways_of(found), "thread that started before" in gap.reason) == (FORWARD, True)


def in_a_child(x):
    child = multiprocessing.get_context("fork").Process(target=int)
    child.start()
    child.join()


def in_a_loop(x):
    torch.while_loop(lambda n, x: n < 1, lambda n, x: (n + 1, x + 1), (torch.tensor(0), x))


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (in_a_child, "another process"),
        (in_a_loop, "inside this operator's functions"),
        (lambda x: torch.export.export(torch.nn.MaxPool2d(2), (x,)), "only traced for an export"),
    ],
)
def test_what_cannot_be_recorded_is_a_gap(model, reason):
    (gap,) = cut_into_pieces(record_call(model, [torch.rand(1, 2, 6, 6)])).gaps_without_case
    assert reason in gap.reason


PROCESSES = """import atexit, multiprocessing, subprocess, sys
import torch, torch.nn.functional as F

def pool(rank, kernel):
    F.avg_pool2d(torch.rand(1, 1, 9, 9), kernel)

class Images(torch.utils.data.Dataset):
    __len__ = lambda self: 1
    __getitem__ = lambda self, index: pool(0, 4) or 0

if __name__ == "__main__":
    if sys.argv[1:]:
        sys.exit(pool(0, 5))
    torch.multiprocessing.spawn(pool, (2,))
    child = multiprocessing.get_context("fork").Process(target=pool, args=(0, 3))
    child.start(), child.join()
    list(torch.utils.data.DataLoader(Images(), num_workers=1))
    atexit.register(pool, 0, 6)
    x = torch.rand(1, 1, 9, 9, requires_grad=True)
    torch.cond(x.mean() > 0, lambda x: F.avg_pool2d(x, 7), torch.exp, (x,)).mean().backward()
    subprocess.Popen([sys.executable, __file__, "and nobody waits"])
"""


def recorded(folder, source, python=sys.executable):
    (file := folder / "model.py").write_text(source)
    return cut_into_pieces(record(Script(file, seconds=300, patience=300), [python]))


def test_every_process_of_a_script_is_recorded_and_so_is_its_exit(tmp_path):
    found = recorded(tmp_path, PROCESSES)
    kernels = sorted(call.step.args["kernel_size"] for call in found.calls)
    assert (kernels, found.gaps_without_case, found.recording.notice) == (
        [2, 3, 4, 5, 6, 7],
        [],
        "",
    )


def test_a_thread_or_a_child_that_fails_is_a_gap(tmp_path):
    source = (
        "import multiprocessing, threading, torch\n"
        "for kind, name in ((multiprocessing.Process, 'child'), (threading.Thread, 'thread')):\n"
        "    (failing := kind(target=lambda: 1 / 0, name=name)).start(), failing.join()\n"
    )
    reasons = [gap.reason for gap in recorded(tmp_path, source).gaps_without_case]
    assert sorted(each.partition(" failed")[0] for each in reasons) == [
        "child: this thread or process",
        "thread: this thread or process",
    ]


def test_a_model_that_is_called_and_then_exported_has_no_gap():
    def both(x):
        (model := torch.nn.Sequential(torch.nn.MaxPool2d(2)))(x)
        torch.export.export(model, (x,))

    assert cut_into_pieces(record_call(both, [torch.rand(1, 2, 6, 6)])).gaps_without_case == []


def test_views_that_torch_calls_for_the_model_and_custom_operators_are_not_lost():
    def model(x):
        torch.fx.Interpreter(graph).run(smooth(x))
        torch.vmap(torch.flatten)(x)

    graph = torch.fx.symbolic_trace(lambda x: x.permute(0, 2, 3, 1))
    found = cut_into_pieces(record_call(model, [torch.rand(1, 2, 6, 6)]))
    assert [call.op for call in found.calls] == ["avg_pool2d", "permute", "flatten"]
    assert found.others() == ["smooth"]


def test_a_process_that_ignores_the_environment_is_a_gap(tmp_path):
    source = "import subprocess, sys\nsubprocess.run([sys.executable, '-I', '-c', 'import torch'])"
    (gap,) = recorded(tmp_path, source).gaps_without_case
    assert "uses torch and was not recorded" in gap.reason


def test_a_scripts_own_sitecustomize_and_search_path_stay(tmp_path, monkeypatch):
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text("import builtins\nbuiltins.KERNEL = 2\n")
    monkeypatch.setenv("PYTHONPATH", str(site))
    source = (
        f"import sys, torch\nassert sys.path[:2] == {[str(tmp_path), str(site)]}\n"
        "torch.nn.MaxPool1d(KERNEL)(torch.ones(1, 4))"
    )
    found = recorded(tmp_path, source)
    assert (len(found.calls), found.recording.notice) == (1, "")


def test_torchscript_with_a_view_is_a_gap_and_its_pool_is_recorded(tmp_path, former_python):
    source = (
        "import torch\nx = torch.rand(1, 1, 4, 4)\ntorch.jit.script(torch.nn.ReLU())(x)\n"
        "torch.jit.script(torch.nn.Sequential(torch.nn.AvgPool2d(2), torch.nn.Flatten()))(x)\n"
    )
    found = recorded(tmp_path, source, former_python)
    (gap,) = found.gaps_without_case
    assert ways_of(found) == FORWARD
    assert gap.reason.startswith("model.py:4: it runs TorchScript")
