"""The status of every command and every report: right, wrong, or incomplete."""

from collections.abc import Sized
from enum import IntEnum


class Status(IntEnum):
    """Each value is a command's exit status. 2 is for bad usage or input, and is not among them."""

    RIGHT = 0
    WRONG = 1
    INCOMPLETE = 3


def status_of(*, wrong: Sized, incomplete: Sized) -> Status:
    """Returns the status, from what was found wrong and the reasons why more could be.

    `wrong` holds the failures that count: those that nobody has marked, and that reach
    `--fail-on`. `incomplete` holds what was asked for and not tested, and each breakdown of the
    harness. A failure outranks those, because it is true whatever else went untested.
    """
    if len(wrong):
        return Status.WRONG
    if len(incomplete):
        return Status.INCOMPLETE
    return Status.RIGHT
