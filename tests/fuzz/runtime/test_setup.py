"""Environments, with real uv and small wheels of the tests' own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from support import poolfuzz, wheel

from poolfuzz.backends import Backend
from poolfuzz.backends.registry import BUILT_IN
from poolfuzz.backends.stacks import STACKS, Stack
from poolfuzz.fuzz.runtime.install.installing import Uv
from poolfuzz.fuzz.runtime.install.setup import recipe_for, set_up
from poolfuzz.fuzz.runtime.install.tools import ToolFailed
from poolfuzz.fuzz.runtime.places import environments_folder, lease, python_for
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
    dependent = Target("xla-nofunc")
    assert [
        (each.name, each.interpreter, each.is_in_own_environment) for each in dependent.ancestors
    ] == [
        ("xla", dependent.interpreter, True),
        ("torch", dependent.interpreter, False),
    ]


def test_latest_follows_the_runtime_of_a_device_that_holds_the_framework_back(toy, only_wheels):
    wheel(only_wheels, "chip", "1.0", requires=["toy<=1"])
    wheel(only_wheels, "chip", "2.0", requires=["toy<=2"])
    stack = Stack("toy", ["toy==3.0"], devices={"npu": ["chip==1.0", "toy==1.0"]})
    assert recipe_for(stack, Uv(), device="npu").requirements == ["chip==1.0", "toy==1.0"]
    newest = recipe_for(stack, Uv(), device="npu:0", latest=True)
    assert newest.requirements == ["chip==2.0", "toy==2.0"]


@pytest.fixture
def real_indexes(tmp_path, monkeypatch):
    """The user's indexes, and a cache of the test's own.

    Some mirrors lack libtpu. Empty wheels stand in for the releases that the stacks ask for.
    """
    for version in ("0.0.21", "0.0.42", "0.0.50", "0.0.55"):
        wheel(tmp_path, "libtpu", version)
    links = [os.environ.get("UV_FIND_LINKS", ""), str(tmp_path)]
    monkeypatch.setenv("UV_FIND_LINKS", ",".join(links))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.mark.parametrize(
    "device", sorted({"cpu"}.union(*(stack.devices for stack in STACKS.values())))
)
def test_every_stack_resolves_for_each_device_and_nothing_is_installed(real_indexes, device):
    done = poolfuzz("setup", "--device", device, "--dry-run", "--json")
    assert (done.returncode, done.json["status"], done.json["incomplete"]) == (0, 0, [])
    planned = done.json["environments"]
    on_device = [stack for stack in STACKS.values() if device in ("cpu", *stack.devices)]
    assert {stack.name_for(device) for stack in on_device} <= set(planned)
    for plan in planned.values():
        resolved = dict(pin.split("==") for pin in plan["resolved"])
        assert {Requirement(each).name for each in plan["requirements"]} <= set(resolved)
        assert ("libtpu" in resolved) == (device == "tpu")
    assert not environments_folder().exists()


@pytest.mark.parametrize("version", ["3.12", "3.14"])  # where the pins change, and the newest
def test_every_stack_and_device_resolves_on_later_pythons(real_indexes, version):
    uv, failed = Uv(), {}
    for stack in (each for each in STACKS.values() if version in SpecifierSet(each.python)):
        for device in ("cpu", *stack.devices):
            recipe = recipe_for(stack, uv, device=device, python=sys.executable)
            try:
                uv.newest(recipe.python, recipe.requirements, "--python-version", version)
            except ToolFailed as error:
                failed[recipe.name] = str(error)
    assert failed == {}


def test_each_tpu_stack_is_planned_apart(real_indexes):
    planned = poolfuzz("setup", "--device", "tpu", "--dry-run", "--json").json["environments"]
    assert {
        name: [each for each in plan["requirements"] if "tpu" in each]
        for name, plan in planned.items()
    } == {
        "torch-tpu": ["torch-tpu==0.2.0"],
        "xla-tpu": ["torch-xla[tpu]"],
        "torchax-tpu": ["jax[tpu]"],
        "jax-tpu": ["jax[tpu]"],
    }
    assert poolfuzz("setup", "iree", "--device", "tpu").returncode == 2


def test_a_dry_run_fails_if_the_pins_conflict(only_wheels):
    for name, version in (pin.split("==") for pin in STACKS["openvino"].pins):
        wheel(only_wheels, name, version, requires=["torch<2"] if name == "openvino" else [])
    done = poolfuzz("setup", "openvino", "--dry-run", "--json")
    assert (done.returncode, done.json["status"], done.json["environments"]) == (3, 3, {})
    assert "torch<2" in done.json["incomplete"][0]


def test_a_python_that_is_not_installed_is_resolved_for_without_fetching_it(only_wheels):
    wheel(only_wheels, "toy", "1.0")
    pins = Uv().newest(">=3.40,<3.42", ["toy; python_version == '3.41'"])
    assert pins == ["toy==1.0"]


def test_an_installation_that_missed_a_pin_is_never_marked_complete(toy):
    class Overridden(Uv):
        def install(self, folder, *arguments):
            super().install(folder, "toy==3.0")

    toy("toy==1.0")
    with pytest.raises(ToolFailed, match=r"not what was asked for.*toy==2"):
        toy("toy==2.0", Overridden())
    assert (release(), len(built())) == (1, 1)


@pytest.mark.parametrize("stray", ["toy==3.0", "part==2.0"])
def test_a_complete_environment_with_a_wrong_release_is_rebuilt_once(toy, only_wheels, stray):
    wheel(only_wheels, "toy", "5.0", "import part", requires=["part<2"])
    wheel(only_wheels, "part", "1.0", "print(5)")
    wheel(only_wheels, "part", "2.0", "print(0)")
    toy("toy==5.0")
    Uv().install(*built(), stray)
    assert release() != 5
    assert "does not hold the releases" in toy("toy==5.0")[0]
    assert (release(), toy("toy==5.0")) == (5, [])


def test_a_wrong_environment_is_not_rebuilt_under_a_worker_nor_passed_as_sound(toy):
    toy("toy==1.0")
    Uv().install(*built(), "toy==3.0")
    with lease(python_for(TOY, "cpu")), pytest.raises(ToolFailed, match="try again"):
        toy("toy==1.0")
    assert release() == 3


def test_no_backend_runs_in_an_environment_that_is_half_rebuilt(toy):
    class Watched(Uv):
        def install(self, *arguments):
            meanwhile.append(python_for(TOY, "cpu"))
            super().install(*arguments)

    meanwhile = []
    toy("toy==1.0")
    Uv().install(*built(), "toy==3.0")
    toy("toy==1.0", Watched())
    assert (meanwhile, release()) == ([None], 1)


def test_a_stack_that_does_not_install_is_named(only_wheels):
    done = poolfuzz("setup", "openvino")
    assert (done.returncode, "not set up: openvino" in done.stderr) == (3, True)
    assert not any(each.is_dir() for each in environments_folder().iterdir())


def test_every_built_in_backend_has_a_stack():
    assert {backend.stack for backend in BUILT_IN.values()} == set(STACKS)
