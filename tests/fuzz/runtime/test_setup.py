"""Environments, with real uv and small wheels of the tests' own."""

import subprocess
import sys
from pathlib import Path

import pytest
from support import poolfuzz, wheel

from poolfuzz.backends import Backend
from poolfuzz.backends.registry import BUILT_IN
from poolfuzz.backends.stacks import STACKS, Stack
from poolfuzz.fuzz.runtime.index import ToolFailed
from poolfuzz.fuzz.runtime.installing import Uv
from poolfuzz.fuzz.runtime.places import environments_folder, lease, python_for
from poolfuzz.fuzz.runtime.setup import recipe_for, set_up
from poolfuzz.fuzz.runtime.target import Target

TOY = Backend(name="toy", stack="toy")


@pytest.fixture
def toy(only_wheels, monkeypatch):
    """Sets a stack up, and gives what was said."""
    for number in (1, 2, 3):
        wheel(only_wheels, "toy", f"{number}.0", f"print({number})")

    def setup(pin, uv=None, **options):
        monkeypatch.setitem(STACKS, "toy", Stack("toy", [pin]))
        said, uv = [], uv or Uv()
        set_up(recipe_for(STACKS["toy"], uv, **options), uv, said.append)
        return said

    return setup


def release():
    return int(subprocess.check_output([python_for(TOY, "cpu"), "-c", "import toy"]))


def built():
    return [each for each in environments_folder().glob("toy.*") if each.is_dir()]


def test_an_environment_is_built_once_and_replaced_when_its_pins_change(toy):
    assert (len(toy("toy==1.0")), release()) == (1, 1)
    assert toy("toy==1.0") == []
    toy("toy==2.0")
    assert (release(), len(built())) == (2, 1)


def test_an_environment_that_a_worker_is_using_is_kept(toy):
    toy("toy==1.0")
    with lease(python_for(TOY, "cpu")):
        toy("toy==2.0")
        assert (release(), len(built())) == (2, 2)
    toy("toy==2.0")
    assert len(built()) == 1


def test_latest_ignores_the_pins_until_the_next_setup(toy, only_wheels):
    toy("toy==1.0")
    toy("toy==1.0", latest=True)
    assert release() == 3
    wheel(only_wheels, "toy", "4.0", "print(4)")
    toy("toy==1.0", latest=True)
    assert (release(), len(built())) == (4, 2)
    assert (toy("toy==1.0"), release()) == ([], 1)


def test_a_setup_that_fails_or_is_interrupted_leaves_what_was_there(toy):
    class Interrupted(Uv):
        def install(self, *arguments):
            super().install(*arguments)
            raise KeyboardInterrupt

    toy("toy==1.0")
    with pytest.raises(ToolFailed, match="toy==9"):
        toy("toy==9")
    with pytest.raises(KeyboardInterrupt):
        toy("toy==2.0", Interrupted())
    assert (release(), len(built())) == (1, 1)


def test_another_build_of_torch_gets_another_environment(monkeypatch):
    recipe = recipe_for(STACKS["torch"], Uv())
    monkeypatch.delenv("UV_TORCH_BACKEND", raising=False)
    usual = recipe.folder
    monkeypatch.setenv("UV_TORCH_BACKEND", "cpu")
    assert recipe.folder != usual


def test_python_wins_then_what_setup_built_then_our_own(monkeypatch, tmp_path):
    assert Target("xla", python="mine").interpreter == "mine"
    assert Path(Target("xla").interpreter).is_relative_to(environments_folder().resolve())
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert Target("xla").interpreter == sys.executable


def test_a_base_runs_on_the_torch_of_what_builds_on_it():
    heir = Target("xla-nofunc")
    assert [(each.name, each.interpreter, each.is_at_home) for each in heir.ancestors] == [
        ("xla", heir.interpreter, True),
        ("torch", heir.interpreter, False),
    ]


def test_each_tpu_stack_is_planned_apart_and_nothing_is_installed(only_wheels):
    planned = poolfuzz("setup", "--device", "tpu", "--dry-run", "--json").json["environments"]
    assert {name: each["requirements"][-1] for name, each in planned.items()} == {
        "torch-tpu": "torch-tpu",
        "xla-tpu": "torch-xla[tpu]",
        "torchax-tpu": "jax[tpu]",
        "jax-tpu": "jax[tpu]",
    }
    assert not environments_folder().exists()
    assert poolfuzz("setup", "iree", "--device", "tpu").returncode == 2


def test_a_stack_that_does_not_install_is_named(only_wheels):
    done = poolfuzz("setup", "openvino")
    assert (done.returncode, "not set up: openvino" in done.stderr) == (3, True)
    assert not any(each.is_dir() for each in environments_folder().iterdir())


def test_every_built_in_backend_has_a_stack():
    assert {backend.stack for backend in BUILT_IN.values()} == set(STACKS)
