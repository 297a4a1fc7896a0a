"""Replays findings on other backends, to show which of them share a fault."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from poolfuzz.backends import registry
from poolfuzz.findings.finding import Finding
from poolfuzz.fuzz.runtime.replaying import Replayed, replay_all
from poolfuzz.fuzz.runtime.sighting import ancestor_named, what_is_missing, where_seen
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.runtime.verdict import Trial, Verdict


def opinions(targets: Sequence[Target], findings: Sequence[Finding]) -> Iterator[Replayed[Verdict]]:
    """Yields, for each target in turn, its verdicts on the findings, in the findings' order.

    A base of a finding's backend is run in the finding's environment, since its release there is
    the one that matters. If a related backend passes without the finding's `--python` or
    `--preload`, the verdict has `is_stand_in` set.
    """
    for target in targets:
        places: dict[Target, list[int]] = {}
        for at, finding in enumerate(findings):
            places.setdefault(_place(target, finding), []).append(at)
        merged = Replayed(target.name, [Verdict("unavailable")] * len(findings))
        for place, positions in places.items():
            to_replay = [findings[at] for at in positions]
            trials = [Trial(each.case, each.earlier, repeats=each.repeats) for each in to_replay]
            (replayed,) = replay_all([place], trials)
            if replayed.problem and not merged.problem:
                merged.problem, merged.is_missing = replayed.problem, replayed.is_missing
            for at, finding, verdict in zip(positions, to_replay, replayed.verdicts):
                is_related = verdict.status == "pass" and _are_related(target, finding)
                is_stand_in = is_related and bool(
                    what_is_missing(finding, target, replayed.versions)
                )
                merged.verdicts[at] = replace(verdict, is_stand_in=is_stand_in)
        yield merged


def _place(target: Target, finding: Finding) -> Target:
    """Returns the target, moved to the finding's interpreter if it is a base of that backend."""
    if not _is_base(target, finding.backend):
        return target
    python = where_seen(finding, target).interpreter
    return target if python == target.interpreter else replace(target, inherited_python=python)


def _is_base(target: Target, dependent: str) -> bool:
    """Returns whether the backend `dependent` builds on the target. False for an absent plug-in."""
    try:
        return dependent in registry.names() and bool(
            ancestor_named(target.on(dependent), target.name)
        )
    except registry.Unavailable:
        return False


def _are_related(target: Target, finding: Finding) -> bool:
    return _is_base(target, finding.backend) or bool(ancestor_named(target, finding.backend))
