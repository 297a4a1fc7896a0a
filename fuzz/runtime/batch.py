"""Runs several programs in one compilation. That can show which pass, and nothing more."""

from collections.abc import Sequence
from itertools import islice

from poolfuzz.backends.source.batch import batch_program
from poolfuzz.fuzz.runtime.process import Lost
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.verdict import PASS, Verdict
from poolfuzz.oracles.checks import Observation
from poolfuzz.oracles.several import Expectations

LEAST_SECONDS = 30.0  # for the compilation, unless --timeout is less


def run_batch(runner: Runner, members: Sequence[Expectations]) -> list[list[Verdict]] | None:
    """The verdicts on each one's inputs, or None if it is not clear which one has failed."""
    made, written = batch_program(runner.backend, [each.oracle.plan for each in members])
    storages = [each.storages for each in members]
    rounds = [
        [storage for own in storages for storage in own[number % len(own)]]
        for number in range(max(map(len, storages)))
    ]
    timeout = min(runner.target.timeout, max(LEAST_SECONDS, 5 * runner.usual_seconds))
    runner.ensure_started()
    runner.note_calls([each.oracle.plan.case for each in members])
    try:
        observations = runner.observe(made, rounds, timeout, may_hurry=True).observations
    except Lost:
        return None
    finally:
        runner.recycle_if_grown()
    counts = [each.outputs - bases for each, bases in zip(members, written)]
    expected = sum(counts) + sum(written)
    if any(seen[1:] != Observation()[1:] or len(seen.outputs) != expected for seen in observations):
        return None
    shares = zip(*(_shared_out(seen, counts, written) for seen in observations))
    return [_verdicts(runner, *pair) for pair in zip(members, shares)]


def _shared_out(seen: Observation, counts: list[int], written: list[int]) -> list[Observation]:
    outputs = iter(seen.outputs)
    results = [list(islice(outputs, count)) for count in counts]
    return [Observation([*own, *islice(outputs, count)]) for own, count in zip(results, written)]


def _verdicts(runner: Runner, member: Expectations, seen: Sequence[Observation]) -> list[Verdict]:
    mismatches = member.judge(seen[: len(member.given)], runner.worker.device)
    case = member.oracle.plan.case
    return [
        Verdict("fail", found, case.with_values(values)) if found else PASS
        for found, values in zip(mismatches, member.given)
    ]
