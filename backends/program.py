"""A case as the source of a function `run`. Workers execute this text, and reproducers print it."""

from dataclasses import dataclass
from math import prod
from textwrap import indent

import numpy as np

from poolfuzz.backends.backend import Backend
from poolfuzz.backends.torch_source import constant_name, has_several_results, variable, wired
from poolfuzz.cases.dtypes import DTYPES, Array
from poolfuzz.cases.layout import Layout, Shape
from poolfuzz.cases.model import Transform
from poolfuzz.cases.plan import Plan
from poolfuzz.cases.values import gap_value


@dataclass(frozen=True)
class Parameter:
    """What `run` takes for one operand: the tensor itself, or else its flat storage."""

    name: str
    dtype: str
    shape: Shape

    @property
    def carrier(self) -> str:
        return DTYPES[self.dtype].carrier

    def array(self, storage: Array) -> Array:
        if missing := prod(self.shape) - len(storage):
            storage = np.append(storage, [gap_value(DTYPES[self.dtype])] * missing)
        return storage.astype(self.carrier)


@dataclass(frozen=True)
class Program:
    """`run` returns the results; after a write, it returns the input's storage too."""

    source: str
    parameters: tuple[Parameter, ...]


def _function(name: str, parameters: list[str], body: list[str]) -> str:
    return f"def {name}({', '.join(parameters)}):\n" + indent("\n".join(body), "    ")


def _steps(backend: Backend, plan: Plan) -> list[str]:
    case, body = plan.case, wired(plan.case, backend.write_steps(plan))
    if plan.trace.writes and backend.layouts == "none":
        several = has_several_results(case.steps[-1])
        return ["base = x", *body, f"return {'*' * several}x, base"]
    *lines, last = "\n".join(body).split("\n")
    return [*lines, "return " + last.removeprefix("x = ")]


class _Composer:
    """Wraps `f` in one function for each transform. Constants follow the input in each."""

    def __init__(self, backend: Backend, plan: Plan, constants: list[str]) -> None:
        self.prefix = "jax" if backend.framework == "jax" else "torch.func"
        self.is_nested = plan.order > 1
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
        return _function(self.name, self.parameters, body)


def _view_of(name: str, layout: Layout, backend: Backend) -> tuple[Shape, str]:
    """The shape in which an operand travels, and the expression that makes the operand of it."""
    shape, strides, offset = layout
    if layout.is_plain:
        return shape, name
    if backend.layouts == "strides":
        return (layout.span,), f"{name}.as_strided({shape}, {strides}, {offset})"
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


def program(backend: Backend, plan: Plan) -> Program:
    case = plan.case
    constants = [constant_name(name, position) for position, name in plan.constants]
    constants += map(variable, case.inputs)
    composer = _Composer(backend, plan, constants)
    parts = [_function("f", composer.parameters, _steps(backend, plan))]
    # Autograd's tape lives on torch's side of a bridge to JAX, so the bridge goes around it.
    is_bridged_last = backend.framework == "jax" and backend.runs_autograd(case)
    if "def compiled(" in backend.prelude and not is_bridged_last:
        options = f", dynamic={bool(case.dynamic)}" if backend.has_dynamic_shapes else ""
        parts.append(f"f = compiled(f{options})")
    parts += [composer.wrap(transform) for transform in reversed(case.transforms)]

    names, parameters, body = composer.parameters, [], []
    if case.input.buffer:
        body += ["module = torch.nn.Module()", 'module.register_buffer("x", x.cpu())']
        body.append("x = module.to(device).x")
    returns_base = plan.trace.writes and backend.layouts != "none"
    body += ["base = x"] * returns_base
    for name, tensor, operand in zip(names, plan.tensors, plan.operands):
        shape, view = _view_of(name, operand.layout, backend)
        parameters.append(Parameter(name, tensor.dtype, shape))
        body += [f"{name} = {view}"] * (view != name)
    if case.transforms and case.transforms[0].name == "backward":
        body.append("x.requires_grad_()")
    result = f"{composer.name}({', '.join(names)})"
    if returns_base:
        result = f"{'*' * has_several_results(case.steps[-1])}{result}, base"
    if backend.before_results:
        body += [f"result = {result}", backend.before_results]
        result = "result"
    if is_bridged_last:
        parts.append(_function("step", names, [*body, f"return {result}"]))
        parts.append("run = jax.jit(compiled(step))")
    elif backend.framework == "jax":
        parts.append(f"run = jax.jit({composer.name})")
    elif body:
        parts.append(_function("run", names, [*body, f"return {result}"]))
    else:
        parts.append(f"run = {composer.name}")
    return Program("\n\n".join(parts) + "\n", tuple(parameters))
