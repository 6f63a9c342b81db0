"""Finds and ends the processes below this one."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Collection

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Keep daemons below this process, where `descendants` finds them."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def descendants(ancestor: int | None = None) -> list[int]:
    """Of this process, unless another is named."""
    children = _children_from_proc if os.path.exists("/proc/thread-self/children") else _table().get
    found = [ancestor or os.getpid()]
    for pid in found:
        found.extend(children(pid) or ())
    return found[1:]


def _children_from_proc(pid: int) -> list[int]:
    children: list[int] = []
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError), open(f"/proc/{pid}/task/{thread}/children", "rb") as file:
                children.extend(map(int, file.read().split()))
    return children


def _table() -> dict[int, list[int]]:
    """The children of every process, on systems that do not list them."""
    table: dict[int, list[int]] = {}
    if sys.platform == "linux":
        for name in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
                table.setdefault(int(file.read().rpartition(b")")[2].split()[1]), []).append(int(name))
    else:
        with subprocess.Popen(["ps", "-A", "-o", "pid=", "-o", "ppid="], stdout=subprocess.PIPE) as ps:
            for line in ps.communicate()[0].splitlines():
                pid, parent = map(int, line.split())
                if pid != ps.pid:
                    table.setdefault(parent, []).append(pid)
    return table


def signal_descendants(number: int, spared: Collection[int] = ()) -> None:
    for pid in [pid for pid in descendants() if pid not in spared]:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def reap() -> tuple[dict[int, int], bool]:
    """The exit statuses of children that have ended, and whether any child is left."""
    ended: dict[int, int] = {}
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return ended, False
        if pid == 0:
            return ended, True
        ended[pid] = os.waitstatus_to_exitcode(status)


def kill_descendants() -> None:
    deadline = time.monotonic() + 30  # a process stuck in the kernel cannot be killed
    while reap()[1] and time.monotonic() < deadline:
        signal_descendants(signal.SIGKILL)
        time.sleep(0.002)
