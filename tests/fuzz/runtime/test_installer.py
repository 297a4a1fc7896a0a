"""Whose settings the installer obeys, and what it leaves behind. With real uv and small wheels."""

import os
import shutil
import signal
import subprocess
import sys
import tarfile
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest
from packaging.version import Version
from support import poolfuzz, start, wheel

from poolfuzz.backends import registry
from poolfuzz.backends.stacks import STACKS
from poolfuzz.fuzz.bisect.environments import Environments
from poolfuzz.fuzz.runtime.install.installing import Uv
from poolfuzz.fuzz.runtime.places import environments_folder

PINS = dict(pin.split("==") for pin in STACKS["openvino"].pins)
PINNED = [PINS["torch"], "2.0"]  # of torch, and of what it depends on
MEDDLING = """
override-dependencies = ["torch==2.4.0", "part==1.0"]
[pip]
output-file = "requirements.txt"
target = "vendored"
no-deps = true
"""


@pytest.fixture
def wheels(only_wheels, tmp_path, monkeypatch):
    """Small wheels for the stack `openvino`. The current folder is an empty project."""
    for name, version in [*PINS.items(), ("torch", "2.4.0"), ("part", "1.0"), ("part", "2.0")]:
        needs = ["part"] if name == "torch" else []
        wheel(only_wheels, name, version, f"print({version!r})", needs)
    wheel(only_wheels, "setuptools", "80.0")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "user"))
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path / "system"))
    for whose in ("user", "system"):
        write(tmp_path / whose / "uv" / "uv.toml", "")
    monkeypatch.chdir(write(tmp_path / "project" / "requirements.txt", "mine\n").parent)
    return only_wheels


@pytest.fixture
def no_sources(wheels, monkeypatch):
    """Leaves it to the test to say where the wheels are."""
    monkeypatch.delenv("PIP_FIND_LINKS")
    monkeypatch.delenv("PIP_NO_INDEX")


@pytest.fixture
def index(wheels, tmp_path):
    """The folder of an index that has the wheels."""
    for file in wheels.iterdir():
        folder = tmp_path / "simple" / file.name.partition("-")[0]
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder)
        links = [f'<a href="{each.name}">{each.name}</a>' for each in folder.glob("*.whl")]
        (folder / "index.html").write_text("".join(links))
    return tmp_path / "simple"


@pytest.fixture
def server(index, no_sources, monkeypatch):
    """Serves the index, which is the only source. `asked` lists the requests."""

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            self.server.asked.append((self.path, self.headers["Authorization"]))

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=index)) as served:
        served.asked, served.address = [], f"http://127.0.0.1:{served.server_port}"
        threading.Thread(target=served.serve_forever).start()
        monkeypatch.setenv("PIP_INDEX_URL", served.address)
        yield served
        served.shutdown()


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def project():
    return {path: path.is_file() and path.read_text() for path in Path().rglob("*")}


def releases_in(python):
    return subprocess.check_output([python, "-c", "import torch, part"], text=True).split()


def set_up(*options):
    done = poolfuzz("setup", "openvino", "--json", *options)
    assert done.returncode == 0, done.stderr
    return done.json["environments"]["openvino"]


def bisecting(package):
    return Environments(package, registry.backend("torch"), sys.executable, [], print)


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("pyproject.toml", "[tool.uv]" + MEDDLING.replace("[pip]", "[tool.uv.pip]")),
        ("uv.toml", MEDDLING),
        ("../uv.toml", MEDDLING),
        ("../user/uv/uv.toml", MEDDLING),
        ("../system/uv/uv.toml", MEDDLING),
        ("uv.toml", 'cache-dir = "cache"\nrequired-version = "==0.1"'),
        ("pyproject.toml", '[project]\nname = "mine"\nversion = "1"\nrequires-python = "<3"'),
        (".python-version", "2.7"),
        ("pip.py", "raise SystemExit('the project has been imported')"),
    ],
    ids=lambda value: value if "\n" not in value else "",
)
def test_no_file_changes_what_is_installed_and_the_project_is_not_written(
    wheels, monkeypatch, file, text
):
    write(Path(file), text)
    before = project()
    assert "part==2.0" in set_up("--latest", "--dry-run")["requirements"]
    assert project() == before
    assert releases_in(set_up()["python"]) == PINNED
    assert releases_in(bisecting("torch").python_with(Version(PINS["torch"]))) == PINNED
    assert project() == before


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("UV_OVERRIDE", "old.txt"),
        ("UV_CONSTRAINT", "old.txt"),
        ("UV_EXCLUDE", "names.txt"),
        ("UV_RESOLUTION", "lowest"),
        ("UV_REQUIRE_HASHES", "1"),
        ("UV_VENV_SEED", "1"),
        ("UV_CONFIG_FILE", "inner/uv.toml"),
        ("UV_PROJECT", "inner"),
        ("UV_WORKING_DIR", "missing"),
        ("UV_SYSTEM_PYTHON", "1"),
    ],
)
def test_no_variable_changes_what_is_installed(wheels, monkeypatch, name, value):
    write(Path("old.txt"), "torch==2.4.0\npart==1.0\n")
    write(Path("names.txt"), "part\n")
    write(Path("inner/uv.toml"), MEDDLING)
    monkeypatch.setenv(name, value)
    before = project()
    assert releases_in(set_up("--latest")["python"]) == PINNED
    assert project() == before


def test_a_shim_does_not_choose_the_python_by_the_project(wheels, tmp_path, monkeypatch):
    ours = os.path.realpath(sys.executable)
    shim = f'#!/bin/sh\ntest -e .python-version && exit 127\nexec "{ours}" "$@"\n'
    write(tmp_path / "shims" / "python3", shim).chmod(0o755)
    write(Path(".python-version"), "2.7")
    monkeypatch.setenv("PATH", str(tmp_path / "shims"))
    monkeypatch.setenv("UV_PYTHON_PREFERENCE", "only-system")
    assert Uv().installed_python(">=3.11") == ours


@pytest.mark.parametrize("whose", ["user", "system"])
@pytest.mark.parametrize(
    "text",
    [
        'no-index = true\nfind-links = ["../../wheels"]',
        '[[index]]\nurl = "../../simple"\ndefault = true',
        '[pip]\nindex-url = "../../simple"',
    ],
    ids=["find-links", "index", "pip"],
)
def test_the_indexes_of_uv_toml_are_used(index, no_sources, tmp_path, whose, text):
    write(tmp_path / whose / "uv" / "uv.toml", text)
    assert Uv().newest(sys.executable, ["torch"]) == ["part==2.0", f"torch=={PINS['torch']}"]


def test_the_users_uv_toml_is_merged_with_the_systems(no_sources, tmp_path):
    wheel(tmp_path, "part", "3.0")
    write(tmp_path / "user/uv/uv.toml", 'no-index = true\nfind-links = ["../.."]')
    write(tmp_path / "system/uv/uv.toml", 'no-index = false\nfind-links = ["../../wheels"]')
    assert Uv().newest(sys.executable, ["torch"]) == ["part==3.0", f"torch=={PINS['torch']}"]


def test_a_named_index_gets_its_credentials(server, tmp_path, monkeypatch):
    named = f'[[index]]\nname = "ours"\nurl = "{server.address}"\ndefault = true\n'
    write(tmp_path / "user/uv/uv.toml", named + 'authenticate = "always"')
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.setenv("UV_INDEX_OURS_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_OURS_PASSWORD", "word")
    assert Uv().newest(sys.executable, ["part"]) == ["part==2.0"]
    assert server.asked[0] == ("/part/", "Basic bWU6d29yZA==")


def test_a_uv_toml_that_does_not_parse_is_named(wheels, tmp_path):
    file = write(tmp_path / "user/uv/uv.toml", "[[")
    done = poolfuzz("setup", "openvino")
    assert (done.returncode, str(file) in done.stderr) == (2, True)


@pytest.mark.parametrize("options", [(), ("--latest",)], ids=["pinned", "latest"])
@pytest.mark.parametrize("said_by", ["variable", "file"])
def test_offline_a_warm_cache_is_enough(server, tmp_path, monkeypatch, options, said_by):
    set_up(*options)
    shutil.rmtree(environments_folder())
    server.asked.clear()
    if said_by == "variable":
        monkeypatch.setenv("UV_OFFLINE", "1")
    else:
        write(tmp_path / "user/uv/uv.toml", "offline = true")
    assert (releases_in(set_up(*options)["python"]), server.asked) == (PINNED, [])


def test_offline_a_wheel_folder_is_enough(server, wheels, monkeypatch):
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_FIND_LINKS", str(wheels))
    assert (releases_in(set_up()["python"]), server.asked) == (PINNED, [])


def test_offline_bisect_has_the_releases_and_environments_of_its_last_run(server, monkeypatch):
    releases = bisecting("part").releases()
    python = bisecting("part").python_with(releases[0])
    server.asked.clear()
    monkeypatch.setenv("UV_OFFLINE", "1")
    assert bisecting("part").releases() == releases == [Version("1.0"), Version("2.0")]
    assert (bisecting("part").python_with(releases[0]), server.asked) == (python, [])


# A build backend that hands over a finished wheel. With $HANG, it says so there and never ends.
BUILD = """
import os, pathlib, shutil, signal

def build_wheel(folder, *_, **__):
    if "HANG" in os.environ:
        pathlib.Path(os.environ["HANG"]).touch()
        signal.pause()
    return os.path.basename(shutil.copy("part-3.0-py3-none-any.whl", folder))
"""
BUILD_SYSTEM = '[build-system]\nrequires = []\nbuild-backend = "build"\nbackend-path = ["."]'


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM, signal.SIGHUP])
def test_a_killed_setup_leaves_nothing_running_and_its_first_retry_works(wheels, tmp_path, ending):
    source, building = tmp_path / "part-3.0", tmp_path / "building"
    write(source / "build.py", BUILD)
    write(source / "pyproject.toml", BUILD_SYSTEM)
    wheel(source, "part", "3.0", "print('3.0')")
    with tarfile.open(wheels / "part-3.0.tar.gz", "w:gz") as archive:
        archive.add(source, source.name)

    with start("setup", "openvino", env={"HANG": str(building)}) as setup:
        assert eventually(building.exists)
        started = psutil.Process(setup.pid).children(recursive=True)
        try:
            assert "uv" in [each.name() for each in started]
            setup.send_signal(ending)
            setup.wait()
            assert eventually(lambda: not any(map(is_alive, started)))
        finally:
            for each in filter(is_alive, started):
                each.kill()
    assert releases_in(set_up()["python"]) == [PINS["torch"], "3.0"]
