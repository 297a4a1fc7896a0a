"""Two accounts of one finding, from two stores or two processes, made into one."""

from dataclasses import replace

from poolfuzz.findings.finding import Finding
from poolfuzz.findings.identity import split_id
from poolfuzz.findings.life import Event, after
from poolfuzz.findings.words import Words


def as_judged(finding: Finding, judged: Finding) -> Finding:
    """`finding`, with the cause, the words and the mark that a person has since given `judged`."""
    has_moved = finding.cause_id != judged.cause_id
    is_split = has_moved and (
        judged.state == "new" or judged.cause_id == split_id(finding.cause_id, finding.id)
    )
    if is_split:  # neither the words nor the mark of its former cause go with it
        finding = replace(Words().put_on(finding), is_listed=False)
        finding.state = after(finding.state, Event.SPLIT)
    made = Words.of(judged).over(Words.of(finding)).put_on(finding)
    made = made.in_cause_of(judged) if judged.root else replace(made, cause=judged.cause_id)
    made.judged, made.is_listed = judged.judged, finding.is_listed or judged.is_listed
    if judged.state == "known" and finding.is_same_result(judged):
        made.state = after(made.state, Event.MARKED)
    return made


def combined(a: Finding, b: Finding) -> Finding:
    """The later account stands, except against a person's word and the finding's discovery."""
    earlier, later = sorted((a, b), key=lambda finding: finding.updated)
    made = Words.of(later).over(Words.of(earlier)).put_on(later)
    made.hits = max(a.hits, b.hits)  # shards start from one store, so a sum would count twice
    made.ops = sorted({*a.ops, *b.ops})
    made.others = {**earlier.others, **later.others}
    made.is_listed = a.is_listed or b.is_listed

    # To read a finding from a known-fault file is no discovery, and does not undo one.
    first = min(a, b, key=lambda finding: (finding.is_imported, finding.first_seen))
    made.first_seen, made.found_after_seconds = first.first_seen, first.found_after_seconds
    made.is_imported = first.is_imported

    if later.state == "new":  # its store may not have known the finding's past
        made.state = after(earlier.state, Event.SEEN)
    if earlier.root and not later.root:
        made = made.in_cause_of(earlier)
    if a.judged != b.judged:
        unjudged, judged = sorted((a, b), key=lambda finding: finding.judged)
        made = as_judged(replace(made, cause=unjudged.cause_id), judged)
    return made
