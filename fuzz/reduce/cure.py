"""Takes a known cause out of a case, so that whatever else is wrong with the case can show."""

from collections.abc import Iterator

import numpy as np

from poolfuzz.backends.backend import Backend
from poolfuzz.cases.features.extract import Features, features
from poolfuzz.cases.features.opposites import opposites
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.findings.finding import Finding
from poolfuzz.fuzz.reduce import moves
from poolfuzz.fuzz.reduce.reducer import fitted, gains

MOST_CANDIDATES = 60


def _candidates(plan: Plan) -> Iterator[Case]:
    yield plan.case.with_values([None] * len(plan.tensors))
    yield from (case for _, case in opposites(plan))
    for move in moves.GENTLE:
        yield from move(plan)


def cures(backend: Backend, plan: Plan, has: Features, finding: Finding) -> list[Plan]:
    """For each feature that the fault needs, the closest case without it."""
    best: dict[str, tuple[int, Plan]] = {}
    needs = {*finding.signature, *finding.calls} & has
    with np.errstate(all="ignore"):
        for candidate, _ in zip(_candidates(plan), range(MOST_CANDIDATES)):
            cured = fitted(backend, candidate, plan)
            if (
                cured is None
                or gains(has, kept := features(cured))
                or finding.fits(finding.check, kept)
            ):
                continue
            for feature in needs - kept:
                if feature not in best or len(has - kept) < best[feature][0]:
                    best[feature] = (len(has - kept), cured)
    return list({id(cured): cured for _, (_, cured) in sorted(best.items())}.values())
