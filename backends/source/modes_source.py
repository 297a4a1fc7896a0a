"""Puts the statements of a run into the modes that its case asks for, and restores each after."""

from poolfuzz.cases.model.case import Case
from poolfuzz.cases.plans.modes import THREADS, autocast_dtype

# For each setting of the whole process: how it is read, how it is set, and to what.
_SETTINGS = {
    "threads": ("get_num_threads", "set_num_threads", THREADS),
    "deterministic": ("are_deterministic_algorithms_enabled", "use_deterministic_algorithms", True),
}


def _indented(body: list[str]) -> list[str]:
    return [f"    {line}" for line in body]


def in_modes(case: Case, body: list[str]) -> list[str]:
    for mode in reversed(case.modes):
        if mode in _SETTINGS:
            read, put, value = _SETTINGS[mode]
            start = [f"{mode} = torch.{read}()", f"torch.{put}({value})", "try:"]
            body = [*start, *_indented(body), "finally:", f"    torch.{put}({mode})"]
        elif mode == "autocast":
            narrow = autocast_dtype(case)
            body = [f"with torch.autocast(x.device.type, torch.{narrow}):", *_indented(body)]
        else:
            body = [f"with torch.{mode}():", *_indented(body)]
    return body
