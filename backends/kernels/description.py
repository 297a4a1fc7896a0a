"""Makes a backend of a user's function: eager PyTorch, with the function in an operator's place."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from poolfuzz.backends.backend import EARLIER_CALLS, Backend, OwnFunction
from poolfuzz.backends.builtin.eager import LACKS, ON_TORCH_TPU, TORCH
from poolfuzz.backends.kernels.binding import Binding
from poolfuzz.backends.kernels.kernel import Kernel
from poolfuzz.backends.source.prelude import prelude
from poolfuzz.backends.source.torch_source import torch_steps
from poolfuzz.backends.traits import Hooks, Locator, Traits, Tuning
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.errors import BadInput, Invalid, Undefined
from poolfuzz.cases.plans.earlier import ability_for
from poolfuzz.cases.plans.modes import WITHOUT_AUTOGRAD
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.refit import refit
from poolfuzz.cases.plans.trace import trace

# How a kernel without a derivative answers. Like any such word, it is believed only if the plainest
# call gets it too, so a gradient that is lost on just one path is a fault.
NO_GRADIENT = (
    r"does not require grad and does not have a grad_fn|no autograd formula was registered"
    r"|Can't call numpy\(\) on Tensor that requires grad"
)
# Autotuners and caches go wrong between calls. An argument is spelled for the signature, so it
# cannot be one that varies.
_ABILITIES = (EARLIER_CALLS | set(WITHOUT_AUTOGRAD)) - {ability_for("argument")}
MOST_NAMED = 8  # of the arguments that are not drawn


class _Calls:
    """Writes and judges whole programs with the kernel's binding to each of its operators."""

    def __init__(self, kernel: Kernel) -> None:
        self._name = kernel.name
        try:
            self.bindings = {
                op: Binding(op, kernel.signature, kernel.function) for op in kernel.ops
            }
        except BadInput as error:
            raise BadInput(f"{kernel.function} {error}") from None

    def write_steps(self, plan: Plan) -> list[str]:
        lines = torch_steps(plan)
        ranks = {at: len(stage.source.shape) for at, stage in enumerate(plan.stages)}
        for position, step in enumerate(plan.case.steps):
            if binding := self.bindings.get(step.op):
                rank = ranks.get(
                    position, len(plan.case.input.shape)
                )  # an invalid one has no stage
                lines[position] = f"x = {binding.call(step, position, rank)}"
        return lines

    def refuses(self, plan: Plan) -> str | None:
        reasons = (self.bindings[step.op].refusal(step) for step in plan.case.steps)
        reason = next(filter(None, reasons), None)
        return f"{self._name} {reason}" if reason else None

    def fit(self, case: Case) -> Case:
        steps = tuple(
            self.bindings[step.op].fitted(step) if step.op in self.bindings else step
            for step in case.steps
        )
        if steps == case.steps:
            return case
        try:
            fitted = refit(replace(case, steps=steps))
        except (Invalid, BadInput) as error:
            raise Undefined(str(error)) from None
        if rule := trace(fitted).invalid:
            raise Undefined(f"without what the signature lacks, it is invalid: {rule}")
        return fitted

    def left_out(self) -> Iterator[str]:
        for op, binding in self.bindings.items():
            prefix = f"{op}'s " if len(self.bindings) > 1 else ""
            if binding.lacking:
                names, rest = binding.lacking[:MOST_NAMED], binding.lacking[MOST_NAMED:]
                more = f" and {len(rest)} more" if rest else ""
                yield f"{prefix}{', '.join(names)}{more} (not in its signature)"
            if binding.lacks_words:
                yield f'{prefix}padding such as "same" (not annotated as str)'
            if binding.square:
                yield f"{prefix}{', '.join(binding.square)} per axis (annotated as int)"
        yield "short tuples; invalid calls"


def _locator(kernel: Kernel) -> Locator:
    """Returns a locator for which the user's function, or its class, is the only lowering."""
    call = f"watching = watching_function({kernel.module!a}, {kernel.function!a})\n"
    return Locator(prelude("workers_only/function_locator") + call)


@cache
def backend_for(kernel: Kernel) -> Backend:
    """Returns the kernel's description. Raises BadInput if its signature does not fit."""
    calls = _Calls(kernel)
    is_class = kernel.signature.style == "autograd" and not kernel.function.endswith(".apply")
    function = f"{kernel.function}.apply" if is_class else kernel.function
    return Backend(
        name=kernel.name,
        prelude=f"{kernel.importing}kernel = kernel_module.{function}\n",
        install="give --python the environment in which it imports",
        devices=None,
        environment=lambda device: dict(kernel.variables),
        lacks=f"{LACKS}|{NO_GRADIENT}",
        ops=kernel.ops,
        abilities=_ABILITIES,
        by_device={"tpu": {**ON_TORCH_TPU, "abilities": _ABILITIES}},
        traits=Traits(
            rejects_invalid=False,
            transform_depth=1,
            refuses=calls.refuses,
            excused_errors="^NotImplementedError",
        ),
        hooks=Hooks(write_steps=calls.write_steps, locator=_locator(kernel)),
        tuning=Tuning(preimports=TORCH.tuning.preimports),
        own_function=OwnFunction(kernel.owner, kernel.module, calls.fit, tuple(calls.left_out())),
    )
