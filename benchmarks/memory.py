"""Runs the command that follows, and prints its peak memory in each minute, with all it starts."""

import sys
import time

import psutil


def memory(root: psutil.Process) -> int:
    """Returns the bytes that a process and all its descendants hold.

    This is their proportional set size, which counts the pages that they share only once.
    """
    total = 0
    for process in (root, *root.children(recursive=True)):
        try:
            total += process.memory_full_info().pss
        except psutil.Error:
            continue
    return total


def main(command: list[str]) -> int:
    process = psutil.Popen(command)
    started = time.monotonic()
    peaks: dict[int, int] = {}  # by minute
    while process.poll() is None:
        minute = int(time.monotonic() - started) // 60
        peaks[minute] = max(peaks.get(minute, 0), memory(process))
        time.sleep(10)  # a sample walks every page table
    print("Peak GB in each minute:", *(f"{peak / 1e9:.2f}" for peak in peaks.values()))
    print(f"Peak GB: {max(peaks.values()) / 1e9:.2f}")
    return int(process.returncode)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
