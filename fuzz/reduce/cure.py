"""Takes a known cause out of a case, so that whatever else is wrong with the case can show.

The changed case is called a cure. Unlike a repair, it need not compute the same result.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from poolfuzz.backends.backend import Backend
from poolfuzz.cases.features.extract import Features, features
from poolfuzz.cases.features.opposites import opposites
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.findings.finding import Finding
from poolfuzz.fuzz.reduce import moves
from poolfuzz.fuzz.reduce.reducer import gains_features, runnable_plan

MOST_CANDIDATES = 60


def _candidates(plan: Plan) -> Iterator[Case]:
    yield plan.case.without_values()
    yield from (case for _, case in opposites(plan))
    for move in moves.GENTLE:
        yield from move(plan)


def cures(backend: Backend, plan: Plan, has: Features, finding: Finding) -> list[Plan]:
    """Returns, for each feature that the finding needs, the closest case without it.

    `has` are the plan's features. The closest case is the one that loses the fewest of them. None
    gains a feature or still fits the finding. Nothing is run.
    """
    closest: dict[str, tuple[int, Plan]] = {}  # with the number of features that it loses
    needed = {*finding.signature, *finding.calls} & has
    with np.errstate(all="ignore"):
        for candidate in islice(_candidates(plan), MOST_CANDIDATES):
            if (cured := runnable_plan(backend, candidate, plan)) is None:
                continue
            kept = features(cured)
            if gains_features(has, kept) or finding.fits(finding.check, kept):
                continue
            lost = len(has - kept)
            for feature in needed - kept:
                if feature not in closest or lost < closest[feature][0]:
                    closest[feature] = (lost, cured)
    distinct = {id(cured): cured for _, (_, cured) in sorted(closest.items())}
    return list(distinct.values())
