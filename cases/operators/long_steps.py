"""Views whose step is so long that it is never taken."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from poolfuzz.cases.model import limits
from poolfuzz.cases.operators.operator import Flow, Operator, Outcome
from poolfuzz.cases.operators.parameters import Args


def usable_stride(size: int, stride: int) -> int:
    """A stride that is never taken says nothing, and NumPy must be able to hold it."""
    return stride if size > 1 or stride <= limits.STORAGE else 1


def refusing_long_steps(operator: Operator, steps: Callable[[Args], Iterable[int]]) -> Operator:
    """PyTorch turns a step into bytes even if it is never taken, and raises if those overflow."""

    def rule(own: Operator, args: Args, source: Flow) -> Outcome:
        outcome = operator.rule(own, args, source)
        is_long = max(steps(args), default=0) > limits.PLAIN_INTEGER
        return outcome._replace(may_raise=True) if is_long else outcome

    return replace(operator, rule=rule)
