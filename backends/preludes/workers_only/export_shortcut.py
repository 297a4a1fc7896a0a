"""Spares the search most of what `torch.export` costs. Findings are confirmed without it.

For each program, `run_decompositions` lists PyTorch's 569 composite operators, then overrides and
restores their kernels. One that is neither used nor to be preserved decomposes as it would anyway.
"""

from contextlib import contextmanager
from functools import cache
from typing import Any
from unittest import mock

import torch
from torch.export import exported_program

_EXPORT: Any = exported_program
_NEEDED = (
    "_collect_all_valid_cia_ops",
    "_decompose_exported_program",
    "_special_op_to_preserve_cia",
)


@cache
def _replacements() -> dict[str, Any]:
    """Returns faster forms of torch's private functions, by name; none if any is missing."""
    if not all(hasattr(_EXPORT, name) for name in _NEEDED):  # they are private, and may go
        return {}
    collect, decompose, preserve = (getattr(_EXPORT, name) for name in _NEEDED)

    def decompose_reachable(program: Any, **options: Any) -> Any:
        used = {node.target for node in program.graph.nodes}
        if composites := options.get("cia_to_decomp"):
            kept = {op: f for op, f in composites.items() if op in used or f is preserve}
            options["cia_to_decomp"] = kept
        return decompose(program, **options)

    return {_NEEDED[0]: cache(collect), _NEEDED[1]: decompose_reachable}


@contextmanager
def without_bookkeeping() -> Any:
    """Within this context an export gives the same graph sooner."""
    # The default table of decompositions makes the same list for itself.
    tables = vars(getattr(torch.export, "decomp_utils", _EXPORT))
    replacements = _replacements()
    listing = {name: replacements[name] for name in _NEEDED[:1] if name in replacements}
    with mock.patch.dict(vars(_EXPORT), replacements), mock.patch.dict(tables, listing):
        yield


shortcut = without_bookkeeping


def warm_up() -> None:
    model: Any = torch.nn.AvgPool1d(1)
    with shortcut():
        torch.export.export(model, (torch.ones(1, 1),)).run_decompositions({})
