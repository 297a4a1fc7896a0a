"""The `out` argument: aten's kernels that write their result to a tensor of the caller's."""

from dataclasses import replace

from poolfuzz.cases.model.errors import Undefined
from poolfuzz.cases.operators.feature import Feature
from poolfuzz.cases.operators.operands import Destination, check_dtype
from poolfuzz.cases.operators.operator import OUT, Flow, Operator, Outcome, Stage, argument_list
from poolfuzz.cases.operators.parameters import Args, as_tuple, literal

_FAMILIES = ("max_pool", "avg_pool", "adaptive_avg_pool", "adaptive_max_pool", "im2col", "col2im")
_NEW_INDICES = "indices=torch.empty(0, dtype=torch.int64, device={}.device)"
_GIVEN = Feature[Stage]("out=", lambda stage: OUT in stage.operands, is_unusual=True)
_FEATURES: tuple[Feature[Stage], ...] = (
    _GIVEN,
    Feature("out resized", lambda stage: stage.resizes, implies=(_GIVEN.words,)),
    Feature(
        "out with strides",
        lambda stage: OUT in stage.operands and not stage.operands[OUT].layout.is_contiguous,
        implies=(_GIVEN.words,),
        prerequisites=("non-contiguous", "channels > 1", "batch > 1"),
    ),
)


def _has_kernel(operator: Operator) -> bool:
    """Whether PyTorch has a form of the operator that takes `out`."""
    if operator.family == "cat":
        return True
    is_public = not operator.is_module and not operator.name.startswith("_")
    return operator.family in _FAMILIES and operator.rank > 1 and is_public


def _written_to(out: str, operator: Operator, x: str, given: dict[str, str]) -> str:
    """Returns the source of the call that writes its result to the variable `out`."""
    unclosed = operator.call(operator, x, given).removesuffix(")")
    if operator.is_backward:
        return f"{unclosed.replace('(', '.grad_input(', 1)}, grad_input={out})"
    if operator.family == "cat":
        return f"{unclosed}, out={out})"
    # The functions with windows take no `out`, so aten's operator is called instead.
    name = f"{operator.name}_with_indices" if operator.family == "max_pool" else operator.name
    arguments = argument_list(operator, _aten_arguments(operator, given), x)
    if not operator.takes_maximum:
        return f"torch.ops.aten.{name}.out({arguments}, out={out})"
    pair = f"torch.ops.aten.{name}.out({arguments}, out={out}, {_NEW_INDICES.format(x)})"
    return pair if given.get("return_indices") == "True" else f"{pair}[0]"


def _aten_arguments(operator: Operator, given: dict[str, str]) -> dict[str, str]:
    """Returns a function's arguments, as source, in the form that aten's operator needs.

    aten lacks some of the defaults, takes no None, and takes only a list as `output_size`.
    """
    defaults = operator.defaults.items()
    arguments = {name: literal(value) for name, value in defaults if isinstance(value, int)} | given
    arguments = {name: source for name, source in arguments.items() if source != "None"}
    arguments.pop("return_indices", None)
    size = arguments.get("output_size")
    if size is not None and not size.startswith("["):
        arguments["output_size"] = f"torch.nn.modules.utils._ntuple({operator.rank})({size})"
    return arguments


def extended(operator: Operator) -> Operator:
    """Returns the operator with an `out` argument, or unchanged if PyTorch has no such form."""

    def rule(_: Operator, args: Args, source: Flow) -> Outcome:
        others = {name: value for name, value in args.items() if name != OUT}
        outcome = operator.rule(operator, others, source)
        if (out := args[OUT]) is None:
            return outcome
        check_dtype(out, outcome.results[0].dtype)
        if out.layout.shares_memory:
            raise Undefined("a write goes to elements that share memory")
        if None in as_tuple(args.get("output_size")):
            raise Undefined("aten takes no None for a size")
        return outcome._replace(results=tuple(r._replace(promised=False) for r in outcome.results))

    def call(_: Operator, x: str, given: dict[str, str]) -> str:
        if given.get(OUT, "None") == "None":
            return operator.call(operator, x, given)
        return _written_to(given[OUT], operator, x, given)

    if not _has_kernel(operator):
        return operator
    parameters = {**operator.parameters, OUT: Destination(default=None)}
    features = (*operator.features, *_FEATURES)
    return replace(operator, parameters=parameters, rule=rule, call=call, features=features)
