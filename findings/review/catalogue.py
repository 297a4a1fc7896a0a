"""The catalogue: the project's own known-fault file, which ships in the package.

It lends a cause its id, words and workaround. Unlike a file given with `--known`, it changes no
state.
"""

import os
from functools import cache
from pathlib import Path

from poolfuzz.findings.review.known import Known, load_known

PATH = Path(__file__).parents[2] / "ci" / "known.toml"


def catalogue() -> Known:
    """Returns the catalogue, which is read once. `POOLFUZZ_CATALOGUE=off` makes it empty."""
    is_off = os.environ.get("POOLFUZZ_CATALOGUE", "").strip().lower() == "off"
    return Known() if is_off else _shipped()


@cache
def _shipped() -> Known:
    return load_known(PATH)
