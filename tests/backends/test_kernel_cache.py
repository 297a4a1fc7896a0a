"""An edit to a C++ header must not be hidden by a kernel that was built before it."""

from pathlib import Path

from poolfuzz.backends.preludes.workers_only.kernel_cache import headers_digest
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.target import Target


def test_only_a_change_to_a_header_changes_the_digest(tmp_path):
    (header := tmp_path / "include" / "ATen" / "vec.h").parent.mkdir(parents=True)
    header.write_text("a > b")
    before = headers_digest(tmp_path)
    header.with_suffix(".txt").touch()
    assert headers_digest(tmp_path) == before
    header.write_text("a >= b")
    assert headers_digest(tmp_path) != before


def test_a_worker_builds_its_kernels_in_the_folder_of_its_headers(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    with Runner(Target("torch-inductor")) as runner:
        runner.start()
        torch_folder = next(Path(runner.worker.python).parents[1].glob("lib/*/site-packages/torch"))
    assert list((tmp_path / f"headers-{headers_digest(torch_folder)}").rglob("*.so"))
