"""Weights are part of an exported program, so other weights need another export."""

from typing import Any

import torch


def once_for_each_value(build: Any) -> Any:
    programs: dict[Any, Any] = {}

    def program_for(*weights: Any) -> Any:
        arrays = [(w.float() if w.dtype == torch.bfloat16 else w).numpy() for w in weights]
        key = tuple((array.shape, array.tobytes()) for array in arrays)
        if key not in programs:
            programs[key] = build(*weights)
        return programs[key]

    return program_for
