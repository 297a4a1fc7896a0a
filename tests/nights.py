"""Real nights of ci/nightly.sh, small enough for a test."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from support import PLANTS, ROOT

PLAIN = ROOT / "tests" / "plain.toml"
SPACE = ("--op", "avg_pool2d", "--op", "narrow", "--dtype", "float32", "--transform", "none")


def nightly(folder, *arguments, backends="torch torch-meta", seed=1, plant="", **settings):
    """The known-fault file is known.toml in `folder`."""
    folder.mkdir(exist_ok=True)
    if not (folder / "known.toml").exists():
        shutil.copy(PLAIN, folder / "known.toml")
    environment = {
        **os.environ,
        "POOLFUZZ": str(Path(sys.executable).with_name("poolfuzz")),
        "NIGHTLY_DIR": str(folder),
        "NIGHTLY_BACKENDS": backends,
        "NIGHTLY_SEED": str(seed),
        "NIGHTLY_KNOWN": str(folder / "known.toml"),
        "NIGHTLY_COMPARE": "torch",
        "NIGHTLY_FAIL_ON": "low",
        "PLANT": plant,
        **settings,
    }
    command = [ROOT / "ci" / "nightly.sh", *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)


def shard(folder, backend, *more, cases=60, preload=PLANTS, **options):
    run = (*SPACE, "--cases", cases, "--jobs", 1, "--preload", preload, *more)
    return nightly(folder, "shard", backend, *run, **options)
