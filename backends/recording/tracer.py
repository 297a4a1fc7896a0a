"""Follows one call of a model, and writes it down as a list of statements over named tensors.

The call is the script's own, so nothing runs twice, and the statements are spelled as the script
spelled them. Python's loops and branches are gone: what is left is the path that this call took.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import importlib
import keyword
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from .spelling import Speller, Uncapturable
from .storages import Storages, require_plain
from .tensors import Serials, function_name, tensors_in, writes_in_place

# These hand a tensor's values to Python, where the path may then depend on them.
_READERS = (
    *("item", "tolist", "numpy", "equal", "allclose", "is_nonzero", "data_ptr"),
    *("__array__", "__bool__", "__int__", "__float__", "__index__"),
)
_FROM_DATA = ("tensor", "as_tensor", "asarray", "new_tensor")  # their arguments are private values
_HAS_DROPOUT = re.compile(r"dropout|attention|rrelu|^(lstm|gru|rnn_\w+)$")
_DRAWS = re.compile(r"rand|normal|bernoulli|multinomial|uniform|poisson|exponential|gumbel")
_RESERVED = ("self", "torch", "F", "math", "device", "training", "forward")

Describe = Callable[[Any, Sequence[Any], Mapping[str, Any]], dict[str, Any]]


class Tracer:
    """Builds the `graph` of one call. It never raises: what it cannot follow becomes `problem`.

    A tensor that the call takes from elsewhere, such as a parameter, is a weight, and is copied
    when it is first used. Where the inputs' sizes are symbolic, nothing is copied.
    """

    def __init__(
        self, torch: Any, model: Any, inputs: Sequence[Any], describe: Describe, *, copies: bool
    ) -> None:
        """`describe` gives a call's place and plain arguments, as the recorder notes them."""
        self.torch, self._describe, self._copies = torch, describe, copies
        self.storages = Storages(torch)
        self.problem: dict[str, Any] | None = None
        self.graph: dict[str, Any] = {"nodes": [], "values": {}, "weights": {}}
        self.graph |= {"caveats": [], "further_outputs": []}
        self.is_repeatable = True  # whether the statements give the results that the script got
        self._names = importlib.import_module("torch.utils.weak").WeakIdKeyDictionary()
        self._serials = Serials()
        self._variable: set[str] = set()  # the names that depend on an input or a parameter
        self._made_without_autograd: set[str] = set()
        self._sizes: dict[Any, tuple[str, int]] = {}  # for a symbolic size, a tensor and its dim
        self._reads: dict[str, None] = {}  # by the statement that is being written
        self._place: Any = None
        self._has_autograd = torch.is_grad_enabled()
        # An operator that the hook cannot see gives itself away by a result that was not here yet.
        self._older = {id(each) for each in gc.get_objects() if torch.Tensor in type(each).__mro__}
        self._attributes = _attribute_names(torch, model)
        with self._guarded():
            self._device = inputs[0].device.type if inputs else "cpu"
            self._speller = Speller(torch, self._source_of, self._device)
            names = [self._define(tensor, "x") for tensor in inputs]
            self._variable.update(names)
            self.graph["inputs"] = names
            self.graph["calls"] = [{"inputs": self.storages.copy(inputs)}] if copies else []

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        """Hides our own operations from every hook, and keeps our errors from the script."""
        try:
            with self.torch._C.DisableTorchFunction():
                yield
        except Uncapturable as error:
            self.problem = {"reason": str(error), "place": self._place}
        except Exception as error:
            reason = f"made the recorder raise {type(error).__name__}: {error}"
            self.problem = {"reason": reason[:300], "place": self._place}

    def mode(self) -> Any:
        """Returns a context in which the calls of this thread are followed."""
        tracer = self

        class Tracing(self.torch.overrides.TorchFunctionMode):  # type: ignore[name-defined,misc]
            def __torch_function__(
                self, function: Any, types: Any, args: Any = (), options: Any = None
            ) -> Any:
                return tracer._run(function, args, options or {})

        return Tracing()

    def finish(self, outputs: Sequence[Any]) -> None:
        """Notes what the call has returned."""
        if self.problem is None:
            with self._guarded():
                self._place = None
                self.graph["outputs"] = [self._name_of(tensor) for tensor in outputs]
                if self._copies and self.is_repeatable:
                    self.graph["calls"][0]["results"] = self.storages.copy(outputs)

    def let_go(self, reason: str | None = None) -> None:
        """Drops the weak references to all tensors. With a `reason`, the trace is given up."""
        self._names.clear()
        self._serials = Serials()
        if reason:
            self.problem = {"reason": reason, "place": None}

    def _run(self, function: Any, args: Any, options: Mapping[str, Any]) -> Any:
        """Makes a call and notes it, unless the trace is given up or Dynamo is compiling it."""
        if self.problem or getattr(self.torch.compiler, "is_dynamo_compiling", bool)():
            return function(*args, **options)
        with self._guarded():
            given = tensors_in(self.torch, [args, list(options.values())])
            noted = self._describe(function, args, options)
            self._place = noted["place"]
            for tensor in given:  # a weight must be copied before the call can change it
                self._name_of(tensor)
            random_state = self._random_state()
        result = function(*args, **options)
        if self.problem is None:
            with self._guarded():
                is_random = random_state != self._random_state() or options.get("generator")
                self._note(function, args, options, noted, result, is_random=bool(is_random))
        return result

    def _random_state(self) -> list[bytes]:
        torch = self.torch
        states = [torch.get_rng_state()] if self._copies else []
        if states and torch.cuda.is_initialized():
            states.append(torch.cuda.get_rng_state())
        return [ctypes.string_at(state.data_ptr(), state.numel()) for state in states]

    def _note(
        self,
        function: Any,
        args: Any,
        options: Mapping[str, Any],
        noted: dict[str, Any],
        result: Any,
        *,
        is_random: bool,
    ) -> None:
        """Adds the statement for a call that has returned, if it made or changed a tensor."""
        torch, name = self.torch, function_name(function)
        given = tensors_in(torch, [args, list(options.values())])
        results = tensors_in(torch, result)
        is_variable = any(self._names[tensor] in self._variable for tensor in given)
        if name in ("backward", "grad") and function.__name__ != "__get__":
            raise Uncapturable("takes gradients inside its own call")
        if function.__name__ == "__set__":
            raise Uncapturable(f"sets a tensor's attribute {function.__self__.__name__}")
        if name in _READERS and is_variable:
            self.graph["caveats"].append({"caveat": "reads values", "place": self._place})
            if name in ("numpy", "tolist", "item"):  # it may be what the model returns
                self.graph["further_outputs"].append(self._names[given[0]])
        if not results and name != "__setitem__":
            return
        # A call on symbolic sizes draws nothing, and must still get the text of the real one.
        if (is_random or not self._copies) and _HAS_DROPOUT.search(name):
            args, options = _without_dropout(args, options)
            self.is_repeatable = is_random = False
        if is_random and is_variable and not (_DRAWS.search(name) or "name" in noted):
            self.graph["caveats"].append({"caveat": "random", "place": self._place})
        data = args[1:] if name == "new_tensor" else args
        is_from_data = name in _FROM_DATA and not tensors_in(torch, [data, [*options.values()]])
        if is_random or is_from_data:
            self._hold_fixed(given if is_random else [], results)
            return
        self._reads = {}
        expression = self._speller.expression(function, args, options)
        node = {"op": name, "function": self._speller.function(function), "noted": noted}
        node["modes"] = self._modes()
        written = tensors_in(torch, options.get("out"))
        if writes_in_place(name, options):
            written = given[:1]
        node["writes"] = [self._names[tensor] for tensor in written]
        in_evaluation = expression
        if name == "batch_norm" and options.get("training") and args[1] is not None:
            in_evaluation = self._speller.expression(function, args, {**options, "training": False})
        target = self._target(result, name.strip("_")) + " = " if results else ""
        node |= {"text": target + expression, "in_evaluation": target + in_evaluation}
        node["reads"] = list(self._reads)
        node["defines"] = [self._names[tensor] for tensor in results]
        if is_variable:
            self._variable.update(node["defines"], node["writes"])
        self.graph["nodes"].append(node)

    def _hold_fixed(self, given: list[Any], results: list[Any]) -> None:
        """Makes weights of a random call's results, and further outputs of what went into it."""
        taken = [self._names[tensor] for tensor in given]
        self.graph["further_outputs"] += [name for name in taken if name in self._variable]
        for tensor in results:
            self._names.pop(tensor, None)
            self._older.add(id(tensor))
            self._name_of(tensor)

    def _modes(self) -> list[str]:
        """Returns the source of each context that the current call is in, and its model is not."""
        torch, modes = self.torch, []
        if self._has_autograd and not torch.is_grad_enabled():
            modes.append("torch.no_grad()")
        if hasattr(torch, "get_autocast_dtype") and torch.is_autocast_enabled(self._device):
            modes.append(f"torch.autocast(device.type, {torch.get_autocast_dtype(self._device)})")
        return modes

    def _target(self, result: Any, stem: str) -> str:
        """Names each tensor of a result, and returns the left side of an assignment to them."""
        if isinstance(result, self.torch.Tensor):
            return "$" + self._define(result, f"{stem}_{len(self.graph['nodes']) + 1}")
        if isinstance(result, (tuple, list)):
            return f"[{', '.join(self._target(each, stem) for each in result)}]"
        return "_"

    def _define(self, tensor: Any, stem: str) -> str:
        """Gives the tensor a new name, which is `stem` unless that is taken."""
        if self._copies:
            require_plain(self.torch, tensor)
        values = self.graph["values"]
        name = stem = re.sub(r"^(?=[\d_])", "w", re.sub(r"\W", "_", stem, flags=re.ASCII))
        count = 1
        while name in values or name in _RESERVED or keyword.iskeyword(name):
            count += 1
            name = f"{stem}_{count}"
        self._names[tensor] = name
        if self._copies and self._has_autograd and not self.torch.is_grad_enabled():
            self._made_without_autograd.add(name)
        values[name] = {
            "dtype": str(tensor.dtype).removeprefix("torch."),
            "storage": self._serials.identity(tensor)[1],
            "requires_grad": tensor.requires_grad,
            "device": tensor.device.type,
        }
        for dim, size in enumerate(tensor.shape):
            if isinstance(size, self.torch.SymInt) and size.node.expr.free_symbols:
                self._sizes[size.node.expr] = name, dim
        return name

    def _name_of(self, tensor: Any) -> str:
        """Returns the tensor's name. One that has none yet becomes a weight."""
        if name := self._names.get(tensor):
            self._note_hidden_gradient(tensor, name)
            return str(name)
        if self._copies:
            require_plain(self.torch, tensor)
        is_parameter = isinstance(tensor, self.torch.nn.Parameter)
        is_from_numpy = not tensor.untyped_storage().resizable()
        if self._copies and not (id(tensor) in self._older or is_parameter or is_from_numpy):
            raise Uncapturable(
                "uses the result of TorchScript, an extension, a thread or torch.Tensor()"
            )
        stem = self._attributes.get(id(tensor), "constant")
        name = self._define(tensor, stem + "_" if hasattr(self.torch.nn.Module, stem) else stem)
        is_learned = is_parameter or tensor.requires_grad
        place = self.storages.copy([tensor])[0] if self._copies else {}
        self.graph["weights"][name] = {**place, "is_parameter": is_learned}
        if is_learned:
            self._variable.add(name)
        return name

    def _note_hidden_gradient(self, tensor: Any, name: str) -> None:
        """Notes a result that has gained a gradient behind our back, as from autograd.Function."""
        if name in self._made_without_autograd:
            with contextlib.suppress(RuntimeError):  # a view that has since been written to
                if isinstance(tensor.grad_fn, self.torch.autograd.function.BackwardCFunction):
                    self.graph["caveats"].append({"caveat": "own gradient", "place": self._place})

    def _source_of(self, value: Any) -> str:
        """Returns the source of a tensor, or of a symbolic size in terms of tensors' shapes."""
        if isinstance(value, self.torch.Tensor):
            self._reads[name := self._name_of(value)] = None
            return f"${name}"
        sympy = importlib.import_module("sympy")
        shapes = {
            size: sympy.Symbol(f"${name}.shape[{dim}]", integer=True, positive=True)
            for size, (name, dim) in self._sizes.items()
        }
        printer = importlib.import_module("torch.utils._sympy.printers").PythonPrinter()
        source = str(printer.doprint(value.node.expr.xreplace(shapes)))
        self._reads.update(dict.fromkeys(re.findall(r"\$(\w+)", source)))
        return source


def _without_dropout(
    args: Sequence[Any], options: Mapping[str, Any]
) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """Returns the arguments with dropout off. By position, its rate is the first float."""
    switches = {"training": False, "train": False, "dropout_p": 0.0}
    if switches.keys() & options.keys():
        return args, {name: switches.get(name, value) for name, value in options.items()}
    rate = next((at for at, value in enumerate(args) if isinstance(value, float)), None)
    return [0.0 if at == rate else value for at, value in enumerate(args)], options


def _attribute_names(torch: Any, model: Any) -> dict[int, str]:
    """Returns a name such as "stem.0.weight" for each of a module's tensors, by its id."""
    if not isinstance(model, torch.nn.Module):
        return {}
    return {id(each): name for name, each in [*model.named_parameters(), *model.named_buffers()]}
