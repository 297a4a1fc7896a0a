"""The states of PyTorch in which a case may run. None of them may change its result."""

from collections.abc import Sequence
from typing import Any

from poolfuzz.cases.dtypes import DTYPES
from poolfuzz.cases.errors import Undefined
from poolfuzz.cases.family import Stage
from poolfuzz.cases.model import Case
from poolfuzz.cases.reading import items, named
from poolfuzz.cases.transforms import derivative_order

WITHOUT_AUTOGRAD = ("no_grad", "inference_mode")
MODES = ("threads", "deterministic", "autocast", *WITHOUT_AUTOGRAD)
THREADS = 4


def read_modes(data: Any) -> tuple[str, ...]:
    given = items([data] if isinstance(data, str) else data, lambda v: named(v, "mode", MODES), 16)
    return tuple(mode for mode in MODES if mode in given)


def check_modes(case: Case, stages: Sequence[Stage]) -> None:
    if derivative_order(case) and any(mode in WITHOUT_AUTOGRAD for mode in case.modes):
        raise Undefined("a derivative is taken in a mode that has none")
    is_one_step = len(case.steps) == 1 and not case.transforms and not case.inputs
    has_halves = any(DTYPES[stage.source.dtype].is_half for stage in stages)
    if "autocast" in case.modes and has_halves and not is_one_step:
        raise Undefined("autocast may widen a 16-bit float between two steps, or not")
