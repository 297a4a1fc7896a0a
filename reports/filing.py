"""What a person must do before filing a bug report, by the rules of the owner's tracker."""

from collections.abc import Iterator
from urllib.parse import quote, urlencode

import numpy as np

from poolfuzz.backends.traits import Tracker
from poolfuzz.findings.cause import Cause
from poolfuzz.findings.finding import Finding
from poolfuzz.reports.escaping import code, linked

# The relative and the absolute tolerance of `torch.testing.assert_close`. Other dtypes are exact.
_DEFAULT_TOLERANCES = {
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
}


def address(tracker: Tracker, page: str, query: dict[str, str]) -> str:
    """Returns the address of a page of the tracker's repository, such as "issues/new"."""
    suffix = f"?{urlencode(query, quote_via=quote)}" if query else ""
    return f"https://github.com/{tracker.repository}/{page}{suffix}"


def form_query(tracker: Tracker) -> dict[str, str]:
    return {"template": tracker.template} if tracker.template else {}


def environment_command(tracker: Tracker, finding: Finding) -> str:
    """Returns, as Markdown, the command whose output the tracker asks for."""
    return code(f"{finding.python or 'python'} {tracker.environment}")


def checklist(finding: Finding, cause: Cause, tracker: Tracker | None) -> str:
    """Returns the section that opens a report. `finding` must be a public one."""
    steps = ["Run the script below yourself, and see that it fails as this report says."]
    if cause.words.link:
        steps.append(
            f"This is already known at {linked(cause.words.link)}. Add what is new there, and"
            " open an issue only if that turns out to be another fault."
        )
    elif tracker:
        search = address(tracker, "issues", {"q": f"is:issue {cause.operator}"})
        steps.append(f"Look for an existing issue: {linked(search)}")
    if tracker:
        steps += _rules(finding, tracker)
        steps.append(
            f"New issues go to {linked(address(tracker, 'issues/new', form_query(tracker)))}"
        )
    steps.append("Delete this section.")
    numbered = (f"{number}. {step}" for number, step in enumerate(steps, 1))
    return "## Before you file\n\n" + "\n".join(numbered)


def _rules(finding: Finding, tracker: Tracker) -> Iterator[str]:
    if tracker.environment:
        yield f"Paste the output of {environment_command(tracker, finding)} under the versions."
    yield from tracker.rules
    if not tracker.has_fuzzer_rules:
        return
    if finding.check == "indices":
        objection = "compares the indices of a maximum"
    elif _is_within_default_tolerances(finding):
        objection = "shows only differences within the default tolerances of `assert_close`"
    else:
        yield (
            "Add the label `topic: fuzzer`. This report meets the form's rules for fuzzers: it"
            " rests on no index, no difference within the default tolerances and no random"
            " number, and its baseline is computed in float64."
        )
        return
    yield (
        f"**This report {objection}, which the form's rules for fuzzers exclude.** Show the fault"
        " in another way, or say why it is one all the same."
    )


def _is_within_default_tolerances(finding: Finding) -> bool:
    """Returns whether `torch.testing.assert_close` would accept all of the stored elements."""
    excerpt = finding.excerpt
    if not any(excerpt.get("wrong", ())):
        return False
    relative, absolute = _DEFAULT_TOLERANCES.get(finding.case.input.dtype, (0, 0))
    wrong = np.array(excerpt["wrong"], bool)
    expected, observed = (np.array(excerpt[key], float)[wrong] for key in ("expected", "observed"))
    return bool(np.allclose(observed, expected, relative, absolute))
