"""A pytest plug-in that collects case files as tests, one for each backend.

pytest loads it in every project, so it imports the rest of poolfuzz only when it is asked to work.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from poolfuzz.fuzz.runtime.runner import Runner
    from poolfuzz.fuzz.runtime.verdict import Verdict

_BACKEND = "poolfuzz_backend"  # a property of each of our tests
_RUNNERS = pytest.StashKey[dict[str, "Runner"]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("poolfuzz")
    group.addoption(
        "--poolfuzz-backend",
        action="append",
        metavar="NAME",
        help="collect *.json case files, and run each on this backend (repeatable)",
    )
    group.addoption("--poolfuzz-device", default="cpu", metavar="NAME", help="run on this device")
    group.addoption("--poolfuzz-preload", type=Path, metavar="FILE", help="import this in workers")
    group.addoption("--poolfuzz-python", metavar="PATH", help="test this interpreter's packages")
    parser.addini("poolfuzz_backends", "the default for --poolfuzz-backend", type="args")
    parser.addini("poolfuzz_cases", "the folders of case files; default: anywhere", type="paths")


def _backends(config: pytest.Config) -> list[str]:
    return list(config.getoption("poolfuzz_backend") or config.getini("poolfuzz_backends"))


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.File | None:
    if file_path.suffix != ".json" or not _backends(parent.config):
        return None
    folders = parent.config.getini("poolfuzz_cases")
    if folders and not any(file_path.is_relative_to(folder) for folder in folders):
        return None
    return CaseFile.from_parent(parent, path=file_path)


def pytest_configure(config: pytest.Config) -> None:
    if _backends(config):
        config.pluginmanager.register(_Comparisons())


class _Comparisons:
    """Fails the session if a backend has skipped all of its cases, which pytest calls a success."""

    def __init__(self) -> None:
        self._has_compared: dict[str, bool] = {}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        backend = dict(report.user_properties).get(_BACKEND)
        if report.when == "call" and isinstance(backend, str):
            self._has_compared[backend] = self._has_compared.get(backend) or not report.skipped

    def _untested(self) -> list[str]:
        return [backend for backend, compared in self._has_compared.items() if not compared]

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        is_whole_run = not hasattr(session.config, "workerinput")  # and not one worker of xdist's
        if is_whole_run and self._untested() and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for backend in self._untested():
            terminalreporter.write_line(f"poolfuzz: {backend} compared no case", red=True)


def pytest_unconfigure(config: pytest.Config) -> None:
    for runner in config.stash.get(_RUNNERS, {}).values():
        runner.worker.close()


class CaseFile(pytest.File):
    """A JSON file with one case. One that does not parse is a collection error."""

    def collect(self) -> Iterator[pytest.Item]:
        from poolfuzz.backends import registry
        from poolfuzz.cases import BadInput, load

        try:
            case, backends = load(self.path), registry.chosen(_backends(self.config))
        except BadInput as error:
            raise self.CollectError(str(error)) from None
        for backend in backends:
            yield CaseOnBackend.from_parent(self, name=backend, case=case)


class CaseOnBackend(pytest.Item):
    """The test of one case on the backend whose name it has.

    It is skipped if the backend does not support the case, and fails if the backend does not start.
    """

    def __init__(self, *, case: Any, **options: Any) -> None:
        super().__init__(**options)
        self.case = case
        self.user_properties.append((_BACKEND, self.name))

    def runtest(self) -> None:
        from poolfuzz.backends.registry import Unavailable
        from poolfuzz.findings.text import inert

        try:
            verdict = self._verdict()
        except Unavailable as error:
            message = inert(f"{self.name} is unavailable, so the case was not tested: {error}")
            raise pytest.fail.Exception(message, pytrace=False) from None
        if verdict.status == "unsupported":
            pytest.skip(inert(str(verdict)))
        if verdict.mismatch:
            pytest.fail(inert(f"{verdict.mismatch} {verdict.reason}".rstrip()), pytrace=False)

    def _verdict(self) -> "Verdict":
        """Runs the case on the backend's runner, which is kept for the whole of pytest's run."""
        from poolfuzz.fuzz.cli.options import target
        from poolfuzz.fuzz.runtime.runner import Runner

        runners = self.config.stash.setdefault(_RUNNERS, {})
        if self.name not in runners:
            given = self.config.option
            python, preload = given.poolfuzz_python, given.poolfuzz_preload
            asked = target(python, given.poolfuzz_device, preload, "60s")
            runners[self.name] = Runner(asked.on(self.name))
        for name, runner in runners.items():
            if name != self.name and runner.target.is_accelerator:
                runner.worker.stop()  # an accelerator has one owner at a time
        return runners[self.name].replay(self.case, varied=True)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.path.name} on {self.name}"
