"""Draws longer programs over several tensors, so that a compiler has something to fuse.

A fault that needs three or four particular steps is rare if each step is drawn on its own from all
that there is. So each program has a `_Habit`, likes only some families, and builds on the tensors
that it has: it repeats their shapes, takes overlapping parts, and writes to what it has just read.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from string import ascii_lowercase
from typing import NamedTuple

from poolfuzz.cases.families.copies import CLONE
from poolfuzz.cases.families.slices import IDENTITY
from poolfuzz.cases.model import limits
from poolfuzz.cases.model.case import INPUT, Case, Name, Step, Tensor
from poolfuzz.cases.model.errors import BadInput, Invalid, Undefined
from poolfuzz.cases.model.graph import chained, tidied, used_names
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.operators.keys import format_key
from poolfuzz.cases.operators.operator import Flow, Role, Stage
from poolfuzz.cases.operators.parameters import TensorParameter
from poolfuzz.cases.plans.plan import SHARED_STORAGE
from poolfuzz.cases.plans.trace import Scope, apply, input_flow
from poolfuzz.cases.plans.writes import check_write, overlap
from poolfuzz.cases.table import OPERATORS
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.families.consumers import COPIES
from poolfuzz.strategies.layouts import as_exported, layout
from poolfuzz.strategies.space import Space
from poolfuzz.strategies.steps import step_on

MOST_ELEMENTS = 2**13  # of any one value
MOST_STEPS = limits.STEPS - 1  # a second derivative adds one
DISLIKED = 0.1  # the factor for the weight of a family that a program does not like
_SIZES = (4, 2, 3, 5, 6, 8, 16, 1, 7, 9)
_IMAGE_SIZES = (8, 6, 9, 12, 7, 10, 5, 4, 16, 3)  # a pool must leave enough to take parts of
_ROW_SIZES = (*_SIZES, 16, 17, 32, 35)  # of the last dimension, which is the one that is vectorized
_RESULT_NAMES = ascii_lowercase[:20]
_INPUT_NAMES = ("y", "z", "w", "v")
Mix = dict[Role, float]


class _Habit(NamedTuple):
    """What one kind of program mostly does."""

    weight: float
    first: Mix  # the roles of its first step
    then: Mix  # and of the others
    lengths: tuple[int, ...]  # not counting the steps that make operands
    sources: dict[str, float]  # see `Graph._source`
    copies_first: bool = False  # whether its first write only moves values


_WANDERING: dict[str, float] = {"last": 11, "input": 5, "read": 2, "any": 3}
_FUSING: Mix = {"view": 5, "pool": 5, "layer": 1, "rearrangement": 2, "consumer": 2}
_WRITING: Mix = {"view": 2, "write": 7, "rearrangement": 1, "consumer": 0.5}
_EVERYTHING: Mix = {**_FUSING, "view": 4, "write": 4, "consumer": 1}
_HABITS = (
    _Habit(1.5, _FUSING, _FUSING, (2, 3, 4, 5, 6, 7, 8), _WANDERING),
    _Habit(0.5, _WRITING, _WRITING, (2, 3, 4, 5), _WANDERING),
    _Habit(1.5, _EVERYTHING, _EVERYTHING, (2, 3, 4, 5, 6), _WANDERING),
    # Views of a result, which a compiler may never store, and must then index by formula.
    _Habit(
        3.5,
        {"pool": 8, "layer": 0.5, "rearrangement": 1, "consumer": 1},
        {"view": 10, "write": 0.7, "consumer": 0.7},
        (3, 3, 4),
        {"last": 1},
    ),
    # A copy, which a compiler may leave out or put off, and writes that this could get wrong.
    _Habit(
        4.5,
        {"write": 1},
        {"write": 8, "view": 1, "consumer": 1},
        (1, 2, 2, 3),
        {"read": 6, "input": 2, "last": 1},
        copies_first=True,
    ),
)


class Graph:
    """A long program while it is being drawn.

    Every step names its source and its result, so that a later step can use any of them. `finished`
    removes the names that are not needed.
    """

    def __init__(self, dice: Dice, space: Space, x: Tensor) -> None:
        self.dice, self.space = dice, space
        self.case = Case(as_exported(dice, self._laid_out(x), space.channels_last_ranks), ())
        self.scope = Scope(self.case, input_flow(self.case.input))
        self.stages: tuple[Stage, ...] = ()
        self.last = INPUT  # the name of the latest result
        self._liking: dict[str, float] = {}  # by family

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

        If the step does not fit, it raises and leaves the program half changed. See `attempt`.
        """
        if len(self.case.steps) == MOST_STEPS or not (self.case.steps or on == INPUT):
            raise Undefined("a case has no room for this step")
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

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Puts the program back as it was if a step in the block does not fit, and goes on."""
        before = (self.case, self.stages, self.last, dict(self.flows))
        try:
            yield
        except (Invalid, Undefined, BadInput):
            self.case, self.stages, self.last, self.scope.named = before

    def grow(self, role: Role, sources: dict[str, float], *, only_copies: bool = False) -> bool:
        """Adds a step of this role, and any that make its operands. Returns whether it did."""
        source = self._source(sources)
        x = self.flows[source]
        steps = self.space.next_steps(role, x.shape)
        options = {op: w * _interest(op, x) * self._liking_for(op) for op, w in steps.items()}
        if only_copies:
            options = {op: weight for op, weight in COPIES.items() if op in options} or options
        if not any(options.values()):
            return False
        with self.attempt():
            step = step_on(self.dice, OPERATORS[self.dice.weighted(options)], x)
            self.add(self._with_named_operands(step, source), source)
            if _is_dull(self.stages[-1]) and self.dice.chance(0.7):
                raise Undefined("the step would give later ones little to get wrong")
            return True
        return False

    def _liking_for(self, op: str) -> float:
        """Returns a factor for the operator's weight, which is drawn once for its family.

        This is swarm testing: a program with few families uses each of them more than once.
        """
        family = OPERATORS[op].family
        if family not in self._liking:
            self._liking[family] = DISLIKED if self.dice.chance(0.3) else 1
        return self._liking[family]

    def _source(self, weights: dict[str, float]) -> str:
        """Draws the name of the next step's source.

        That is the "last" result, an "input", an input that the last step has "read", or "any".
        """
        where = self.dice.weighted(weights)
        if where == "last":
            return self.last
        if where == "read" and (read := self._inputs_just_read()):
            return self.dice.pick(read)
        return self.dice.pick(list(self.flows if where == "any" else self.case.named_inputs))

    def _inputs_just_read(self) -> list[str]:
        """Returns the inputs from which the values that the last step has read come."""
        if not self.stages:
            return []
        last = self.stages[-1]
        read = [*last.operands.values(), *([] if last.operator.is_write else [last.source])]
        homes = {flow.home for flow in read}
        for stage in reversed(self.stages[:-1]):
            if stage.result.home in homes:
                homes.add(stage.source.home)
        return [name for name in self.case.named_inputs if self.flows[name].home in homes]

    def _with_named_operands(self, step: Step, source: str) -> Step:
        """Replaces the step's constant tensors, mostly, by tensors that the program has.

        Weights, indices and statistics stay, since not just any tensor can serve as one.
        """
        operator, x = OPERATORS[step.op], self.flows[source]
        written = apply(step, x).destination if operator.is_write else None
        for key, value in step.args.items():
            parameter = operator.parameters[key]
            is_free = isinstance(parameter, TensorParameter) and parameter.is_differentiable
            if isinstance(value, Tensor) and is_free and not operator.rank:
                step = step.with_args(**{key: self._operand(value, x, written)})
        return step

    def donors(self, wanted: Tensor) -> list[str]:
        """Returns the names of the tensors of which a part can be like `wanted`."""
        return [name for name, flow in self.flows.items() if _can_give(flow, wanted)]

    def _operand(self, wanted: Tensor, x: Flow, written: Flow | None) -> Tensor | Name:
        """Returns an operand like `wanted`: that constant, a new input, or part of a tensor.

        `x` is the step's source, and `written` the part of it that the step writes to, if any. An
        operand that overlaps that is cloned, since PyTorch does not define such a write.
        """
        donors = self.donors(wanted)
        own = [name for name in donors if self.flows[name] is x]
        others = [name for name in donors if self.flows[name].home != x.home]
        is_partial = written is not None and written.layout.size < x.layout.size
        origins = {
            "constant": 0.5,
            "input": 1.5,
            "own": (12 if is_partial else 1) if own else 0,  # a part can move within its tensor
            "other": 5 if others else 0,
            "any": 1 if donors else 0,
        }
        origin = self.dice.weighted(origins)
        if origin == "constant" or wanted.dtype != self.case.input.dtype:
            return wanted
        if origin == "input":
            return Name(self.add_input(wanted.shape))
        donor = self.dice.pick({"own": own, "other": others, "any": donors}[origin])
        part = self._part_other_than(donor, wanted.shape, written if is_partial else None)
        is_hazard = written is not None and overlap(self.flows[part], written)
        if CLONE.op in self.space.ops and (is_hazard or self.dice.chance(0.15)):
            part = self.add(CLONE, part)
        return Name(part)

    def _part_other_than(self, name: str, shape: Shape, unwanted: Flow | None) -> str:
        """Returns `part`, and tries a few times for one that is not just the `unwanted` one."""
        for _ in range(3 if unwanted else 0):
            with self.attempt():
                part = self.part(name, shape)
                if self.flows[part] == unwanted:
                    raise Undefined("a copy onto itself would change nothing")
                return part
        return self.part(name, shape)

    def part(self, name: str, shape: Shape) -> str:
        """Returns the name of a view of `name` with this shape, adding a step if needed."""
        whole = self.flows[name].shape
        # The first step must apply to the first input, and this lets the next write to another.
        is_opening = name == INPUT and not self.case.steps
        if whole == shape and not is_opening and not self.dice.chance(0.2):
            return name
        if IDENTITY.op not in self.space.ops:
            raise Undefined("no part can be taken")
        spare = len(whole) - len(shape)
        items: list[int | slice] = [self.dice.below(size) for size in whole[:spare]]
        for size, length in zip(whole[spare:], shape):
            start = self.dice.between(0, size - length)
            items.append(slice(start or None, start + length if start + length < size else None))
        return self.add(IDENTITY.with_args(key=format_key(items)), name)

    def finished(self, further_results: float) -> Case:
        """Returns the program, with each result that no step uses among its outputs.

        Each other result is an output with the chance `further_results`. A compiler must then store
        it, and a later write may have changed it.
        """
        case, used = self.case, used_names(self.case)
        names = [s.names[0] for s in case.steps[:-1] if not OPERATORS[s.op].is_write]
        results = [name for name in names if name not in used or self.dice.chance(further_results)]
        return tidied(chained(replace(case, results=tuple(results))))


def _is_dull(stage: Stage) -> bool:
    """Whether it leaves one element, or is a view of all elements in their plain order.

    Short programs have many of those. In a long one they take the place of a step that matters.
    """
    before, after = stage.source.layout, stage.result.layout
    is_same = before.size == after.size and before.is_contiguous and after.is_contiguous
    return after.size == 1 < before.size or (stage.operator.is_view and is_same)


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


def _input_shape(dice: Dice, habit: _Habit) -> Shape:
    if "pool" in habit.first:
        planes = (dice.between(1, 2), dice.between(1, 3))
        return (*planes, dice.pick(_SIZES), dice.pick(_IMAGE_SIZES))
    rank = dice.pick((1, 2, 2, 2, 3))
    return (*(dice.between(2, 6) for _ in range(rank - 1)), dice.pick(_ROW_SIZES))


def graph(dice: Dice, space: Space, dtype: str) -> Case:
    """Draws a valid program of up to about eight steps. Raises Undefined if no step fits."""
    possible = [habit for habit in _HABITS if any(map(space.of_role, habit.first))] or _HABITS
    habit = possible[dice.weighted(dict(enumerate(habit.weight for habit in possible)))]
    length, shape = dice.pick(habit.lengths), _input_shape(dice, habit)
    growing = Graph(dice, space, Tensor(shape, dtype))
    if "input" in habit.sources and "write" in habit.then and dice.chance(0.5):
        growing.add_input(shape)
    added = 0
    for _ in range(3 * length + 2):
        role = dice.weighted(habit.then if added else habit.first)
        added += growing.grow(role, habit.sources, only_copies=habit.copies_first and not added)
        if added == length:
            break
    if not added:
        raise Undefined("no step fits")
    return growing.finished(further_results=0.12)
