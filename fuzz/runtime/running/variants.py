"""The variants of a case, and the further values, that a replay goes through."""

from collections.abc import Callable
from dataclasses import replace

from poolfuzz.backends.backend import Backend
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.model.errors import Undefined
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.transforms import variants
from poolfuzz.fuzz.runtime.verdict import PASS, Trial, Verdict, first_failure
from poolfuzz.oracles.inputs import Inputs
from poolfuzz.strategies.circumstances import with_second_sizes
from poolfuzz.strategies.value_sets import further_value_sets

Attempt = Callable[[Trial, Inputs], list[Verdict]]  # as `Runner.attempt`


def variants_on(backend: Backend, case: Case) -> list[Case]:
    """Returns the distinct pinned cases that a case stands for on a backend. Raises Undefined.

    A case that leaves `dynamic` open is run with static shapes and then with dynamic ones. An
    export with dynamic shapes is also run at a second size.
    """
    options = variants(case)
    if backend.has_dynamic_shapes and case.dynamic is None:
        options = [replace(option, dynamic=d) for d in (False, True) for option in options]
    if backend.exports_dynamic and case.dynamic:
        options += [longer for option in options for longer in with_second_sizes(option)]
    return list(dict.fromkeys(map(backend.adapt, options)))


def failure_on_further_values(attempt: Attempt, trial: Trial) -> Verdict | None:
    """Returns the first failure on other patterns of values, with the pattern as its reason."""
    for pattern, values in further_value_sets(Plan(trial.case)):
        # As in a search, values for which PyTorch promises nothing are left out.
        if failure := first_failure(attempt(replace(trial, searching=True), [values])):
            return replace(failure, reason=f"on {pattern}")
    return None


def problem_on_samples(attempt: Attempt, trial: Trial, samples: Inputs) -> Verdict | None:
    """Returns the first verdict on a sample that is no pass, or None if all pass.

    A sample covers a case's first tensors. The transforms' operands keep their own values.
    """
    tensors = list(trial.case.tensors())
    for sample in samples:
        values = [tensor.values for tensor in tensors]
        for slot, (tensor, given) in enumerate(zip(tensors, sample)):
            if given is not None:
                values[slot] = given.astype(DTYPES[tensor.dtype].wide)
        try:
            verdicts = attempt(replace(trial, fresh=False), [values])
        except Undefined:
            return Verdict("unsupported")
        if (verdict := first_failure(verdicts) or verdicts[0]) != PASS:
            return verdict
    return None
