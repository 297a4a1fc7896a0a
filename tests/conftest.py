import pytest
import setuptools  # noqa: F401  OpInfo needs it, and it fails to load once pip has been imported
from hypothesis import HealthCheck, settings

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


@pytest.fixture(scope="session")
def runner():
    """A real worker for each backend. One that does not start fails its tests; none is skipped."""
    runners = {}

    def get(name):
        if name not in runners:
            runners[name] = Runner(Target(name))
        return runners[name]

    yield get
    for each in runners.values():
        each.worker.close()
