"""The experiments that find a fault's `Location` in its owner's code.

The search pays nothing for them. A finding's case is run once more, watched by
backends/preludes/workers_only/locating.py, and then again with parts of the backend turned off.
"""

import json
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

from poolfuzz.backends import registry
from poolfuzz.backends.registry import Unavailable
from poolfuzz.backends.source.prelude import prelude
from poolfuzz.backends.source.program import program
from poolfuzz.backends.traits import Locator
from poolfuzz.cases.model.errors import BadInput, Undefined
from poolfuzz.cases.plans.plan import Plan
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.location import Location
from poolfuzz.findings.privacy import public_location
from poolfuzz.fuzz.runtime.deadline import OutOfTime
from poolfuzz.fuzz.runtime.process import Lost
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.verdict import FATAL
from poolfuzz.fuzz.triage import places
from poolfuzz.fuzz.triage.places import Frame, Lowering
from poolfuzz.oracles.expectation import Oracle
from poolfuzz.oracles.inputs import Expectations

_MARK = "located: "
# The session outlives a request on the one object that all of a worker's programs share.
_OPENING = """
locating = {{"__name__": "locating"}}
exec({library!r}, locating)
note.session = locating["Session"]({program!r}, {locator!r}, globals())
"""
_CALL = "def run(*inputs):\n    return note.session.{method}\n"


class _Session:
    """The host's end of the worker's `Session`. Its methods raise Lost if the worker is lost."""

    def __init__(self, runner: Runner, finding: Finding, locator: Locator) -> None:
        self._runner, self._check, self._locator = runner, finding.check, locator
        plan = Plan(runner.backend.adapt(finding.case))
        inputs = [[tensor.values for tensor in plan.tensors]]
        self.expected = Expectations(Oracle(plan), inputs, searching=False)
        self._deadline = 0.0  # all runs together get one timeout
        self._program = program(runner.backend, plan)
        self.passed: bool | None = None  # in the last run; None if it failed in another way

    def _call(self, source: str, timeout: float) -> dict[str, Any] | None:
        """Has the worker call a method of its session, and returns what that told, if anything."""
        runner = self._runner
        code = replace(self._program, source=source)
        reply = runner.observe(code, self.expected.storages, timeout, may_hurry=False)
        (observation,) = reply.observations
        if observation.outputs or observation.error:  # or else the program was not run
            (mismatch,) = self.expected.judge([observation], runner.worker.device)
            is_other = mismatch is not None and mismatch.check != self._check
            self.passed = None if is_other else mismatch is None
        last_line = runner.worker.diagnostics().rpartition("\n")[2]
        return json.loads(last_line.removeprefix(_MARK)) if last_line.startswith(_MARK) else None

    def watch(self) -> dict[str, Any]:
        """Runs the case. Returns its `lowerings`, and the `frames` and `message` of any error."""
        self._runner.ensure_started()
        self._runner.note_calls([self.expected.oracle.plan.case])
        opening = _OPENING.format(
            library=prelude("workers_only/locating"),
            program=self._program.source,
            locator=self._locator.source,
        )
        call = _CALL.format(method=f"watch(inputs, {self._runner.backend.traits.boilerplate!r})")
        self._deadline = time.monotonic() + self._runner.target.timeout
        return self._call(opening + call, self._runner.target.timeout) or {}

    def stage(self) -> dict[str, Any]:
        """Runs the case as often as the locator's `stage` asks, and returns the result of that.

        Call it right after `watch`. No other case may come between these runs, since the worker's
        settings are changed until the last. If time runs out, the worker is therefore stopped.
        """
        method = "begin(inputs)"
        while (seconds_left := self._deadline - time.monotonic()) > 0:
            if (result := self._call(_CALL.format(method=method), seconds_left)) is not None:
                return result
            method = f"resume(inputs, {self.passed})"
        self._runner.worker.stop()
        return {}


def _locator_of(runner: Runner, root: str) -> Locator:
    """Returns the locator of the backend at fault. Its code runs in what builds on it, too."""
    if root == runner.target.name:
        return runner.backend.hooks.locator
    with suppress(BadInput, Unavailable):  # the store may be of another machine's plug-in
        return registry.backend(root).hooks.locator
    return Locator()


def locate(runner: Runner, finding: Finding, cause: Cause, *, may_bisect: bool) -> Location:
    """Returns where the finding's fault lies in the code of its cause's owner, as far as is known.

    `runner` is of the finding's backend. This costs no run where nothing could be learnt, and
    otherwise one to four. A bisection costs about twenty, so without `may_bisect` it is left out,
    and the location is marked as partial.
    """
    locator = _locator_of(runner, cause.root)
    if finding.check in FATAL:
        return public_location(Location(places.native_place(finding.diagnostics, only_checks=True)))
    # A fault that needs an earlier call lies in a cache, and not in the code that the case reaches.
    is_of_cache = bool(finding.earlier) or runner.remembers(finding.case)
    is_error = finding.check == "rejects-valid"
    if is_of_cache or not finding.reproduced or not (is_error or locator.source):
        return Location()
    try:
        session = _Session(runner, finding, locator)
        facts = session.watch()
    except (Undefined, Lost):
        return Location()
    except OutOfTime:  # no verdict depends on it, so it is left for another run
        return Location(is_partial=True)

    frames = [Frame(**each) for each in facts.get("frames", ())] if is_error else []
    lowerings = [Lowering(*each) for each in facts.get("lowerings", ())]
    message = facts.get("message", finding.diagnostics)
    is_framework = cause.owner in registry.trackers()
    of_error = ""
    if is_error:
        of_error = places.error_place(
            frames, message, lowerings, cause.owner, is_framework=is_framework
        )
    of_lowering = places.lowering_place(finding, lowerings)

    # A pass with a part turned off means something only if the case otherwise always fails.
    is_steady = session.passed is False and finding.failures == finding.runs
    has_stage = bool(facts.get("has_stage")) and is_steady
    is_partial = has_stage and locator.bisects and not may_bisect
    stage: dict[str, Any] = {}
    if has_stage and not is_partial:
        try:
            stage = session.stage()
        except (Lost, OutOfTime) as error:
            is_partial = isinstance(error, OutOfTime)
    if "lowering" in stage:
        of_lowering = places.innermost(stage["lowering"], finding.evidence.operator)
    if session.expected.may_corrupt_worker:
        runner.worker.stop()
    words, traceback = stage.get("words", ""), places.traceback_of(frames, message)
    place = of_error or of_lowering or places.foreign_place(frames)
    if not (of_error or is_framework or places.is_owned(place.partition(":")[0], cause.owner)):
        place = ""  # a fault of the user's code is not to be put down to a framework's
    return public_location(Location(place, words, traceback, is_partial))
