"""Builds a model from the host's plain data, runs it, and returns plain data.

`program` is the namespace of the model's source, with `Model`, `routed` and `call`.
"""

import time
from typing import Any

import torch

program = globals()
FEWEST_RUNS, TIMED_SECONDS = 3, 0.5


def built(data: Any, device: Any = "cpu", wide: bool = False) -> Any:
    """Returns a new model and the inputs of each call. With `wide`, all floats are float64."""
    storages = []
    for carrier, raw, name in data["storages"]:
        flat, dtype = torch.empty(0), getattr(torch, name)
        if raw:
            flat = torch.frombuffer(bytearray(raw), dtype=getattr(torch, carrier))
        dtype = torch.float64 if wide and dtype.is_floating_point else dtype
        storages.append(flat.to(device if data["keeps_layouts"] else "cpu", dtype, copy=True))

    def tensor(storage: int, layout: Any, is_whole: bool, requires_grad: bool) -> Any:
        x = storages[storage].as_strided(*layout)
        return (x.detach() if is_whole else x).to(device).requires_grad_(requires_grad)

    model = program["Model"](*(tensor(*each) for each in data["weights"]))
    return model, [[tensor(*each) for each in call] for call in data["calls"]]


def packed(x: Any) -> Any:
    """Returns a tensor's dtype and shape, and its elements as bytes of a dtype that NumPy has."""
    array = (x.float() if x.is_floating_point() and x.element_size() < 4 else x).numpy(force=True)
    return str(x.dtype).removeprefix("torch."), tuple(x.shape), array.dtype.name, array.tobytes()


def on_backend(data: Any, is_timed: bool) -> Any:
    """Returns the results of each call, and if `is_timed` the least time that the last takes."""
    torch.backends.cudnn.allow_tf32 = False  # a GPU's default for convolutions is not float32
    model, calls = built(data, program["home"])
    run = program["routed"](model)
    found = [[packed(each) for each in program["call"](run, model, inputs)] for inputs in calls]
    seconds: list[float] = []
    while is_timed and (len(seconds) < FEWEST_RUNS or sum(seconds) < TIMED_SECONDS):
        started = time.perf_counter()
        program["call"](run, model, calls[-1])
        seconds.append(time.perf_counter() - started)
    return found, min(seconds, default=None)
