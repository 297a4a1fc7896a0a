"""One backend's search: the scheduler of its four modes.

- `DrawnMode` runs one drawn program, and on an eager backend its mutations too. It gets the time
  that the others leave. choice.py says which program.
- `BatchMode` runs many programs in one compilation, for up to `batching.SHARE` of the time.
  choice.py picks those too.
- `MaskedMode` runs programs again with a known cause taken out, for up to `modes.MASKED_SHARE`.
- `RuleTable` runs invalid calls, between the steps of the others, for up to `rule_table.SHARE`.

The tuning follows from what a new program costs. On an eager backend it costs little more than a
new input, so the search runs many programs on few inputs. On a compiling one the compilation is
nearly all of the cost, so programs are chosen with care, share compilations, and get many inputs.
The target's `Budget` holds the numbers that differ. To judge a change, compare `make bench` before
and after it.

A new mode needs a class with `is_due` and `step`, and a branch in `Search.step`.
"""

import time
from collections.abc import Sequence
from dataclasses import replace
from random import Random

import numpy as np

from poolfuzz.backends.backend import Backend
from poolfuzz.cases.features.extract import features
from poolfuzz.cases.features.signature import main_op
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.transforms import TRANSFORMS
from poolfuzz.findings.review.known import Exclusion
from poolfuzz.findings.run import Tally
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.search.batching import Batcher
from poolfuzz.fuzz.search.choice import Chooser
from poolfuzz.fuzz.search.execution import Executor
from poolfuzz.fuzz.search.modes import BatchMode, DrawnMode, MaskedMode
from poolfuzz.fuzz.search.rule_table import RuleTable
from poolfuzz.fuzz.triage.triage import Triage
from poolfuzz.strategies.space import Space


def space_for(backend: Backend, wanted: Space, exclusions: Sequence[Exclusion] = ()) -> Space:
    """Returns the part of `wanted` that the backend can run and that is not excluded.

    Its `weights` are empty if nothing is left. Excluded features are filtered out after the draw.
    """

    def kept(name: str) -> tuple[str, ...]:
        allowed = set(getattr(backend, name)).difference(*(getattr(e, name) for e in exclusions))
        return tuple(each for each in getattr(wanted, name) if each in allowed)

    transforms = kept("transforms")
    if own := backend.own_function:  # it stands for one call, so no other is put beside it
        wanted = replace(wanted, chains=False, long=0)
        if wanted.transforms == TRANSFORMS and wanted.transformed < 1:
            transforms = tuple(name for name in transforms if name in own.usual_transforms)
    return replace(
        wanted,
        ops=kept("ops") if transforms or wanted.transformed < 1 else (),
        dtypes=kept("dtypes"),
        transforms=transforms,
        depth=backend.traits.transform_depth or wanted.depth,
        invalid=wanted.invalid if backend.traits.rejects_invalid else 0,
        layouts=backend.layouts != "none",
        channels_last_ranks=backend.traits.channels_last_ranks,
        buffers=backend.traits.has_buffers,
        dynamic=backend.has_dynamic_shapes or backend.exports_dynamic,
        exports_dynamic=backend.exports_dynamic,
        # A compiler keeps what it has compiled, and so has more to confuse than an eager kernel.
        second_calls=2 * wanted.second_calls if backend.compiles else wanted.second_calls,
        abilities=backend.abilities,
        long=2 * wanted.long if backend.tuning.fuses else wanted.long,
        clips_windows=backend.clips_windows,
    )


def opening_space(space: Space, position: int, opened: float) -> Space:
    """Returns the space to draw from: early in an adaptive search, often just its small part.

    Most faults show in a small program. So the chance of the whole space is `opened`, which grows
    from 0 to 1 over the budget's `opening_seconds`.
    """
    return space if Random(position).random() < opened else space.small


class Search:
    """Gives each step of one backend's search to one of its modes.

    An `adaptive` search steers by the clock and by what it has found. Any other runs only drawn
    programs and the rule table, so that what it runs depends on the seed and the positions alone.
    `run --cases` relies on that.
    """

    def __init__(
        self,
        runner: Runner,
        triage: Triage,
        space: Space,
        seed: int,
        exclusions: Sequence[Exclusion],
        *,
        adaptive: bool,
    ) -> None:
        self.space, self.seed, self.adaptive = space, seed, adaptive
        excluded = {feature for exclusion in exclusions for feature in exclusion.features}
        self.executor = Executor(runner, triage, excluded, is_throttled=adaptive)
        may_batch = adaptive and not (space.near or runner.target.against)
        batch_size = runner.backend.tuning.batch_size if may_batch else 1
        self._batcher = Batcher(batch_size, exports_dynamic=space.exports_dynamic)
        self.chooser = Chooser(
            runner.target, space, seed, excluded, adaptive=adaptive, batcher=self._batcher
        )
        self._drawn = DrawnMode(self.executor, self.chooser, self._batcher)
        self._batches = BatchMode(self._drawn)
        self._masked = MaskedMode(self.executor)
        self._rules = RuleTable(
            self.executor, space, seed, lambda case: not excluded or self.covers(case)
        )
        self._seconds = 0.0  # of all modes but the rule table
        # Hypothesis is slow on its first draw, which should not be charged to the search.
        if space.weights and not runner.worker.is_lazy:
            self.chooser.stream_of(space.small if adaptive else space)(-1)

    def resume(self, position: int, tally: Tally, seconds_left: float) -> None:
        """Makes the next steps go on from `position`, count in `tally`, and end in time."""
        self.chooser.position = position
        self.chooser.tally = self.executor.tally = tally
        self.executor.deadline = time.monotonic() + seconds_left
        self.executor.throttle.plan_for(seconds_left)

    def covers(self, case: Case) -> bool:
        """Whether the case lies in the part of the space that this search may draw from."""
        return (
            main_op(case) in self.space.ops
            and case.input.dtype in self.space.dtypes
            and all(transform.name in self.space.transforms for transform in case.transforms)
            and self.chooser.excluded.isdisjoint(features(Plan(case)))
        )

    def step(self, clock: float, space: Space | None = None) -> None:
        """Does about one compilation's worth of work, and hands what fails to triage.

        `clock` is the campaign's search time so far, by which failures are dated. `space` is drawn
        from in place of the search's own.
        """
        started, position = time.monotonic(), self.chooser.position
        self.executor.epoch = started - clock
        chance = Random(f"{self.seed}:{position}:inputs")
        opened = self._seconds / self.chooser.budget.opening_seconds if self.adaptive else 1
        space = space or opening_space(self.space, position, opened)
        with np.errstate(all="ignore"):
            if self.adaptive and self._masked.is_due(self._seconds):
                self._masked.step(chance)
                self._masked.seconds += time.monotonic() - started
            elif self._batcher.waiting or self._batcher.is_due(self._seconds):
                self._batches.step(space, chance)
                self._batcher.seconds += time.monotonic() - started
            else:
                self._drawn.step(space, chance)
        self._seconds += time.monotonic() - started
        if self.executor.seconds_left <= 0:
            return
        if self.adaptive:
            self._rules.step_by_time(self._seconds)
        else:
            self._rules.step_by_position(position, self.chooser.position)
