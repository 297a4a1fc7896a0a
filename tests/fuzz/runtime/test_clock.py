"""What counts towards a hang."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack

from poolfuzz.fuzz.runtime.process import _Clock


def charged_share(*programs):
    """The share of wall time charged to the first program, with all of them on one core."""
    core = {min(os.sched_getaffinity(0))}
    with ExitStack() as stack:
        children = []
        for source in programs:
            children.append(stack.enter_context(subprocess.Popen([sys.executable, "-c", source])))
            stack.callback(children[-1].kill)
            os.sched_setaffinity(children[-1].pid, core)
        time.sleep(1)
        clock, started = _Clock(children[0].pid), time.monotonic()
        for _ in range(10):
            time.sleep(0.1)
            clock.tick()
        return clock.seconds / (time.monotonic() - started)


def test_waiting_for_a_busy_core_is_not_hanging_but_sleeping_is():
    assert (
        charged_share(*["while True: pass"] * 4)
        < 0.5
        < charged_share("import time; time.sleep(99)")
    )
