"""The search space: which programs may be drawn, and how often each operator comes up."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property

from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.operators.operator import Operator, Role
from poolfuzz.cases.plans.transforms import TRANSFORMS
from poolfuzz.cases.table import OPERATORS
from poolfuzz.strategies.steps import DRAWINGS

Weights = dict[str, float]  # by an operator's name, for `Dice.weighted`


def is_view_like(operator: Operator) -> bool:
    """Whether it takes an input of any shape, as a view, a write or a consumer does.

    The other operators are kernels, whose input is drawn to suit their arguments.
    """
    return operator.is_view or operator.is_write or operator.is_consumer


def _share_in_family(operator: Operator) -> float:
    """Returns its weight among its family. The function on two axes is what most models call."""
    weight = 0.2 if operator.is_module else 0.4 if operator.is_backward else 1
    return 2 * weight if operator.rank == 2 else weight


@dataclass(frozen=True)
class Space:
    """The part of the search space that a campaign, or one backend in it, draws from.

    A float is a share of the programs, from 0 to 1. The properties are tables of weights that
    follow from the fields. They are cached, since every draw reads them.
    """

    ops: tuple[str, ...] = tuple(OPERATORS)
    dtypes: tuple[str, ...] = tuple(DTYPES)
    transforms: tuple[str, ...] = TRANSFORMS
    transformed: float = 0.48  # programs with a transform; at 1, no other is drawn
    depth: int = 3  # the most transforms that are composed
    invalid: float = 0.07  # programs that break a rule on purpose
    chains: bool = True  # whether a program may have more than one step
    layouts: bool = True  # whether inputs may be other than contiguous
    buffers: bool = True  # whether the input may be a module's buffer
    abilities: frozenset[str] = frozenset()  # see Plan.abilities
    dynamic: bool = False  # whether programs may be compiled for dynamic shapes
    long: float = 0.2  # programs with several steps over several tensors; see graphs.py
    tails: float = 0.1  # programs with one very large size or argument; see tails.py
    clips_windows: bool = False  # whether the backend spends nothing on a window's padding
    near: tuple[Case, ...] = ()  # if any, programs are these at other sizes, layouts and dtypes

    @cached_property
    def small(self) -> "Space":
        """Its cheapest part: short, small programs with one transform at most, in no mode."""
        return replace(self, depth=1, abilities=frozenset(), dynamic=False, long=0, tails=0)

    @cached_property
    def weights(self) -> Weights:
        """How often each operator is a program's main one. It is empty if nothing can be drawn.

        Each family has the share that its `Drawing` gives, which its operators divide among
        them. An operator that takes none of the dtypes is left out.
        """
        totals: defaultdict[str, float] = defaultdict(float)
        for op in OPERATORS.values():
            totals[op.family] += _share_in_family(op)
        usable = [OPERATORS[n] for n in self.ops if set(OPERATORS[n].dtypes) & set(self.dtypes)]
        return {
            op.name: DRAWINGS[op.family].share * _share_in_family(op) / totals[op.family]
            for op in usable
        }

    @cached_property
    def tail_weights(self) -> Weights:
        """`weights` for very large programs. Size changes a kernel's path, but seldom a view's."""
        return {op: w if is_view_like(OPERATORS[op]) else 3 * w for op, w in self.weights.items()}

    @cached_property
    def borrowers(self) -> dict[type | None, Weights]:
        """For each class of axis, the operators that can copy such an axis from another step."""
        by_axis: dict[type | None, Weights] = {}
        for name, weight in self.weights.items():
            by_axis.setdefault(DRAWINGS[OPERATORS[name].family].borrows, {})[name] = weight
        return by_axis

    @cached_property
    def leaders(self) -> Weights:
        """The operators that may be put before a pool."""
        drawings = {name: DRAWINGS[OPERATORS[name].family] for name in self.weights}
        return {name: d.leads for name, d in drawings.items() if d.giving and self.chains}

    def of_role(self, role: Role) -> Weights:
        """Returns the operators of this role that may be added to a program, if any."""
        weights = self.weights if self.chains else {}
        return {name: weight for name, weight in weights.items() if OPERATORS[name].role == role}

    def next_steps(self, role: Role, shape: Shape) -> Weights:
        """Returns `of_role`, without the pools that cannot take an input of this shape.

        A pool needs one or two dimensions before those that it pools.
        """
        return {
            op: weight
            for op, weight in self.of_role(role).items()
            if not OPERATORS[op].is_pool or len(shape) - OPERATORS[op].rank in (1, 2)
        }
