"""Finds the release of a package in which a case began to pass, or to fail."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from packaging.version import Version

from poolfuzz.backends.backend import Backend
from poolfuzz.backends.registry import Unavailable
from poolfuzz.cases.model.case import Case
from poolfuzz.cases.model.errors import BadInput, Undefined
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.cases.plans.transforms import variants
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.runtime.verdict import Trial

REPEATS = 10  # one lucky pass of a flaky case would send the search into the wrong half


@dataclass(frozen=True)
class Tried:
    """What the case did in one release. One that cannot run the case is skipped."""

    version: Version
    verdict: Literal["pass", "fail", "skip"]
    detail: str = ""  # the symptom, or why the release was skipped
    check: str | None = None
    versions: dict[str, str] = field(default_factory=dict)  # as the worker saw them

    def __str__(self) -> str:
        return "  ".join(filter(None, (self.verdict, self.check, self.detail)))


@dataclass(frozen=True)
class Bisection:
    """The releases that a search has tried, and what follows from them."""

    trials: list[Tried]  # oldest first

    @property
    def tried(self) -> list[Tried]:
        return [trial for trial in self.trials if trial.verdict != "skip"]

    @property
    def skipped(self) -> list[Tried]:
        return [trial for trial in self.trials if trial.verdict == "skip"]

    @property
    def boundary(self) -> tuple[Tried, Tried] | None:
        """The two neighbours among the tried releases whose verdicts differ, if there are any."""
        pairs = zip(self.tried, self.tried[1:])
        return next(((old, new) for old, new in pairs if old.verdict != new.verdict), None)

    def conclusion(self, package: str) -> str:
        if len(self.tried) < 2:
            return f"Fewer than two releases of {package} could run the case."
        if self.boundary is None:
            old, new = self.tried
            does = "passes" if old.verdict == "pass" else "fails"
            return (
                f"Both ends agree: the case {does} in {package} {old.version} and in "
                f"{new.version}, so there is no boundary to search for. Try another range."
            )
        old, new = self.boundary
        change = "Fixed" if old.verdict == "fail" else "Broken"
        hidden = [str(t.version) for t in self.skipped if old.version < t.version < new.version]
        doubt = f", or in a skipped release before it ({', '.join(hidden)})" if hidden else ""
        last = f"The last {old.verdict}ing one is {old.version}."
        return f"{change} in {package} {new.version}{doubt}. {last}"

    def to_json(self) -> dict[str, Any]:
        ends = {}
        if self.boundary:
            for end, trial in zip(("last", "first"), self.boundary):
                ends[f"{end}_{trial.verdict}ing"] = str(trial.version)
        tried = [
            {
                "version": str(trial.version),
                "verdict": trial.verdict,
                "check": trial.check,
                "symptom": trial.detail or None,
                "versions": trial.versions,
            }
            for trial in self.tried
        ]
        skipped = [{"version": str(t.version), "reason": t.detail} for t in self.skipped]
        return {**ends, "tried": tried, "skipped": skipped}


def search(releases: Sequence[Version], attempt: Callable[[Version], Tried]) -> Bisection:
    """Tries both ends of the releases, and then halves the range for as long as they differ.

    `attempt` runs the case in one release. It is called about 2 + log2(n) times, and once more for
    each release that is skipped. If the verdict changes several times, one change is found.
    """
    trials: list[Tried] = []
    untried = sorted(releases)  # only those that may still hold the boundary

    def verdict_at(position: int) -> str:
        trials.append(attempt(untried.pop(position)))
        return trials[-1].verdict

    def verdict_at_end(position: int) -> str | None:
        while untried:
            if (verdict := verdict_at(position)) != "skip":
                return verdict
        return None

    oldest, newest = verdict_at_end(0), verdict_at_end(-1)
    while untried and oldest != newest:
        middle = len(untried) // 2
        verdict = verdict_at(middle)
        if verdict == oldest:
            del untried[:middle]
        elif verdict == newest:
            del untried[middle:]
    return Bisection(sorted(trials, key=lambda trial: trial.version))


def require_runnable(backend: Backend, case: Case) -> None:
    """Raises BadInput, before anything is downloaded, for a case that every release would skip."""
    try:
        options = variants(backend.adapt(case))
        reasons = [backend.cannot_run(Plan(backend.adapt(option))) for option in options]
    except Undefined as error:
        reasons = [str(error)]
    if all(reasons):
        raise BadInput(f"no release can be judged by this case: {reasons[0]}")


def replay_in(target: Target, trial: Trial, package: str, version: Version) -> Tried:
    """Runs the trial under `target.python`, which should have that release of the package.

    The release is skipped if the worker does not start, loads another one, or cannot run the case.
    """
    try:
        with Runner(replace(target, watched=(package,))) as runner:
            runner.ensure_started()
            versions = runner.worker.versions
            seen = versions.get(package)
            if seen is None or Version(seen).public != version.public:
                return Tried(version, "skip", f"the worker sees {seen} instead; check PYTHONPATH")
            verdict = runner.replay(replace(trial, repeats=REPEATS))
    except Unavailable as error:
        cause = str(error).removesuffix(f"; {target.advice}")
        return Tried(version, "skip", f"does not start: {cause}")
    if verdict.mismatch:
        symptom = verdict.mismatch.detail.partition(" *** Begin stack trace")[0]  # XLA's errors
        return Tried(version, "fail", symptom, verdict.check, versions)
    if verdict.status == "pass":
        return Tried(version, "pass", versions=versions)
    return Tried(version, "skip", str(verdict))
