"""What a case costs a backend. `Plan.work` counts only what the reference touches."""

from math import inf, prod

from poolfuzz.cases.model.windows import Sliding
from poolfuzz.cases.operators.operands import VIA
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.cases.operators.parameters import each
from poolfuzz.cases.operators.per_axis import extents
from poolfuzz.cases.plans.plan import Plan

_LONGEST_WALK = 2**22


def _naive_work(stage: Stage) -> int:
    if not stage.axes:
        return stage.work
    taps = prod(max(axis.windows, 1) * axis.width for axis in stage.axes)
    padded = prod(a.padded_size if isinstance(a, Sliding) else a.size for a in stage.axes)
    return max(prod(stage.planes), 1) * max(taps, padded)


def _clipped_work(stage: Stage) -> int:
    """PyTorch clips a sum's window in one go, and walks a maximum's up to the input."""
    if stage.args.get(VIA):  # these kernels are another library's
        return _naive_work(stage)
    takes_maximum = stage.operator.selects or inf in stage.args.values()
    if not (takes_maximum and stage.axes):
        return stage.work
    windows = prod(stage.planes) * prod(axis.windows for axis in stage.axes)
    return max(stage.work, windows * sum(axis.width for axis in stage.axes))


def _listed_positions(stage: Stage) -> int:
    """vmap scatters by a list of the positions between the bounds, without clipping those."""
    numbers = [abs(value) for value in stage.args.values() if isinstance(value, int)]
    return max(numbers, default=0) if stage.region else 0


def effort(plan: Plan, *, clips_windows: bool) -> int:
    """The elements that a backend visits. One that does not clip builds and reads the padding."""
    stages = [stage for call in (plan, *plan.earlier) for stage in call.stages]
    work = sum(map(_clipped_work if clips_windows else _naive_work, stages))
    return plan.passes * (
        work + sum(map(_listed_positions, stages if plan.case.transforms else ()))
    )


def compiled_work(plan: Plan) -> int:
    """The elements that a compiler may unroll or fold, one by one. The padding is among them."""
    return max(plan.work, sum(map(_naive_work, plan.stages)))


def is_costly_if_accepted(plan: Plan) -> bool:
    """Whether a backend that wraps an invalid window to 32 bits would fill the memory, or hang.

    Other invalid windows show the same fault at no cost.
    """
    if not plan.trace.invalid:
        return False
    step, operator = plan.case.steps[len(plan.stages)], plan.operators[len(plan.stages)]
    if any(
        2**31 <= extent % 2**32 < 2**32 - 2**8
        for extent in extents(step.args, operator.rank)
        if extent > 0
    ):
        return True  # far below zero, where the input has room for billions of windows
    walks_kernel = operator.selects and operator.rank == 1
    return walks_kernel and max(each(step.args.get("kernel_size")), default=0) > _LONGEST_WALK
