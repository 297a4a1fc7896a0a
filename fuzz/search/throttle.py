"""Keeps the search's programs to the sizes that a slow backend gets through in time.

What a call costs is unknown: a loop in Python pays for each window, Triton's interpreter for each
plane and each place in a window, and a native kernel for each element. So a program has several
sizes. If the cost is any weighted sum of them, and no size of a program is over n times that of
one which was measured, then it takes at most n times as long. The least such bound is the estimate.
"""

from collections import defaultdict
from math import inf, prod

from poolfuzz.cases.plans.cost import effort
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.fuzz.runtime.target import Target

LONGEST_SHARE = 0.025  # of the search time, for one program on all its inputs
LEAST_SECONDS = 1.0  # that a program may take, however short the search
QUICK_SHARE = 0.1  # of the longest time: calls that take more get half of the search at most
GROWTH = 6  # a call of up to this many times the quickest is quick, however long that took
UNMEASURED_WORK = 2**10  # the most for the first program of its sort
SLOW_CALL_SECONDS = 0.002  # a backend whose quickest call takes this long is slow
MOST_SAMPLES = 12  # for each sort

Sizes = tuple[int, int, int, int, int]
Sample = tuple[float, Sizes]  # the seconds that one input took
Sort = tuple[str, bool]  # a family of operators, and whether a derivative is taken


def _sort(plan: Plan) -> Sort:
    costliest = max(plan.stages, key=lambda stage: (bool(stage.axes), stage.work))
    return costliest.operator.family, plan.derivative_order > 0


class Throttle:
    """Learns from the calls of one lane how long a program would take.

    It is idle unless `is_on`: a compilation's time says nothing of a size, and `--cases` promises
    programs that do not depend on the machine's speed.
    """

    def __init__(self, target: Target, *, is_on: bool) -> None:
        self._is_on = is_on and not target.backend.compiles
        self._clips_windows = target.backend.clips_windows
        self._timeout = target.timeout
        self._longest = inf
        self._samples: defaultdict[Sort, list[Sample]] = defaultdict(list)
        self._seconds = self._slow_seconds = 0.0
        self._estimated: tuple[Plan | None, float] = (None, inf)

    def plan_for(self, search_seconds: float) -> None:
        """Sets the time that a program may take, from that of the whole search. The first holds."""
        if self._longest == inf and search_seconds < inf:
            share = max(LEAST_SECONDS, LONGEST_SHARE * search_seconds)
            self._longest = min(share, self._timeout / 4)

    @property
    def is_slow(self) -> bool:
        """Whether even its quickest call costs about as much as drawing a new program."""
        quickest = [min(samples)[0] for samples in self._samples.values() if samples]
        return min(quickest, default=0) > SLOW_CALL_SECONDS

    def _applies_to(self, plan: Plan) -> bool:
        return self._is_on and self._longest < inf and not plan.trace.invalid

    def _sizes(self, plan: Plan) -> Sizes:
        pools = [stage for stage in plan.stages if stage.axes]
        calls = plan.passes * (1 + len(plan.earlier))
        return (
            1 + plan.work + effort(plan, clips_windows=self._clips_windows),
            calls * max(1, sum(stage.result.layout.size for stage in plan.stages)),
            calls * max(1, sum(prod(stage.planes) for stage in pools)),
            calls * max(1, sum(prod(axis.reach for axis in stage.axes) for stage in pools)),
            calls * len(plan.stages),
        )

    def _estimate(self, plan: Plan) -> float:
        """Returns a bound on the seconds for one input, which is infinite without a sample."""
        if self._estimated[0] is not plan:
            sizes = self._sizes(plan)
            bounds = (
                seconds * max(1, *map(int.__truediv__, sizes, measured))
                for seconds, measured in self._samples[_sort(plan)]
            )
            self._estimated = plan, min(bounds, default=inf)
        return self._estimated[1]

    def affordable_inputs(self, plan: Plan, wanted: int) -> int:
        """Returns on how many of `wanted` inputs to run the program. With 0, it is too large."""
        if not self._applies_to(plan):
            return wanted
        if not (samples := self._samples[_sort(plan)]):
            return int(
                plan.work + effort(plan, clips_windows=self._clips_windows) <= UNMEASURED_WORK
            )
        seconds = max(self._estimate(plan), 1e-9)
        has_had_its_share = self._slow_seconds > max(self._seconds / 2, self._longest)
        if seconds > self._quick_seconds(samples) and (
            has_had_its_share or seconds > self._longest
        ):
            return 0
        return max(1, min(wanted, int(self._longest / seconds)))

    def _quick_seconds(self, samples: list[Sample]) -> float:
        return max(QUICK_SHARE * self._longest, GROWTH * min(samples)[0])

    def note(self, plan: Plan, inputs: int, seconds: float) -> None:
        """Learns that the program has run to its end on that many inputs, in `seconds` in all."""
        if not self._applies_to(plan):
            return
        self._seconds += seconds
        samples, each = self._samples[_sort(plan)], seconds / inputs
        if samples and each > self._quick_seconds(samples):
            self._slow_seconds += seconds
        if each < self._estimate(plan) / 1.5:  # otherwise it would tighten no bound by much
            samples.append((each, self._sizes(plan)))
            if len(samples) > MOST_SAMPLES:
                samples.remove(_least_useful(samples))
        self._estimated = None, inf


def _least_useful(samples: list[Sample]) -> Sample:
    """Returns the sample that the others bound most tightly, and so can best do without."""

    def slack(sample: Sample) -> float:
        others = (other for other in samples if other is not sample)
        bounds = (s * max(1, *map(int.__truediv__, sample[1], sizes)) for s, sizes in others)
        return min(bounds) / max(sample[0], 1e-9)

    return min(samples, key=slack)
