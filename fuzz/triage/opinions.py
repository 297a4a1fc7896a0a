"""What other backends do with stored findings' cases."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from poolfuzz.backends import registry
from poolfuzz.findings.finding import Finding
from poolfuzz.fuzz.runtime.replaying import Replayed, replay_all
from poolfuzz.fuzz.runtime.sighting import underneath, what_is_missing, where_seen
from poolfuzz.fuzz.runtime.target import Target
from poolfuzz.fuzz.runtime.verdict import Trial, Verdict


def opinions(targets: Sequence[Target], findings: Sequence[Finding]) -> Iterator[Replayed[Verdict]]:
    """For each target in order, a verdict on each finding.

    A backend that a finding's own builds on is asked in the finding's environment, since its
    release there is the one that matters. If related backends pass without the finding's
    `--python` or `--preload`, the verdict says so.
    """
    for target in targets:
        places: dict[Target, list[int]] = {}
        for at, finding in enumerate(findings):
            places.setdefault(_place(target, finding), []).append(at)
        merged = Replayed(target.name, [Verdict("unavailable")] * len(findings))
        for place, positions in places.items():
            own = [findings[at] for at in positions]
            trials = [Trial(each.case, each.earlier, repeats=each.repeats) for each in own]
            (done,) = replay_all([place], trials)
            if done.problem and not merged.problem:
                merged.problem, merged.is_missing = done.problem, done.is_missing
            for at, finding, verdict in zip(positions, own, done.verdicts):
                is_related = verdict.status == "pass" and _are_related(target, finding)
                is_stand_in = is_related and bool(what_is_missing(finding, target, done.versions))
                merged.verdicts[at] = replace(verdict, is_stand_in=is_stand_in)
        yield merged


def _place(target: Target, finding: Finding) -> Target:
    if not _is_base(target, finding.backend):
        return target
    python = where_seen(finding, target).interpreter
    return target if python == target.interpreter else replace(target, inherited_python=python)


def _is_base(target: Target, heir: str) -> bool:
    """A plug-in that made a finding may be absent here."""
    try:
        return heir in registry.names() and bool(underneath(target.on(heir), target.name))
    except registry.Unavailable:
        return False


def _are_related(target: Target, finding: Finding) -> bool:
    return _is_base(target, finding.backend) or bool(underneath(target, finding.backend))
