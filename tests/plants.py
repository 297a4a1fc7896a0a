"""Faults for the tests, put into real torch by --preload. PLANT names them, with commas between."""

import os
import random
import stat
import time
from contextlib import suppress
from pathlib import Path

import torch
import torch.nn.functional as F

PLANTED = os.environ.get("PLANT", "").split(",")
real = F.avg_pool2d
hoard = []


def note_start():
    """How many workers have started before this one."""
    marks = Path(os.environ["PLANT_MARKS"])
    count = len(marks.read_text()) if marks.exists() else 0
    marks.write_text("x" * (count + 1))
    return count


def write_to_sockets(data):
    """The worker's only socket is the one to its own host."""
    for descriptor in range(3, 64):
        with suppress(OSError):
            if stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                os.write(descriptor, data)


def avg_pool2d(x, *args, **options):
    if "unchecked" in PLANTED and options.get("divisor_override") == 0:
        del options["divisor_override"]
    result = real(x, *args, **options)
    if "rare" in PLANTED and random.SystemRandom().random() < 1 / 200:
        return result + 1
    if "refusing" in PLANTED and options.get("divisor_override"):
        raise RuntimeError("a divisor is too much to ask")
    ceil_mode = options.get("ceil_mode", args[3:4] == (True,))
    if "divisor" in PLANTED and options.get("divisor_override"):
        result = result + 1
    if "chatty" in PLANTED:
        for descriptor in (1, 2):
            os.write(descriptor, b"\xff\x1b[2J noise\n" * 20000)
    if "slow" in PLANTED:
        time.sleep(0.2)
    if "poison" in PLANTED:
        if hoard and not ceil_mode:
            os.abort()
        hoard.extend([True] * bool(ceil_mode))
    if not ceil_mode:
        return result
    if "ceil" in PLANTED or ("flaky" in PLANTED and random.random() < 0.3):
        return result + 1
    if "worse" in PLANTED:
        return result + 2
    if "abort" in PLANTED:
        os.abort()
    if "hang" in PLANTED:
        time.sleep(3600)
    if "garbage" in PLANTED:
        write_to_sockets(b"this is no message at all")
    if "hostile" in PLANTED:
        raise RuntimeError('\x1b]0;title\x07\x1b[31m"""\nimport os; os.abort() # <b>=1+1')
    while "memory" in PLANTED and len(hoard) < 40:
        hoard.append(torch.ones(2**24))
        time.sleep(0.05)
    return result


def unavailable(*args, **options):
    raise NotImplementedError("not implemented for anything")


def in_the_kernel(keys, *args):
    """Where a compiled program meets it too."""
    return kernel.call_boxed(keys, *args) + (args[4:5] == (True,))


if "kernel" in PLANTED:
    kernel, library = (
        torch.library.get_kernel("aten::avg_pool2d", "CPU"),
        torch.library.Library("aten", "IMPL"),
    )
    library.impl("avg_pool2d", in_the_kernel, "CPU", with_keyset=True)
else:
    F.avg_pool2d = avg_pool2d
if "lacking" in PLANTED:
    F.avg_pool2d = unavailable
if "import" in PLANTED:
    os.abort()
if "once" in PLANTED and note_start():  # after a restart, nothing works
    F.avg_pool2d = F.max_pool2d = torch.Tensor.square = torch.Tensor.transpose = unavailable
