"""The terminal speaks of causes, and not of each of their findings."""

from dataclasses import replace
from types import SimpleNamespace

from support import a_cause, a_finding, case

from poolfuzz.findings.run import Run, Tally
from poolfuzz.fuzz.cli.summary import Progress, print_summary
from poolfuzz.reports.assessment import assess

POOL = case([1, 1, 3, 3], ("avg_pool2d", {"kernel_size": 2}))
FINDINGS = [a_finding(f"on-{name}", POOL, backend=name) for name in ("torch", "xla", "torchax")]
CAUSE = a_cause("cause-1", *FINDINGS)


def announced(capsys, *causes):
    with Progress() as progress:
        for cause in causes:
            for finding in cause.findings:
                progress.announce(cause, finding)
    return [line.split()[:2] for line in capsys.readouterr().err.splitlines()]


def summary(capsys, cause, fail_on="low", **tally):
    backends = {"xla": Tally(programs=100, comparisons=900, **tally)}
    run = Run("run", "2026-01-01T00:00:00", 1, finished=True, backends=backends)
    run.fail_on = fail_on
    ledger = SimpleNamespace(news={finding.id for finding in cause.findings}, spread={})
    results = {"causes": [cause], "pending": [], "assessment": assess([run], [cause], [], [])}
    print_summary(SimpleNamespace(run=run, ledger=ledger, interrupted=False, **results))
    return capsys.readouterr().out


def test_a_new_or_regressed_cause_is_announced_once(capsys):
    regressed = replace(CAUSE, id="cause-2", state="regressed")
    expected = [["new", "cause-1"], ["regressed", "cause-2"]]
    assert announced(capsys, CAUSE, regressed, CAUSE) == expected


def test_a_known_cause_and_a_fixed_finding_are_not_announced(capsys):
    fixed = a_cause("cause-2", FINDINGS[0].with_history(is_fixed=True))
    assert announced(capsys, replace(CAUSE, state="known"), fixed) == []


def test_the_summary_has_one_line_for_a_cause_whose_findings_changed(capsys):
    changed = [finding.with_history(is_changed=True) for finding in FINDINGS]
    text = summary(capsys, a_cause("cause-1", *changed, state="known"))
    (line,) = (line for line in text.splitlines() if "another way" in line)
    assert line.startswith("known cause-1") and line.endswith("on torch, torchax, xla")
    assert not any(finding.id in text for finding in FINDINGS)


def test_fallbacks_and_masked_programs_are_put_in_words_if_there_are_any(capsys):
    text = summary(capsys, CAUSE, fallback=12, shadowed=35)
    assert "xla handed 12 programs to PyTorch's CPU kernels" in text
    assert "one cause could have hidden another: xla 35%." in text
    assert "shadow" not in text and "fallback" not in text
    text = summary(capsys, CAUSE)
    assert "handed" not in text and "hidden" not in text


def test_a_cause_below_fail_on_is_not_called_red(capsys):
    layout = a_cause("cause-2", a_finding("layout", POOL, "layout", backend="xla"))
    assert "stays red" in summary(capsys, layout)
    text = summary(capsys, layout, fail_on="high")
    assert "Status 0" in text and "stays red" not in text


def test_a_problem_names_its_backend_once():
    backends = {name: Tally(comparisons=9) for name in ("mine.py:pool", "xla")}
    run = Run("run", "2026-01-01T00:00:00", 1, finished=True, backends=backends)
    run.problems.append("mine.py:pool: it is slow")
    expected = ["mine.py:pool: it is slow", "xla: mine.py:pool: it is slow"]
    assert sorted(assess([run], [], [], []).incomplete) == expected
