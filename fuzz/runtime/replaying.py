"""Runs given cases on several backends, each in a worker of its own."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from poolfuzz.backends.registry import Unavailable
from poolfuzz.fuzz.runtime.process import NotInstalled, cores
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.runtime.verdict import Trial, Verdict


@dataclass
class Replayed:
    backend: str
    verdicts: list[Verdict] = field(default_factory=list)  # one for each case
    python: str = ""
    device: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    problem: str = ""
    is_missing: bool = False


def _replay(target: Target, trials: Sequence[Trial], live: list[Runner]) -> Replayed:
    done = Replayed(target.name)
    try:
        with Runner(target) as runner:
            live.append(runner)
            done.python = runner.worker.python
            runner.start()
            done.device, done.versions = runner.worker.device, runner.worker.versions
            for position, trial in enumerate(trials):
                verdict = runner.replay(trial)
                if position and verdict.mismatch and verdict.check != "hang":
                    runner.worker.stop()  # an earlier case may have done the harm
                    verdict = runner.replay(trial)
                done.verdicts.append(verdict)
    except Unavailable as error:
        done.problem, done.is_missing = str(error), isinstance(error, NotInstalled)
        done.verdicts += [Verdict("unavailable", reason=done.problem)] * (
            len(trials) - len(done.verdicts)
        )
    return done


def replay_all(targets: Sequence[Target], trials: Sequence[Trial]) -> Iterator[Replayed]:
    """The results come in the order of the targets."""
    live: list[Runner] = []
    pool = ThreadPoolExecutor(1 if any(each.is_accelerator for each in targets) else cores())
    try:
        yield from pool.map(lambda target: _replay(target, trials, live), targets)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for runner in live:  # after Ctrl-C, this is what ends the threads
            runner.worker.kill()
