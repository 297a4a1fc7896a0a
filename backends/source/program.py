"""A case as the source of a function `run`. Workers execute this text, and reproducers print it."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from textwrap import indent

import numpy as np

from poolfuzz.backends.backend import Backend
from poolfuzz.backends.source.modes_source import in_modes
from poolfuzz.backends.source.torch_source import (
    has_several_results,
    passed_arguments,
    torch_steps,
    wired,
)
from poolfuzz.cases.model.case import INPUT, Transform
from poolfuzz.cases.model.dtypes import DTYPES, Array
from poolfuzz.cases.model.layout import Layout, Shape
from poolfuzz.cases.model.values import gap_value
from poolfuzz.cases.operators.parameters import literal
from poolfuzz.cases.plans.earlier import passed_value
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.source import constant_name, variable


@dataclass(frozen=True)
class Parameter:
    """What `run` takes for one operand: the tensor itself, or else its flat storage."""

    name: str
    dtype: str
    shape: Shape
    is_written: bool = False  # if not, it must keep its values

    @property
    def carrier(self) -> str:
        return DTYPES[self.dtype].carrier

    def array(self, storage: Array) -> Array:
        if missing := prod(self.shape) - len(storage):
            storage = np.append(storage, [gap_value(DTYPES[self.dtype])] * missing)
        return storage.astype(self.carrier)


@dataclass(frozen=True)
class Program:
    """`run` returns the results, the inputs that it wrote to, and the same of earlier calls."""

    source: str
    by_operand: tuple[Parameter | None, ...]  # None for one that lies in another's storage

    @property
    def parameters(self) -> list[Parameter]:
        return [parameter for parameter in self.by_operand if parameter]

    def paired(self, storages: Sequence[Array]) -> list[tuple[Parameter, Array]]:
        """Each parameter with its own, from the storages of all calls' operands."""
        return [(each, storage) for each, storage in zip(self.by_operand, storages) if each]


def function(name: str, parameters: list[str], body: list[str]) -> str:
    return f"def {name}({', '.join(parameters)}):\n" + indent("\n".join(body), "    ")


def returns_tuple(backend: Backend, plan: Plan) -> bool:
    """Whether `f` does, before any transform."""
    returns_inputs = backend.layouts == "none" and plan.compared_inputs
    return bool(plan.case.results or returns_inputs) or has_several_results(plan.case.steps[-1])


def step_lines(backend: Backend, plan: Plan) -> list[str]:
    case = plan.case
    # Without views to write through, only the function itself sees what has become of an input.
    further = [*case.results, *(plan.compared_inputs if backend.layouts == "none" else ())]
    body = wired(
        case, (backend.hooks.write_steps or torch_steps)(plan), keeps_input=INPUT in further
    )
    if further or plan.operators[-1].is_statement:
        last = "*x" if has_several_results(case.steps[-1]) else "x"
        return [*body, f"return {', '.join([last, *map(variable, further)])}"]
    *lines, last = "\n".join(body).split("\n")
    if case.steps[-1].repair and not last.startswith("x = "):  # it ends in a write, or in a loop
        return [*lines, last, "return x"]
    return [*lines, "return " + last.removeprefix("x = ")]


class _Composer:
    """Wraps `f` in one function for each transform. Constants follow the input in each."""

    def __init__(self, backend: Backend, plan: Plan, constants: list[str]) -> None:
        self.prefix = "jax" if backend.traits.framework == "jax" else "torch.func"
        self.is_nested = plan.derivative_order > 1
        self.constants = constants
        self.name, self.operands = "f", ["x"]

    @property
    def parameters(self) -> list[str]:
        return ["x", *self.constants, *self.operands[1:]]

    def _as_function_of(self, names: list[str], suffix: str = "") -> str:
        if names == self.parameters and not suffix:
            return self.name
        return f"lambda {', '.join(names)}: {self.name}({', '.join(self.parameters)}){suffix}"

    def _fresh(self, name: str) -> str:
        return self._fresh(name + "_") if name in self.operands else name

    def wrap(self, transform: Transform) -> str:
        name, api = transform.name, f"{self.prefix}.{transform.name}"
        everything = ", ".join(self.parameters)
        added: list[str] = []
        if name == "backward":
            added = [self._fresh("cotangent")]
            result = f"{self.name}({everything})"
            body = [f"return torch.autograd.grad({result}, x, {added[0]})[0]"]
            if self.is_nested:  # the gradient of a linear function no longer depends on x
                options = "create_graph=True, allow_unused=True, materialize_grads=True"
                grad = f"torch.autograd.grad(y, x, {added[0]}, {options})[0]"
                constant = ["if not y.requires_grad:", "    return torch.zeros_like(x)"]
                body = [f"y = {result}", *constant * (self.name != "f"), f"return {grad}"]
        elif name == "vjp":
            added = [self._fresh("cotangent")]
            body = [f"return {api}({self._as_function_of(['x'])}, x)[1]({added[0]})[0]"]
        elif name == "jvp":
            added = [f"d{len(self.operands)}_{operand}" for operand in self.operands]
            tuples = [f"({', '.join(names)},)" for names in (self.operands, added)]
            body = [f"return {api}({self._as_function_of(self.operands)}, {', '.join(tuples)})[1]"]
        elif name == "grad":
            body = [f"return {api}({self._as_function_of(['x'], '.sum()')})(x)"]
        elif name == "vmap":
            first, *rest = transform.in_dims or ()
            dims = (first, *[None] * len(self.constants), *rest)
            body = [f"return {api}({self.name}, {dims})({everything})"]
        else:
            body = [f"return {api}({self.name})({everything})"]
        self.name, self.operands = f"{name}_{self.name}", self.operands + added
        return function(self.name, self.parameters, body)


def _strided(name: str, layout: Layout) -> str:
    return f"{name}.as_strided({layout.shape}, {layout.strides}, {layout.offset})"


def _view_of(name: str, layout: Layout, backend: Backend) -> tuple[Shape, str]:
    """The shape in which an operand travels, and the expression that makes the operand of it."""
    shape, _, offset = layout
    if layout.is_plain:
        return shape, name
    if backend.layouts == "strides":
        return (layout.span,), _strided(name, layout)
    recipe = layout.as_views()
    assert recipe, "adapt() leaves only the layouts that views can make"
    room, steps, dims = recipe
    if not layout.size:
        return (offset,), f"{name}[{offset}:].view({shape})"
    text = f"{name}[{offset}:]" if offset else name
    text += f".view({room})"
    sizes = [shape[dim] for dim in dims]
    if list(room) != sizes:
        text += (
            f"[{', '.join(f':{n * s}:{s}' if s > 1 else f':{n}' for n, s in zip(sizes, steps))}]"
        )
    if dims != sorted(dims):
        text += f".permute({tuple(dims.index(dim) for dim in sorted(dims))})"
    if len(dims) < len(shape):
        text += f"[{', '.join(':' if dim in dims else 'None' for dim in range(len(shape)))}]"
    return (offset + prod(room),), text + (f".expand({shape})" if layout.is_expanded else "")


class Call:
    """The statements of `run` that make one call's operands. `suffix` sets its names apart."""

    def __init__(self, backend: Backend, plan: Plan, names: list[str], suffix: str) -> None:
        self.plan, self.names = plan, [name + suffix for name in names]
        self.body: list[str] = []
        self.parameters: list[Parameter | None] = []
        x = self.names[0]
        if plan.case.input.buffer:
            self.body += ["module = torch.nn.Module()", f'module.register_buffer("x", {x}.cpu())']
            self.body.append(f"{x} = module.to(device).x")
        self.bases = []
        for name in plan.compared_inputs if backend.layouts != "none" else ():
            self.bases.append(("base" if name == INPUT else f"base_{name}") + suffix)
            # A kernel may give `out` new strides, which only a view taken beforehand shows.
            view = "[...]" * (backend.layouts == "strides" and name in plan.out_storages)
            self.body.append(f"{self.bases[-1]} = {self.names[plan.slots[name]]}{view}")
        self._make_operands(backend)
        if plan.case.transforms and plan.case.transforms[0].name == "backward":
            self.body.append(f"{x}.requires_grad_()")

    def _make_operands(self, backend: Backend) -> None:
        plan, x = self.plan, self.names[0]
        written = {plan.slots[name] for name in plan.slots if name in plan.trace.written}
        for slot in plan.shared:
            self.body.append(f"{self.names[slot]} = {_strided(x, plan.operands[slot].layout)}")
        for slot, (name, tensor, operand) in enumerate(
            zip(self.names, plan.tensors, plan.operands)
        ):
            shape, view = _view_of(name, operand.layout, backend)
            if plan.shared and not slot:
                span = max(plan.operands[each].layout.span for each in (0, *plan.shared))
                shape, view = (span,), _strided(x, operand.layout)
            own = Parameter(name, tensor.dtype, shape, slot in written)
            self.parameters.append(None if tensor.is_shared else own)
            self.body += [f"{name} = {view}"] * (view != name and not tensor.is_shared)

    def expression(self, callee: str, passed: list[tuple[int, str]]) -> str:
        steps, first_added = self.plan.case.steps, self.plan.first_added
        values = [literal(passed_value(steps[position], name)) for position, name in passed]
        arguments = [*self.names[:first_added], *values, *self.names[first_added:]]
        return f"{callee}({', '.join(arguments)})"


def _calling(backend: Backend, calls: list[Call], callee: str) -> list[str]:
    """The body of `run`. The first of `calls` is the case's own, which is made last."""
    own, *earlier = calls
    passed = passed_arguments(own.plan.case)
    star = "*" * (returns_tuple(backend, own.plan) and not own.plan.case.transforms)
    ending = [backend.hooks.before_results] * bool(backend.hooks.before_results)
    body, kept = [], []
    for number, call in enumerate(earlier, 1):
        body += [*call.body, f"earlier_{number} = {call.expression(callee, passed)}", *ending]
        kept += [f"{star}earlier_{number}", *call.bases]
    result = own.expression(callee, passed)
    if own.bases or kept:
        result = ", ".join([star + result, *own.bases, *kept])
    last = [f"result = {result}", *ending, "return result"] if ending else [f"return {result}"]
    return in_modes(own.plan.case, [*body, *own.body, *last])


def constant_names(plan: Plan) -> list[str]:
    """Of the tensors that `f` takes after the input."""
    names = [constant_name(name, position) for position, name in plan.constants]
    return [*names, *map(variable, plan.case.inputs)]


def program(backend: Backend, plan: Plan) -> Program:
    case = plan.case
    passed = [constant_name(name, position) for position, name in passed_arguments(case)]
    composer = _Composer(backend, plan, constant_names(plan) + passed)
    parts = [function("f", composer.parameters, step_lines(backend, plan))]
    # Autograd's tape lives on torch's side of a bridge to JAX, so the bridge goes around it.
    is_bridged_last = backend.traits.framework == "jax" and backend.runs_autograd(case)
    if "def compiled(" in backend.prelude and not is_bridged_last:
        parts.append(backend.compiling(case))
    parts += [composer.wrap(transform) for transform in reversed(case.transforms)]

    operands = [name for name in composer.parameters if name not in passed]
    calls = [
        Call(backend, each, operands, f"_{number}" * bool(number))
        for number, each in enumerate([plan, *plan.earlier])
    ]
    parameters = tuple(parameter for call in calls for parameter in call.parameters)
    names = [parameter.name for parameter in parameters if parameter]
    body = _calling(backend, calls, composer.name)
    if is_bridged_last:
        parts += [function("step", names, body), "run = jax.jit(compiled(step))"]
    elif backend.traits.framework == "jax":
        parts.append(f"run = jax.jit({composer.name})")
    elif body == [f"return {composer.name}({', '.join(names)})"]:
        parts.append(f"run = {composer.name}")
    else:
        parts.append(function("run", names, body))
    return Program("\n\n".join(parts) + "\n", parameters)
