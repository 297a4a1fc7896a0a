"""A case as the source of a function `run`. Workers execute this text, and reproducers print it."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from textwrap import indent

import numpy as np

from poolfuzz.backends.backend import Backend
from poolfuzz.backends.source.exporting import exporting
from poolfuzz.backends.source.modules import with_modules_first
from poolfuzz.backends.source.torch_source import (
    has_several_results,
    in_modes,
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
        """The NumPy dtype in which its values travel to a worker."""
        return DTYPES[self.dtype].carrier

    def array(self, storage: Array) -> Array:
        """Returns the flat values to send: the storage, filled up with gaps to fit `shape`."""
        if missing := prod(self.shape) - len(storage):
            storage = np.append(storage, [gap_value(DTYPES[self.dtype])] * missing)
        return storage.astype(self.carrier)


@dataclass(frozen=True)
class Program:
    """Source that defines a function `run`, and the parameters that `run` takes.

    `run` returns the results, then the inputs that it wrote to, then both for each earlier call.
    """

    source: str
    by_operand: tuple[Parameter | None, ...]  # None for one that lies in another's storage

    @property
    def parameters(self) -> list[Parameter]:
        return [parameter for parameter in self.by_operand if parameter]

    def paired(self, storages: Sequence[Array]) -> list[tuple[Parameter, Array]]:
        """Pairs each parameter with its storage, given the storages of all calls' operands."""
        return [(each, storage) for each, storage in zip(self.by_operand, storages) if each]


def function(name: str, parameters: list[str], body: list[str]) -> str:
    return f"def {name}({', '.join(parameters)}):\n" + indent("\n".join(body), "    ")


def compiling(backend: Backend, plans: Sequence[Plan], names: Sequence[str]) -> str:
    """Returns the source that rebinds `f`, with the parameters `names`, to its compiled form."""
    if backend.traits.is_export:
        return exporting(backend, plans, names)
    if backend.has_dynamic_shapes:
        case = plans[0].case
        # With None, torch.compile makes dynamic whatever has changed between two calls.
        dynamic = case.dynamic or (None if case.earlier else False)
        return f"f = compiled(f, dynamic={dynamic})"
    return "f = compiled(f)"


def step_lines(backend: Backend, plan: Plan) -> list[str]:
    """Returns the body of `f`: the plan's steps, and a `return` of what is to be compared."""
    case = plan.case
    # Without views to write through, only the function itself sees what has become of an input.
    further = [*case.results, *(plan.compared_inputs if backend.layouts == "none" else ())]
    write_steps = backend.hooks.write_steps or torch_steps
    body = wired(case, write_steps(plan), keeps_input=INPUT in further)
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
        self.is_jax = backend.traits.framework == "jax"
        self.is_nested = plan.derivative_order > 1
        self.constants = constants  # and further inputs
        self.name = "f"  # of the outermost function so far
        self.added: list[str] = []  # the tangents and cotangents that transforms have added

    @property
    def parameters(self) -> list[str]:
        return ["x", *self.constants, *self.added]

    def _as_function_of(self, names: list[str], suffix: str = "") -> str:
        """Returns the source of the current function with all but `names` held fixed.

        `suffix` is applied to its result, as ".sum()" is for `grad`.
        """
        if names == self.parameters and not suffix:
            return self.name
        return f"lambda {', '.join(names)}: {self.name}({', '.join(self.parameters)}){suffix}"

    def _fresh(self, name: str) -> str:
        """Returns `name`, with underscores added until no operand has it."""
        return self._fresh(name + "_") if name in self.added else name

    def _backward(self, result: str, inputs: list[str], cotangent: str) -> list[str]:
        """Returns statements that return autograd's gradient of the expression `result`."""
        wrt = inputs[0] if len(inputs) == 1 else f"({', '.join(inputs)})"
        if not self.is_nested:
            return _returning(f"torch.autograd.grad({result}, {wrt}, {cotangent})", inputs, "torch")
        body = [f"y = {result}"]
        if self.name != "f":  # the gradient of a linear function no longer depends on its input
            count = " + ".join(f"{name}.numel()" for name in inputs)
            zeros = f"torch.zeros_like({wrt})" if len(inputs) == 1 else f"x.new_zeros({count})"
            body += ["if not y.requires_grad:", f"    return {zeros}"]
        options = "create_graph=True, allow_unused=True, materialize_grads=True"
        gradients = f"torch.autograd.grad(y, {wrt}, {cotangent}, {options})"
        return [*body, *_returning(gradients, inputs, "torch")]

    def wrap(self, transform: Transform) -> str:
        """Returns the source of a function that transforms the current one, and takes its place."""
        name = transform.name
        api, arrays = (
            (f"jax.{name}", "jax.numpy") if self.is_jax else (f"torch.func.{name}", "torch")
        )
        inputs = ["x" if each == INPUT else variable(each) for each in transform.wrt]
        operands = [*inputs, *self.added]
        everything, primals = ", ".join(self.parameters), ", ".join(inputs)
        added: list[str] = []
        if name == "backward":
            added = [self._fresh("cotangent")]
            body = self._backward(f"{self.name}({everything})", inputs, added[0])
        elif name == "vjp":
            added = [self._fresh("cotangent")]
            pullback = f"{api}({self._as_function_of(inputs)}, {primals})[1]"
            body = _returning(f"{pullback}({added[0]})", inputs, arrays)
        elif name == "jvp":
            added = [f"d{1 + len(self.added)}_{operand}" for operand in operands]
            tuples = [f"({', '.join(names)},)" for names in (operands, added)]
            body = [f"return {api}({self._as_function_of(operands)}, {', '.join(tuples)})[1]"]
        elif name == "grad" and len(inputs) == 1:
            body = [f"return {api}({self._as_function_of(inputs, '.sum()')})({primals})"]
        elif name == "grad":
            total, argnums = self._as_function_of(inputs, ".sum()"), tuple(range(len(inputs)))
            body = _returning(f"{api}({total}, {argnums})({primals})", inputs, arrays)
        elif name == "vmap":
            dims = dict(zip(operands, transform.in_dims or ()))
            body = [
                f"return {api}({self.name}, {tuple(map(dims.get, self.parameters))})({everything})"
            ]
        else:
            argnum = self.parameters.index(inputs[0])
            arguments = f"{self.name}, {argnum}" if argnum else self.name
            body = [f"return {api}({arguments})({everything})"]
        self.name = f"{name}_{self.name}"
        self.added += added
        return function(self.name, self.parameters, body)


def _returning(gradients: str, inputs: list[str], arrays: str) -> list[str]:
    """Returns statements that return the tuple `gradients` as one tensor. Several are joined.

    `arrays` is the module that has `concatenate`.
    """
    if len(inputs) == 1:
        return [f"return {gradients}[0]"]
    join = "torch.cat" if arrays == "torch" else f"{arrays}.concatenate"
    return [f"gradients = {gradients}", f"return {join}([g.reshape(-1) for g in gradients])"]


def _strided(name: str, layout: Layout) -> str:
    return f"{name}.as_strided({layout.shape}, {layout.strides}, {layout.offset})"


def _view_of(name: str, layout: Layout, backend: Backend) -> tuple[Shape, str]:
    """Returns the shape in which an operand is sent, and the expression that gives it its layout.

    A plain operand is sent as it is. Any other is sent as its flat storage, and rebuilt with
    `as_strided`, or with views where the backend takes no strides: `x.view((3, 2)).permute((1,
    0))`.
    """
    shape, _, offset = layout
    if layout.is_plain:
        return shape, name
    # An export reads its example's dim_order, which views would spoil at a dimension of size 1.
    if backend.layouts == "strides" or backend.traits.is_export:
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
        slices = [f":{n * step}:{step}" if step > 1 else f":{n}" for n, step in zip(sizes, steps)]
        text += f"[{', '.join(slices)}]"
    if dims != sorted(dims):
        text += f".permute({tuple(dims.index(dim) for dim in sorted(dims))})"
    if len(dims) < len(shape):
        text += f"[{', '.join(':' if dim in dims else 'None' for dim in range(len(shape)))}]"
    return (offset + prod(room),), text + (f".expand({shape})" if layout.is_expanded else "")


class Call:
    """One call of a plan within `run`, whose variables are `names` with `suffix` appended.

    `body` has the statements that make the operands from `parameters`. `bases` names the
    variables that keep the whole storages of written inputs, so that `run` can return them.
    """

    def __init__(self, backend: Backend, plan: Plan, names: list[str], suffix: str) -> None:
        self.backend, self.plan = backend, plan
        self.names = [name + suffix for name in names]
        self.body: list[str] = []
        self.bases: list[str] = []
        self.parameters: list[Parameter | None] = []
        x = self.names[0]
        if plan.case.input.buffer:
            self.body += ["module = torch.nn.Module()", f'module.register_buffer("x", {x}.cpu())']
            self.body.append(f"{x} = module.to(device).x")
        if backend.layouts != "none":
            self._keep_bases(suffix)
        self._make_operands()
        taped = [name for t in plan.case.transforms if t.name == "backward" for name in t.wrt]
        for name in dict.fromkeys(taped):
            self.body.append(f"{self.names[plan.slots[name]]}.requires_grad_()")

    def _keep_bases(self, suffix: str) -> None:
        for name in self.plan.compared_inputs:
            base = ("base" if name == INPUT else f"base_{name}") + suffix
            storage = self.names[self.plan.slots[name]]
            # A kernel may give `out` new strides, which only a view taken beforehand shows.
            if self.backend.layouts == "strides" and name in self.plan.out_storages:
                storage += "[...]"
            self.bases.append(base)
            self.body.append(f"{base} = {storage}")

    def _make_operands(self) -> None:
        plan, x = self.plan, self.names[0]
        written = {plan.slots[name] for name in plan.slots if name in plan.trace.written}
        for slot in plan.shared:  # these lie in the storage of x, so they come before x is rebound
            self.body.append(f"{self.names[slot]} = {_strided(x, plan.operands[slot].layout)}")
        for slot, (name, tensor, operand) in enumerate(
            zip(self.names, plan.tensors, plan.operands)
        ):
            if tensor.is_shared:
                self.parameters.append(None)
                continue
            shape, view = _view_of(name, operand.layout, self.backend)
            if plan.shared and slot == 0:
                span = max(plan.operands[each].layout.span for each in (0, *plan.shared))
                shape, view = (span,), _strided(x, operand.layout)
            self.parameters.append(Parameter(name, tensor.dtype, shape, slot in written))
            if view != name:
                self.body.append(f"{name} = {view}")

    def spread(self, result: str) -> str:
        """Returns the source of this call's result as items of a tuple: starred if it is one."""
        case = self.plan.case
        returns_inputs = self.backend.layouts == "none" and self.plan.compared_inputs
        is_tuple = case.results or returns_inputs or has_several_results(case.steps[-1])
        return f"*{result}" if is_tuple and not case.transforms else result

    def expression(self, callee: str, passed: list[tuple[int, str]]) -> str:
        """Returns the source that calls `callee`. `passed` is as from `passed_arguments`."""
        steps, first_added = self.plan.case.steps, self.plan.first_added
        values = [literal(passed_value(steps[position], name)) for position, name in passed]
        arguments = [*self.names[:first_added], *values, *self.names[first_added:]]
        return f"{callee}({', '.join(arguments)})"


def _calling(backend: Backend, calls: list[Call], callee: str) -> list[str]:
    """Returns the body of `run`. The first of `calls` is the case's own, which is made last."""
    main, *earlier = calls
    passed = passed_arguments(main.plan.case)
    ending = [backend.hooks.before_results] if backend.hooks.before_results else []
    body, kept = [], []
    for number, call in enumerate(earlier, 1):
        body += [*call.body, f"earlier_{number} = {call.expression(callee, passed)}", *ending]
        kept += [main.spread(f"earlier_{number}"), *call.bases]
    result = main.expression(callee, passed)
    if main.bases or kept:
        result = ", ".join([main.spread(result), *main.bases, *kept])
    last = [f"result = {result}", *ending, "return result"] if ending else [f"return {result}"]
    return in_modes(main.plan.case, [*body, *main.body, *last])


def constant_names(plan: Plan) -> list[str]:
    """Returns the names of the tensors that `f` takes after the input."""
    names = [constant_name(name, position) for position, name in plan.constants]
    return [*names, *map(variable, plan.case.inputs)]


def program(backend: Backend, plan: Plan) -> Program:
    """Returns the program for a plan that the backend can run.

    The source defines `f` for the steps, compiles it if the prelude has `compiled`, wraps it in a
    function for each transform, and ends with `run`, which makes the operands and the calls. It
    expects the names that the backend's prelude defines.
    """
    case = plan.case
    passed = [constant_name(name, position) for position, name in passed_arguments(case)]
    composer = _Composer(backend, plan, constant_names(plan) + passed)
    parts = [function("f", composer.parameters, step_lines(backend, plan))]
    # Autograd's tape lives on torch's side of a bridge to JAX, so the bridge goes around it.
    is_bridged_last = backend.traits.framework == "jax" and backend.runs_autograd(case)
    if "def compiled(" in backend.prelude and not is_bridged_last:
        parts.append(compiling(backend, [plan], composer.parameters))
    parts += [composer.wrap(transform) for transform in reversed(case.transforms)]

    operands = [name for name in composer.parameters if name not in passed]
    calls = [Call(backend, plan, operands, suffix="")]
    for number, earlier in enumerate(plan.earlier, 1):
        calls.append(Call(backend, earlier, operands, f"_{number}"))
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
    source = with_modules_first("\n\n".join(parts) + "\n")
    return Program(source, parameters)
