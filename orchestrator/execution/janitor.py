"""Clears up after a private Ray whose driver was killed. Two of its agents would stay a minute.

Run as a script, with the read end of a pipe from the driver as its input.
"""

import shutil
import sys
from contextlib import suppress

import psutil


def clear_up(scratch: str) -> None:
    """Ray's daemons have the folder, which this run alone made, in their arguments."""
    ours = set()
    for process in psutil.process_iter(["cmdline"]):
        if any(f"{scratch}/ray" in part for part in process.info["cmdline"] or ()):
            with suppress(psutil.Error):
                ours |= {process, *process.children(recursive=True)}
    for process in ours:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(list(ours), timeout=2)
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    folder = sys.stdin.readline().strip()
    sys.stdin.read()  # returns when the driver closes the pipe, or dies
    if folder:
        clear_up(folder)
