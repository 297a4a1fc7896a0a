"""Runs given cases on several backends, each in a worker of its own."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from poolfuzz.backends.registry import Unavailable
from poolfuzz.fuzz.runtime.process import NotInstalled
from poolfuzz.fuzz.runtime.quota import cores
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.runtime.verdict import Trial, Verdict

T = TypeVar("T")
Work = Callable[[Runner], Iterable[T]]


@dataclass
class Replayed(Generic[T]):
    """What some work gave on one target, and the setting in which it ran."""

    backend: str
    verdicts: list[T] = field(default_factory=list)  # as many as came before any problem
    python: str = ""
    device: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    problem: str = ""  # why the target did not start, or stopped working
    is_missing: bool = False  # the problem is that it is not installed


def _replay(target: Target, work: Work[T], live: list[Runner]) -> Replayed[T]:
    """Does the work on one target. Its runner joins `live`, so that another thread can kill it."""
    done = Replayed[T](target.name)
    try:
        with Runner(target) as runner:
            live.append(runner)
            done.python = runner.worker.python
            runner.start()
            done.device, done.versions = runner.worker.device, runner.worker.versions
            for verdict in work(runner):
                done.verdicts.append(verdict)
    except Unavailable as error:
        done.problem, done.is_missing = str(error), isinstance(error, NotInstalled)
    return done


def on_each_target(
    targets: Sequence[Target], work: Work[T], jobs: int | None = None
) -> Iterator[Replayed[T]]:
    """Does `work` with a started runner for each target, and yields the results in that sequence.

    Up to `jobs` targets run at once, or one if any has an accelerator. An unavailable target raises
    nothing: its result has a `problem`.
    """
    live: list[Runner] = []
    shares_device = any(each.is_accelerator for each in targets)
    pool = ThreadPoolExecutor(1 if shares_device else jobs or cores())
    try:
        yield from pool.map(lambda target: _replay(target, work, live), targets)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for runner in live:  # after Ctrl-C, this is what ends the threads
            runner.worker.kill()


def replay_alone(runner: Runner, trial: Trial, *, varied: bool = False) -> Verdict:
    """Replays a trial so that no earlier case in this worker is to blame for its verdict.

    A failure in a used worker is run again in a fresh one, unless it is a hang.
    """
    is_first = runner.is_fresh
    verdict = runner.replay(trial, varied=varied)
    if verdict.mismatch and verdict.check != "hang" and not is_first:
        runner.worker.stop()
        verdict = runner.replay(trial, varied=varied)
    return verdict


def replay_all(targets: Sequence[Target], trials: Sequence[Trial]) -> Iterator[Replayed[Verdict]]:
    """Yields each target's result, with a verdict for every trial, even one that never ran."""
    for done in on_each_target(
        targets, lambda runner: (replay_alone(runner, trial) for trial in trials)
    ):
        missed = len(trials) - len(done.verdicts)
        done.verdicts += [Verdict("unavailable", reason=done.problem)] * missed
        yield done
