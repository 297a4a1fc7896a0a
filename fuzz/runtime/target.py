"""What is under test: a backend, in an environment, on a device."""

import os
import sys
from dataclasses import dataclass, replace
from functools import cache

from poolfuzz.backends import registry
from poolfuzz.backends.backend import Backend
from poolfuzz.backends.kernels.description import backend_for
from poolfuzz.backends.kernels.kernel import Kernel
from poolfuzz.backends.stacks import STACKS
from poolfuzz.fuzz.runtime.places import python_for


@dataclass(frozen=True, kw_only=True)
class Budget:
    """How a campaign spends its time on a target. It depends on what a new program costs."""

    shares: int  # of a campaign's time
    inputs: tuple[int, int]  # for each program, without and with transforms
    work: int  # elements for each program: larger programs get fewer inputs
    opening_seconds: float  # in which the search widens from small programs to all
    picks_programs: bool  # the most promising of several, instead of each with its mutations
    avoids_known: float  # the chance that a known cause is taken out of a drawn program
    cures: int  # ways to take a known cause out of a failure that are tried
    confirming_runs: int  # in a fresh worker, before a failure is minimized
    hang_runs: int  # the most that any measurement of a hang takes
    tells_hangs_early: bool  # if not, only the whole timeout tells one from a slow compilation
    least_start_seconds: float  # for a fresh worker's first plain case
    programs_per_memory_check: int
    long_call_seconds: float  # after which a call is named to the user, who may be wondering


# Where a new program costs little more than a new input, faults come sooner from more programs.
EAGER = Budget(
    shares=1,
    inputs=(6, 2),
    work=60_000,
    opening_seconds=6,
    picks_programs=False,
    avoids_known=0,
    cures=8,
    confirming_runs=10,
    hang_runs=3,
    tells_hangs_early=True,
    least_start_seconds=10,
    programs_per_memory_check=64,
    long_call_seconds=5,
)
COMPILING = Budget(
    shares=2,
    inputs=(18, 12),
    work=300_000,
    opening_seconds=40,
    picks_programs=True,
    avoids_known=0.85,
    cures=1,
    confirming_runs=2,
    hang_runs=1,
    tells_hangs_early=False,
    least_start_seconds=120,
    programs_per_memory_check=8,
    long_call_seconds=30,
)


@cache
def _described(name: str, device: str, kernel: Kernel | None) -> Backend:
    return (backend_for(kernel) if kernel else registry.backend(name)).on(device)


def source_folders(source: str) -> list[str]:
    """Returns where the packages of a checkout may lie: in it, or in its folder `src`."""
    inner = os.path.join(source, "src")
    return [source, inner] if os.path.isdir(os.path.expanduser(inner)) else [source]


@dataclass(frozen=True)
class Target:
    """A backend, with the interpreter, the device and the settings that it is tested in.

    It is plain data, so it can be hashed, and sent to a lane in another process.
    """

    name: str = registry.DEFAULT  # of the backend, whose description cannot be pickled
    python: str | None = None
    device: str = "cpu"
    preload: str | None = None  # a Python file that the worker runs first
    timeout: float = 60.0
    watched: tuple[str, ...] = ()  # further distributions whose versions are wanted
    against: "Target | None" = None  # another build: a failure that it shares does not count
    is_base: bool = False  # of a change: then only what `against` gets right counts as failing
    inherited_python: str | None = None  # a base runs in the environment of what builds on it
    source: str | None = None  # a checkout whose packages go before the installed ones
    kernel: Kernel | None = None  # a user's function, which is then the backend; see `with_kernel`

    @property
    def backend(self) -> Backend:
        return _described(self.name, self.device, self.kernel)

    @property
    def source_variables(self) -> dict[str, str]:
        """The environment that puts the checkout first, for processes that a worker starts too."""
        if not self.source:
            return {}
        folders = [*source_folders(self.source), os.environ.get("PYTHONPATH", "")]
        return {"PYTHONPATH": os.pathsep.join(filter(None, folders))}

    @property
    def is_accelerator(self) -> bool:
        """Whether the device is no CPU.

        Such a one has one owner at a time, and is slow to pass on.
        """
        return self.device != "cpu"

    @property
    def interpreter(self) -> str:
        """The worker's Python: the inherited one, the user's, the one from `setup`, or ours."""
        return self.inherited_python or self._own_interpreter

    @property
    def _own_interpreter(self) -> str:
        return self.python or python_for(self.backend, self.device) or sys.executable

    @property
    def is_in_own_environment(self) -> bool:
        """Whether it runs where a campaign on its own backend would."""
        return self.interpreter == self._own_interpreter

    @property
    def needs_runtime(self) -> bool:
        """Whether `setup` adds something for this device."""
        stack = STACKS.get(self.backend.stack)
        return bool(stack and stack.additions(self.device))

    @property
    def advice(self) -> str | None:
        """How a user who lacks the backend can get it, if that is known."""
        if self.backend.install:
            return self.backend.install
        option = f" --device {self.device}" if self.needs_runtime else ""
        return f"run `poolfuzz setup {self.name}{option}`" if self.backend.stack else None

    def with_advice(self, problem: str) -> str:
        return f"{problem}; {self.advice}" if self.advice else problem

    @property
    def may_start_lazily(self) -> bool:
        """Whether a worker may put off its slow imports.

        It may not with a short timeout, where a late import would pass for a hang, nor with a
        preload, which may load any module.
        """
        is_plain = not (self.preload or self.against or self.is_accelerator)
        return self.backend.tuning.starts_lazily and is_plain and self.timeout >= Target.timeout

    @property
    def budget(self) -> Budget:
        return COMPILING if self.backend.compiles else EAGER

    def on(self, name: str) -> "Target":
        """Returns the same setting with another backend."""
        return self if name == self.name else replace(self, name=name, kernel=None)

    def with_kernel(self, kernel: Kernel) -> "Target":
        """Returns the same setting with a user's function as the backend."""
        return replace(self, name=kernel.name, kernel=kernel)

    @property
    def bases(self) -> list["Target"]:
        """The targets that this one builds on, and whose faults it inherits."""
        same_place = replace(self, against=None, inherited_python=self.interpreter)
        named = map(same_place.on, self.backend.builds_on)
        return [
            base if base.backend.devices == self.backend.devices else replace(base, device="cpu")
            for base in named
        ]

    @property
    def ancestors(self) -> list["Target"]:
        """The bases, each followed by its own ancestors."""
        return [each for base in self.bases for each in (base, *base.ancestors)]
