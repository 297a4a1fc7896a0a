"""Describes an operator, and the stage that comes of applying it to a tensor."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from math import prod
from typing import Any, Literal, NamedTuple

from poolfuzz.cases.model.case import Step
from poolfuzz.cases.model.dtypes import DTYPES
from poolfuzz.cases.model.layout import Layout, Shape, contiguous
from poolfuzz.cases.model.windows import Axis, Sliding
from poolfuzz.cases.operators.feature import Feature
from poolfuzz.cases.operators.parameters import Args, Given, Parameter

# What an operator does. Other modules ask `Operator.is_pool` and its like, which explain each.
Role = Literal["pool", "backward", "layer", "rearrangement", "view", "write", "consumer"]
OUT = "out"  # the argument that names a tensor for the result
PRODUCTS_PER_ELEMENT = 8  # that a matrix product does in the time of touching one element


class Flow(NamedTuple):
    """What is known about a tensor between two steps, apart from its values."""

    layout: Layout
    dtype: str
    storage: int  # the length of its storage
    promised: bool = True  # whether PyTorch promises this layout; if not, it is a stand-in
    open_ended: bool = False  # whether the storage may be longer than that
    # Identifies the storage, by an input's name or by a number. Flows with one home may alias.
    # A rule leaves it empty for a new storage, and `Scope.advance` fills it in.
    home: str = ""
    stored_as: str = ""  # the storage's dtype, if the tensor reads its bits as another
    # The terms of the weighted sum that made each element, if a later step may be folded into it.
    terms: int = 0

    @property
    def shape(self) -> Shape:
        return self.layout.shape


def fresh(shape: Shape, dtype: str, *, promised: bool = False) -> Flow:
    """Returns the flow of a contiguous result in a new storage."""
    return Flow(contiguous(shape), dtype, prod(shape), promised)


class Outcome(NamedTuple):
    """What a rule gives for a valid step."""

    results: tuple[Flow, ...]
    axes: tuple[Axis, ...] = ()
    aliases: bool = False  # whether the results share the source's storage
    may_raise: bool = False  # PyTorch does not document the case, and some of its kernels refuse it
    is_unsure: bool = False  # PyTorch is free to share the source's storage, or to copy
    region: Layout | None = None  # the part that takes new values, if it is not the whole


# Takes the arguments with their defaults. Raises Invalid if any rule is broken, and only otherwise
# Undefined: what is open along one axis does not excuse another.
Rule = Callable[["Operator", Args, Flow], Outcome]
# Writes the call, from the name of its input and the source of each argument that is given.
Call = Callable[["Operator", str, dict[str, str]], str]


def argument_list(operator: "Operator", given: Mapping[str, str], *first: str) -> str:
    """Returns the source of a call's arguments: `first`, the required ones, then keywords.

    `given` maps each argument's name to its source.
    """
    written = list(first)
    for name, parameter in operator.parameters.items():
        if name in given:
            is_positional = parameter.is_required and not name.startswith("_")
            written.append(given[name] if is_positional else f"{name}={given[name]}")
    return ", ".join(written)


def method(operator: "Operator", x: str, given: dict[str, str]) -> str:
    """Writes the call as a method of the tensor, without the arguments that are None."""
    not_none = {name: source for name, source in given.items() if source != "None"}
    return f"{x}.{operator.name}({argument_list(operator, not_none)})"


def functional(name: str) -> Call:
    """Returns a `Call` that writes the function `name` of `torch.nn.functional`."""
    return lambda operator, x, given: f"F.{name}({argument_list(operator, given, x)})"


def _image_shape(planes: Shape, axes: Sequence[Axis]) -> Shape:
    return planes + tuple(axis.size for axis in axes)


@dataclass(frozen=True, eq=False)
class Operator:
    """Everything that generic code needs to know about one PyTorch call.

    The files in families/ make these, mostly through `pools.pool` and `views.view_operator`.
    """

    name: str
    family: str  # operators of one family differ only in rank and in how they are called
    role: Role
    parameters: Mapping[str, Parameter] = field(repr=False)  # in PyTorch's order
    rule: Rule = field(repr=False)
    _: KW_ONLY
    call: Call = method
    dtypes: tuple[str, ...] = tuple(DTYPES)  # those that PyTorch defines it for
    features: tuple[Feature["Stage"], ...] = ()  # besides those of its parameters and axes
    plain: Args = field(default_factory=dict)  # the plainest case's arguments, without tensors
    plain_shape: Shape = (2, 2)
    # If it stands for several of PyTorch's kernels, as for each mode: `plain` and `plain_shape` for
    # the one that a stage reaches. A backend may have some of them, and lack others.
    plain_like: Callable[["Stage"], tuple[Args, Shape]] | None = None
    has_several_results: Callable[[Args], bool] = lambda args: False  # in a tuple, even of one
    takes_maximum: bool = False  # it takes a maximum, and so can meet ties
    # Whether it copies depends on its input's strides, which some backends lack.
    copy_depends_on_strides: bool = False
    is_statement: bool = False  # its call has no value: the result is its input
    is_transformable: bool = True
    is_batchable: Callable[[Args], bool] = lambda args: True  # by vmap, or in a Jacobian
    reads_storage: bool = False  # it may reach elements that are not its input's
    keeps_channels_last: bool = False  # as PyTorch documents
    is_narrowed_by_autocast: bool = False  # it then computes float32 operands in 16 bits

    # For operators with windows.
    rank: int = 0  # the number of axes
    takes_image: bool = True  # its input is [batch,] channels, *axes; if not, its result is
    input_shape: Callable[[Shape, Sequence[Axis]], Shape] = _image_shape  # from batch and channels
    # The tensor argument with a weight for each tap, whose last `rank` sizes are the kernel's. Such
    # an operator mixes channels, and has `groups` of them.
    weight: str | None = None
    is_module: bool = False
    # For a module, the arguments that only repeat the shapes of its tensors, given all the others.
    repeated_args: Callable[[Args], Args] = lambda args: {}
    function: "Operator | None" = None  # for a module or a backward call
    # For a backward call, the function's arguments that it does not take but infers from its own.
    inferred_args: Callable[[Args], Args] = lambda args: {}
    # Turns the recorded arguments of aten's kernel, and the input's shape, into the function's.
    from_kernel: Callable[[Args, Shape], Args] = lambda args, shape: args

    # For the minimizer.
    plainer_steps: Callable[[Step], Iterable[Step]] = lambda step: ()  # of the same operator
    general_forms: Callable[["Stage"], Iterable[Step]] = lambda stage: ()  # of a more general one
    # A plainer family with the same ranks and calls, and the further arguments that it needs.
    siblings: Callable[[Sequence[Axis]], Iterable[tuple[str, Args]]] = lambda axes: ()
    # The call that PyTorch makes for its gradient, without tensors, and the shape of its input.
    adjoint: Callable[["Stage"], tuple[Step, Shape] | None] = lambda stage: None
    stand_in: Step | None = None  # a plainer step that may do as well under a transform
    derivative_args: Args = field(default_factory=dict)  # PyTorch adds these to its 2-d call

    @cached_property
    def defaults(self) -> Args:
        """Each parameter's default, which is `REQUIRED` if it has none."""
        return {name: parameter.default for name, parameter in self.parameters.items()}

    @cached_property
    def argument_features(self) -> list[tuple[str, tuple[Feature[Given], ...]]]:
        """The name and the possible features of each parameter that has any."""
        named = ((name, parameter.features_as(name)) for name, parameter in self.parameters.items())
        return [(name, features) for name, features in named if features]

    @property
    def is_pool(self) -> bool:
        """Whether it is a pool's function or module. A direct backward call is not."""
        return self.role == "pool"

    @property
    def is_backward(self) -> bool:
        """Whether it is a direct call of a backward kernel, which takes a `grad_output`."""
        return self.role == "backward"

    @property
    def is_layer(self) -> bool:
        """Whether it weighs neighbouring elements, as a convolution or an interpolation does."""
        return self.role == "layer"

    @property
    def is_rearrangement(self) -> bool:
        """Whether it moves elements into a tensor of its own, as a padding does."""
        return self.role == "rearrangement"

    @property
    def is_view(self) -> bool:
        """Whether its results may share its input's storage."""
        return self.role == "view"

    @property
    def is_write(self) -> bool:
        """Whether it changes its input in place."""
        return self.role == "write"

    @property
    def is_consumer(self) -> bool:
        """Whether it is arithmetic that only serves to use another step's result, such as a sum."""
        return self.role == "consumer"

    @property
    def forward(self) -> "Operator":
        """The plain function of a pool's module or backward call."""
        return self.function or self

    @property
    def input_axes(self) -> int:
        """How many of the input's dimensions follow its channels."""
        return self.rank if self.takes_image or self.weight else 0

    def full_arguments(self, step: Step) -> dict[str, Any]:
        """Returns the step's arguments, and those that a backward call infers. No defaults."""
        return {**self.inferred_args(step.args), **step.args}


@dataclass(eq=False)
class Stage:
    """A valid step with what follows from its source: its results' layouts, windows and cost.

    The fields from `results` to `region` are those of the rule's `Outcome`, in the same order.
    """

    step: Step
    operator: Operator
    args: Args  # with defaults
    source: Flow
    results: tuple[Flow, ...]
    axes: tuple[Axis, ...] = ()
    aliases: bool = False
    may_raise: bool = False
    is_unsure: bool = False
    region: Layout | None = None
    operands: Mapping[str, Flow] = field(default_factory=dict)  # the arguments that are names
    work: int = field(init=False)  # a rough count of the elements that it touches

    def __post_init__(self) -> None:
        if self.operator.weight:
            places = prod(self.result.shape[-len(self.axes) :])
            taps = max(prod(self.planes), 1) * places * prod(axis.width for axis in self.axes)
            self.work = max(taps + self.products // PRODUCTS_PER_ELEMENT, self.result.layout.size)
            return
        self.work = max(prod(self.planes if self.axes else self.result.shape), 1)
        for axis in self.axes:
            self.work *= max(axis.windows, 1) * axis.reach
        self.work = max(self.work, self.result.layout.size)

    @property
    def result(self) -> Flow:
        """The result that goes on to the next step."""
        return self.results[self.step.take]

    @property
    def products(self) -> int:
        """How many times an element is multiplied by a weight, padding included."""
        if not self.operator.weight:
            return 0
        channels = self.result.shape[-len(self.axes) - 1]
        weights: int = self.args[self.operator.weight].layout.size
        return self.result.layout.size * weights // channels

    @property
    def destination(self) -> Flow | None:
        """The existing tensor, or the part of one, that the stage writes to, if any."""
        if self.operator.is_write:
            return self.source._replace(layout=self.region) if self.region else self.source
        return self.operands.get(OUT)

    @property
    def resizes(self) -> bool:
        """Whether it is given a tensor to write its result to, and that has another shape."""
        return OUT in self.operands and self.operands[OUT].shape != self.results[0].shape

    @property
    def image(self) -> Shape:
        """For a stage with axes: the batch if there is one, the channels, and a size for each."""
        return (self.source if self.operator.takes_image else self.result).shape

    @property
    def planes(self) -> Shape:
        """For a stage with axes: the batch size if there is one, and the number of channels.

        Where weights mix the channels, they are the input's.
        """
        return (self.source.shape if self.operator.weight else self.image)[: -len(self.axes)]

    @property
    def misses_input(self) -> bool:
        """Whether some maximum is taken over a window that holds no element of the input."""
        sliding = (axis for axis in self.axes if isinstance(axis, Sliding))
        return self.operator.takes_maximum and any(axis.misses_input for axis in sliding)
