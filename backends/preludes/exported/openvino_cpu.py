"""OpenVINO's PyTorch front end and CPU plug-in. Left alone, it may compute float32 in bfloat16."""

from typing import Any

import openvino as ov
import torch

from poolfuzz.backends.preludes.exported.first_call import built_on_first_call


def build(model: Any, inputs: Any, **options: Any) -> Any:
    converted = ov.convert_model(torch.export.export(model, inputs, **options))
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    program = ov.compile_model(converted, "CPU", settings)
    return lambda xs: [torch.tensor(y) for y in program([x.numpy() for x in xs]).to_tuple()]


def compiled(f: Any, **options: Any) -> Any:
    return built_on_first_call(f, lambda model, inputs: build(model, inputs, **options))
