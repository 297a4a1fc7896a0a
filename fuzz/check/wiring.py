"""Writes connected calls as one case, with a name for each tensor that passes between them."""

from collections import Counter
from collections.abc import Callable, Container, Sequence
from dataclasses import replace

from poolfuzz.cases.model.case import INPUT, Case, Name, Step, Tensor, Transform
from poolfuzz.cases.model.errors import Invalid, Undefined
from poolfuzz.cases.model.graph import tidied
from poolfuzz.cases.operators.parameters import TensorParameter
from poolfuzz.cases.table import OPERATORS
from poolfuzz.fuzz.check.capture.binding import self_drawn, slot
from poolfuzz.fuzz.check.capture.recording import Sighting

TensorsOf = Callable[[Sighting], Sequence[Tensor]]


class _Wiring:
    """A case under construction. `add` appends the step of one call."""

    def __init__(
        self, sightings: Sequence[Sighting], tensors_of: TensorsOf, followed: Container[int]
    ) -> None:
        """The `followed` tensors get names, so that a derivative can be taken by them."""
        self._followed = followed
        first, self._tensors_of = sightings[0], tensors_of
        self.root = first.given[first.call.on]
        self.input = tensors_of(first)[first.call.on]
        self.inputs: dict[str, Tensor] = {}
        self.names = {self.root.tensor: INPUT}
        self.steps: list[Step] = []
        self._readers = Counter(each.storage for sighting in sightings for each in sighting.given)

    def name_of(self, sighting: Sighting, at: int) -> str:
        """Returns the name of the call's tensor number `at`. A new tensor becomes an input."""
        identity = sighting.given[at]
        if identity.tensor not in self.names:
            self.names[identity.tensor] = name = f"x{len(self.inputs) + 2}"
            tensor = self._tensors_of(sighting)[at]
            is_shared = identity.storage == self.root.storage and tensor.dtype == self.input.dtype
            self.inputs[name] = replace(tensor, buffer=False, is_shared=is_shared)
        return self.names[identity.tensor]

    def operand(self, sighting: Sighting, key: str, at: int) -> Tensor | Name:
        """Returns argument `key`: the tensor itself if nothing else uses it, or else its name."""
        identity = sighting.given[at]
        is_unshared = identity.tensor not in self.names and self._readers[identity.storage] == 1
        is_constant = is_unshared and identity.tensor not in self._followed
        if is_constant and isinstance(sighting.call.operator.parameters[key], TensorParameter):
            return replace(self._tensors_of(sighting)[at], buffer=False)
        return Name(self.name_of(sighting, at))

    def add(self, sighting: Sighting) -> None:
        call = sighting.call
        assert call.step
        on: str | None = self.name_of(sighting, call.on)
        # A step without `on` takes the case's input, or the result that the step before hands on.
        if not self.steps:
            on = None
        elif on in (previous := self.steps[-1]).names:
            self.steps[-1] = replace(previous, take=previous.names.index(on))
            on = None
        operands = {
            key: self.operand(sighting, key, slot(name))
            for key, name in call.step.references.items()
        }
        count, stem = len(sighting.results), f"y{len(self.steps) + 1}"
        names = (stem,) if count == 1 else tuple(f"{stem}_{index}" for index in range(count))
        self.names |= {each.tensor: name for each, name in zip(sighting.results, names)}
        step = _with_implied(call.step.with_args(**operands), call.tensors[call.on])
        self.steps.append(replace(step, on=on, names=names))


def _with_implied(step: Step, source: Tensor) -> Step:
    """Adds the tensors that the framework draws for itself, such as random samples.

    Raises Undefined if the step is so invalid that they have no shape.
    """
    operator = OPERATORS[step.op]
    for name, parameter in self_drawn(operator).items():
        if name not in step.args:
            try:
                shape = parameter.shape(source.shape, operator.rank, step.args)
            except Invalid as rule:
                raise Undefined(f"it breaks a rule of PyTorch's: {rule}") from None
            step = step.with_args(**{name: Tensor(shape, parameter.dtype or source.dtype)})
    return step


def wired(
    sightings: Sequence[Sighting],
    needed: Container[int],
    tensors_of: TensorsOf,
    transforms: tuple[Transform, ...] = (),
) -> Case:
    """Returns the case whose steps are these calls. Raises Undefined if one cannot be written.

    `needed` are the tensors that the rest of the program may read, which become its results.
    `tensors_of` gives the tensors that a call took, with their values. If the `transforms` are
    autograd's, they are taken by each input that autograd has followed, such as a weight.
    """
    followed: set[int] = set()
    if {transform.name for transform in transforms} == {"backward"}:
        followed = {each.given[at].tensor for each in sightings for at in each.call.followed}
    wiring = _Wiring(sightings, tensors_of, followed)
    for sighting in sightings:
        wiring.add(sighting)
    produced = (each.tensor for sighting in sightings[:-1] for each in sighting.results)
    results = tuple(wiring.names[tensor] for tensor in produced if tensor in needed)
    case = Case(wiring.input, tuple(wiring.steps), inputs=wiring.inputs, results=results)
    names = (name for tensor, name in wiring.names.items() if tensor in followed)
    wrt = tuple(name for name in names if name in case.named_inputs) or (INPUT,)
    transforms = tuple(replace(transform, wrt=wrt) for transform in transforms)
    return tidied(replace(case, transforms=transforms, modes=sightings[0].call.modes))
