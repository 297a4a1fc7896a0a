"""The front end of the torch-mlir backends and of IREE: `torch.export`, then the FX importer."""

from typing import Any

from torch_mlir import fx

from poolfuzz.backends.preludes.exported.first_call import built_on_first_call

note = globals().get("note", lambda text: None)  # is given the IR, in case the compiler crashes


def imported(f: Any, build: Any, **options: Any) -> Any:
    return built_on_first_call(
        f, lambda model, xs: build(fx.export_and_import(model, *xs, **options))
    )
