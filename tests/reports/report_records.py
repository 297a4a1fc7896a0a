"""Findings and runs to fill a store with, and readers for what is rendered from it."""

from html.parser import HTMLParser

from markdown_it import MarkdownIt

from poolfuzz.cases import parse
from poolfuzz.findings.finding import Finding
from poolfuzz.findings.run import Run, Tally
from poolfuzz.findings.store import Store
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


def finding(key="aaaa", op="max_pool2d", **changed):
    values = {"values": "nan"} if "special values" in changed.get("signature", ()) else {}
    step = {"op": op, "args": {"kernel_size": 2}}
    given = {
        "backend": "xla",
        "cause": f"c-{key}" if changed.get("minimized", True) else "",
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
    return Finding(id=key, **given | changed)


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
    with Store(folder, create=True) as store, store.transaction():
        for record in records:
            (store.put_run if isinstance(record, Run) else store.put)(record)
    return folder


def report(folder, format, *records, script=SCRIPT):
    with Store(fill(folder, *records)) as store:
        return render(store, format, script if callable(script) else lambda _: script)


def every_state():
    return (
        finding("known", state="known", note="Reported.", link="https://example.test/1"),
        finding("marked", state="known", backend="torch", check="crash", excerpt={}),
        finding("fixed", state="fixed"),
        finding("pending", minimized=False),
        finding("new", op="avg_pool2d"),
        finding("regressed", state="regressed"),
    )


def ranked_causes():
    """Five causes. The first is known, has three findings, and is torch's fault."""
    shared = {"cause": "c-old", "root": "torch", "owner": "torch"}
    return (
        finding("low", check="layout", excerpt={}, detail="not contiguous"),
        finding("gone", state="fixed"),
        finding("on-xla", state="known", hits=2, verdict="reported", note="Off by one.", **shared),
        finding(
            "on-jax",
            "avg_pool2d",
            backend="jax",
            hits=4,
            first_seen=LATER,
            last_seen=LATER,
            **shared,
        ),
        finding("on-torch", state="known", backend="torch", first_seen=NIGHT_BEFORE, **shared),
        finding("medium", state="regressed", signature=("special values",)),
        finding("high", "avg_pool2d"),
    )


def hostile_records():
    words = dict.fromkeys(("detail", "diagnostics", "note", "backend", "device"), HOSTILE)
    words |= dict.fromkeys(("owner", "platform", "verdict"), HOSTILE)
    words["cause"] = HOSTILE.replace("\ud800", "")  # SQLite takes no lone surrogate in an id
    tables = {"versions": {HOSTILE: HOSTILE}, "others": {HOSTILE: f"fail: {HOSTILE}"}}
    excerpt = {"shape": [2], "expected": [HOSTILE] * 2, "observed": [0, 1], "wrong": [True] * 2}
    lists = {"signature": (HOSTILE,), "ops": [HOSTILE], "excerpt": excerpt}
    tally = {"reason": HOSTILE, "versions": {HOSTILE: HOSTILE}, "ops": {HOSTILE: {"fail": 1}}}
    broken = run(HOSTILE, tally=tally, problems=[HOSTILE], exclusions=[HOSTILE], notices=[HOSTILE])
    broken.id = "broken"
    return (
        finding('"><b>`', link="javascript:ran=1", **words, **tables, **lists),
        finding("b", state="known", note=HOSTILE, link='https://example.test/"><b>)[a](x'),
        broken,
        finding("member", **words, **tables, **lists),
        finding("pending", minimized=False, **words, **tables, **lists),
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
