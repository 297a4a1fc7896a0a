"""From real failures to their causes: the operator at fault, repairs, and the catalogue."""

import pytest
from support import ROOT, case, poolfuzz

from poolfuzz.findings.review.catalogue import catalogue
from poolfuzz.findings.review.known import Known, load_known
from poolfuzz.findings.storage.store import Store
from poolfuzz.fuzz.check.causes import Explainer
from poolfuzz.fuzz.reduce.fault import Fault
from poolfuzz.fuzz.runtime.runner import Runner
from poolfuzz.fuzz.runtime.target import Target

THREE_PLANTS = ROOT / "tests" / "kernel_plants.py"
NEGATIVE_DIM = "de0eb8fbcb"  # torchax's slice_scatter, in the catalogue
NARROWED = case(
    [2, 3, 4], ("narrow", {"dim": -1, "start": 1, "length": 2}), transforms=["backward"]
)


def pool(shape=(2, 3, 7, 7), strides=None, **args):
    return case(list(shape), ("avg_pool2d", {"kernel_size": 2, **args}), strides=strides)


def explained(runner, *cases, store=None, known=None):
    with Explainer.opened(runner, store, known or Known()) as explainer:
        return [explainer.explain_all(runner.replay(made)) for made in cases]


@pytest.fixture(scope="module")
def planted():
    with Runner(Target("torch", preload=str(THREE_PLANTS))) as runner:
        yield runner


@pytest.fixture
def minimizations(monkeypatch):
    """The cases whose minimization has begun."""
    begun, minimize = [], Fault.minimize
    monkeypatch.setattr(Fault, "minimize", lambda f, t: begun.append(t.case) or minimize(f, t))
    return begun


def test_three_faults_of_one_kernel_are_three_causes_with_a_repair_each(planted):
    channels_last = pool(strides=[147, 1, 21, 3])
    found = explained(planted, pool(divisor_override=3), pool(ceil_mode=True), channels_last)
    assert len({cause.id for cause, _ in found}) == 3
    repairs = [cause.repair for cause, _ in found]
    assert repairs == ["divided afterwards", "ceil_mode as padding", "contiguous"]


def test_a_failure_of_a_known_cause_is_not_minimized(planted, minimizations):
    larger = pool((3, 2, 9, 11), kernel_size=(3, 2), padding=1, divisor_override=5)
    first, second = explained(planted, pool(divisor_override=3), larger)
    assert (first.finding.id, len(minimizations)) == (second.finding.id, 1)


def test_a_marked_cause_does_not_hide_a_second_in_a_later_step(planted, tmp_path, monkeypatch):
    ((marked, _),) = explained(planted, pool(divisor_override=3), store=tmp_path)
    poolfuzz("triage", "mark", marked.id, "--known", tmp_path / "k.toml", "--store", tmp_path)
    steps = [("avg_pool2d", {"kernel_size": 2, "divisor_override": 3})]
    steps += [("avg_pool2d", {"kernel_size": 2, "ceil_mode": True})]
    known = load_known(tmp_path / "k.toml")
    alone, both = explained(planted, *(case([1, 1, 6, 6], *steps[:n]) for n in (1, 2)), known=known)
    assert (alone.cause.id, alone.cause.state) == (marked.id, "known")
    assert (both.cause.state, both.cause.repair) == ("new", "ceil_mode as padding")
    monkeypatch.setattr("poolfuzz.fuzz.check.causes.MOST_FAILURES", 1)
    assert explained(planted, case([1, 1, 6, 6], *steps), known=known) == [None]


def test_a_gradient_is_blamed_on_the_call_that_computes_it(runner, without_catalogue):
    arguments = {"src": {"shape": [1]}, "dim": -1, "start": 1}
    found = explained(runner("torchax"), NARROWED, case([2], ("slice_scatter", arguments)))
    assert found[0].cause.id == found[1].cause.id
    assert (found[0].cause.operator, found[0].cause.repair) == (
        "slice_scatter",
        "dimensions wrapped",
    )
    assert found[0].cause.title.startswith("slice_scatter ")


def test_the_catalogue_gives_an_id_and_words_and_no_state(runner, minimizations, tmp_path):
    ((cause, _),) = explained(runner("torchax"), NARROWED, store=tmp_path)
    assert (cause.id, cause.state, minimizations) == (NEGATIVE_DIM, "new", [])
    assert cause.words.note == catalogue().causes[NEGATIVE_DIM].words.note
    with Store(tmp_path) as store:
        assert [each.id for each in store.causes()] == [NEGATIVE_DIM]


def test_every_command_prints_one_id_for_one_fault(tmp_path):
    (file := tmp_path / "case.json").write_text(pool(ceil_mode=True).dumps())
    (script := tmp_path / "net.py").write_text(
        "import torch\ntorch.nn.AvgPool2d(2, ceil_mode=True)(torch.rand(1, 3, 5, 5))\n"
    )
    (empty := tmp_path / "known.toml").write_text("")
    search = ("--op", "avg_pool2d", "--dtype", "float32", "--transform", "none", "--seed", 1)

    def answer(command, *arguments):
        store = ("--store", tmp_path / command)
        return poolfuzz(
            command, *arguments, "--backend", "torch", "--json", *store, plant="ceil"
        ).json

    ids = [
        answer("run", *search, "--near", file, "--cases", 4, "--jobs", 1)["causes"][0]["id"],
        answer("check", script, "--time", 0)["causes"][0]["id"],
        answer("replay", file, "--known", empty)["results"][0]["cause"],
        answer("minimize", file, "--keep")["cause"],
        answer("diff", *search, "--cases", 4)["broken"][0]["id"],
    ]
    assert ids == [ids[0]] * 5


@pytest.mark.usefixtures("without_catalogue")
def test_a_cause_of_the_base_does_not_hide_a_fault_that_the_base_lacks(runner, tmp_path):
    def nearest(shape, *factors):
        return case([1, 1, *shape], ("interpolate", {"scale_factor": list(factors)}))

    ((eager, _),) = explained(runner("torch"), nearest((2, 32), 1.25, 4), store=tmp_path)
    ((compiled, _),) = explained(runner("torch-aot"), nearest((2, 1), 1.25, 1), store=tmp_path)
    assert (eager.root, compiled.root) == ("torch", "torch-aot")
