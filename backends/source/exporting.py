"""The source that exports `f` as a user would: with its weights inside, and for dynamic sizes."""

from collections.abc import Sequence

from poolfuzz.backends.backend import Backend
from poolfuzz.backends.source.prelude import prelude
from poolfuzz.cases.model.layout import Shape
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.weights import weight_slots

_LEAST_BOUND = 3  # a dynamic size is at least 2, so a lower bound than this would fix it
_WITH_WEIGHTS = """class Model(torch.nn.Module):
    steps = staticmethod(f)

    def __init__(self, {weights}):
        super().__init__()
{parameters}

    def forward(self, {inputs}):
        return self.steps({arguments})

program_for = once_for_each_value(lambda *weights: {export})

def f({names}):
    return program_for({weights})({inputs})"""


def _bounds(plan: Plan) -> list[Shape]:
    """Returns, for each tensor but the weights, a shape that none of the calls exceeds."""
    weights = weight_slots(plan)
    shapes = zip(*([t.shape for t in call.tensors] for call in (plan, *plan.earlier)))
    return [
        tuple(max(_LEAST_BOUND, *sizes) for sizes in zip(*of_one_tensor))
        for slot, of_one_tensor in enumerate(shapes)
        if slot not in weights
    ]


def _with_weights(names: Sequence[str], weights: Sequence[str], export: str) -> str:
    """Returns source that rebinds `f` to a function which exports `Model(*weights)` and runs it."""
    parameter = "        self.{0} = torch.nn.Parameter({0}.clone(), requires_grad=False)"
    return _WITH_WEIGHTS.format(
        names=", ".join(names),
        weights=", ".join(weights),
        inputs=", ".join(name for name in names if name not in weights),
        arguments=", ".join(f"self.{name}" if name in weights else name for name in names),
        parameters="\n".join(map(parameter.format, weights)),
        export=export,
    )


def exporting(backend: Backend, plans: Sequence[Plan], names: Sequence[str]) -> str:
    """Returns the source that rebinds `f` to its exported form, which takes the same tensors.

    `names` are the parameters of `f`: the tensors of one plan, or of each plan of a batch in turn.
    A batch is never dynamic.
    """
    is_weight = [slot in weight_slots(p) for p in plans for slot in range(len(p.tensors))]
    weights = [name for name, is_one in zip(names, is_weight) if is_one]
    model = "Model(*weights)" if weights else "f"
    parts, export = [], f"compiled({model})"
    if plans[0].case.dynamic:
        module = model if weights else "as_module(f)"
        bounds = f", bounds={_bounds(plans[0])}" if backend.traits.needs_size_bounds else ""
        parts.append(prelude("exported/any_size"))
        export = f"for_any_size({module}, compiled{bounds})"
    if not weights:
        return "\n".join([*parts, f"f = {export}"])
    return "\n".join([*parts, prelude("exported/weights"), _with_weights(names, weights, export)])
