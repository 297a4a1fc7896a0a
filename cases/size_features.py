"""Features of sizes that only the long tails reach. Those of arguments are in parameters.py."""

from math import prod

from poolfuzz.cases.family import Stage
from poolfuzz.cases.feature import Feature
from poolfuzz.cases.parameters import HUGE, LARGE
from poolfuzz.cases.plan import Plan

HUNDREDS = 200


def _has_many_elements(plan: Plan) -> bool:
    """Steps with windows have words for each of their sizes."""
    flows = [flow for stage in plan.stages for flow in (stage.source, stage.result)]
    is_large = any(flow.layout.size > HUNDREDS for flow in flows)
    return is_large and not any(stage.axes for stage in plan.stages)


OF_STAGE_WITH_AXES: tuple[Feature[Stage], ...] = (
    Feature(
        "large batch",
        lambda stage: len(stage.planes) == 2 and stage.planes[0] > LARGE,
        prerequisites=("batch > 1",),
    ),
    Feature(
        "hundreds of channels",
        lambda stage: stage.planes[-1] > HUNDREDS,
        prerequisites=("channels > 1", "many channels"),
    ),
    Feature(
        "huge plane",
        lambda stage: prod(stage.image[-len(stage.axes) :]) >= HUGE,
        prerequisites=("large plane",),
    ),
)
OF_PLAN: tuple[Feature[Plan], ...] = (Feature("many elements", _has_many_elements),)
