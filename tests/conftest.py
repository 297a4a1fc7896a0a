import os
import sys
import tempfile
from pathlib import Path

import pytest
import setuptools  # noqa: F401  OpInfo needs it, and it fails to load once pip has been imported
from hypothesis import HealthCheck, settings

from poolfuzz.backends.stacks import STACKS, Stack
from poolfuzz.fuzz.runtime.install.installing import Uv
from poolfuzz.fuzz.runtime.install.setup import recipe_for, set_up
from poolfuzz.fuzz.runtime.places import environments_folder
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.target import Target

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


# What release 0980cbe ran on. torch-xla's wheel brings torchax 0.0.6.
FORMER = (
    "torch==2.9.0",
    "torch-xla==2.9.0",
    "jax==0.10.2",
    "flax==0.12.8",
    "numpy==2.4.6",
    "setuptools",
)


def pytest_configure(config):
    """Has workers fork from a process that has made their imports; see warm/warm_workers.py."""
    if os.environ.get("WARM_WORKERS") == "off":
        del os.environ["WARM_WORKERS"]
    elif not hasattr(config, "workerinput"):  # xdist's processes inherit the variables
        folder = tempfile.TemporaryDirectory(prefix="warm")
        config.add_cleanup(folder.cleanup)  # which ends the templates
        paths = [str(Path(__file__).with_name("warm")), os.environ.get("PYTHONPATH")]
        search_path = os.pathsep.join(filter(None, paths))
        os.environ.update(
            WARM_WORKERS=folder.name,
            WARM_PREFIXES=os.pathsep.join([sys.prefix, str(environments_folder().resolve())]),
            WARM_PYTHONPATH=search_path,
            PYTHONPATH=search_path,
        )


def pytest_collection_modifyitems(items):
    """Puts the folders with long tests first, so that xdist's processes finish together."""
    tests = Path(__file__).parent
    slow = [tests / name for name in ("fuzz", "ci", "kernels", "backends", "reports")]
    items.sort(key=lambda item: [not item.path.is_relative_to(folder) for folder in slow])


@pytest.fixture
def cold_workers(monkeypatch):
    """Workers make their own imports, and are descendants of the command, as they are for users."""
    monkeypatch.delenv("WARM_WORKERS", raising=False)


@pytest.fixture(scope="session")
def runner():
    """A real worker for each backend. One that does not start fails its tests; none is skipped."""
    runners = {}

    def get(name, python=None):
        if (name, python) not in runners:
            runners[name, python] = Runner(Target(name, python))
        return runners[name, python]

    yield get
    for each in runners.values():
        each.worker.close()


@pytest.fixture(scope="session")
def former_python():
    """For faults that the pinned releases have fixed."""
    stack, uv = Stack("former", FORMER, python=STACKS["xla"].python), Uv()
    return str(set_up(recipe_for(stack, uv), uv, print))


@pytest.fixture
def without_catalogue(monkeypatch):
    """For a test of how a real fault is diagnosed, where the catalogue has the answer."""
    monkeypatch.setenv("POOLFUZZ_CATALOGUE", "off")


@pytest.fixture
def only_wheels(tmp_path, monkeypatch):
    """An empty folder that is the only source of packages, and a cache of the test's own."""
    for name in list(os.environ):
        if name.startswith(("PIP_", "UV_")):
            monkeypatch.delenv(name)
    folder = tmp_path / "wheels"
    folder.mkdir()
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return folder
