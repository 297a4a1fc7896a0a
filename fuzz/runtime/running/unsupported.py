"""Tells a backend's honest "not supported" from a fault that only sounds like one."""

import re
from contextlib import suppress
from dataclasses import replace

from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.errors import Undefined
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.cases.plans.build import plainest_like
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.fuzz.runtime.running.supervisor import Supervisor
from poolfuzz.fuzz.runtime.verdict import Verdict


class Refusals:
    """Decides which errors mean that a backend lacks something, and are no failure.

    A backend that says "not implemented" is believed only if it says so of the plainest call of
    that operator, dtype and transforms too. If that call runs, the error is a fault. Where one
    operator stands for several kernels, it is the plainest call of the same kernel.
    """

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._lacking: dict[Case, bool] = {}  # by the plainest call

    def as_unsupported(self, plan: Plan, verdict: Verdict) -> Verdict | None:
        """Returns the `unsupported` verdict that replaces this one, or None if this one stands.

        It may run plain cases in the worker, each at most once.
        """
        backend, error = self._supervisor.backend, verdict.mismatch
        if error is None or error.check != "rejects-valid":
            return None
        unsupported = Verdict("unsupported", reason=error.detail, fell_back=verdict.fell_back)
        if backend.traits.excused_errors and re.search(
            backend.traits.excused_errors, error.diagnostics
        ):
            return unsupported  # for a limit of ours, so it is not the backend's refusal
        if not backend.says_it_lacks(error.diagnostics):
            return None
        names = tuple(transform.name for transform in plan.case.transforms)
        stages = (stage for call in (plan, *plan.earlier) for stage in call.stages)
        if any(self._lacks(stage, names) for stage in stages):
            return replace(unsupported, is_refusal=True)
        return None

    def _lacks(self, stage: Stage, transforms: tuple[str, ...]) -> bool:
        """Whether the backend refuses the plainest call, under these transforms or one of them."""
        if len(transforms) > 1 and any(self._lacks(stage, (name,)) for name in transforms):
            return True
        supervisor = self._supervisor
        with suppress(Undefined):
            case = supervisor.backend.adapt(plainest_like(stage, transforms))
            if case not in self._lacking:
                self._lacking[case] = False
                supervisor.ensure_started()
                error = supervisor.exchange.run_plain(case, supervisor.target.timeout).mismatch
                if error and error.check == "rejects-valid":
                    self._lacking[case] = supervisor.backend.says_it_lacks(error.diagnostics)
            return self._lacking[case]
        return False
