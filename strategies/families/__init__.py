"""Each file here has a table `DRAWINGS`, which says how the steps of its families are drawn.

The files are found without being listed. steps.py gathers their tables, and calls the functions in
them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.model.windows import Axis
from poolfuzz.cases.operators.operator import Flow, Operator
from poolfuzz.cases.operators.parameters import Args
from poolfuzz.strategies.dice import Dice

Geometry = tuple[Sequence[Axis], dict[str, Any]]  # the axes, and the arguments that make them


@dataclass(frozen=True, kw_only=True)
class Drawing:
    """How the steps of one family of operators are drawn. It needs `on`, `windows` or `layer`.

    A function may return arguments that some operators of the family lack. Those are dropped. A
    "scale" is one of the names in `steps._SCALES`, and says which part of the step is large.
    """

    # Its weight in the search. A family with more arguments to get wrong deserves more.
    share: float = 1
    # Draws arguments for a given tensor. They are invalid only if the tensor allows no valid ones.
    on: Callable[[Dice, Flow], Args] | None = None
    # Draws windows at a scale, with one axis like the given one if there is one. The input's
    # shape then follows from the windows.
    windows: Callable[[Dice, Operator, str, Axis | None], Geometry] | None = None
    # For an operator with weights, whose arguments depend on its channels and its rank. `layer` is
    # like `windows`, but also takes a batch and channels to start from, and returns the input's
    # shape with the arguments. `layer_on` is like `on`.
    layer: Callable[[Dice, Operator, str, Shape, Axis | None], tuple[Shape, Args]] | None = None
    layer_on: Callable[[Dice, Operator, Flow], Args] | None = None
    # For a kernel without windows: draws the input's sizes after its channels, at a scale.
    sizes: Callable[[Dice, str], Shape] | None = None
    borrows: type[Axis] | None = None  # the class of axis that `windows` can copy from another step
    # For a step before a pool: takes the shape that the step must give, and draws an input's
    # shape and the arguments that lead to it.
    giving: Callable[[Dice, Shape], tuple[Shape, Args]] | None = None
    leads: float = 1  # its weight among the families that have `giving`
