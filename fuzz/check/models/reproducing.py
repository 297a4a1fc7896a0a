"""A standalone script for a failing piece of a model, on made-up weights and inputs."""

import base64
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from poolfuzz.backends.source.prelude import opening
from poolfuzz.backends.source.reproducer import worker_variables
from poolfuzz.cases.model.dtypes import Array
from poolfuzz.findings import text
from poolfuzz.fuzz.check.capture.graph import Data, Graph
from poolfuzz.fuzz.check.models.bench import Bench, Failure
from poolfuzz.fuzz.check.models.locating import Fault
from poolfuzz.fuzz.check.models.source import IMPORTS, model_source, plain, settings_of
from poolfuzz.fuzz.check.stand_ins import rough_size
from poolfuzz.fuzz.runtime.places import shown_path


class _Filling(NamedTuple):
    """The values of one storage, and a NumPy expression that gives them."""

    array: Array
    source: str


def _made_up(storage: Array, seed: int) -> _Filling:
    """Returns values that share with the user's only a rough size, a sign, and any NaN or inf."""
    count, random = storage.size, np.random.RandomState(seed)  # its stream never changes
    generator = f"np.random.RandomState({seed})"
    if storage.dtype.kind != "f":
        # They may be indices, so none is larger than the largest of the user's.
        end = 1 << max(int(np.abs(storage).max(initial=0) + 1).bit_length() - 1, 0)
        return _Filling(random.randint(0, end, count), f"{generator}.randint(0, {end}, {count})")
    finite = storage[np.isfinite(storage)].astype(np.float64)
    scale = rough_size(float(np.abs(finite).mean()) if finite.size else 0)
    if finite.size and finite.min() >= 0:  # it may be a variance, or go into a logarithm
        array, source = random.uniform(0.5, 2, count), f"{generator}.uniform(0.5, 2, {count})"
    else:
        array, source = random.randn(count), f"{generator}.randn({count})"
    if scale != 1:
        array, source = array * scale, f"{source} * {scale!r}"
    for special in np.unique(storage[~np.isfinite(storage)]).tolist():
        every = 3 if finite.size else 1
        array = np.where(np.arange(count) % every, array, special)
        source = f'np.where(np.arange({count}) % {every}, {source}, float("{special}"))'
    return _Filling(array, source)


def _own(storage: Array, seed: int) -> _Filling:
    data = base64.b64encode(storage.tobytes()).decode()
    return _Filling(storage, f'np.frombuffer(base64.b64decode("{data}"), "{storage.dtype.name}")')


def _filled(graph: Graph, fillings: dict[int, _Filling]) -> Graph:
    """Returns the graph on other values. `fillings` are by the id of the storage they replace."""
    arrays = {
        key: fillings[key].array.astype(data.storage.dtype)
        for key, data in {id(data.storage): data for data in graph.tensors}.items()
    }

    def filled(tensors: dict[str, Data]) -> dict[str, Data]:
        return {name: replace(d, storage=arrays[id(d.storage)]) for name, d in tensors.items()}

    calls = tuple(filled(dict(call)) for call in graph.calls)
    return replace(graph, weights=filled(dict(graph.weights)), calls=calls)


def _builder(graph: Graph, fillings: dict[int, _Filling]) -> str:
    """Returns the source of `new_model(device)`, which gives a new model and each call's inputs."""
    lines, names = [], dict[int, str]()
    users = Counter(id(data.storage) for data in graph.tensors)

    def tensor(name: str, data: Data) -> str:
        key, (shape, strides, offset) = id(data.storage), data.layout
        source = f"torch.tensor({fillings[key].source}).to(torch.{data.dtype})"
        if data.is_whole and users[key] == 1:
            view = f"view({shape})" if data.layout.is_plain else f"as_strided({shape}, {strides})"
            source = f"{source}.{view}.detach().to(device)"
        else:
            if key not in names:
                names[key] = f"storage{len(names)}"
                lines.append(f"{names[key]} = {source}.to(device)")
            source = f"{names[key]}.as_strided({shape}, {strides}, {offset})"
        is_followed = name not in graph.weights and graph.is_differentiated(name)
        return f"{source}.requires_grad_()" if is_followed else source

    weights = [f"    {tensor(*pair)},  # {pair[0]}" for pair in graph.weights.items()]
    calls = [f"    [{', '.join(tensor(*pair) for pair in call.items())}]," for call in graph.calls]
    lines += ["weights = [", *weights, "]", "calls = [", *calls, "]"]
    lines.append("return Model(*weights), calls")
    return "def new_model(device):\n" + "".join(f"    {line}\n" for line in lines)


def _script(bench: Bench, graph: Graph, fillings: dict[int, _Filling], failure: Failure) -> str:
    target, backend = bench.runner.target, bench.backend
    operators = ", ".join(dict.fromkeys(node.op for node in graph.nodes))
    head = [
        f"# {plain(f'{backend.name} gets {operators} wrong: {failure.words}'[:300])}",
        f"# Seen with {plain(text.versions(bench.runner.worker.versions))}",
        "import base64, os, runpy",
        *worker_variables(backend, target.device),
    ]
    imports, setup = opening(backend, target.device)
    all_imports = dict.fromkeys(f"{imports}{IMPORTS}import numpy as np".split("\n"))
    main = [
        'model, calls = new_model("cpu")',
        f"expected = [results(model, model, xs, {settings_of(graph)}) for xs in calls]",
    ]
    if target.preload:  # after eager's run, which it must not touch
        file = f'os.getenv("POOLFUZZ_PRELOAD", {shown_path(target.preload)!a})'
        main.append(f"preloaded = runpy.run_path(os.path.expanduser({file}))")
    main += ["model, calls = new_model(home)", "run = routed(model)"]
    main.append("got = [call(run, model, xs) for xs in calls]")
    if difference := failure.difference:
        at = f"[{difference.call}][{difference.position}]"
        limits = f"rtol=0, atol={difference.tolerance:.3g}, equal_nan=True"
        main.append(f"torch.testing.assert_close(got{at}, expected{at}, {limits})")
    model = model_source(graph, backend).removeprefix(IMPORTS)
    parts = ["\n".join([*head, *all_imports]), setup, model, _builder(graph, fillings)]
    return "\n\n".join(part.strip("\n") for part in (*parts, "\n".join(main))) + "\n"


def reproducer(bench: Bench, fault: Fault, *, shares_values: bool) -> str | None:
    """Returns a script that needs no poolfuzz and fails as the piece does, or None.

    It has been shown to fail on the very values that it makes. Those are made up. Only if they do
    not fail, and `shares_values`, are they the user's own.
    """
    graph, difference = fault.piece, fault.failure.difference
    if difference and not graph.is_dynamic:
        graph = replace(graph, calls=graph.calls[: difference.call + 1])
    storages = {id(data.storage): data.storage for data in graph.tensors}
    for fill in (_made_up, _own) if shares_values else (_made_up,):
        fillings = {key: fill(array, seed) for seed, (key, array) in enumerate(storages.items())}
        failure = bench.judge(_filled(graph, fillings)).failure
        if failure and failure.error_type == fault.failure.error_type:
            return _script(bench, graph, fillings, failure)
    return None
