"""The search space: which programs may be drawn, and how often each operator comes up."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache, cached_property

from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.operators.operator import Operator, Role
from poolfuzz.cases.plans.transforms import TRANSFORMS
from poolfuzz.cases.table import OPERATORS
from poolfuzz.strategies.steps import DRAWINGS

Weights = dict[str, float]  # by an operator's name, for `Dice.weighted`
POOL_SHARE = 0.6  # of the weights of all operators, whatever other families are added


def is_view_like(operator: Operator) -> bool:
    """Whether it takes an input of any shape, as a view, a write or a consumer does.

    The other operators are kernels, whose input is drawn to suit their arguments.
    """
    return operator.is_view or operator.is_write or operator.is_consumer


def is_pooling(operator: Operator) -> bool:
    """Whether it is a pool, or the backward call of one."""
    return operator.forward.is_pool


def takes_rank(operator: Operator, rank: int) -> bool:
    """Whether it may take an input of this rank. A pool or a layer needs channels and its axes."""
    if not (operator.is_pool or operator.is_layer):
        return True
    return rank - operator.rank in (1, 2) if operator.rank else 3 <= rank <= 5


def _share_in_family(operator: Operator) -> float:
    """Returns its weight among its family. The function on two axes is what most models call."""
    weight = 0.2 if operator.is_module else 0.4 if operator.is_backward else 1
    return 2 * weight if operator.rank == 2 else weight


@cache
def _all_weights() -> Weights:
    """Returns the weight of every operator.

    Each family has the share that its `Drawing` gives, which its operators divide among them. Those
    of the pools are then scaled to make up `POOL_SHARE` of the whole.
    """
    totals: defaultdict[str, float] = defaultdict(float)
    for op in OPERATORS.values():
        totals[op.family] += _share_in_family(op)
    weights = {
        op.name: DRAWINGS[op.family].share * _share_in_family(op) / totals[op.family]
        for op in OPERATORS.values()
    }
    pools = {name: weight for name, weight in weights.items() if is_pooling(OPERATORS[name])}
    others = sum(weights.values()) - sum(pools.values())
    scale = POOL_SHARE / (1 - POOL_SHARE) * others / sum(pools.values())
    return weights | {name: scale * weight for name, weight in pools.items()}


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
    # Without `layouts`, the ranks at which the input may still be channels-last.
    channels_last_ranks: tuple[int, ...] = ()
    buffers: bool = True  # whether the input may be a module's buffer
    abilities: frozenset[str] = frozenset()  # see Plan.abilities
    dynamic: bool = False  # whether programs may be compiled for dynamic shapes
    exports_dynamic: bool = False  # whether those, and only those, are run at a second size
    second_calls: float = 0.12  # programs with earlier calls, of those that can have them
    long: float = 0.25  # programs with several steps; see graphs.py and networks.py
    tails: float = 0.1  # programs with one very large size or argument; see tails.py
    # For each drawn layer. A pool has fewer, but is drawn far more often.
    layer_mutations: int = 20
    clips_windows: bool = False  # whether the backend spends nothing on a window's padding
    near: tuple[Case, ...] = ()  # if any, programs are these at other sizes, layouts and dtypes

    @cached_property
    def small(self) -> "Space":
        """Its cheapest part: short, small programs with one transform at most, in no mode."""
        short = replace(self, long=0, tails=0, layer_mutations=3)
        return replace(short, depth=1, abilities=frozenset(), dynamic=False)

    @cached_property
    def weights(self) -> Weights:
        """How often each operator is a program's main one. It is empty if nothing can be drawn.

        An operator that takes none of the dtypes is left out.
        """
        usable = [name for name in self.ops if set(OPERATORS[name].dtypes) & set(self.dtypes)]
        return {name: _all_weights()[name] for name in usable}

    @cached_property
    def tail_weights(self) -> Weights:
        """`weights` for very large programs. Size changes a kernel's path, but seldom a view's."""
        return {op: w if is_view_like(OPERATORS[op]) else 3 * w for op, w in self.weights.items()}

    @cached_property
    def borrowers(self) -> dict[type | None, Weights]:
        """For each class of axis, the operators that can copy such an axis from another step.

        Layers are left out, since they cost more than the pools that these mutations are for.
        """
        by_axis: dict[type | None, Weights] = {}
        for name, weight in self.weights.items():
            if not OPERATORS[name].is_layer:
                by_axis.setdefault(DRAWINGS[OPERATORS[name].family].borrows, {})[name] = weight
        return by_axis

    @cached_property
    def leaders(self) -> Weights:
        """The operators that may be put before a kernel."""
        drawings = {name: DRAWINGS[OPERATORS[name].family] for name in self.weights}
        return {name: d.leads for name, d in drawings.items() if d.giving and self.chains}

    @cached_property
    def _by_role(self) -> dict[Role, Weights]:
        by_role: dict[Role, Weights] = {}
        for name, weight in self.weights.items() if self.chains else ():
            by_role.setdefault(OPERATORS[name].role, {})[name] = weight
        return by_role

    @property
    def has_long_programs(self) -> bool:
        """Whether it has steps with which to join its kernels."""
        return bool(self.of_role("view") or self.of_role("consumer"))

    def of_role(self, role: Role) -> Weights:
        """Returns the operators of this role that may be added to a program, if any."""
        return self._by_role.get(role, {})

    def next_steps(self, role: Role, shape: Shape) -> Weights:
        """Returns `of_role`, without the operators that cannot take an input of this rank."""
        options = self.of_role(role).items()
        return {op: weight for op, weight in options if takes_rank(OPERATORS[op], len(shape))}
