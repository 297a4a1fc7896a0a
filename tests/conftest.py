import pytest
import setuptools  # noqa: F401  OpInfo needs it, and it fails to load once pip has been imported
from hypothesis import HealthCheck, settings

from poolfuzz.backends import registry
from poolfuzz.fuzz.runtime.process import Launch
from poolfuzz.fuzz.runtime.runner import Runner

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def runner():
    """A real worker for each backend. One that does not start fails its tests; none is skipped."""
    runners = {}

    def get(name):
        if name not in runners:
            runners[name] = Runner(registry.backend(name), Launch())
        return runners[name]

    yield get
    for each in runners.values():
        each.worker.close()
