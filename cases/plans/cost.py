"""What a case costs a backend. `Plan.work` counts only what the reference touches."""

from math import inf, prod

from poolfuzz.cases.model import limits
from poolfuzz.cases.model.windows import Sliding
from poolfuzz.cases.operators.operands import VIA
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.cases.operators.parameters import as_tuple
from poolfuzz.cases.operators.per_axis import extents
from poolfuzz.cases.plans.plan import Plan

_LONGEST_WALK = 2**22
_ONEDNN_DTYPES = ("float32", "bfloat16", "float16")


def _naive_work(stage: Stage) -> int:
    """Counts the elements for a kernel that builds the padding and reads every window whole."""
    if not stage.axes:
        return stage.work
    taps = prod(max(axis.windows, 1) * axis.width for axis in stage.axes)
    padded = prod(a.padded_size if isinstance(a, Sliding) else a.size for a in stage.axes)
    return max(max(prod(stage.planes), 1) * max(taps, padded), stage.products)


def _clipped_work(stage: Stage) -> int:
    """Counts the elements for PyTorch's kernels, which clip each window to the input.

    They clip a sum's window in constant time, but step through a maximum's until it reaches the
    input.
    """
    if stage.args.get(VIA) or stage.operator.weight:  # these kernels are another library's
        return _naive_work(stage)
    takes_maximum = stage.operator.takes_maximum or inf in stage.args.values()
    if not (takes_maximum and stage.axes):
        return stage.work
    windows = prod(stage.planes) * prod(axis.windows for axis in stage.axes)
    return max(stage.work, windows * sum(axis.width for axis in stage.axes))


def _listed_positions(stage: Stage) -> int:
    """Counts the indices that vmap lists for a scatter, since it does not clip the bounds."""
    numbers = [abs(value) for value in stage.args.values() if isinstance(value, int)]
    return max(numbers, default=0) if stage.region else 0


def set_up_work(plan: Plan) -> int:
    """Counts the entries of the tables that oneDNN fills before it runs a transposed convolution.

    They grow with the square of the last stride, however small the tensors are: a stride of 2^12
    takes a fifth of a second, and one of 2^16 a minute and 50 GB. A convolution's gradient is a
    transposed one. PyTorch uses kernels of its own for other dtypes, and for a stride past int32.
    """
    strides = [
        axis.stride
        for stage in plan.stages
        if stage.operator.weight and stage.result.dtype in _ONEDNN_DTYPES
        if plan.derivative_order or not stage.operator.takes_image
        if isinstance(axis := stage.axes[-1], Sliding)
    ]
    return sum(stride**2 for stride in strides if stride <= limits.PLAIN_INTEGER)


def effort(plan: Plan, *, clips_windows: bool) -> int:
    """Estimates how many elements a backend visits in one run, earlier calls included.

    A backend with `clips_windows` is taken to run PyTorch's kernels, and any other to build and
    read all of the padding.
    """
    stages = [stage for call in (plan, *plan.earlier) for stage in call.stages]
    work = sum(map(_clipped_work if clips_windows else _naive_work, stages))
    if plan.case.transforms:
        work += sum(map(_listed_positions, stages))
    return plan.passes * work + (set_up_work(plan) if clips_windows else 0)


def compiled_work(plan: Plan) -> int:
    """Estimates how many elements, padding included, a compiler may unroll or fold one by one."""
    return max(plan.work, sum(map(_naive_work, plan.stages)))


def is_costly_if_accepted(plan: Plan) -> bool:
    """Whether a backend that wraps an invalid window to 32 bits would fill the memory, or hang.

    Other invalid windows show the same fault at no cost.
    """
    if not plan.trace.invalid:
        return False
    step, operator = plan.case.steps[len(plan.stages)], plan.operators[len(plan.stages)]
    wrapped = [extent % 2**32 for extent in extents(step.args, operator.rank) if extent > 0]
    if any(2**31 <= extent < 2**32 - 2**8 for extent in wrapped):
        return True  # far below zero as an int32, so the input has room for billions of windows
    walks_kernel = operator.takes_maximum and operator.rank == 1
    return walks_kernel and max(as_tuple(step.args.get("kernel_size")), default=0) > _LONGEST_WALK
