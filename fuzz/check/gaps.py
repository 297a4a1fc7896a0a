"""What `check` did not test. Each gap has its reason and the way out, and makes the status 3."""

from typing import NamedTuple


class Gap(NamedTuple):
    """Something that went untested, and what the user can do to get it tested."""

    reason: str
    way_out: str = "test it by other means"

    def at(self, place: str) -> "Gap":
        """Returns the gap with a place, such as a line of the script, before its reason."""
        return self._replace(reason=f"{place}: {self.reason}")

    def __str__(self) -> str:
        return f"{self.reason}; {self.way_out}"


SMALLER_INPUT = "give the script a smaller batch or image"
OUT_OF_TIME = Gap("the time for testing ran out", "raise --test-time")
LEFT_TO_MODEL = Gap(
    "it was left to its model, which was not shown to be right", "see what is said of the model"
)

# What the recorder cannot see, by the name that its "unseen" event gives.
UNSEEN = {
    "traced": Gap("this call was only traced for an export", "call the model once as well"),
    "TorchScript": Gap(
        "it runs TorchScript, which has views or pools that cannot be recorded",
        "run the module that it was made from, or set PYTORCH_JIT=0",
    ),
    "control flow": Gap(
        "only pools can be recorded inside this operator's functions",
        "call those functions directly",
    ),
    "older thread": Gap(
        "it runs in a thread that started before the recording, where only pools are seen",
        "start that thread later, or use a ThreadPoolExecutor",
    ),
    "imported in a thread": Gap(
        "torch is first imported in a thread, so the main thread shows only its pools",
        "import it at the top of the script",
    ),
    "failed": Gap(
        "this thread or process failed, so its later calls were not seen",
        "run the script by itself to see the error",
    ),
    "old torch": Gap(
        "before torch 2.4, the pools that torch's own functions call cannot be recorded",
        "use a newer torch",
    ),
    "another process": Gap(
        "it hands work to another process, which poolfuzz.check does not record",
        "use the command `poolfuzz check`, which does",
    ),
    "too many models": Gap(
        "it calls so many models, or at so many sizes, that the later ones were not run whole",
        "let the script take fewer steps",
    ),
    "too many": Gap(
        "the recording had no room for further distinct calls", "let the script take fewer steps"
    ),
}
