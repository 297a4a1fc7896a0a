"""What must be installed beside a framework's release. Frameworks declare little of it."""

import re
from collections.abc import Mapping
from importlib.metadata import packages_distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from poolfuzz.backends.backend import Backend
from poolfuzz.backends.registry import BUILT_IN
from poolfuzz.backends.source.prelude import opening
from poolfuzz.backends.stacks import STACKS

_ALIASES = {"torch-xla": "torch", "jaxlib": "jax"}  # these share their version numbers
# The distributions that built-in backends test, as opposed to those that they only need.
FRAMEWORKS = frozenset(_ALIASES).union(*(backend.packages for backend in BUILT_IN.values()))
_ANY_VERSION = ""  # as a version specifier
_NUMPY_1 = {"numpy": "<2"}
# Each row has a package, a version, and the upper bounds that its earlier releases need.
_CAPS = (
    ("torch", "2.3", {**_NUMPY_1, "setuptools": "<70"}),
    ("jax", "0.4.26", {**_NUMPY_1, "scipy": "<1.13"}),
    ("torchax", "0.0.9", {"jax": "<0.7"}),
)


def needed_by(backend: Backend) -> set[str]:
    """Returns the names of the distributions that the backend's worker imports."""
    modules = re.findall(r"^(?:import|from) (\w+)", opening(backend, "cpu")[0], re.MULTILINE)
    providers = packages_distributions()
    if stack := STACKS.get(backend.stack):  # its packages are not installed here to be asked
        names = (Requirement(pin).name for pin in stack.pins)
        providers = {name.replace("-", "_"): [name] for name in names}
    needed = {"numpy", *map(canonicalize_name, backend.packages)}
    for module in modules:
        # torch-xla's wheel holds a copy of torchax, which would overwrite the release under test.
        if canonicalize_name(module) not in needed:
            needed |= set(map(canonicalize_name, providers.get(module, ())))
    return needed


def companions(
    package: str, version: Version, needed: set[str], installed: Mapping[str, str]
) -> dict[str, str]:
    """Returns a version specifier for each distribution to install beside a release of `package`.

    `needed` is as from `needed_by`, and `installed` has the versions now in use. For example,
    torch-xla 2.5.1 gets `{"torch": "==2.5.*,<=2.5.1", "setuptools": ""}`.
    """
    family = _ALIASES.get(package, package)
    wanted = dict.fromkeys({package, *needed}, _ANY_VERSION)
    # So that only one thing changes, the other frameworks stay at the versions in use.
    for name in FRAMEWORKS.intersection(wanted, installed):
        wanted[name] = f"=={Version(installed[name]).public}"
    if "torch" in wanted or "torch-xla" in wanted:
        wanted.setdefault("torch", _ANY_VERSION)
        wanted["setuptools"] = _ANY_VERSION
    if "torchax" in wanted:
        wanted["flax"] = _ANY_VERSION  # imported, but not declared
    if package == "executorch":  # each release declares the torch that it was built with
        wanted["torch"] = _ANY_VERSION
    if "keras" in wanted:
        wanted["scipy"] = _ANY_VERSION
    if family == "torch":
        # They link against each other, and a patch release of one may have none of the other.
        twin = f"=={version.major}.{version.minor}.*,<={version.base_version}"
        wanted |= {name: twin for name in ("torch", "torch-xla") if name in wanted}
    if family == "jax":
        twin = f"<={version.base_version}"  # not every jax has a jaxlib of its own
        wanted |= {"jax": twin, "jaxlib": twin}
    if package.startswith("iree-"):
        wanted |= dict.fromkeys(("iree-base-compiler", "iree-base-runtime"), f"=={version.public}")
    for name, before, caps in _CAPS:
        if name == family and version < Version(before):
            wanted |= caps
    if "jax" in wanted and family != "jax":
        wanted.pop("jaxlib", None)  # jax chooses it
    del wanted[package]
    return wanted
