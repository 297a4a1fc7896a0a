"""A campaign's programs: the one at each position depends on the seed and on nothing else."""

from collections.abc import Callable
from random import Random

from hypothesis import HealthCheck, given, settings

from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.errors import BadInput
from poolfuzz.strategies.dice import Dice
from poolfuzz.strategies.near import neighbour
from poolfuzz.strategies.programs import programs
from poolfuzz.strategies.space import Space

MOST_REJECTIONS = 2000


def stream(space: Space, seed: int) -> Callable[[int], Case]:
    """Returns a function from a position to the program there.

    That function raises BadInput if the space seems to hold no program.

    Hypothesis is fed seeded bytes through `fuzz_one_input`. Its own generator would follow each
    case with near-copies, each of which wastes a compilation, and what it draws depends on the
    number of examples and on which modules are imported.
    """
    if space.near:
        return lambda position: neighbour(Dice(Random(f"{seed}:{position}").randrange), space)
    drawn: list[Case] = []

    @settings(database=None, deadline=None, suppress_health_check=list(HealthCheck))
    @given(programs(space))
    def keep(case: Case) -> None:
        drawn.append(case)

    feed = keep.hypothesis.fuzz_one_input  # type: ignore[attr-defined]

    def program_at(position: int) -> Case:
        source = Random(f"{seed}:{position}")
        for _ in range(MOST_REJECTIONS):
            feed(source.randbytes(1024))
            if drawn:
                return drawn.pop()
        raise BadInput("the chosen operators, dtypes and transforms leave no case to draw")

    return program_at
