"""Clears up after a private Ray whose driver was killed. Two of its agents would stay a minute.

Run as a script, with the read end of a pipe from the driver as its input.
"""

import shutil
import sys
from contextlib import suppress

import psutil


def is_ours(process: psutil.Process, folder: str) -> bool:
    """Whether the process belongs to the Ray in `folder`, which only this run uses.

    Ray's daemons name it in their arguments. Its agents and workers overwrite their arguments, but
    have their logs open there.
    """
    command = " ".join(process.cmdline())
    if command.startswith("ray::"):
        return any(file.path.startswith(folder) for file in process.open_files())
    return folder in command


def clear_up(scratch: str) -> None:
    ours = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if is_ours(process, f"{scratch}/ray/"):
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
