"""Faults under ceil_mode for the two sides of a diff, beside those of plants.py."""

import os
import random
from pathlib import Path

import torch
import torch.nn.functional as F

PLANTED = os.environ["PLANT"].split(",")
real = F.avg_pool2d
divisors = []


def is_first_of_all_workers():
    try:
        Path(os.environ["PLANT_MARKS"]).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def avg_pool2d(x, *args, **options):
    result = real(x, *args, **options)
    if "cached" in PLANTED and options.get("divisor_override"):  # the first divisor sticks
        divisors.append(options["divisor_override"])
        return real(x, *args, **options | {"divisor_override": divisors[0]})
    # Only small cases are run often enough for the other build to be sure to show this too.
    is_small = max(x.numel(), result.numel()) <= 200
    if "seldom" in PLANTED and is_small and random.SystemRandom().random() < 1 / 200:
        return result + 1
    if not (options.get("ceil_mode", args[3:4] == (True,)) and result.numel()):
        return result
    if "raising" in PLANTED:
        raise RuntimeError("ceil_mode is too much to ask")
    if "reworded" in PLANTED:
        raise ValueError("there is no ceil_mode here")
    if "huge" in PLANTED:
        return torch.full_like(result, 1e4) * 1e20
    if "random" in PLANTED:
        return result + random.SystemRandom().randint(1, 1000)
    if "unwritten" in PLANTED:
        return torch.empty_like(result)
    if "rounded" in PLANTED and result.dtype == torch.float32:
        return torch.where(result.abs() < 9, torch.nextafter(result + 1, result + 2), result + 1)
    if "rounded" in PLANTED:
        return result + 1
    if "glitch" in PLANTED and is_first_of_all_workers():
        return torch.full_like(result, 77)
    if "stumble" in PLANTED and is_first_of_all_workers():
        os.abort()
    return result


F.avg_pool2d = avg_pool2d
