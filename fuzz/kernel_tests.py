"""`poolfuzz.kernel_test`: a Hypothesis test of a user's function, run in pytest's process."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from hypothesis import HealthCheck, Phase, given, note, reject, settings

from poolfuzz.backends.backend import Backend
from poolfuzz.backends.devices import device_name, require_device
from poolfuzz.backends.kernels.description import NO_GRADIENT, backend_for
from poolfuzz.backends.kernels.kernel import Kernel, Signature, kernel_op
from poolfuzz.backends.preludes.workers_only.kernel_signature import Unfit, signature_of
from poolfuzz.backends.source.prelude import TORCH_IMPORTS
from poolfuzz.backends.source.program import program, step_lines
from poolfuzz.backends.worker import TorchArrays
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.model.errors import BadInput, Undefined
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.reading.plain import dtype_name
from poolfuzz.cases.table import OPERATORS
from poolfuzz.oracles.checks import Mismatch, Observation, Output, judge
from poolfuzz.oracles.expectation import Oracle
from poolfuzz.strategies import cases

_SETTINGS: dict[str, Any] = {
    "max_examples": 300,  # the usual 100 often miss a fault that needs two arguments at once
    "deadline": None,  # the first call may compile
    "suppress_health_check": list(HealthCheck),  # a signature may rule out most of what is drawn
    # To explain is to trace every line, which takes minutes in Triton's interpreter.
    "phases": [phase for phase in Phase if phase != Phase.explain],
}
MOST_WORK = 2**14  # see Plan.work; nothing here can stop a slow kernel, so it gets no large case


class _Trials:
    """Runs cases through the same source as a worker would, and counts what was compared."""

    def __init__(self, backend: Backend, function: Any, device: str) -> None:
        self.backend, self._device = backend, device
        self._names: dict[str, Any] = {"kernel": function}
        self.results = self.gradients = 0

    def fitted(self, case: Case) -> Case:
        """Returns the nearest case that the signature takes, or has Hypothesis draw again."""
        try:
            case = self.backend.adapt(self.backend.fitted(case))
            plan = Plan(case)
            if plan.work <= MOST_WORK and not self.backend.cannot_run(plan):
                return case
        except Undefined:
            pass
        reject()

    def mismatch(self, plan: Plan) -> Mismatch | None:
        """Returns how the kernel is wrong on the plan, if it is. Its errors pass through."""
        oracle, code = Oracle(plan), program(self.backend, plan)
        try:
            expected = oracle.expect()
        except Undefined:
            reject()
        if expected.invalid or not expected.searchable:
            reject()
        names, arrays = dict(self._names), TorchArrays(self._device)
        exec(TORCH_IMPORTS + code.source, names)
        with np.errstate(all="ignore"):
            sent = [(p, p.array(s).reshape(p.shape)) for p, s in code.paired(expected.all_storages)]
        tensors = [arrays.upload(array, parameter.dtype) for parameter, array in sent]
        before = [arrays.download(tensor).tobytes() for tensor in tensors]
        try:
            results = names["run"](*tensors)
        except NotImplementedError:
            reject()
        except RuntimeError as error:
            if re.search(NO_GRADIENT, str(error)):
                error.add_note("If the kernel is to have no gradient, pass gradients=False.")
            raise
        outputs = []
        for result in results if isinstance(results, tuple | list) else [results]:
            shape, dtype, device, *_ = arrays.describe(result)
            outputs.append(Output(shape, dtype, arrays.download(result), device))
        after = [arrays.download(tensor).tobytes() for tensor in tensors]
        changed = (at for at, pair in enumerate(zip(before, after)) if pair[0] != pair[1])
        if plan.case.transforms:
            self.gradients += 1
        else:
            self.results += 1
        observed = Observation(outputs, overwritten=next(changed, None))
        return judge(oracle, expected, observed, arrays.device)


def _described(op: str, function: Any) -> tuple[Backend, Any]:
    """Returns the backend for a function, and what its programs are to call."""
    name = getattr(function, "__name__", type(function).__name__)
    try:
        signature = Signature.from_json(signature_of(function))
    except Unfit as error:
        raise BadInput(f"{name} {error}") from None
    module = getattr(function, "__module__", None) or "kernel"
    backend = backend_for(Kernel((kernel_op(op),), module, name, signature=signature))
    is_class = signature.style == "autograd" and isinstance(function, type)
    return backend, function.apply if is_class else function


def kernel_test(
    op: str,
    function: Callable[..., Any],
    *,
    gradients: bool = True,
    dtypes: str | Sequence[str] = "float32",
    device: str = "cpu",
    layouts: bool = True,
    hostile_values: bool = True,
    **options: Any,
) -> Callable[[], None]:
    """Returns a test that `function` computes the operator `op`, and its gradient, rightly.

        test_my_pool = poolfuzz.kernel_test("max_pool2d", my_pool)

    As under `--kernel`, its signature says which arguments are drawn, and a call for which it
    raises NotImplementedError is skipped. The test fails if that leaves no result to compare, or no
    gradient unless `gradients` is off. `dtypes`, `layouts` and `hostile_values` are as for
    `strategies.cases`, and `options` go to `hypothesis.settings`.

    Raises BadInput at once if the name or the signature does not fit.
    """
    backend, callee = _described(op, function)
    device = device_name(device)
    is_backward_call = OPERATORS[op].is_backward
    has_floats = any(DTYPES[dtype_name(name)].is_float for name in _listed(dtypes))
    wants_gradients = gradients and has_floats and not is_backward_call
    drawn = cases(
        ops=op,
        dtypes=dtypes,
        transforms="backward" if wants_gradients else (),
        layouts=layouts,
        hostile_values=hostile_values,
    )

    def test() -> None:
        __tracebackhide__ = True
        require_device(backend, device)
        trials = _Trials(backend.on(device), callee, device)

        def matches(case: Case) -> None:
            __tracebackhide__ = True
            plan = Plan(case)
            note(f"The call: {'; '.join(step_lines(backend, plan)).removeprefix('return ')}")
            if mismatch := trials.mismatch(plan):
                raise AssertionError(str(mismatch))

        # Hypothesis keeps a failure under this name, to try it first the next time.
        matches.__name__ = re.sub(r"\W", "_", f"{op}_{backend.name}")
        settings(**_SETTINGS | options)(given(drawn.map(trials.fitted))(matches))()
        if not trials.results:
            raise AssertionError("no result was compared: it raised NotImplementedError each time")
        if wants_gradients and not trials.gradients:
            raise AssertionError("no gradient was compared; if it has none, pass gradients=False")

    return test


def _listed(names: str | Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names
