"""Whether a search went far enough on a backend that finding nothing means something."""

from poolfuzz.cases.table import OPERATORS
from poolfuzz.findings.run import Tally
from poolfuzz.reports.wording import counted

FEWEST_PROGRAMS = 30
LEAST_SHARE_OF_FAMILIES = 0.5


def barely_tested(tally: Tally) -> str:
    """Returns a phrase that says how little was compared, or an empty text if it was enough."""
    compared = tally.programs - tally.unsupported
    if compared < FEWEST_PROGRAMS:
        return f"{counted(compared, 'program')} compared, fewer than {FEWEST_PROGRAMS}"
    reached = {
        OPERATORS[op].family
        for op, counts in tally.ops.items()
        if op in OPERATORS and (counts.get("pass") or counts.get("fail"))
    }.intersection(tally.families)
    if len(reached) < LEAST_SHARE_OF_FAMILIES * len(tally.families):
        return f"{len(reached)} of {len(tally.families)} operator families compared, under half"
    return ""
