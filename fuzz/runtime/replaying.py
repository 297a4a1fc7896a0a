"""Runs given cases on several backends, each in a worker of its own."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from poolfuzz.backends import registry
from poolfuzz.backends.registry import Unavailable
from poolfuzz.cases.model import Case
from poolfuzz.fuzz.runtime.process import Launch, NotInstalled, cores
from poolfuzz.fuzz.runtime.runner import Runner, Verdict


@dataclass
class Replayed:
    backend: str
    verdicts: list[Verdict] = field(default_factory=list)  # one for each case
    device: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    problem: str = ""
    is_missing: bool = False


def _replay(
    name: str, cases: Sequence[tuple[Case, int]], launch: Launch, live: list[Runner]
) -> Replayed:
    done = Replayed(name)
    try:
        with Runner(registry.backend(name), launch) as runner:
            live.append(runner)
            runner.restart()
            done.device, done.versions = runner.worker.device, runner.worker.versions
            for position, (case, repeats) in enumerate(cases):
                verdict = runner.replay(case, repeats)
                if position and verdict.mismatch and verdict.check != "hang":
                    runner.worker.stop()  # an earlier case may have done the harm
                    verdict = runner.replay(case, repeats)
                done.verdicts.append(verdict)
    except Unavailable as error:
        done.problem, done.is_missing = str(error), isinstance(error, NotInstalled)
        done.verdicts += [Verdict("unavailable", reason=done.problem)] * (
            len(cases) - len(done.verdicts)
        )
    return done


def replay_all(
    backends: Sequence[str], cases: Sequence[tuple[Case, int]], launch: Launch
) -> Iterator[Replayed]:
    """Each case comes with the number of times to try it. The results come in order."""
    live: list[Runner] = []
    pool = ThreadPoolExecutor(cores() if launch.device == "cpu" else 1)
    try:
        yield from pool.map(lambda name: _replay(name, cases, launch, live), backends)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for runner in live:  # after Ctrl-C, this is what ends the threads
            runner.worker.kill()
