"""A built-in backend is one file, which the registry finds by itself."""

import json
import subprocess
import sys
from textwrap import dedent

from poolfuzz.backends import builtin, registry
from poolfuzz.backends.stacks import STACKS

WITH_ANOTHER_FILE = """
import json, sys
from poolfuzz.backends import builtin

builtin.__path__.append(sys.argv[1])
from poolfuzz.backends import companions, registry
from poolfuzz.backends.source.prelude import opening

print(json.dumps({
    "names": list(registry.BUILT_IN),
    "repository": registry.trackers()["acme"].repository,
    "is_framework": "acme" in companions.FRAMEWORKS,
    "imports": opening(registry.backend("acme"), "cpu")[0],
}))
"""


def test_the_documented_file_is_listed_last_with_its_tracker(tmp_path):
    example = builtin.__doc__.partition("in this folder:")[2].partition("\nThen ")[0]
    (tmp_path / "acme.py").write_text(dedent(example))
    seen = json.loads(subprocess.check_output([sys.executable, "-c", WITH_ANOTHER_FILE, tmp_path]))
    assert seen["names"] == [*registry.BUILT_IN, "acme"]
    assert seen["repository"] == "acme-org/acme"
    assert seen["is_framework"]
    assert "import acme\n" in seen["imports"]


def test_the_default_backend_is_listed_first():
    assert registry.names()[0] == registry.DEFAULT


def test_each_backend_has_its_pins_and_its_bases():
    for backend in registry.BUILT_IN.values():
        assert backend.stack in STACKS
        assert all(map(registry.backend, backend.builds_on))


def test_no_owner_keeps_the_tracker_of_the_description_that_it_was_copied_from():
    trackers = registry.trackers()
    assert len(set(trackers.values())) == len(trackers)
