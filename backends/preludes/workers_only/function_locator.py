"""Stands a user's own function in the place of a lowering. locating.py has the contract."""

import sys
from contextlib import contextmanager
from operator import attrgetter
from typing import Any


def watching_function(module: str, name: str) -> Any:
    """Returns `watching` for a function of an imported module, or for an autograd.Function."""

    @contextmanager
    def watching(record: Any) -> Any:
        function = attrgetter(name.removesuffix(".apply"))(sys.modules[module])
        record("kernel", getattr(function, "forward", function))
        if hasattr(function, "backward"):
            record("kernel_backward", function.backward)
        yield

    return watching
