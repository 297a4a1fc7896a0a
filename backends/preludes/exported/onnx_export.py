"""`torch.onnx.export`, and a session that runs its model."""

from typing import Any

import torch

from poolfuzz.backends.preludes.exported.first_call import built_on_first_call


def exported(f: Any, load: Any, **options: Any) -> Any:
    def build(model: Any, inputs: Any) -> Any:
        proto = torch.onnx.export(model, inputs, dynamo=True, verbose=False, **options).model_proto
        session, names = load(proto), [each.name for each in proto.graph.input]

        def run(inputs: Any) -> Any:
            results = session.run(None, {name: x.numpy() for name, x in zip(names, inputs)})
            return [torch.tensor(y) for y in results]

        return run

    return built_on_first_call(f, build)
