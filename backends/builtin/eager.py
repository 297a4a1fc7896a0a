"""PyTorch itself: eager kernels, autograd and torch.func, and meta tensors."""

from poolfuzz.backends.backend import EARLIER_CALLS, Backend
from poolfuzz.backends.traits import Tracker, Traits, Tuning
from poolfuzz.cases.operators.operands import VIA
from poolfuzz.cases.operators.operator import OUT
from poolfuzz.cases.plans.modes import MODES
from poolfuzz.cases.plans.plan import SHARED_STORAGE

LACKS = (
    r"not implemented for|with arguments from the '\w+' backend"
    r"|not (currently )?(implemented|supported)"
    r"|there was no fake impl or Meta kernel"
    r"|Trying to use forward AD with \w+ that does not support it"
)
# TorchTPU registers the device as torch is imported, and compiles each operator with XLA.
ON_TORCH_TPU = {
    "packages": ("torch-tpu", "torch"),
    "layouts": "views",
    "compiles": True,
    "abilities": EARLIER_CALLS,
}
# By default cuDNN rounds the factors of a float32 convolution to TF32, which has 10 bits.
WITHOUT_TF32 = "torch.backends.cudnn.allow_tf32 = False\n"
ABILITIES = frozenset({*EARLIER_CALLS, *MODES, SHARED_STORAGE})
NOT_DETERMINISTIC = "does not have a deterministic implementation"  # the mode promises this error
LAZY_MODULES = ("torch._dynamo", "torch.fx.experimental.symbolic_shapes")

# PyTorch's forms give their fields no ids, so no link can fill them in. A blank issue takes the
# text, under the headings that the form would give it.
TRACKER = Tracker(
    "pytorch/pytorch",
    headings=("🐛 Describe the bug", "", "", "Versions"),
    environment="-m torch.utils.collect_env",
    rules=(
        "PyTorch's `AI_POLICY.md` wants a person who has run the script and understands it. Put"
        " any model-labelled note in a quote block, with a comment of your own, or delete it.",
    ),
)
# This form has to be used, since it gives the label by which the compiler's team sees a report.
PT2_TRACKER = TRACKER._replace(
    template="pt2-bug-report.yml",
    field="",
    headings=("🐛 Describe the bug", "", "Error logs", "Versions"),
    has_fuzzer_rules=True,
)

TORCH = Backend(
    name="torch",
    stack="torch",
    tracker=TRACKER,
    devices=None,
    lacks=LACKS,
    abilities=ABILITIES | {OUT, VIA},
    by_device={"cuda": {"prelude": WITHOUT_TF32}, "tpu": ON_TORCH_TPU},
    traits=Traits(excused_errors=NOT_DETERMINISTIC, has_buffers=True),
    tuning=Tuning(
        preimports=(*LAZY_MODULES, "torch._decomp.decompositions_for_jvp"), starts_lazily=True
    ),
)

META = Backend(
    name="torch-meta",
    prelude='device = "meta"\n',
    stack="torch",
    lacks=LACKS,
    builds_on=(TORCH.name,),
    abilities=frozenset({SHARED_STORAGE, *MODES}) - {"autocast"},
    traits=Traits(excused_errors=NOT_DETERMINISTIC, has_values=False),
    tuning=Tuning(preimports=LAZY_MODULES),
)

BACKENDS = [TORCH, META]
POSITION = 10
