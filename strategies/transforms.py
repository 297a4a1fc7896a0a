"""Draws compositions of transforms, and pins each one's operands."""

from collections.abc import Sequence
from dataclasses import replace

from poolfuzz.cases.model.case import Case, Tensor, Transform
from poolfuzz.cases.plans.trace import trace
from poolfuzz.cases.plans.transforms import FunctionType, pinned
from poolfuzz.strategies.dice import Dice

# The weights of a transform that stands alone, and of one in a composition.
_ALONE = {"backward": 9, "vjp": 3, "grad": 2, "jvp": 3, "vmap": 3, "jacrev": 1, "jacfwd": 1}
_COMPOSED = {"vjp": 3, "vmap": 4, "jvp": 3, "grad": 2, "backward": 1.5, "jacrev": 1, "jacfwd": 1}
JACOBIAN_ELEMENTS = 24  # a Jacobian costs a pass for each of them


def is_small(case: Case) -> bool:
    """Whether its Jacobian is affordable. An invalid case may have no result."""
    results = [stage.result.layout.size for stage in trace(case).stages[-1:]]
    return max([case.input.layout.size, *results]) <= JACOBIAN_ELEMENTS


def names(dice: Dice, allowed: Sequence[str], deepest: int, *, small: bool) -> list[str]:
    """Draws up to `deepest` of the allowed transforms, outermost first.

    A Jacobian is drawn only for a `small` case, and not in a composition of three.
    """
    depth = min(deepest, dice.weighted({1: 60, 2: 25, 3: 15}))
    weights = {n: w for n, w in (_ALONE if depth == 1 else _COMPOSED).items() if n in allowed}
    if depth > 2 or not small:
        weights = {name: weight for name, weight in weights.items() if not name.startswith("jac")}
    chosen: list[str] = []
    while weights and len(chosen) < depth:
        chosen.append(dice.weighted(weights))
        if chosen[-1] != "backward":  # autograd runs only outside torch.func
            weights.pop("backward", None)
        else:  # a second derivative by autograd alone is the common one
            weights["backward"] *= 8
    return chosen


def pin(dice: Dice, case: Case, chosen: Sequence[str]) -> Case:
    """Returns the case under the chosen transforms, with all that they leave open filled in.

    That is the tangents or cotangents of a derivative, and the size and batch dimensions of a vmap.
    """

    def choose(transform: Transform, inner: FunctionType) -> list[Transform]:
        if transform.name != "vmap":
            added = tuple(Tensor(shape, case.input.dtype) for shape in inner.needs(transform.name))
            return [replace(transform, operands=added or None)]
        dims: list[int | None] = []
        for operand in inner.operands:
            anywhere = dice.between(0, len(operand.layout.shape))
            dims.append(dice.pick((0, 0, -1, anywhere, None, None)))
        if all(dim is None for dim in dims):
            dims[-1] = dice.pick((0, -1))
        return [replace(transform, in_dims=tuple(dims), size=dice.pick((2, 2, 3, 1)))]

    return next(pinned(replace(case, transforms=tuple(map(Transform, chosen))), choose))
