"""The `out` argument: aten's kernels that write their result to a tensor of the caller's."""

from dataclasses import replace

from poolfuzz.cases.model.errors import Undefined
from poolfuzz.cases.operators.feature import Feature
from poolfuzz.cases.operators.operands import Destination, check_dtype
from poolfuzz.cases.operators.operator import OUT, Flow, Operator, Outcome, Stage, argument_list
from poolfuzz.cases.operators.parameters import Args, each, literal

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
    is_public = not operator.is_module and not operator.name.startswith("_")
    return (operator.family in _FAMILIES and operator.rank > 1 and is_public) or (
        operator.family == "cat"
    )


def _written_to(out: str, operator: Operator, x: str, given: dict[str, str]) -> str:
    plain = operator.call(operator, x, given).removesuffix(")")
    if operator.is_backward:
        return f"{plain.replace('(', '.grad_input(', 1)}, grad_input={out})"
    if not operator.rank:
        return f"{plain}, out={out})"
    # aten has no default for some of these, and takes no None.
    said = {n: literal(v) for n, v in operator.defaults.items() if isinstance(v, int)} | given
    said = {n: source for n, source in said.items() if n != "return_indices" and source != "None"}
    if not said.get("output_size", "[").startswith("["):  # nor one number for this
        said["output_size"] = (
            f"torch.nn.modules.utils._ntuple({operator.rank})({said['output_size']})"
        )
    name = operator.name + "_with_indices" * (operator.family == "max_pool")
    start = f"torch.ops.aten.{name}.out({argument_list(operator, said, x)}, out={out}"
    if not operator.selects:
        return f"{start})"
    return f"{start}, {_NEW_INDICES.format(x)})" + "[0]" * (given.get("return_indices") != "True")


def extended(operator: Operator) -> Operator:
    def rule(_: Operator, args: Args, source: Flow) -> Outcome:
        own = {name: value for name, value in args.items() if name != OUT}
        outcome = operator.rule(operator, own, source)
        if (out := args[OUT]) is None:
            return outcome
        check_dtype(out, outcome.results[0].dtype)
        if out.layout.shares_memory:
            raise Undefined("a write goes to elements that share memory")
        if None in each(args.get("output_size")):
            raise Undefined("aten takes no None for a size")
        return outcome._replace(results=tuple(r._replace(promised=False) for r in outcome.results))

    def call(_: Operator, x: str, given: dict[str, str]) -> str:
        own = {name: source for name, source in given.items() if name != OUT}
        if given.get(OUT, "None") == "None":
            return operator.call(operator, x, own)
        return _written_to(given[OUT], operator, x, own)

    if not _has_kernel(operator):
        return operator
    parameters = {**operator.parameters, OUT: Destination(default=None)}
    features = (*operator.features, *_FEATURES)
    return replace(operator, parameters=parameters, rule=rule, call=call, features=features)
