"""Imports a framework once for the many workers that the suite starts.

A command starts up to six workers, and each would spend seconds on the same imports. So a worker's
process hands its arguments, variables and descriptors to a *template*: a process of the same
interpreter, with the same variables, that has made those imports and done nothing else. A fork of
the template then runs the real worker.py from its first line. Each of the two ends with the other.

The fork is no descendant of the command, so a test of processes, or of the start itself, asks for
the fixture `cold_workers`. `WARM_WORKERS=off pytest` starts every worker in the usual way.
"""

import ctypes
import fcntl
import hashlib
import importlib
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress

IDLE_SECONDS = 180  # after which a template gives its memory back
# These differ from test to test, and no framework reads them. Any other variable gets a template
# for each of its values.
UNREAD = ("PLANT", "POOLFUZZ", "PYTEST_", "NIGHTLY_", "GITHUB_", "COLUMNS", "LINES")
UNREAD += ("_", "PWD", "OLDPWD", "SHLVL")  # a shell sets these


def load_worker(path):
    """Returns the names of worker.py, which is not yet running."""
    names = {"__name__": "worker", "__file__": path, "__package__": None}
    with open(path) as file:
        exec(compile(file.read(), path, "exec"), names)
    sys.path.remove(names["HERE"])
    return names


def peek_at_settings(control):
    """Returns the host's first message, and leaves it there for the worker."""

    def peek(size):
        while len(data := control.recv(size, socket.MSG_PEEK)) < size:
            if not data:
                os._exit(0)
        return data

    header = 12  # four bytes of magic, and eight of length
    size = int.from_bytes(peek(header)[4:], "little")
    return pickle.loads(peek(header + size)[header:])


def is_unchanging():
    """Whether no test edits what this process imports, as it may a checkout or a new install."""
    is_pinned = sys.prefix.startswith(tuple(os.environ["WARM_PREFIXES"].split(os.pathsep)))
    return is_pinned and os.environ["PYTHONPATH"] == os.environ["WARM_PYTHONPATH"]


def connect(imports):
    """Returns a connection to the template for these imports, which is started if there is none."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith(UNREAD)}
    key = repr((sys.executable, sys.argv[0], imports, sorted(variables.items())))
    folder = os.environ["WARM_WORKERS"]
    address = os.path.join(folder, hashlib.sha256(key.encode()).hexdigest()[:16])
    link = socket.socket(socket.AF_UNIX)
    with open(f"{address}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if link.connect_ex(address):
            with suppress(FileNotFoundError):
                os.remove(address)
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(address)
                listener.listen()
                subprocess.run(
                    [sys.executable, __file__, sys.argv[0], str(listener.fileno()), *imports],
                    env=variables,
                    cwd=folder,
                    pass_fds=[listener.fileno()],
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
                link.connect(address)
    return link


def hand_over():
    """Has a template's fork do this worker's job, and then exits. Returns if none takes it."""
    if sys.platform != "linux" or not is_unchanging():
        return
    ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # it dies with the host, as the worker would
    control = socket.socket(fileno=os.dup(int(sys.argv[1])))
    with control, suppress(OSError):
        settings = peek_at_settings(control)
        with connect((settings["imports"], *settings["preimports"])) as link:
            socket.send_fds(link, [b"!"], [control.fileno(), 1])
            link.sendall(pickle.dumps((os.getcwd(), dict(os.environ))))
            if link.recv(1):
                control.close()
                os.close(int(sys.argv[1]))
                link.recv(1)
                os._exit(0)


def become_worker(link, worker, added_variables):
    """Takes on the descriptors, folder and variables of the process at the other end of `link`."""
    _, (control, output), *_ = socket.recv_fds(link, 1, 2)
    with link.makefile("rb") as file:
        folder, variables = pickle.load(file)
    os.setsid()
    os.chdir(folder)
    os.environ.update(variables | added_variables)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    link.sendall(b"!")
    # Nothing more is sent to this end, so its next event is that the other process has died.
    fcntl.fcntl(link, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(link, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(link, fcntl.F_SETFL, os.O_ASYNC)
    os.register_at_fork(after_in_child=link.close)
    sys.argv = [worker["__file__"], str(control)]
    worker["main"]()


def has_children():
    """Reaps the forks that have ended, and returns whether any is left."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def be_template(path, descriptor, imports, *preimports):
    """Makes the imports, and forks for each connection. If they fail, workers start as usual."""
    if os.fork():  # a command ends its descendants
        os._exit(0)
    listener = socket.socket(fileno=int(descriptor))
    listener.set_inheritable(False)
    del sys.path[0]
    worker = load_worker(path)
    worker["gc"].disable()
    before = dict(os.environ)
    worker["import_framework"]({"imports": imports})
    for module in preimports:
        with suppress(Exception):
            importlib.import_module(module)
    added_variables = dict(os.environ.items() - before.items())
    idle = 0
    while os.path.exists(listener.getsockname()) and idle < IDLE_SECONDS:
        if not select.select([listener], [], [], 1)[0]:
            idle = 0 if has_children() else idle + 1
            continue
        idle = 0
        with listener.accept()[0] as link:
            if not os.fork():
                try:
                    listener.close()
                    become_worker(link, worker, added_variables)
                finally:
                    os._exit(0)


if __name__ == "__main__":
    be_template(*sys.argv[1:])
