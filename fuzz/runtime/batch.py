"""Runs several programs in one compilation. That can show which pass, and nothing more."""

from collections.abc import Sequence
from itertools import islice

from poolfuzz.backends.source.batch import batch_program
from poolfuzz.fuzz.runtime.process import Lost
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.verdict import PASS, Verdict
from poolfuzz.oracles.checks import Observation
from poolfuzz.oracles.inputs import Expectations

LEAST_SECONDS = 30.0  # for the compilation, unless --timeout is less


def run_batch(runner: Runner, members: Sequence[Expectations]) -> list[list[Verdict]] | None:
    """Runs several programs as one, and returns the verdicts on each one's inputs.

    Returns None after an error, a crash or a hang, which cannot be laid on one member. The caller
    must run a failing member alone before it reports it, since a batch has no reproducer.
    """
    plans = [member.oracle.plan for member in members]
    program, written = batch_program(runner.backend, plans)  # how many bases each member writes
    storages = [member.storages for member in members]
    # A member with fewer inputs than the others starts over with its first.
    rounds = [
        [storage for inputs in storages for storage in inputs[number % len(inputs)]]
        for number in range(max(map(len, storages)))
    ]
    timeout = min(runner.target.timeout, max(LEAST_SECONDS, 5 * runner.usual_seconds))
    runner.ensure_started()
    runner.note_calls([plan.case for plan in plans])
    try:
        reply = runner.observe(program, rounds, timeout, may_hurry=True)
    except Lost:
        return None
    finally:
        runner.recycle_if_grown()
    results = [member.outputs - bases for member, bases in zip(members, written)]
    for seen in reply.observations:
        has_only_outputs = seen[1:] == Observation()[1:]
        if not has_only_outputs or len(seen.outputs) != sum(results) + sum(written):
            return None
    shares = zip(*(_shared_out(seen, results, written) for seen in reply.observations))
    return [_verdicts(runner, member, share) for member, share in zip(members, shares)]


def _shared_out(seen: Observation, counts: list[int], written: list[int]) -> list[Observation]:
    """Splits a batch's outputs by member. All results come first, and then all written bases."""
    outputs = iter(seen.outputs)
    results = [list(islice(outputs, count)) for count in counts]
    return [Observation([*own, *islice(outputs, count)]) for own, count in zip(results, written)]


def _verdicts(runner: Runner, member: Expectations, seen: Sequence[Observation]) -> list[Verdict]:
    mismatches = member.judge(seen[: len(member.given)], runner.worker.device)
    case = member.oracle.plan.case
    return [
        Verdict("fail", mismatch, case.with_values(values)) if mismatch else PASS
        for mismatch, values in zip(mismatches, member.given)
    ]
