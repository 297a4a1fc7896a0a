"""Findings and runs to fill a store with, and readers for what is rendered from it."""

from dataclasses import fields
from html.parser import HTMLParser

from markdown_it import MarkdownIt

from poolfuzz.cases import parse
from poolfuzz.cases.features.signature import main_op
from poolfuzz.findings.cause import Cause, ranked
from poolfuzz.findings.evidence import Evidence
from poolfuzz.findings.finding import Finding, History
from poolfuzz.findings.location import Location
from poolfuzz.findings.run import Run, Tally
from poolfuzz.findings.storage.store import Store
from poolfuzz.findings.words import Words
from poolfuzz.reports.render import render

NIGHT, NIGHT_BEFORE = "2030-01-02T03:00:00.000+00:00", "2030-01-01T03:00:00.000+00:00"
LATER = "2030-01-02T04:00:00.000+00:00"
SCRIPT = 'import torch\n\nassert torch.ones(1) < 2, "a & b"\n'
HOSTILE = (
    '=1+1 </noscript></script></details><img src=x onerror="window.ran=1"> [a](javascript:ran=1)'
    " | `` \\| \n```\n# heading\n<b>\x1b[31m\x00\x07\ud800\uffff\u202e @someone www.example.test"
)
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
MARKDOWN.validateLink = lambda address: True  # the report must not lean on a renderer's caution


def made(key, backend, check, case, signature=(), **more):
    """A finding. `more` may also name the fields of its history."""
    history = {each.name: more.pop(each.name) for each in fields(History) if each.name in more}
    given = {"evidence": Evidence(main_op(case)), "history": History(**history)}
    return Finding(key, backend, check, case, signature, **given | more)


def finding(key="aaaa", op="max_pool2d", **changed):
    values = {"values": "nan"} if "special values" in changed.get("signature", ()) else {}
    step = {"op": op, "args": {"kernel_size": 2}}
    given = {
        "backend": "xla",
        "check": "values",
        "case": parse({"format": 1, "input": {"shape": [1, 4, 4], **values}, "steps": [step]}),
        "signature": ("dilation > 1",),
        "detail": "at [0, 1, 0]: expected 3.0, got 7.5 (2 of 4 differ)",
        "excerpt": {
            "shape": [1, 2, 2],
            "start": 0,
            "expected": [1.0, 2.0, 3.0, "nan"],
            "observed": [1.0, 2.0, 7.5, 4.0],
            "wrong": [False, False, True, True],
        },
        "versions": {"torch-xla": "2.9.0", "torch": "2.9.1"},
        "others": {"torch": "pass", "jax": "fail: values"},
        "failures": 10,
        "runs": 10,
        "found_after_seconds": 4.0,
        "first_seen": NIGHT,
        "last_seen": NIGHT,
    }
    return made(key, **given | changed)


def found(key="aaaa", op="max_pool2d", *, state="new", cause=None, judged="", **changed):
    """A cause with one finding, or a pending finding. `changed` may name the fields of either."""
    words = Words(*(changed.pop(name, "") for name in Words._fields))
    root, owner = changed.pop("root", None), changed.pop("owner", "torch-xla")
    own = finding(key, op, is_fixed=state == "fixed", **changed)
    if not own.minimized:
        return own
    root = root or own.backend
    return Cause(cause or f"c-{key}", (own,), root, owner, state, words, judged=judged)


def causes_of(records):
    """The causes among the records, ranked. Those with one id are made one."""
    causes = {}
    for cause in (record for record in records if isinstance(record, Cause)):
        causes[cause.id] = causes[cause.id].absorbing(cause) if cause.id in causes else cause
    return ranked(causes.values())


def run(backend="xla", started=NIGHT, *, tally=None, **changed):
    counts = {
        "programs": 45,
        "comparisons": 240,
        "seconds": 60.0,
        "ops": {"max_pool2d": {"pass": 9, "fail": 2}, "MaxPool1d": {"pass": 3, "fail": 1}},
        "features": {"ceil_mode": 5},
    }
    given = {"seed": 1, "seconds": 60.0, "finished": True} | changed
    key = f"{backend} {started} {changed.get('device')}"
    return Run(key, started, backends={backend: Tally(**counts | (tally or {}))}, **given)


def fill(folder, *records):
    """Stores causes, pending findings and runs."""
    with Store(folder, create=True) as store, store.transaction():
        for record in (*causes_of(records), *(r for r in records if not isinstance(r, Cause))):
            {Cause: store.put, Finding: store.put_pending, Run: store.put_run}[type(record)](record)
    return folder


def report(folder, format, *records, script=SCRIPT):
    with Store(fill(folder, *records)) as store:
        return render(store, format, script if callable(script) else lambda _: script)


def every_state():
    return (
        found("known", state="known", note="Reported.", link="https://example.test/1"),
        found("marked", state="known", backend="torch", check="crash", excerpt={}),
        found("fixed", state="fixed"),
        found("pending", minimized=False),
        found("new", op="avg_pool2d"),
        found("regressed", state="regressed"),
    )


def ranked_causes():
    """Five causes. The first is known, has three findings, and is torch's fault."""
    shared = {"cause": "c-old", "root": "torch", "owner": "torch"}
    return (
        found("low", check="layout", excerpt={}, detail="not contiguous"),
        found("gone", state="fixed"),
        found("on-xla", state="known", hits=2, verdict="reported", note="Off by one.", **shared),
        found(
            "on-jax",
            "avg_pool2d",
            backend="jax",
            hits=4,
            first_seen=LATER,
            last_seen=LATER,
            **shared,
        ),
        found("on-torch", state="known", backend="torch", first_seen=NIGHT_BEFORE, **shared),
        found("medium", state="regressed", signature=("special values",)),
        found("high", "avg_pool2d"),
    )


def hostile_records():
    words = dict.fromkeys(("detail", "diagnostics", "note", "backend", "device"), HOSTILE)
    words |= dict.fromkeys(("owner", "platform", "verdict"), HOSTILE)
    words["cause"] = HOSTILE.replace("\ud800", "")  # SQLite takes no lone surrogate in an id
    tables = {"versions": {HOSTILE: HOSTILE}, "others": {HOSTILE: f"fail: {HOSTILE}"}}
    excerpt = {"shape": [2], "expected": [HOSTILE] * 2, "observed": [0, 1], "wrong": [True] * 2}
    lists = {"signature": (HOSTILE,), "ops": (HOSTILE,), "excerpt": excerpt}
    lists["evidence"] = Evidence(HOSTILE, HOSTILE, HOSTILE)
    lists["location"] = Location(HOSTILE, HOSTILE, HOSTILE)
    tally = {"reason": HOSTILE, "versions": {HOSTILE: HOSTILE}, "ops": {HOSTILE: {"fail": 1}}}
    broken = run(HOSTILE, tally=tally, problems=[HOSTILE], exclusions=[HOSTILE], notices=[HOSTILE])
    broken.id = "broken"
    return (
        found('"><b>`', link="javascript:ran=1", **words, **tables, **lists),
        found("b", state="known", note=HOSTILE, link='https://example.test/"><b>)[a](x'),
        broken,
        found("member", **words, **tables, **lists),
        found("pending", minimized=False, **words, **tables, **lists),
    )


def listed(page):
    return page.locator("#list > *").evaluate_all("nodes => nodes.map(node => node.dataset.id)")


def opened(page):
    return page.locator(".card[open]").evaluate_all("all => all.map(e => e.parentNode.dataset.id)")


class Tags(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.found, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.found.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def names(self):
        return [tag for tag, _ in self.found]

    def values(self, name):
        return [attrs[name] for _, attrs in self.found if name in attrs]
