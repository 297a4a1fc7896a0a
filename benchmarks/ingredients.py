"""Counts how often a search runs each ingredient of some faults that need several steps.

    python benchmarks/ingredients.py [--seeds N] [--seconds N] [FAULT ...]

No framework is run. The search's own code chooses the programs, each is taken to pass, and a clock
moves on by what the backend usually takes. A fault whose `whole` count is below 3 is often missed,
and the counts of its ingredients and of their pairs show what is rare.

The faults are samples of their kinds. Widen the search by a general rule, and never aim it at them.
"""

import argparse
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import combinations
from random import Random
from typing import NamedTuple

from poolfuzz.cases.model.windows import Adaptive
from poolfuzz.cases.operators.operator import Flow, Stage
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.writes import overlap
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.search.batching import Batcher
from poolfuzz.fuzz.search.choice import Chooser
from poolfuzz.fuzz.search.search import opening_space, space_for
from poolfuzz.strategies.space import Space

# Programs a second: alone, and as members of a batch. They follow from docs/performance.md.
RATES = {
    "torch-inductor": (0.17, 1.1),
    "iree": (0.59, 2.3),
    "onnxruntime": (2.07, 8.5),
    "executorch": (0.92, 3.7),
    "xla": (5.0, 0.0),
}
Test = Callable[[Plan], object]


def searched(backend: str, seconds: float, seed: int) -> Iterator[Plan]:
    """Yields the programs that a search of the backend would run, if all of them passed."""
    target = Target(backend)
    whole_space = space_for(target.backend, Space())
    batcher = Batcher(target.backend.tuning.batch_size, exports_dynamic=whole_space.exports_dynamic)
    chooser = Chooser(target, whole_space, seed, (), adaptive=True, batcher=batcher)
    alone, batched = RATES[backend]
    chance, clock = Random(seed), 0.0
    while clock < seconds:
        space = opening_space(whole_space, chooser.position, clock / target.budget.opening_seconds)
        programs = chooser.choose_batch(space, (), chance) if batcher.is_due(clock) else []
        if programs:
            cost = len(programs) / batched
            batcher.seconds += cost
            batcher.note_success(len(programs), cost)
        elif (chosen := chooser.choose(space, (), chance).program) is not None:
            programs, cost = [chosen], 1 / alone
            chooser.note_cost(chosen[0], cost)
        else:
            continue
        clock += cost
        for plan, features in programs:
            batcher.learn(plan, features, has_failed=False)
            yield plan


class _Copy(NamedTuple):
    """A write that only copies. `source` is what was read, before any `clone`."""

    position: int
    source: Flow
    destination: Flow


def _copies(plan: Plan) -> Iterator[_Copy]:
    """Yields the copies into an input."""
    cloned: dict[str, Flow] = {}
    for position, stage in enumerate(plan.stages):
        if stage.step.op == "clone":
            cloned[stage.result.home] = stage.source
        written = stage.destination
        if stage.step.op in ("assign", "copy_") and written and written.home in plan.slots:
            for flow in stage.operands.values():
                is_whole_clone = flow.home in cloned and flow.shape == cloned[flow.home].shape
                yield _Copy(position, cloned[flow.home] if is_whole_clone else flow, written)


def _is_shift(copy: _Copy) -> bool:
    """Whether it moves a block of memory onto itself, towards higher addresses."""
    source, destination = copy.source.layout, copy.destination.layout
    are_blocks = source.is_contiguous and destination.is_contiguous
    is_forwards = source.offset < destination.offset and source.size == destination.size
    return are_blocks and is_forwards and overlap(copy.source, copy.destination)


def _is_long(copy: _Copy) -> bool:
    return copy.destination.layout.size > 16  # one vector is read whole before it is written


def _is_snapshot(plan: Plan, copy: _Copy) -> bool:
    """Whether one whole input is copied into a later one."""
    flows = (copy.source, copy.destination)
    if not all(f.home in plan.slots and f.layout == plan.trace.named[f.home].layout for f in flows):
        return False
    is_later = plan.slots[copy.source.home] < plan.slots[copy.destination.home]
    return is_later and copy.source.shape == copy.destination.shape


def _writes(stages: tuple[Stage, ...], flow: Flow) -> bool:
    return any(stage.destination and stage.destination.home == flow.home for stage in stages)


def _source_changes(plan: Plan, copy: _Copy) -> bool:
    """Whether the source is written to afterwards, and neither tensor at any other time."""
    before, after = plan.stages[: copy.position], plan.stages[copy.position + 1 :]
    is_spoilt = _writes(before, copy.source) or _writes(after, copy.destination)
    return _writes(after, copy.source) and not is_spoilt


def _restrided(plan: Plan) -> list[Flow]:
    """Returns the tensors of which `as_strided` takes more than one element."""
    stages = (stage for stage in plan.stages if stage.step.op == "as_strided")
    return [s.source for s in stages if s.result.layout.span - s.result.layout.offset > 1]


def _has_gaps(flow: Flow) -> bool:
    return flow.layout.span - flow.layout.offset > flow.layout.size


def _has_family(plan: Plan, family: str) -> bool:
    return any(op.family == family and not op.is_backward for op in plan.operators)


def _has_adaptive_windows(plan: Plan) -> bool:
    """Whether an adaptive average has several windows along an axis whose size changes."""
    return any(
        isinstance(axis, Adaptive) and axis.size != other.size and axis.windows == other.windows > 1
        for call in plan.earlier
        for stage, earlier in zip(plan.stages, call.stages)
        if stage.operator.family == "adaptive_avg_pool" and not stage.operator.is_backward
        for axis, other in zip(stage.axes, earlier.axes)
    )


def _changes(plan: Plan, kind: str, of: str | None = None) -> bool:
    return any(c.kind == kind and of in (None, c.of) for c in plan.case.earlier)


class Fault(NamedTuple):
    """`whole` asks for all of the ingredients, in the same steps."""

    backend: str
    ingredients: dict[str, Test]
    whole: Test


# The conditions of Inductor's faults come from compiling some twenty variants of each.
FAULTS = {
    "shift-rows": Fault(
        "torch-inductor",
        {
            "copy into an input": lambda p: any(_copies(p)),
            "onto itself": lambda p: any(overlap(c.source, c.destination) for c in _copies(p)),
            "a block, forwards": lambda p: any(map(_is_shift, _copies(p))),
            "over 16 elements": lambda p: any(map(_is_long, _copies(p))),
        },
        lambda p: any(_is_shift(copy) and _is_long(copy) for copy in _copies(p)),
    ),
    "snapshot-then-write": Fault(
        "torch-inductor",
        {
            "two inputs written": lambda p: len(p.compared_inputs) > 1,
            "whole input copied": lambda p: any(_is_snapshot(p, c) for c in _copies(p)),
            "source written later": lambda p: any(_source_changes(p, c) for c in _copies(p)),
        },
        lambda p: any(_is_snapshot(p, c) and _source_changes(p, c) for c in _copies(p)),
    ),
    "pool-slice-restride": Fault(
        "torch-inductor",
        {
            "as_strided": _restrided,
            "of a result": lambda p: any(flow.home not in p.slots for flow in _restrided(p)),
            "through gaps": lambda p: any(map(_has_gaps, _restrided(p))),
        },
        lambda p: any(flow.home not in p.slots and _has_gaps(flow) for flow in _restrided(p)),
    ),
    "dynamic-width": Fault(
        "iree",
        {
            "adaptive average": lambda p: _has_family(p, "adaptive_avg_pool"),
            "dynamic": lambda p: p.case.dynamic,
            "second size": lambda p: _changes(p, "size"),
        },
        _has_adaptive_windows,
    ),
    "earlier-divisor": Fault(
        "xla",
        {
            "average": lambda p: _has_family(p, "avg_pool"),
            "earlier call": lambda p: p.earlier,
            "another argument": lambda p: _changes(p, "argument"),
        },
        lambda p: _changes(p, "argument", "divisor_override"),
    ),
}


def counts(fault: Fault, plans: list[Plan]) -> Counter[str]:
    """Counts the programs with each ingredient, with each pair of them, and with the whole."""
    pairs = [" + ".join(pair) for pair in combinations(fault.ingredients, 2)]
    found = Counter(dict.fromkeys(["programs", *fault.ingredients, *pairs, "whole"], 0))
    for plan in plans:
        had = [name for name, test in fault.ingredients.items() if test(plan)]
        found.update(["programs", *had, *map(" + ".join, combinations(had, 2))])
        found["whole"] += bool(fault.whole(plan))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("faults", nargs="*", metavar="FAULT", help=", ".join(FAULTS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=600, help="of each search, on one core")
    options = parser.parse_args()
    if unknown := set(options.faults) - set(FAULTS):
        parser.error(f"unknown fault {min(unknown)}; choose from {', '.join(FAULTS)}")
    runs: dict[str, list[list[Plan]]] = {}
    for name in options.faults or FAULTS:
        fault, seeds = FAULTS[name], range(options.seeds)
        if fault.backend not in runs:
            runs[fault.backend] = [list(searched(fault.backend, options.seconds, s)) for s in seeds]
        by_seed = [counts(fault, plans) for plans in runs[fault.backend]]
        print(f"{name} on {fault.backend}, for each seed")
        for row in by_seed[0]:
            print(f"  {row:46}", *(f"{found[row]:5}" for found in by_seed))


if __name__ == "__main__":
    main()
