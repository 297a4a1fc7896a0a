"""The deterministic mode promises an error where PyTorch has no such kernel."""

from support import graph, step

from poolfuzz.backends import registry
from poolfuzz.backends.builtin.eager import NOT_DETERMINISTIC


def test_the_promised_error_is_no_fault_on_meta_tensors(runner):
    unpool = step("max_unpool2d", indices={"shape": [1, 1, 1, 1]}, kernel_size=1)
    verdict = runner("torch-meta").replay(graph(unpool, shape=[1] * 4, modes=["deterministic"]))
    assert verdict.status == "unsupported"
    assert NOT_DETERMINISTIC in verdict.reason


def test_every_backend_with_the_mode_knows_that_error():
    having = [each for each in registry.BUILT_IN.values() if "deterministic" in each.abilities]
    assert having
    assert [
        each.name for each in having if NOT_DETERMINISTIC not in each.traits.excused_errors
    ] == []
