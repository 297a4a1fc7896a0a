"""The description of a backend. It imports no framework: it only says what a worker must run."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from poolfuzz.backends.traits import Hooks, Tracker, Traits, Tuning
from poolfuzz.cases.model import limits
from poolfuzz.cases.model.case import Case, Tensor
from poolfuzz.cases.model.dtypes import DTYPES, Array
from poolfuzz.cases.model.layout import Layout, contiguous, dense_strides
from poolfuzz.cases.operators.operands import VIA
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.cases.operators.views import NOT_VIEWABLE
from poolfuzz.cases.plans.cost import effort
from poolfuzz.cases.plans.earlier import CHANGES, ability_for
from poolfuzz.cases.plans.modes import WITHOUT_AUTOGRAD
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.transforms import TRANSFORMS
from poolfuzz.cases.plans.weights import Input, with_one_set_of_weights
from poolfuzz.cases.table import OPERATORS

# The abilities to take each kind of earlier call, which differs from the case's own in one way.
EARLIER_CALLS = frozenset(map(ability_for, CHANGES))
_EAGER_MODES = {*WITHOUT_AUTOGRAD, "deterministic"}  # an export or JAX never sees these
_ONLY_ON_CPU = {VIA, "threads"}
_INEXACT_ON_TPU = ("float64", "int64")  # emulated in part, or narrowed without a word
# A TPU has no reduce_window over several arrays, which indices need, and few 64-bit operations.
_REFUSED_ON_TPU = r"(?is:UNIMPLEMENTED.*(reduce.?window|X64))"


class OwnFunction(NamedTuple):
    """What sets apart a backend that is one function of a user's. See kernels/."""

    owner: str  # the name of its file or module
    module: str  # its name for `import`
    fit: Callable[[Case], Case]  # see Backend.fitted
    left_out: tuple[str, ...]  # what the search never draws for it, in words
    # What is searched unless others are asked for. Few kernels have rules for torch.func.
    usual_transforms: tuple[str, ...] = ("backward",)


@dataclass(frozen=True, kw_only=True)
class Backend:
    """An execution path under test: how to run a case on it, and which cases it can run.

    Plug-ins may rely on the fields down to `abilities`, which docs/backends.md documents. To run a
    case, take `on(device)`, then `adapt` the case, then ask `cannot_run`.
    """

    name: str
    # Python source that a worker runs once, and that starts each reproducer. It may use `device`,
    # the device's name, and rebind it to the device to which inputs are moved. If it defines
    # `compiled(f)`, each program goes through that.
    prelude: str = ""
    packages: tuple[str, ...] = ("torch",)  # the distributions whose versions a finding names
    install: str = ""  # what to tell a user who lacks them, if not to run `poolfuzz setup`
    devices: tuple[str, ...] | None = ("cpu",)  # None: any that torch knows
    environment: Callable[[str], Mapping[str, str]] = lambda device: {}
    # Matches the errors by which it says that it lacks an operator, dtype or transform.
    lacks: str = r"NotImplementedError|not implemented|not supported"

    ops: tuple[str, ...] = tuple(OPERATORS)
    dtypes: tuple[str, ...] = tuple(DTYPES)
    transforms: tuple[str, ...] = TRANSFORMS
    # How it receives a layout: as strides, as views of a dense tensor, or not at all.
    layouts: Literal["strides", "views", "none"] = "strides"
    compiles: bool = False  # whether a new program costs far more than a new input

    builds_on: tuple[str, ...] = ()  # the backends whose faults it inherits
    abilities: frozenset[str] = frozenset(WITHOUT_AUTOGRAD)  # see Plan.abilities

    # Only built-in backends set the rest.
    stack: str = ""  # the table of stacks.toml that installs its packages
    tracker: Tracker | None = None  # where its owner takes bug reports; one backend of each says it
    traits: Traits = field(default_factory=Traits)
    hooks: Hooks = field(default_factory=Hooks)
    tuning: Tuning = field(default_factory=Tuning)
    # For a type of device, such as "tpu", the fields that have other values there.
    by_device: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    own_function: OwnFunction | None = None

    @property
    def owner(self) -> str:
        """The distribution whose tracker should get its faults, or the file of a user's kernel."""
        if self.own_function:
            return self.own_function.owner
        return self.packages[0] if self.packages else self.name

    @property
    def owners_module(self) -> str:
        """The top-level module of the owner's code."""
        if self.own_function:
            return self.own_function.module.partition(".")[0]
        return self.owner.replace("-", "_")

    @property
    def has_dynamic_shapes(self) -> bool:
        """Whether it compiles for static or for dynamic shapes, as the case says."""
        return self.traits.sizes == "both"

    @property
    def exports_dynamic(self) -> bool:
        """Whether it has a second way to export, which serves inputs of any size."""
        return self.traits.takes_dynamic_shapes

    @property
    def shapes_in_words(self) -> str:
        """For which sizes `check` has it compile a call, in words."""
        if self.has_dynamic_shapes:
            return "static and dynamic"
        if self.traits.sizes == "dynamic":
            return "dynamic"
        return "static" if self.compiles else "not compiled"

    @property
    def clips_windows(self) -> bool:
        """Whether a window's padding costs it no time.

        Eager kernels cut a window down to the input, whereas a compiler pads the input. A user's
        kernel is taken to walk the padding.
        """
        return not (self.compiles or self.own_function)

    def on(self, device: str) -> "Backend":
        """Returns the description that holds on a device, such as "cpu" or "cuda:1"."""
        device_type = device.partition(":")[0]
        backend = replace(self, **self.by_device.get(device_type, {}))
        if device_type != "cpu":
            backend = replace(backend, abilities=backend.abilities - _ONLY_ON_CPU)
        return backend._with_tpu_limits() if device_type == "tpu" else backend

    def _with_tpu_limits(self) -> "Backend":
        """Returns a copy for which whatever a TPU cannot do is unsupported, and no failure."""
        dtypes = tuple(name for name in self.dtypes if name not in _INEXACT_ON_TPU)
        excused_errors = "|".join(filter(None, (self.traits.excused_errors, _REFUSED_ON_TPU)))
        traits = replace(self.traits, excused_errors=excused_errors)
        return replace(self, dtypes=dtypes, traits=traits, lacks=f"{self.lacks}|UNIMPLEMENTED")

    def runs_autograd(self, case: Case) -> bool:
        """Whether a backend on JAX's arrays takes this case's gradients with torch's autograd.

        It does only if every transform is `backward`, since the tape cannot cross one of JAX's.
        """
        return self.traits.has_autograd and {each.name for each in case.transforms} == {"backward"}

    def fitted(self, case: Case) -> Case:
        """Returns a drawn case without the arguments that a user's function does not take.

        Unlike `adapt`, this changes what is computed. Raises Undefined if no valid case is left.
        """
        return self.own_function.fit(case) if self.own_function else case

    def for_one_compilation(self, plan: Plan, inputs: Sequence[Input]) -> list[list[Array | None]]:
        """Returns a plan's inputs, changed so that one compilation serves them all.

        An export holds the weights, so there they are the same in each input.
        """
        if self.traits.is_export:
            return with_one_set_of_weights(plan, inputs)
        return [list(values) for values in inputs]

    def adapt(self, case: Case) -> Case:
        """Returns the case as this backend would receive it.

        What cannot reach the backend is taken out, so that no finding names it: JAX gets a
        transposed input as a contiguous one, for example. The result may still be a case that
        the backend cannot run, which `cannot_run` tells.
        """
        if self.layouts != "strides":
            case = case.map_tensors(self._with_receivable_layout)
        if not self.traits.has_buffers:
            case = case.map_tensors(lambda tensor: replace(tensor, buffer=False))
        if self.traits.framework == "jax" and not self.runs_autograd(case):
            case = _with_vjp_for_backward(case)
        return self._with_dynamic_settled(self._without_unseen_modes(case))

    def _with_receivable_layout(self, tensor: Tensor) -> Tensor:
        """Returns the tensor, or a dense one with its values if its layout would be lost."""
        layout = tensor.layout
        if layout.is_plain or (self.layouts == "views" and layout.as_views()):
            return tensor
        values = tensor.values
        if layout.shares_memory and values is not None:
            values = tensor.array().copy()  # elements that shared an address each get its value
        keeps_dim_order = self.traits.keeps_dim_order and not layout.is_expanded
        dim_order = layout.dim_order() if keeps_dim_order else None
        dense = Layout(layout.shape, dense_strides(layout.shape, dim_order))
        if dense.is_contiguous:  # dimensions of size 1 may still have unusual strides
            dense = contiguous(layout.shape)
        return replace(tensor.laid_out(dense), values=values)

    def _without_unseen_modes(self, case: Case) -> Case:
        """Drops the modes that only eager kernels see, unless the backend has them."""
        modes = tuple(m for m in case.modes if m in self.abilities or m not in _EAGER_MODES)
        return case if modes == case.modes else replace(case, modes=modes)

    def _with_dynamic_settled(self, case: Case) -> Case:
        """Sets `dynamic` to None where it means nothing, and to True where it is needed.

        A static export keeps a request for dynamic shapes, so that `cannot_run` refuses it.
        """
        if self.exports_dynamic and case.earlier:  # only a dynamic export takes a second size
            return replace(case, dynamic=True)
        is_export = self.traits.sizes == "static" or self.exports_dynamic
        if case.dynamic is None or self.has_dynamic_shapes or (is_export and case.dynamic):
            return case
        return replace(case, dynamic=None)

    def cannot_run(self, plan: Plan) -> str | None:
        """Returns why the plan of an adapted case is unsupported here, or None if it can be run.

        Nothing is run to find out. Of several reasons the first is given.
        """
        return self._missing_part(plan) or self._broken_limit(plan) or self.traits.refuses(plan)

    def _missing_part(self, plan: Plan) -> str | None:
        """Names the first operator, dtype, ability or transform of the plan that is not listed."""
        case = plan.case
        for needed, listed in (
            ([step.op for step in case.steps], self.ops),
            ([call.case.input.dtype for call in (plan, *plan.earlier)], self.dtypes),
            ([stage.result.dtype for stage in plan.stages if _reinterprets(stage)], self.dtypes),
            (sorted(plan.abilities), self.abilities),
            ([transform.name for transform in case.transforms], self.transforms),
        ):
            if missing := [name for name in needed if name not in listed]:
                return f"{self.name} has no {missing[0]}"
        return None

    def _broken_limit(self, plan: Plan) -> str | None:
        """Says why a plan is out of reach although the backend has each of its parts."""
        case, depth = plan.case, self.traits.transform_depth
        if case.dynamic and self.traits.sizes == "static" and not self.exports_dynamic:
            return f"{self.name} is run with static shapes only"
        if self.layouts != "strides" and _relies_on_strides(plan):
            return f"{self.name} has no strides that would say what is a copy"
        if any(self.adapt(call.case) != call.case for call in plan.earlier):
            return f"{self.name} cannot be handed the layout of an earlier call"
        if "int64" not in self.dtypes and any(map(_sums_in_int64, plan.stages)):
            return f"{self.name} has no int64 to sum in"
        if depth is not None and len(case.transforms) > depth:
            return f"{self.name} does not nest transforms"
        if plan.trace.invalid and not self.traits.rejects_invalid:
            return f"PyTorch's rules do not bind {self.name}"
        if plan.trace.invalid == NOT_VIEWABLE and self.layouts != "strides":
            return f"{self.name} has no strides that could forbid a view"
        if effort(plan, clips_windows=self.clips_windows) > limits.WINDOW_WORK:
            return f"{self.name} would take too long over this much padding, or so large a stride"
        return None

    def says_it_lacks(self, error: str) -> bool:
        """Whether an error's text means that the case is unsupported, and has not failed."""
        return re.search(self.lacks, error, re.IGNORECASE) is not None


def _with_vjp_for_backward(case: Case) -> Case:
    renamed = [replace(t, name="vjp") if t.name == "backward" else t for t in case.transforms]
    return replace(case, transforms=tuple(renamed))


def _relies_on_strides(plan: Plan) -> bool:
    """Whether the effect of a write may depend on a step, such as `reshape`, copying or not."""
    return plan.trace.writes and any(
        operator.copy_depends_on_strides for operator in plan.operators
    )


def _reinterprets(stage: Stage) -> bool:
    """Whether the step is a view of the same bytes as another dtype."""
    return stage.operator.is_view and stage.source.dtype != stage.result.dtype


def _sums_in_int64(stage: Stage) -> bool:
    adds_nothing = stage.operator.takes_maximum or stage.operator.is_view
    return (stage.source.dtype, stage.result.dtype) == ("int32", "int64") and not adds_nothing


def overriding(harmless: Mapping[str, str]) -> dict[str, str]:
    """Returns the harmless value of each environment variable that the user has set otherwise.

    Variables that are unset are left out, so that reproducers do not print them.
    """
    return {name: value for name, value in harmless.items() if os.getenv(name, value) != value}
