"""What a user's environment must not do to a backend."""

import os

import pytest
from support import case

from poolfuzz.backends import registry
from poolfuzz.fuzz.runtime.process import WorkerProcess
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.target import Target


@pytest.mark.parametrize(
    ("name", "variable", "harmless"),
    [
        ("xla", "XLA_USE_BF16", "0"),
        ("xla-nofunc", "XLA_PERSISTENT_CACHE_PATH", ""),
        ("torch-aot", "TORCHDYNAMO_DISABLE", "0"),
        ("torch-inductor", "TORCHDYNAMO_SUPPRESS_ERRORS", ""),
        ("torchax", "JAX_DISABLE_JIT", "0"),
    ],
)
def test_a_harmful_variable_is_overridden_only_where_it_is_set(
    monkeypatch, name, variable, harmless
):
    environment = registry.backend(name).environment
    monkeypatch.delenv(variable, raising=False)
    assert variable not in environment("cpu")
    monkeypatch.setenv(variable, "1")
    assert environment("cpu")[variable] == harmless
    assert os.environ[variable] == "1"


def test_inductor_lowers_each_program_again():
    environment = registry.backend("torch-inductor").environment("cpu")
    assert environment["TORCHINDUCTOR_FX_GRAPH_CACHE"] == "0"


def test_debugging_switches_of_jax_raise_no_false_alarm(monkeypatch):
    for variable in ("JAX_DEBUG_NANS", "JAX_DEBUG_INFS", "JAX_DISABLE_JIT"):
        monkeypatch.setenv(variable, "1")
    monkeypatch.setenv("JAX_ENABLE_X64", "0")
    monkeypatch.setenv("JAX_PLATFORM_NAME", "absent")
    monkeypatch.setenv("JAX_TRANSFER_GUARD", "disallow_explicit")
    pool = ("avg_pool1d", {"kernel_size": 1})
    special = case([1, 1, 3], pool, dtype="float64", values=["nan", "inf", 1 + 1e-12])
    with Runner(Target("jax")) as runner:
        assert runner.replay(special).status == "pass"


def test_a_compiled_backend_refuses_to_run_eagerly(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCH_COMPILE_DISABLE", "1")
    monkeypatch.setenv("TORCH_BISECT_BACKEND", "eager")
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    preload = tmp_path / "preload.py"
    preload.write_text("")
    worker = WorkerProcess(Target("torch-aot", preload=str(preload)))
    try:
        worker.start()  # the variables were overridden
        (tmp_path / "bisect").mkdir()
        (tmp_path / "bisect" / "bisect_status.txt").write_text("backend=eager\n")
        with pytest.raises(registry.Unavailable, match="bisection"):
            worker.start()
        preload.write_text("import torch._dynamo\ntorch._dynamo.config.disable = True\n")
        with pytest.raises(registry.Unavailable, match="nothing would be compiled"):
            worker.start()
    finally:
        worker.close()


def test_an_error_on_a_lazy_device_does_not_fail_the_next_case(runner):
    past_the_view = case(
        [2], ("index", {"key": ":1"}), ("as_strided", {"size": [2], "stride": [1]})
    )
    assert runner("xla-nofunc").replay(past_the_view).check == "rejects-valid"
    assert runner("xla-nofunc").replay(case([2], ("index", {"key": ":1"}))).status == "pass"
