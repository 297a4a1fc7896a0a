"""Draws longer programs over several tensors, so that a compiler has something to fuse."""

from dataclasses import replace
from string import ascii_lowercase

from poolfuzz.cases.families.copies import CLONE
from poolfuzz.cases.families.slices import IDENTITY
from poolfuzz.cases.model.case import INPUT, Case, Name, Step, Tensor
from poolfuzz.cases.model.errors import BadInput, Invalid, Undefined
from poolfuzz.cases.model.graph import chained, tidied, used_names
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.operators.keys import format_key
from poolfuzz.cases.operators.operator import Flow, Role, Stage
from poolfuzz.cases.operators.parameters import TensorParameter
from poolfuzz.cases.plans.plan import SHARED_STORAGE
from poolfuzz.cases.plans.trace import Scope, input_flow
from poolfuzz.cases.plans.writes import check_write
from poolfuzz.cases.table import OPERATORS
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.layouts import layout
from poolfuzz.strategies.space import Space
from poolfuzz.strategies.steps import step_on

LENGTHS = (2, 3, 4, 5, 6, 6, 7, 8)
MOST_ELEMENTS = 2**13  # of any one value
_SIZES = (4, 2, 3, 5, 6, 8, 16, 1, 7, 9)
_RESULT_NAMES = ascii_lowercase[:20]
_INPUT_NAMES = ("y", "z", "w", "v")
# Each program takes one of these mixes of roles. With one even mix, a program that is mostly
# writes, or has none, would be rare.
_MIXES: tuple[dict[Role, float], ...] = (
    {"view": 6, "pool": 4, "rearrangement": 2, "consumer": 1},
    {"view": 2, "write": 7, "rearrangement": 1, "consumer": 0.5},
    {"view": 4, "pool": 3, "write": 3, "rearrangement": 2, "consumer": 1},
)


class _Graph:
    """A long program while it is being drawn.

    Every step names its source and its result, so that a later step can use any of them. `finished`
    removes the names that are not needed.
    """

    def __init__(self, dice: Dice, space: Space, x: Tensor) -> None:
        self.dice, self.space = dice, space
        self.case = Case(self._laid_out(x), ())
        self.scope = Scope(self.case, input_flow(self.case.input))
        self.stages: tuple[Stage, ...] = ()
        self.last = INPUT  # the name of the latest result

    @property
    def flows(self) -> dict[str, Flow]:
        """The inputs and results so far, by name."""
        return self.scope.named

    def _laid_out(self, tensor: Tensor) -> Tensor:
        is_odd = self.space.layouts and self.dice.chance(0.25)
        return tensor.laid_out(layout(self.dice, tensor.shape)) if is_odd else tensor

    def add_input(self, shape: Shape) -> str:
        """Adds an input, which may share the first one's storage, and returns its name.

        Raises Undefined if the names have run out.
        """
        if len(self.case.inputs) == len(_INPUT_NAMES):
            raise Undefined("there are inputs enough")
        name, x = _INPUT_NAMES[len(self.case.inputs)], self.case.input
        tensor = self._laid_out(Tensor(shape, x.dtype))
        if SHARED_STORAGE in self.space.abilities and self.dice.chance(0.35):
            tensor = replace(tensor, offset=self.dice.between(0, x.layout.span), is_shared=True)
        self.case = self.case.with_inputs({name: tensor})
        self.flows[name] = input_flow(tensor, home=INPUT if tensor.is_shared else name)
        return name

    def add(self, step: Step, on: str) -> str:
        """Appends the step with `on` as its source, and returns the name of its result.

        If the step does not fit, it raises and leaves the program half changed. `grow` undoes that.
        """
        name = _RESULT_NAMES[len(self.case.steps)]
        step = replace(step, on=on, names=(name,))
        self.case = replace(self.case, steps=(*self.case.steps, step))
        stage = self.scope.advance(step)
        check_write(self.case, stage, self.stages)
        has_useful_size = 0 < stage.result.layout.size < MOST_ELEMENTS
        if stage.may_raise or stage.misses_input or not has_useful_size:
            raise Undefined("the step would leave little to compare")
        self.stages += (stage,)
        self.last = name
        return name

    def grow(self, role: Role) -> None:
        """Adds a step of this role, and any steps that make its operands.

        If one of them does not fit, the program is put back as it was.
        """
        source = self._source()
        x = self.flows[source]
        steps = self.space.next_steps(role, x.shape)
        options = {op: weight * _interest(op, x) for op, weight in steps.items()}
        if not any(options.values()):
            return
        before = (self.case, self.stages, self.last, dict(self.flows))
        try:
            step = step_on(self.dice, OPERATORS[self.dice.weighted(options)], x)
            self.add(self._with_named_operands(step, source), source)
        except (Invalid, Undefined, BadInput):
            self.case, self.stages, self.last, self.scope.named = before

    def _source(self) -> str:
        """Draws the name of the next step's source, most often the latest result."""
        if not self.case.steps:
            return INPUT
        where = self.dice.weighted({"last": 11, "input": 6, "any": 3})
        names = self.case.named_inputs if where == "input" else self.flows
        return self.last if where == "last" else self.dice.pick(list(names))

    def _with_named_operands(self, step: Step, source: str) -> Step:
        """Replaces the step's constant tensors, mostly, by tensors that the program has."""
        for key, value in step.args.items():
            if isinstance(value, Tensor) and not OPERATORS[step.op].rank:
                step = step.with_args(**{key: self._operand(value, source)})
        return step

    def _operand(self, wanted: Tensor, source: str) -> Tensor | Name:
        """Returns an operand like `wanted`: that constant, a new input, or part of a tensor.

        A part that may overlap `source` is mostly cloned, since a write between overlapping tensors
        is undefined.
        """
        origin = self.dice.weighted({"constant": 0.5, "input": 2, "source": 4, "any": 4})
        if origin == "constant" or wanted.dtype != self.case.input.dtype:
            return wanted
        donors = [name for name, flow in self.flows.items() if _can_give(flow, wanted)]
        if origin == "input" or not donors:
            return Name(self.add_input(wanted.shape))
        donor = source if origin == "source" and source in donors else self.dice.pick(donors)
        part = self._part(donor, wanted.shape)
        may_overlap = self.flows[part].home == self.flows[source].home
        if CLONE.op in self.space.ops and self.dice.chance(0.75 if may_overlap else 0.15):
            part = self.add(CLONE, part)
        return Name(part)

    def _part(self, name: str, shape: Shape) -> str:
        """Returns the name of a view of `name` with this shape, adding a step if needed."""
        whole = self.flows[name].shape
        if whole == shape and not self.dice.chance(0.2):
            return name
        if IDENTITY.op not in self.space.ops:
            raise Undefined("no part can be taken")
        spare = len(whole) - len(shape)
        items: list[int | slice] = [self.dice.below(size) for size in whole[:spare]]
        for size, length in zip(whole[spare:], shape):
            start = self.dice.between(0, size - length)
            items.append(slice(start or None, start + length if start + length < size else None))
        return self.add(IDENTITY.with_args(key=format_key(items)), name)

    def finished(self) -> Case:
        """Returns the program, with each result that no step uses among its outputs.

        Some of the other results are outputs too, since a later write may have changed them.
        """
        case, used = self.case, used_names(self.case)
        names = [s.names[0] for s in case.steps[:-1] if not OPERATORS[s.op].is_write]
        results = [name for name in names if name not in used or self.dice.chance(0.15)]
        return tidied(chained(replace(case, results=tuple(results))))


def _interest(op: str, x: Flow) -> float:
    """Returns a factor for the weight of `op` as a step on `x`.

    It favours what a short program cannot show: a write of a second tensor, and a read of a storage
    that an earlier step has strided.
    """
    operator = OPERATORS[op]
    if operator.reads_storage:
        if not x.promised:  # what it would read is undefined
            return 0
        return 1 if x.layout.is_plain else 5
    takes_tensor = any(isinstance(each, TensorParameter) for each in operator.parameters.values())
    return 3 if takes_tensor and operator.is_write else 1


def _can_give(flow: Flow, wanted: Tensor) -> bool:
    """Whether a part of `flow` can have the shape and the dtype of `wanted`."""
    sizes = zip(reversed(flow.shape), reversed(wanted.shape))
    is_large = len(flow.shape) >= len(wanted.shape) and all(size >= n for size, n in sizes)
    return flow.dtype == wanted.dtype and is_large and 0 not in flow.shape


def graph(dice: Dice, space: Space, dtype: str) -> Case:
    """Draws a valid program of up to about eight steps. Raises Undefined if no step fits."""
    mix = dice.pick(_MIXES)
    length = dice.pick(LENGTHS)
    planes = (dice.between(1, 2), dice.between(1, 3)) if "pool" in mix else ()
    rank = 2 if planes else dice.pick((1, 2, 2, 3))
    shape = (*planes, *(dice.pick(_SIZES) for _ in range(rank)))
    growing = _Graph(dice, space, Tensor(shape, dtype))
    if "write" in mix and dice.chance(0.5):
        growing.add_input(shape)
    for _ in range(2 * length):
        if len(growing.case.steps) < length:
            growing.grow(dice.weighted(mix))
    if not growing.case.steps:
        raise Undefined("no step fits")
    return growing.finished()
