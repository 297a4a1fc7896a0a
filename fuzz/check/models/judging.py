"""One backend's verdict on each whole model, with the lines at fault and their workarounds."""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from textwrap import shorten
from typing import Any

import numpy as np

from poolfuzz.backends.backend import Backend
from poolfuzz.cases.model.case import Transform
from poolfuzz.cases.model.errors import BadInput, Undefined
from poolfuzz.findings.identity import digest
from poolfuzz.fuzz.check.capture.graph import Data, Graph, Inputs, Model, Node
from poolfuzz.fuzz.check.capture.recording import Call, Recording
from poolfuzz.fuzz.check.gaps import Gap
from poolfuzz.fuzz.check.models.bench import Bench, Failure, Untestable
from poolfuzz.fuzz.check.models.comparing import FLOORS, Comparison, Result
from poolfuzz.fuzz.check.models.locating import Fault, Locator
from poolfuzz.fuzz.check.models.patches import Patch, fix_source, patches_for
from poolfuzz.fuzz.check.models.reproducing import reproducer
from poolfuzz.fuzz.check.outcome import CallStatus, Outcome
from poolfuzz.fuzz.check.trials import LEAVE_OUT, try_case

FAITHFUL_SHARE = 0.02  # the replay is this close to the script's own results, even to a GPU's
_UNFAITHFUL = Gap("it cannot be captured, as a replay of its calls gives other results")


@dataclass(eq=False)
class Blame:
    """Statements of a model that are wrong on one backend, with all that is known of them."""

    nodes: tuple[Node, ...]
    fault: Fault | None = None  # None if only the check of single calls has failed there
    call: Outcome | None = None  # of a single call among them, if that is wrong too
    script: str | None = None  # a reproducer
    patch: Patch | None = None

    @property
    def id(self) -> str:
        return digest(self.script or "")

    def avoids(self, backend: str) -> str:
        """Says in words what a repair of it avoids."""
        if self.call and (cause := self.call.cause):
            return f"cause {cause.id}, {cause.heading}"
        how = self.fault.failure.words if self.fault else self.call and self.call.reason
        return shorten(f"what happens on {backend}: {how}", 160, placeholder=" ...")


@dataclass(eq=False)
class ModelOutcome:
    """The verdict on one model on one backend."""

    status: CallStatus
    gap: Gap | None = None
    failure: Failure | None = None
    graph: Graph | None = None  # as this backend was given it
    blames: list[Blame] = field(default_factory=list)
    is_rest_right: bool = False  # whether all but the faulty statements have passed

    @property
    def word(self) -> str:
        if self.failure:
            return "cannot be exported" if self.failure.stage == "export" else "wrong"
        return {"pass": "right", "incomplete": "partly tested"}.get(self.status, "not tested")

    @property
    def faults(self) -> list[Blame]:
        return [blame for blame in self.blames if blame.fault]

    @property
    def lines(self) -> list[str]:
        return list(dict.fromkeys(node.source for each in self.faults for node in each.nodes))

    def but_for(self, gap: Gap | None) -> "ModelOutcome":
        """Returns "incomplete" if this is a pass and there is a gap, and otherwise itself."""
        if gap and self.status == "pass":
            return replace(self, status="incomplete", gap=gap, is_rest_right=False)
        return self

    @property
    def is_silently_wrong(self) -> bool:
        """Whether the model, or a part of it, has run and given a wrong result."""
        failures = [self.failure, *(blame.fault.failure for blame in self.blames if blame.fault)]
        return any(each and each.stage == "result" for each in failures)

    def faults_call(self, call: Call) -> bool:
        """Whether the call is part of a fault, or is a kernel that may have run inside one."""
        if call.is_kernel:
            return call.source in self.lines
        return any(call.is_statement(node) for blame in self.faults for node in blame.nodes)

    def vouches_for(self, call: Call, model: Model) -> bool:
        """Whether the call has passed as part of `model`, of which this is the outcome."""
        return self.is_rest_right and not self.faults_call(call) and call.is_needed_by(model)

    def details(self, reproducers: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the JSON's details. `reproducers` has the path of each script, by its id."""

        def facts(blames: list[Blame]) -> dict[str, Any]:
            nodes = [node for blame in blames for node in blame.nodes]
            paths = [str(reproducers[each.id]) for each in blames if each.id in reproducers]
            return {
                "lines": list(dict.fromkeys(node.source for node in nodes)),
                "operators": list(dict.fromkeys(node.op for node in nodes)),
                "reproducer": next(iter(paths), None),
            }

        def of_fault(blame: Blame) -> dict[str, Any]:
            cause = blame.call.cause if blame.call else None
            return facts([blame]) | {
                "reason": blame.fault and blame.fault.failure.words,
                "cause": cause and cause.id,
                "workaround": blame.patch and blame.patch.statements,
            }

        reason = self.failure.words if self.failure else self.gap and self.gap.reason
        faults = [of_fault(blame) for blame in self.faults]
        return facts(self.faults) | {"answer": self.word, "reason": reason, "faults": faults}


def runs_models(backend: Backend) -> bool:
    """Whether the backend runs PyTorch programs, and gives their values."""
    return backend.hooks.write_steps is None and backend.traits.has_values


def _second_input(first: Inputs) -> Inputs:
    """Returns the same values in another order, so that they stay within the model's domain.

    A tensor of one number is a placeholder, and gets made-up values. Integers may be indices or
    lengths, so they are shuffled only if the model takes nothing else.
    """
    random, storages = np.random.default_rng(0), dict[int, Any]()
    has_floats = any(data.is_float for data in first.values())

    def other(data: Data) -> Data:
        storage = data.storage
        if id(storage) not in storages:
            if data.is_float and storage.size > 1 and (storage == storage[0]).all():
                made_up = random.integers(1, 128, storage.size) / 128  # exact in every dtype
                storages[id(storage)] = made_up.astype(storage.dtype)
            elif data.is_float or not has_floats:
                storages[id(storage)] = random.permutation(storage.copy())
        return replace(data, storage=storages.setdefault(id(storage), storage.copy()))

    return {name: other(data) for name, data in first.items()}


def _is_finite(results: Any) -> bool:
    return all(np.isfinite(each.array).all() for each in results)


def _require_faithful(comparison: Comparison, of_script: list[list[Data] | None]) -> None:
    """Raises Untestable unless the replay gives the floats that the script got in each call."""
    got = [[Result(data.dtype, data.array()) for data in results or ()] for results in of_script]
    with np.errstate(all="ignore"):
        for each in comparison.differences(got, FAITHFUL_SHARE):
            if got[each.call][each.position].dtype in FLOORS:
                raise Untestable(_UNFAITHFUL)


class ModelJudge:
    """Judges a recording's models on one backend, and explains those that are wrong."""

    def __init__(self, bench: Bench, recording: Recording, say: Callable[[str], None]) -> None:
        """`say` is told what is being done."""
        self._bench, self._recording, self._say = bench, recording, say
        self._backend = bench.backend

    def outcome(self, model: Model) -> ModelOutcome:
        """Runs the model whole. Raises Unavailable if the backend breaks."""
        if model.graph is None:
            return ModelOutcome("unsupported", model.gap)
        self._say(f"running {model.name} whole")
        trains = self._recording.derivative_order > 0 and model.graph.has_gradients
        graph = self._bench.adapted(replace(model.graph, has_gradients=trains))
        try:
            self._require_dtypes(graph)
            graph, comparison = self._with_calls(model, graph)
        except Untestable as error:
            return ModelOutcome("unsupported", error.gap)
        judged = self._bench.judge(graph, comparison)
        self._bench.runner.worker.stop()  # it holds the compiled model, and its caches
        if judged.failure:
            return ModelOutcome("fail", failure=judged.failure, graph=graph)
        if judged.gap:
            return ModelOutcome("unsupported", judged.gap)
        gap = self.caveat(model, graph)
        status: CallStatus = "incomplete" if gap else "pass"
        return ModelOutcome(status, gap, graph=graph, is_rest_right=gap is None)

    def _require_dtypes(self, graph: Graph) -> None:
        """Raises Untestable if poolfuzz cannot hand the backend the model's floats."""
        backend = self._backend
        dtypes = {graph.values[name].dtype for name in (*graph.inputs, *graph.outputs)}
        if lacking := sorted(dtypes & FLOORS.keys() - set(backend.dtypes)):
            raise Untestable(Gap(f"{backend.name} has no {lacking[0]}", LEAVE_OUT))
        is_cast = any("autocast" in mode for node in graph.nodes for mode in node.modes)
        if is_cast and "autocast" not in backend.abilities:
            raise Untestable(Gap("it runs under autocast", "cast the model yourself"))

    def _with_calls(self, model: Model, graph: Graph) -> tuple[Graph, Comparison]:
        """Returns the graph with the calls to make, and what they must give. Raises Untestable."""
        assert model.graph
        # Put in evaluation mode for an export, it no longer gives what the script got.
        is_switched = "backward" not in self._backend.transforms and any(
            node.text != node.in_evaluation for node in model.graph.nodes
        )
        pairs = list(zip(graph.calls, model.results))
        if self._lacks_dynamic_shapes:
            pairs = [pair for pair in pairs if _shapes(pair[0]) == _shapes(graph.calls[0])]
        # An export takes its example's sizes of 1 to be fixed.
        dims = [(name, dim) for name in graph.inputs for dim in graph.varying_dims(name)]
        pairs.sort(key=lambda pair: any(pair[0][name].layout.shape[dim] == 1 for name, dim in dims))
        own_calls = tuple(call for call, _ in pairs)
        further = [_second_input(own_calls[0])] if graph.inputs else []
        graph = replace(graph, calls=(*own_calls, *further))
        comparison = self._bench.reference.comparison(graph)
        eager = comparison.eager
        if len(eager) < len(own_calls):
            raise Untestable(_UNFAITHFUL)
        if len(eager) > len(own_calls) and _is_finite(eager[0]) and not _is_finite(eager[-1]):
            comparison.eager = eager[:-1]  # the second input has left the model's domain
        if not is_switched:
            _require_faithful(comparison, [results for _, results in pairs])
        return replace(graph, calls=graph.calls[: len(comparison.eager)]), comparison

    @property
    def _lacks_dynamic_shapes(self) -> bool:
        traits = self._backend.traits
        return traits.keeps_dim_order and not traits.takes_dynamic_shapes

    def caveat(self, model: Model, graph: Graph) -> Gap | None:
        """Returns why a pass does not vouch for all of the model, or None if it does."""
        assert model.graph
        backend, device = self._backend, self._bench.runner.target.device.partition(":")[0]
        devices = {value.device for value in graph.values.values()} - {"cpu", device}
        if devices and backend.devices is None:
            reason = f"the script ran it on {min(devices)}, and it was tested on {device}"
            return Gap(reason, f"pass --device {min(devices)}")
        if model.graph.is_dynamic and self._lacks_dynamic_shapes:
            return Gap(f"{backend.name} is run with static shapes only", LEAVE_OUT)
        storages = Counter(graph.values[name].storage for name in graph.inputs)
        is_shared = any(storages[graph.values[name].storage] > 1 for name in graph.written)
        if is_shared and backend.layouts != "strides":
            return Gap("it writes to inputs that share memory, and was given copies", LEAVE_OUT)
        is_any_dynamic = any(m.graph and m.graph.is_dynamic for m in self._recording.models)
        matters = {
            "reads values": backend.compiles,
            "own gradient": graph.has_gradients,
            "no such dimension": not is_any_dynamic,  # a loss need not have the image's
        }
        return next((gap for word, gap in model.caveats.items() if matters.get(word, True)), None)

    def explain(
        self,
        outcome: ModelOutcome,
        calls: Mapping[Call, Outcome],
        seconds: float,
        *,
        shares_values: bool,
    ) -> None:
        """Adds the faults of a model to its outcome, each with a reproducer and a workaround.

        `calls` has the outcomes of the single calls. A statement whose call is wrong is blamed too,
        though the model's own values may not show that. `seconds` are for finding the faults.
        """
        if (graph := outcome.graph) is None:
            return
        wrong = {
            node: each
            for call, each in calls.items()
            if each.status == "fail"
            for node in graph.nodes
            if call.is_statement(node)
        }
        faults: list[Fault] = []
        if outcome.failure:
            locator = Locator(self._bench, graph, time.monotonic() + seconds, self._say)
            faults = locator.faults(outcome.failure, list(wrong))
            outcome.is_rest_right = locator.is_rest_right
        for fault in faults:
            self._say("writing a reproducer")
            call = next((wrong[node] for node in fault.piece.nodes if node in wrong), None)
            script = reproducer(self._bench, fault, shares_values=shares_values)
            outcome.blames.append(Blame(fault.piece.nodes, fault, call, script))
        at_fault = {node for fault in faults for node in fault.piece.nodes}
        outcome.blames += [Blame((n,), call=each) for n, each in wrong.items() if n not in at_fault]
        deadline = time.monotonic() + seconds
        for blame in outcome.blames:
            patches = (p for p in self.patches(graph, blame) if time.monotonic() < deadline)
            blame.patch = next((p for p in patches if self.cures(graph, blame.nodes, p)), None)

    def patches(self, graph: Graph, blame: Blame) -> list[Patch]:
        """Returns the repairs that may cure a fault: narrow ones and late statements first."""
        patches: list[Patch] = []
        if blame.fault is None or blame.fault.is_smallest:
            for node in reversed(blame.nodes):
                with suppress(Untestable):
                    patches += patches_for(self._bench.piece(graph, [node]))
        avoids = blame.avoids(self._backend.name)
        patches.sort(key=lambda patch: not patch.repair.is_narrow)
        return [replace(patch, avoids=avoids) for patch in patches]

    def cures(self, graph: Graph, nodes: tuple[Node, ...], patch: Patch) -> bool:
        """Whether these statements are right with the patch, on own and on made-up values."""
        self._say(f"trying the repair `{patch.repair.name}` at {patch.node.source}")
        with suppress(Untestable, BadInput, Undefined):
            piece = replace(self._bench.piece(graph, nodes), fix=fix_source([patch]))
            judged = self._bench.judge(piece)
            if judged.failure or judged.gap:
                return False
            cases = [patch.case]
            if graph.has_gradients and graph.values[patch.node.reads[0]].requires_grad:
                cases.append(replace(patch.case, transforms=(Transform("backward"),)))
            return not any(try_case(self._bench.runner, case, ()).is_wrong for case in cases)
        return False


def _shapes(inputs: Inputs) -> list[tuple[int, ...]]:
    return [data.layout.shape for data in inputs.values()]
