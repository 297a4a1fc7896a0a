"""Draws compositions of transforms, and pins each one's operands."""

from collections.abc import Sequence
from dataclasses import replace

from poolfuzz.cases.model import limits
from poolfuzz.cases.model.case import INPUT, Case, Tensor, Transform
from poolfuzz.cases.model.graph import promoted
from poolfuzz.cases.plans.dependence import dependences, differentiable
from poolfuzz.cases.plans.trace import trace
from poolfuzz.cases.plans.transforms import JACOBIANS, FunctionType, pinned
from poolfuzz.cases.table import OPERATORS
from poolfuzz.strategies.dice import Dice

# The weights of a transform that stands alone, and of one in a composition.
_ALONE = {"backward": 9, "vjp": 3, "grad": 2, "jvp": 3, "vmap": 3, "jacrev": 1, "jacfwd": 1}
_COMPOSED = {"vjp": 3, "vmap": 4, "jvp": 3, "grad": 2, "backward": 1.5, "jacrev": 1, "jacfwd": 1}
JACOBIAN_ELEMENTS = 24  # a Jacobian costs a pass for each of them
ARGUMENT_SHARE = 0.55  # of the cases with a weight or the like, those whose transforms act on it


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


def _step_with_operands(dice: Dice, case: Case) -> tuple[Case, list[str]]:
    """Draws a step, and returns the case with that step's differentiable constants as inputs.

    Also returns the further inputs that the step takes and the result depends on, which may be
    none. The first is most often a weight.
    """
    options: dict[int, list[str]] = {}
    for position, step in enumerate(case.steps):
        parameters = differentiable(OPERATORS[step.op])
        given = [name for name in parameters if isinstance(step.args.get(name), Tensor | str)]
        if given or step.on in case.inputs:
            options[position] = given
    if not options or not dice.chance(ARGUMENT_SHARE):
        return case, []
    position = dice.pick(list(options))
    for parameter in options[position][: limits.STEPS - len(case.inputs)]:
        case = promoted(case, position, parameter)
    if (traced := trace(case)).invalid:
        return case, []
    step, reached = case.steps[position], dependences(case, traced.stages)[-1].result
    used = [*(step.references.get(parameter) for parameter in options[position]), step.on]
    return case, [str(name) for name in dict.fromkeys(used) if name in reached - {INPUT}]


def _acted_on(dice: Dice, name: str, further: list[str], *, is_alone: bool) -> tuple[str, ...]:
    """Draws the inputs for the transform `name` to act on, from the first input and `further`.

    Training asks for all gradients in one call, or for all but the input's in its first layer. In a
    composition the first input also stands alone, as it does for per-sample gradients.
    """
    one = further[0] if dice.chance(0.4) else dice.pick(further)
    weights: dict[tuple[str, ...], float] = {(one,): 5}
    if not is_alone:
        weights[(INPUT,)] = 5 if name == "vmap" else 2
    if name not in JACOBIANS:
        weights.setdefault(tuple(further), 1.5)
        weights[(INPUT, *further)] = 3.5
    return dice.weighted(weights)


def _targeted(dice: Dice, case: Case, chosen: Sequence[str]) -> Case:
    """Returns the case under the chosen bare transforms, each with the inputs that it acts on."""
    plain = replace(case, transforms=tuple(map(Transform, chosen)))
    if not chosen:
        return plain
    case, further = _step_with_operands(dice, plain)
    if any(name in JACOBIANS for name in chosen):
        further = [name for name in further if case.inputs[name].layout.size <= JACOBIAN_ELEMENTS]
    if not further:
        return plain
    wrts = [_acted_on(dice, name, further, is_alone=len(chosen) == 1) for name in chosen]
    if set(wrts) == {(INPUT,)}:
        return plain
    transforms = tuple(Transform(name, wrt=wrt) for name, wrt in zip(chosen, wrts))
    return replace(case, transforms=transforms)


def pin(dice: Dice, case: Case, chosen: Sequence[str]) -> Case:
    """Returns the case under the chosen transforms, with all that they leave open filled in.

    That is the inputs that each acts on, the tangents or cotangents of a derivative, and the size
    and batch dimensions of a vmap.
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

    return next(pinned(_targeted(dice, case, chosen), choose))
