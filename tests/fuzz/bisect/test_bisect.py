import json
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.version import Version
from support import wheel

from poolfuzz.backends import registry
from poolfuzz.backends.companions import companions, needed_by
from poolfuzz.cases.model.errors import BadInput
from poolfuzz.fuzz.bisect import environments
from poolfuzz.fuzz.bisect.bisection import Tried, search
from poolfuzz.fuzz.bisect.environments import Environments
from poolfuzz.fuzz.bisect.releases import between
from poolfuzz.fuzz.runtime.install.index import Index

CASE = {
    "format": 1,
    "input": {"shape": [1, 4]},
    "steps": [{"op": "avg_pool1d", "args": {"kernel_size": 2}}],
}
# A release of `toy` replaces JAX's windowed sum, or leaves it alone.
WRONG = """
from jax import lax
real = lax.reduce_window
lax.reduce_window = lambda x, *a, **k: real(x, *a, **k) + (x.shape == (1, 4))
"""
RAISES = WRONG.replace("(x.shape == (1, 4))", "0 // (x.shape != (1, 4))")


@pytest.fixture
def wheels(only_wheels):
    Path("case.json").write_text(json.dumps(CASE))
    Path("preload.py").write_text("import toy\n")
    return only_wheels


def command(*arguments):
    line = [sys.executable, "-m", "poolfuzz", "bisect", *arguments]
    return subprocess.run(line, capture_output=True, text=True, timeout=300)


def toy_environments(said=None):
    return Environments(
        "toy", registry.backend("jax"), sys.executable, [], ([] if said is None else said).append
    )


def printed(python, source):
    return subprocess.check_output([python, "-c", source], text=True).strip()


def searched(history):
    """Each letter is a release, from 0 on, that passes, fails or is skipped."""
    verdicts = {"p": "pass", "f": "fail", "s": "skip"}
    releases = [Version(str(number)) for number in range(len(history))]
    return search(releases, lambda version: Tried(version, verdicts[history[version.major]]))


@pytest.mark.parametrize("change", range(1, 20))
def test_a_fix_or_a_regression_is_found_in_logarithmically_many_trials(change):
    for old, new, keys in (
        ("f", "p", ("last_failing", "first_passing")),
        ("p", "f", ("last_passing", "first_failing")),
    ):
        found = searched(old * change + new * (20 - change))
        assert [found.to_json()[key] for key in keys] == [str(change - 1), str(change)]
        assert len(found.trials) <= 2 + 5


def test_skipped_releases_at_the_boundary_are_named_as_suspects():
    found = searched("ppssff")
    assert found.conclusion("toy") == (
        "Broken in toy 4, or in a skipped release before it (2, 3). The last passing one is 1."
    )


def test_an_end_that_is_skipped_gives_way_to_its_neighbour():
    found = searched("sfps").to_json()
    assert (found["last_failing"], found["first_passing"]) == ("1", "2")
    assert [each["version"] for each in found["skipped"]] == ["0", "3"]


def test_ends_that_agree_stop_the_search_and_name_no_boundary():
    found = searched("fppf")
    assert len(found.trials) == 2
    assert set(found.to_json()) == {"tried", "skipped"}
    assert "Both ends agree: the case fails" in found.conclusion("toy")


@pytest.mark.parametrize("history", ["sss", "sfs"])
def test_one_usable_release_is_not_taken_for_agreement(history):
    assert "Fewer than two" in searched(history).conclusion("toy")


def test_versions_are_ordered_by_number_and_pre_releases_count_only_when_an_end_is_one():
    releases = sorted(map(Version, ["3.8", "3.9", "3.9+cpu", "3.10rc1", "3.10", "3.11.dev1"]))
    assert [v.public for v in between(releases, "3.8.0", "3.10")] == ["3.8", "3.9", "3.10"]
    assert Version("3.10rc1") in between(releases, "3.9", "3.11.dev1")


@pytest.mark.parametrize(
    ("first", "last", "message"),
    [
        ("1.5", "2", "--from: there is no release 1.5 .* the nearest are 1, 2"),
        ("1", "latest", "--to: 'latest' is not a version"),
        ("2", "1", "must be older"),
    ],
)
def test_a_bad_range_is_refused_with_the_reason(first, last, message):
    with pytest.raises(BadInput, match=message):
        between([Version("1"), Version("2")], first, last)


def test_torch_xla_gets_the_newest_torch_of_its_series_that_is_not_newer_than_itself():
    def beside(version):
        return companions("torch-xla", Version(version), {"torch", "numpy"}, {"torch": "2.9.0"})

    assert beside("2.1.0") == {"torch": "==2.1.*,<=2.1.0", "numpy": "<2", "setuptools": "<70"}
    assert beside("2.8.1") == {"torch": "==2.8.*,<=2.8.1", "numpy": "", "setuptools": ""}


def test_frameworks_that_need_not_move_stay_at_the_installed_version():
    installed = {"torch": "2.9.0+cpu", "jax": "0.10.2", "torchax": "0.0.13"}
    beside = companions("jax", Version("0.8.0"), set(installed), installed)
    assert (beside["torch"], beside["torchax"]) == ("==2.9.0", "==0.0.13")
    assert (beside["jaxlib"], beside["flax"]) == ("<=0.8.0", "")


def test_a_backend_needs_what_its_prelude_imports_as_well_as_what_it_names():
    assert {"torch-mlir", "torch", "jax", "numpy"} <= needed_by(registry.backend("mlir-stablehlo"))


def test_torchax_is_not_joined_by_torch_xla_which_ships_a_copy_of_it():
    assert needed_by(registry.backend("torchax")) == {"torchax", "jax", "torch", "numpy"}


def test_pip_conf_reaches_uv_and_the_variables_of_uv_reach_pip(wheels, monkeypatch):
    conf, links = Path("pip.conf"), Path("my wheels")
    conf.write_text(
        "[global]\nindex-url = file:///global\n[install]\nindex-url = file:///install\n"
    )
    links.mkdir()
    monkeypatch.setenv("PIP_CONFIG_FILE", str(conf))
    monkeypatch.setenv("UV_FIND_LINKS", "my wheels,missing")
    monkeypatch.setenv("UV_INDEX", f"ours={wheels.as_uri()}")
    settings = Index.configured([sys.executable, "-m", "pip"]).settings()
    assert settings["UV_DEFAULT_INDEX"] == "file:///install"
    assert settings["PIP_EXTRA_INDEX_URL"] == wheels.as_uri()
    assert settings["PIP_FIND_LINKS"].split() == [links.resolve().as_uri(), wheels.as_uri()]


def test_an_environment_is_reused_only_if_its_build_finished(wheels):
    wheel(wheels, "toy", "1.0")
    said = []
    made = toy_environments(said)
    python = made.python_with(Version("1.0"))
    assert made.python_with(Version("1.0")) == python
    assert said == ["installing toy==1.0"]

    folder = python.parents[1]  # as a killed installation would leave it
    (folder / "complete").unlink()
    next(folder.glob("lib/*/site-packages/toy.py")).unlink()
    assert printed(made.python_with(Version("1.0")), "import toy; print('whole')") == "whole"


def test_an_environment_that_holds_another_release_is_rebuilt(wheels):
    wheel(wheels, "toy", "1.0", "print(1)")
    wheel(wheels, "toy", "2.0", "print(2)")
    made = toy_environments()
    made.uv.install(made.python_with(Version("1.0")).parents[1], "toy==2.0")
    assert printed(made.python_with(Version("1.0")), "import toy") == "1"


def test_a_release_gets_its_own_dependencies_and_borrows_the_rest(wheels):
    wheel(wheels, "toy", "1.0", requires=["numpy", "jinja2==0.1"])
    wheel(wheels, "jinja2", "0.1", "age = 'old'")
    python = toy_environments().python_with(Version("1.0"))
    assert printed(python, "import toy, numpy, jinja2; print(jinja2.age)") == "old"
    assert printed(sys.executable, "import jinja2; print(hasattr(jinja2, 'age'))") == "False"


def test_the_command_names_the_fix_with_each_symptom_and_each_skipped_release(wheels):
    wheel(wheels, "toy", "1.7", WRONG)
    wheel(wheels, "toy", "1.8", RAISES)
    wheel(wheels, "toy", "1.9", requires=["nowhere"])
    wheel(wheels, "toy", "1.10")
    wheel(wheels, "toy", "1.11", "raise ImportError('a bad build')")
    done = command(
        *("case.json", "--backend", "jax", "--package", "toy", "--preload", "preload.py"),
        *("--from", "1.7", "--to", "1.11", "--json"),
    )
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert (found["last_failing"], found["first_passing"]) == ("1.8", "1.10")
    assert [each["check"] for each in found["tried"]] == ["values", "rejects-valid", None]
    reasons = {each["version"]: each["reason"] for each in found["skipped"]}
    assert reasons["1.9"].startswith("does not install") and "nowhere" in reasons["1.9"]
    assert reasons["1.11"] == "does not start: ImportError: a bad build"
    assert done.stderr.index("about 5 GB") < done.stderr.index("installing")

    assert command("--clean").returncode == 0
    assert not environments.cache_folder().exists()
    assert Path("cache").exists()


def test_an_unknown_package_is_bad_input(wheels):
    done = command("case.json", "--backend", "jax", "--package", "toy", "--from", "1", "--to", "2")
    assert done.returncode == 2
    assert "no release of toy" in done.stderr
