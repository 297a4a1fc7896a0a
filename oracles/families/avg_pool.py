"""The pools that take an average, and their backward calls."""

from math import prod

import numpy as np

from poolfuzz.cases.model.dtypes import DTYPES, Array
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.oracles.family import Computed, Tensors, operand, scattered, summed
from poolfuzz.oracles.links import Linear, linear
from poolfuzz.oracles.tolerance import Value
from poolfuzz.oracles.windows import Windows, divisors, windows


def averaging(frame: Windows, planes: int, divisor: Array) -> Linear:
    """Returns the pool as a linear map, in which each tap weighs 1 over its window's divisor."""
    return linear(frame.sources(planes), frame.inside / divisor[:, None])


def avg_pool(stage: Stage, x: Value, tensors: Tensors) -> Computed:
    frame, divisor = windows(stage), divisors(stage)
    if stage.operator.is_backward:  # the transpose of the pool's linear map
        pool = averaging(frame, prod(stage.planes), divisor)
        shares = operand(tensors, "grad_output").map(lambda a: pool.weights * a.ravel()[pool.rows])
        gradient = scattered(shares.data, pool.columns, stage, are_exact=False)
        if shares.error is not None:
            carried = np.bincount(pool.columns, np.abs(shares.error), x.data.size)
            gradient.error = gradient.bound() + carried
        # Only the shape of `x` counts, and `grad_output` comes after it.
        adjoint = Linear(pool.columns, x.data.size + pool.rows, pool.weights, x.data.size)
        return Computed([gradient], lambda: [adjoint], ("grad_output",))
    mean = summed(x.map(lambda a: frame.gather(a, 0)), DTYPES[stage.source.dtype], divisor)
    return Computed([mean], lambda: [averaging(frame, len(mean.data), divisor)])


REFERENCES = dict.fromkeys(("avg_pool", "adaptive_avg_pool"), avg_pool)
