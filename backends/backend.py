"""The description of a backend. It imports no framework: it only says what a worker must run."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from poolfuzz.backends.traits import Hooks, Tracker, Traits, Tuning
from poolfuzz.cases.model import limits
from poolfuzz.cases.model.case import Case, Tensor
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.model.layout import Layout, contiguous, dense_strides
from poolfuzz.cases.operators.operands import VIA
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.cases.operators.views import NOT_VIEWABLE
from poolfuzz.cases.plans.cost import effort
from poolfuzz.cases.plans.earlier import CHANGES, ability_for
from poolfuzz.cases.plans.modes import WITHOUT_AUTOGRAD
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.transforms import TRANSFORMS
from poolfuzz.cases.table import OPERATORS

SECOND_CALLS = frozenset(map(ability_for, CHANGES))
_OF_EAGER_KERNELS = {*WITHOUT_AUTOGRAD, "deterministic"}  # an export or JAX never sees these
_ONLY_ON_CPU = {VIA, "threads"}
_INEXACT_ON_TPU = ("float64", "int64")  # emulated in part, or narrowed without a word
# It has no reduce_window over several arrays, which indices need, and few 64-bit operations.
_REFUSED_ON_TPU = r"(?is:UNIMPLEMENTED.*(reduce.?window|X64))"


@dataclass(frozen=True, kw_only=True)
class Backend:
    """docs/backends.md names the fields that a plug-in may rely on."""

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
    tracker: Tracker | None = None  # of its owner
    traits: Traits = field(default_factory=Traits)
    hooks: Hooks = field(default_factory=Hooks)
    tuning: Tuning = field(default_factory=Tuning)
    by_device: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # fields that differ

    @property
    def owner(self) -> str:
        """The distribution whose tracker should get its faults."""
        return self.packages[0] if self.packages else self.name

    @property
    def has_dynamic_shapes(self) -> bool:
        return self.traits.sizes == "both"

    @property
    def exports_dynamic(self) -> bool:
        return bool(self.hooks.dynamic_export)

    @property
    def shapes(self) -> str:
        """For which sizes `check` has it compile a call, in words."""
        if self.has_dynamic_shapes:
            return "static and dynamic"
        if self.traits.sizes == "dynamic":
            return "dynamic"
        return "static" if self.compiles else "not compiled"

    @property
    def clips_windows(self) -> bool:
        """Eager kernels cut a window down to the input, where a compiler pads the input."""
        return not self.compiles

    def on(self, device: str) -> "Backend":
        """As it is on that device."""
        kind = device.partition(":")[0]
        there = replace(self, **self.by_device.get(kind, {}))
        if kind != "cpu":
            there = replace(there, abilities=there.abilities - _ONLY_ON_CPU)
        if kind != "tpu":
            return there
        dtypes = tuple(name for name in there.dtypes if name not in _INEXACT_ON_TPU)
        limits = "|".join(filter(None, (there.traits.own_limits, _REFUSED_ON_TPU)))
        traits = replace(there.traits, own_limits=limits)
        return replace(there, dtypes=dtypes, traits=traits, lacks=f"{there.lacks}|UNIMPLEMENTED")

    def runs_autograd(self, case: Case) -> bool:
        """With JAX's arrays, only where none of JAX's transforms would come between."""
        return self.traits.has_autograd and {each.name for each in case.transforms} == {"backward"}

    def adapt(self, case: Case) -> Case:
        """The case without what would not reach this backend anyway."""

        def received(tensor: Tensor) -> Tensor:
            layout = tensor.layout
            lost = self.layouts == "none" or (self.layouts == "views" and not layout.as_views())
            if lost and not layout.is_plain:
                shared = layout.shares_memory and tensor.values is not None
                values = tensor.array().copy() if shared else tensor.values
                order = (
                    layout.dim_order()
                    if self.traits.keeps_dim_order and not layout.is_expanded
                    else None
                )
                dense = Layout(layout.shape, dense_strides(layout.shape, order))
                dense = contiguous(layout.shape) if dense.is_contiguous else dense
                tensor = replace(tensor.laid_out(dense), values=values)
            return tensor if self.traits.has_buffers else replace(tensor, buffer=False)

        if self.layouts != "strides" or not self.traits.has_buffers:
            case = case.map_tensors(received)
        if self.traits.framework == "jax" and not self.runs_autograd(case):
            renamed = [
                replace(t, name="vjp") if t.name == "backward" else t for t in case.transforms
            ]
            case = replace(case, transforms=tuple(renamed))
        if moot := set(case.modes) & _OF_EAGER_KERNELS - self.abilities:
            case = replace(case, modes=tuple(mode for mode in case.modes if mode not in moot))
        if self.exports_dynamic and case.earlier:  # only such an export takes a second size
            case = replace(case, dynamic=True)
        is_asked_for = (self.traits.sizes == "static" or self.exports_dynamic) and case.dynamic
        is_kept = self.has_dynamic_shapes or is_asked_for or case.dynamic is None
        return case if is_kept else replace(case, dynamic=None)

    def compiling(self, case: Case) -> str:
        """The source that compiles `f`."""
        if not self.has_dynamic_shapes:
            return (
                self.hooks.dynamic_export
                if case.dynamic and self.hooks.dynamic_export
                else "f = compiled(f)"
            )
        # With None, torch.compile makes dynamic whatever has changed between two calls.
        return f"f = compiled(f, dynamic={case.dynamic or (None if case.earlier else False)})"

    def cannot_run(self, plan: Plan) -> str | None:
        case = plan.case
        for wanted, known in (
            ([step.op for step in case.steps], self.ops),
            ([case.input.dtype, *(call.case.input.dtype for call in plan.earlier)], self.dtypes),
            ([stage.result.dtype for stage in plan.stages if _reinterprets(stage)], self.dtypes),
            (sorted(plan.abilities), self.abilities),
            ([transform.name for transform in case.transforms], self.transforms),
        ):
            if missing := [name for name in wanted if name not in known]:
                return f"{self.name} has no {missing[0]}"
        if case.dynamic and self.traits.sizes == "static" and not self.exports_dynamic:
            return f"{self.name} is run with static shapes only"
        if self.layouts != "strides" and _relies_on_strides(plan):
            return f"{self.name} has no strides that would say what is a copy"
        if any(self.adapt(call.case) != call.case for call in plan.earlier):
            return f"{self.name} cannot be handed the layout of an earlier call"
        if "int64" not in self.dtypes and any(map(_widens, plan.stages)):
            return f"{self.name} has no int64 to sum in"
        if (
            self.traits.transform_depth is not None
            and len(case.transforms) > self.traits.transform_depth
        ):
            return f"{self.name} does not nest transforms"
        if plan.trace.invalid and not self.traits.knows_rules:
            return f"PyTorch's rules do not bind {self.name}"
        if plan.trace.invalid == NOT_VIEWABLE and self.layouts != "strides":
            return f"{self.name} has no strides that could forbid a view"
        if effort(plan, clips_windows=self.clips_windows) > limits.WINDOW_WORK:
            return f"{self.name} would take too long to walk this much padding"
        return self.traits.refuses(plan)

    def says_it_lacks(self, error: str) -> bool:
        return re.search(self.lacks, error, re.IGNORECASE) is not None


def _relies_on_strides(plan: Plan) -> bool:
    return plan.trace.writes and any(operator.asks_strides for operator in plan.operators)


def _reinterprets(stage: Stage) -> bool:
    return stage.operator.is_view and stage.source.dtype != stage.result.dtype


def _widens(stage: Stage) -> bool:
    is_index = stage.operator.selects or stage.operator.is_view
    return (stage.source.dtype, stage.result.dtype) == ("int32", "int64") and not is_index


def overriding(harmless: Mapping[str, str]) -> dict[str, str]:
    """Those of these settings that the user has set otherwise. Reproducers print no others."""
    return {name: value for name, value in harmless.items() if os.getenv(name, value) != value}


def without_writes() -> tuple[str, ...]:
    return tuple(name for name, operator in OPERATORS.items() if not operator.is_write)
