"""What a file in families/ says about drawing the steps of one family."""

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
    """A family has `on`, `windows` or both. Arguments that an operator lacks are dropped."""

    share: float = 1  # of the search; it follows the number of arguments that it can get wrong
    # Arguments for a given tensor. They are invalid only where it allows no valid ones.
    on: Callable[[Dice, Flow], Args] | None = None
    # Windows at a scale, which is one of those in steps.py. The input's shape follows from them.
    windows: Callable[[Dice, Operator, str, Axis | None], Geometry] | None = None
    # In place of windows: the sizes that follow the input's channels, at a scale.
    sizes: Callable[[Dice, str], Shape] | None = None
    borrows: type[Axis] | None = None  # the kind of axis that `windows` can take from another step
    # For a step before a pool: an input's shape, and the arguments that turn it into a given one.
    giving: Callable[[Dice, Shape], tuple[Shape, Args]] | None = None
    leads: float = 1  # its share among those steps
