"""torch-mlir's three lowerings and its shape refinement, and IREE."""

import re
from dataclasses import replace

from poolfuzz.backends.builtin.exported import STATIC_EXPORT, for_any_size
from poolfuzz.backends.builtin.on_jax import jax_environment
from poolfuzz.backends.source.prelude import prelude
from poolfuzz.backends.traits import Hooks, Tracker
from poolfuzz.cases.plans.plan import Plan

_ONLY_LOWERS = """from torch_mlir import fx

def compiled(f):
    model = f
    if not isinstance(f, torch.nn.Module):
        model = torch.nn.Module()
        model.forward = f
    return lambda *inputs: fx.export_and_import(model, *inputs, output_type="{}")
"""
# Matches an exception, or a crash whose diagnostics name the last pipeline that was started.
_WHILE_LOWERING = r"\A\w*(Error|Exception): |^// input of torch"
_NOT_THE_COMPILERS = r"the JIT lacks a helper|for want of a shape function|after torch-mlir's part"
_WHILE_RUNNING = r"\A(Jax|Xla)RuntimeError"


def _only_lowering(output_type: str) -> Hooks:
    """Returns hooks that give a short reproducer to a failure that comes before anything is run.

    Such a script needs only torch-mlir's documented call, and none of the code that executes IR.
    """

    def brief(diagnostics: str) -> str | None:
        is_early = re.search(_WHILE_LOWERING, diagnostics, re.MULTILINE)
        is_late = re.search(_WHILE_RUNNING, diagnostics)
        return _ONLY_LOWERS.format(output_type) if is_early and not is_late else None

    return replace(STATIC_EXPORT.hooks, brief_prelude=brief)


def _jit_refuses(plan: Plan) -> str | None:
    if any(s.operator.reads_storage and not s.result.layout.size for s in plan.stages):
        return (
            "MLIR's execution engine, which is no part of torch-mlir, dies on an empty as_strided"
        )
    return None


def _tosa_refuses(plan: Plan) -> str | None:
    if not all(flow.layout.size for s in plan.stages for flow in (s.source, *s.results)):
        return "TOSA has no empty tensors"
    return None


_EXPORTED = replace(
    STATIC_EXPORT,
    packages=("torch-mlir", "torch"),
    stack="mlir",
    tracker=Tracker("llvm/torch-mlir"),
    lacks=r"failed to legalize|NotImplementedError|unimplemented|unsupported|not supported",
    builds_on=("mlir-import",),
    traits=replace(
        STATIC_EXPORT.traits,
        excused_errors=_NOT_THE_COMPILERS,
    ),
)
# The import into torch-mlir alone, which all of the backends below start with.
IMPORT = replace(
    for_any_size(_EXPORTED),
    name="mlir-import",
    prelude=prelude("mlir/import"),
    builds_on=("torch", "torch-meta"),
)
LINALG = replace(
    _EXPORTED,
    name="mlir-linalg",
    prelude=prelude("mlir/linalg"),
    traits=replace(_EXPORTED.traits, refuses=_jit_refuses),
    hooks=_only_lowering("linalg-on-tensors"),
)
TOSA = replace(
    _EXPORTED,
    name="mlir-tosa",
    prelude=prelude("mlir/tosa"),
    dtypes=tuple(name for name in STATIC_EXPORT.dtypes if name != "float64"),
    traits=replace(_EXPORTED.traits, refuses=_tosa_refuses),
    hooks=_only_lowering("tosa"),
)
STABLEHLO = replace(
    _EXPORTED,
    name="mlir-stablehlo",
    prelude=prelude("mlir/stablehlo"),
    packages=("torch-mlir", "torch", "jax"),
    environment=jax_environment,
    hooks=_only_lowering("stablehlo"),
)
SHAPES = replace(
    _EXPORTED,
    name="mlir-shapes",
    prelude=prelude("mlir/shapes"),
    traits=replace(_EXPORTED.traits, has_values=False),
)
IREE = replace(
    for_any_size(_EXPORTED),
    name="iree",
    prelude=prelude("mlir/iree_cpu"),
    packages=("iree-base-compiler", "iree-base-runtime", "torch-mlir", "torch"),
    stack="iree",
    tracker=Tracker("iree-org/iree", "bug_report.yml", "what-happened"),
    builds_on=(IMPORT.name, LINALG.name),  # its compiler embeds torch-mlir's lowering to linalg
    tuning=replace(_EXPORTED.tuning, batch_size=16),
)

BACKENDS = [LINALG, TOSA, STABLEHLO, SHAPES, IREE]
FRONT_ENDS = [IMPORT]
POSITION = 50
