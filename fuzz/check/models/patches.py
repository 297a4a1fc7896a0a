"""The repairs of one call of a model, and a module that applies some of them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from textwrap import fill, indent

from poolfuzz.cases.model.case import Case, Step, Tensor
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.model.errors import BadInput, Undefined
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.repairs import Repair, repaired_source, repairs_for
from poolfuzz.fuzz.check.capture.binding import bind, slot, spelled_arguments
from poolfuzz.fuzz.check.capture.graph import Data, Graph, Node
from poolfuzz.fuzz.check.models.source import plain

HEADING = '"""Workarounds from `poolfuzz check --fix`.'
_MODULE = '''{heading} They need only torch.

`apply(model)` returns a model that computes the same. Export or compile that one, and keep saving
the original. Each function below replaces only the call, and the sizes, that it names: check again
if those change.
"""

import copy
import functools

import torch
import torch.nn.functional as F

{functions}
REPAIRS = [{table}]


class Repairing(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), options=None):
        for replaced, repair in REPAIRS:
            if function is replaced and args:
                result = repair(*args, **(options or {{}}))
                if result is not None:
                    return result
        return function(*args, **(options or {{}}))


def repairing(function):
    @functools.wraps(function)
    def repaired(*args, **options):
        with Repairing():
            return function(*args, **options)

    return repaired


def apply(model):
    """Returns the module or function with the repairs. A module's weights stay shared."""
    if not isinstance(model, torch.nn.Module):
        return repairing(model)
    cls = type(model)
    repaired = copy.copy(model)
    repaired.__class__ = type(cls.__name__, (cls,), {{"forward": repairing(cls.forward)}})
    if "forward" in vars(model):
        repaired.forward = repairing(model.forward)
    return repaired
'''


@dataclass(frozen=True)
class Patch:
    """One repair of one call."""

    node: Node
    repair: Repair
    case: Case  # the call alone, with the repair
    statements: str  # they take `x`, and leave the result in `x`
    sizes: tuple[tuple[int, int], ...]  # each dimension of `x` that they rely on, with its size
    avoids: str = field(default="", compare=False)  # in words

    def _other_shape(self) -> str:
        """Returns a condition that holds if `x` has a shape that the statements are not for."""
        shape, dims = self.case.input.shape, [dim for dim, _ in self.sizes]
        if dims == list(range(len(shape))):
            return f"x.shape != {shape}"
        if dims and dims == list(range(1, len(shape))):
            return f"x.shape[1:] != {shape[1:]}"
        sizes = (f"x.shape[{dim}] != {size}" for dim, size in self.sizes)
        return " or ".join([f"x.dim() != {len(shape)}", *sizes])

    def function(self, name: str) -> str:
        """Returns a function that stands in for the operator, and gives None for any other call."""
        parameters, arguments, values = spelled_arguments(self.node.noted)
        said = f"{self.node.source}: avoids {self.avoids}" if self.avoids else self.node.source
        docstring = fill(plain(said), 92) + f"\n\n{self.repair.summary}\n"
        body = [
            f'"""{docstring}"""',
            f"if {self._other_shape()} or x.dtype != torch.{self.case.input.dtype}:",
            "    return None",
            f"if {arguments} != {values}:",
            "    return None",
            self.statements,
            "return x",
        ]
        return f"def {name}(x, {parameters}):\n" + indent("\n".join(body), "    ")


def fix_source(patches: Sequence[Patch]) -> str:
    """Returns a module with `apply(model)`. Calls that have the same patch share a function."""
    distinct = list(
        {(patch.node.function, patch.function("")): patch for patch in patches}.values()
    )
    names = [f"repair_{number}" for number in range(1, len(distinct) + 1)]
    functions = "".join(f"\n{patch.function(name)}\n\n" for patch, name in zip(distinct, names))
    table = ", ".join(f"({patch.node.function}, {name})" for patch, name in zip(distinct, names))
    return _MODULE.format(heading=HEADING, functions=functions, table=table)


def _case(step: Step, given: Sequence[Data]) -> Case:
    """Returns the case of one call, without values. `given` are its tensors, the input first."""
    tensors = [Tensor((), data.dtype).laid_out(data.layout) for data in given]
    weights = {key: tensors[slot(name)] for key, name in step.references.items()}
    return Case(tensors[0], (step.with_args(**weights),))


def patches_for(alone: Graph) -> Iterator[Patch]:
    """Yields each repair that suits a piece of one call, the narrowest first.

    There are none unless a case can hold the call, and it writes to no tensor and takes only one
    besides a layer's weights. Where the calls have several sizes, a repair must have the same
    source for all of them.
    """
    (node,) = alone.nodes
    if (
        "name" not in node.noted
        or not node.reads
        or node.writes
        or len(node.reads) != len(node.noted["tensors"])
    ):
        return
    name = node.reads[0]
    tensors = [[call.get(n) or alone.weights[n] for n in node.reads] for call in alone.calls]
    if any(data.dtype not in DTYPES for data in tensors[0]):
        return
    with suppress(BadInput, Undefined):
        step, _ = bind(node.noted)
        spelled_arguments(node.noted)  # it refuses any other tensor than those
        cases = [_case(step, given) for given in tensors]
        for _, repair in repairs_for(Plan(cases[0])):
            sources = {repaired_source(Plan(case), 0, repair.name) for case in cases}
            if len(sources) == 1 and (statements := sources.pop()):
                varying = alone.varying_dims(name) if name in alone.inputs else []
                if _suits_another_batch(cases[0], repair, statements):
                    varying.append(0)
                shape = cases[0].input.shape
                sizes = tuple((dim, size) for dim, size in enumerate(shape) if dim not in varying)
                repaired = cases[0].with_step(0, replace(cases[0].steps[0], repair=repair.name))
                yield Patch(node, repair, repaired, statements, sizes)


def _suits_another_batch(case: Case, repair: Repair, statements: str) -> bool:
    if not case.input.shape or case.input.strides is not None:
        return False
    batch, *rest = case.input.shape
    larger = replace(case, input=replace(case.input, shape=(batch + 2, *rest)))
    with suppress(BadInput, Undefined):
        return repaired_source(Plan(larger), 0, repair.name) == statements
    return False
