"""What must be installed beside a framework's release. Frameworks declare little of it."""

import re
from collections.abc import Mapping
from importlib.metadata import packages_distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from poolfuzz.backends.backend import Backend
from poolfuzz.backends.source.prelude import opening
from poolfuzz.backends.stacks import STACKS

FRAMEWORKS = (
    *("torch", "torch-xla", "torch-mlir", "torchax", "jax", "jaxlib"),
    *("iree-base-compiler", "iree-base-runtime"),
    *("onnxruntime", "onnxscript", "onnx", "openvino", "executorch", "flax", "equinox", "keras"),
)
_NUMPY_1 = {"numpy": "<2"}
# For the releases of a package that are older than the version given. The first row to fit wins.
_CAPS = (
    ("torch", "2.3", {**_NUMPY_1, "setuptools": "<70"}),
    ("jax", "0.4.26", {**_NUMPY_1, "scipy": "<1.13"}),
    ("torchax", "0.0.9", {"jax": "<0.7"}),
)
_ALIASES = {"torch-xla": "torch", "jaxlib": "jax"}  # these share their version numbers


def needed_by(backend: Backend) -> set[str]:
    """The distributions that the backend's worker imports."""
    modules = re.findall(r"^(?:import|from) (\w+)", opening(backend, "cpu")[0], re.MULTILINE)
    providers = packages_distributions()
    if stack := STACKS.get(backend.stack):  # it is installed elsewhere, under its modules' names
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
    """A version specifier for each distribution that goes with the release."""
    names = {package, *needed}
    family = _ALIASES.get(package, package)
    # So that only one thing changes, the other frameworks stay at the versions in use.
    wanted = {
        name: f"=={Version(installed[name]).public}"
        if name in installed and name in FRAMEWORKS
        else ""
        for name in names
    }
    if names & {"torch", "torch-xla"}:
        wanted |= {"torch": wanted.get("torch", ""), "setuptools": ""}
    if "torchax" in names:
        wanted["flax"] = ""  # imported, but not declared
    if package == "executorch":  # each release declares the torch that it was built with
        wanted["torch"] = ""
    if "keras" in names:
        wanted["scipy"] = ""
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
            break
    if "jax" in wanted and family != "jax":
        wanted.pop("jaxlib", None)  # jax chooses it
    del wanted[package]
    return wanted
