"""Helps the views whose step is so long that they never reach a second element."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from poolfuzz.cases.model import limits
from poolfuzz.cases.operators.operator import Flow, Operator, Outcome
from poolfuzz.cases.operators.parameters import Args


def usable_stride(size: int, stride: int) -> int:
    """Returns `stride`, or 1 if it is never used and may be too large for NumPy to hold."""
    return stride if size > 1 or stride <= limits.STORAGE else 1


def refusing_long_steps(operator: Operator, steps: Callable[[Args], Iterable[int]]) -> Operator:
    """Returns the operator, changed so that a backend may raise if any of `steps(args)` is huge.

    PyTorch turns a step into bytes even if it is never taken, and raises if those overflow.
    """

    def rule(called: Operator, args: Args, source: Flow) -> Outcome:
        outcome = operator.rule(called, args, source)
        is_long = max(steps(args), default=0) > limits.PLAIN_INTEGER
        return outcome._replace(may_raise=True) if is_long else outcome

    return replace(operator, rule=rule)
