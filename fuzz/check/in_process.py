"""Records one call of a model in this process, whose caller has imported the framework."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from poolfuzz.backends.recorder import Recorder
from poolfuzz.fuzz.check.binding import wanted
from poolfuzz.fuzz.check.recording import MOST_VALUES, TINY, Recording, short_name

_OURS = os.path.join(os.path.dirname(os.path.dirname(__file__)), "")


def record_call(
    model: Callable[..., Any],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    keeps_values: bool = False,
) -> Recording:
    """What the model raises is the caller's to see."""
    roots = [os.path.abspath(entry) for entry in sys.path]
    recording = Recording(lambda file: short_name(file, roots))

    def take(event: Mapping[str, Any]) -> None:
        recording.add(event)
        if recording.is_full:
            recorder.is_on = False
            recording.notice = "The recording was full before the model had ended."

    recorder = Recorder(wanted(), take, MOST_VALUES if keeps_values else TINY)
    recorder.record(model, args, kwargs or {}, _OURS)
    return recording
