"""OpenVINO on the CPU."""

from dataclasses import replace

from poolfuzz.backends.exported import EXPORT
from poolfuzz.backends.prelude import prelude
from poolfuzz.cases.dtypes import DTYPES
from poolfuzz.cases.plan import Plan


def _refuses(plan: Plan) -> str | None:
    for stage in plan.stages:
        widens = (stage.source.dtype, stage.result.dtype) == ("int32", "int64")
        if widens and not stage.operator.selects:
            return "the CPU plug-in computes 64-bit integers in 32 bits"
    return None


OPENVINO = replace(
    EXPORT,
    name="openvino",
    prelude=prelude("openvino_cpu"),
    packages=("openvino", "torch"),
    stack="openvino",
    environment=lambda device: {"OPENVINO_TELEMETRY_OPTOUT": "1"},
    lacks=r"No conversion rule found|NotImplementedError|not implemented|unsupported|not supported",
    boilerplate=(
        r"Check 'false' failed at \S*unconverted_ops_report.*?with schema [^\n]*\n"
        r"|(While validating node|FrontEnd API failed|Exception from src/)[^\n]*\n"
    ),
    # It computes 64-bit types in 32 bits, as documented, and NumPy has no bfloat16 to give it.
    dtypes=tuple(name for name in DTYPES if name not in ("float64", "int64", "bfloat16")),
    builds_on=(EXPORT.name,),
    refuses=_refuses,
)
