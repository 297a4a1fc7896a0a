"""The states of PyTorch in which a case may run. Only autocast may change its result."""

from collections.abc import Sequence
from typing import Any

from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.model.errors import Undefined
from poolfuzz.cases.operators.operator import Stage
from poolfuzz.cases.plans.transforms import derivative_order
from poolfuzz.cases.reading.plain import items, named
from poolfuzz.cases.table import OPERATORS

WITHOUT_AUTOGRAD = ("no_grad", "inference_mode")
MODES = ("threads", "deterministic", "autocast", *WITHOUT_AUTOGRAD)
THREADS = 4


def read_modes(data: Any) -> tuple[str, ...]:
    """Reads one mode or a list of them, and returns them in the order of `MODES`."""
    given = items([data] if isinstance(data, str) else data, lambda v: named(v, "mode", MODES), 16)
    return tuple(mode for mode in MODES if mode in given)


def autocast_dtype(case: Case) -> str:
    return case.input.dtype if DTYPES[case.input.dtype].is_half else "bfloat16"


def check_one_region(case: Case, earlier: Case) -> None:
    """Raises Undefined if an earlier call has another 16-bit dtype than autocast's.

    All calls are made in one autocast region, which has one such dtype.
    """
    dtype = earlier.input.dtype
    narrows = any(OPERATORS[step.op].is_narrowed_by_autocast for step in case.steps)
    meets_halves = DTYPES[dtype].is_half or (narrows and dtype == "float32")
    is_same = autocast_dtype(earlier) == autocast_dtype(case)
    if "autocast" in case.modes and meets_halves and not is_same:
        raise Undefined(f"an earlier call is in {dtype}, under autocast to {autocast_dtype(case)}")


def narrow_results(case: Case, stages: Sequence[Stage]) -> None:
    """Changes the dtype of each result that autocast narrows. Raises Undefined if it has a name.

    Nothing that reads such a result follows the change, so `check_modes` allows only one step.
    """
    for stage in stages if "autocast" in case.modes else ():
        if stage.operator.is_narrowed_by_autocast and stage.source.dtype == "float32":
            if case.results:
                raise Undefined("a result that autocast narrows is read again by name")
            stage.results = (stage.result._replace(dtype=autocast_dtype(case)),)


def check_modes(case: Case, stages: Sequence[Stage]) -> None:
    """Raises Undefined if the case's modes leave its result open."""
    if derivative_order(case) and any(mode in WITHOUT_AUTOGRAD for mode in case.modes):
        raise Undefined("a derivative is taken in a mode that has none")
    is_one_step = len(case.steps) == 1 and not case.transforms and not case.inputs
    has_halves = any(DTYPES[f.dtype].is_half for s in stages for f in (s.source, s.result))
    if "autocast" in case.modes and has_halves and not is_one_step:
        raise Undefined("autocast may widen or narrow a float between two steps, or not")
