"""OpenVINO on the CPU."""

from dataclasses import replace

from poolfuzz.backends.builtin.exported import EXPORT
from poolfuzz.backends.source.prelude import prelude
from poolfuzz.backends.traits import Tracker

OPENVINO = replace(
    EXPORT,
    name="openvino",
    prelude=prelude("exported/openvino_cpu"),
    packages=("openvino", "torch"),
    stack="openvino",
    tracker=Tracker(
        "openvinotoolkit/openvino",
        "bug.yml",
        "bug_description",
        (
            "Issue description",
            "Step by step reproduction",
            "Relevant log output",
            "OpenVINO Version",
        ),
        rules=(
            "OpenVINO's `AI_USAGE_POLICY.md` takes only what you have reproduced at first hand.",
        ),
    ),
    environment=lambda device: {"OPENVINO_TELEMETRY_OPTOUT": "1"},
    lacks=r"No conversion rule found|NotImplementedError|not implemented|unsupported|not supported",
    # It computes 64-bit types in 32 bits, as documented, and NumPy has no bfloat16 to give it.
    dtypes=tuple(name for name in EXPORT.dtypes if name not in ("float64", "int64", "bfloat16")),
    builds_on=(EXPORT.name,),
    traits=replace(
        EXPORT.traits,
        boilerplate=(
            r"Check 'false' failed at \S*unconverted_ops_report.*?with schema [^\n]*\n"
            r"|(While validating node|FrontEnd API failed|Exception from src/)[^\n]*\n"
        ),
        sizes="dynamic",
        precision="float32 (its default may be bfloat16)",
    ),
    tuning=replace(EXPORT.tuning, batch_size=24),
)

BACKENDS = [OPENVINO]
POSITION = 70
