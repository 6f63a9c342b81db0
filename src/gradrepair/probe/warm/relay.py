"""Lets a Python process that the run starts, under a shell, torchrun or `spawn`, be warm too.

The new interpreter hands its arguments, environment and open files to the supervisor, which forks a stand-in. It then
only passes on signals, and ends as the stand-in does.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` and `socket` would double the interpreter's start-up time
import _socket
import array
import contextlib
import marshal
import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from ..run import Run

MOST_FILES = 200
_FORWARDED = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM")


def at_address(run: Run, action: Callable[[str], None]) -> None:
    """Bind or connect. The folder is named by a descriptor, as its path may be too long for a socket."""
    folder = os.open(run.folder, os.O_PATH)
    try:
        action(f"/proc/self/fd/{folder}/relay")
    finally:
        os.close(folder)


def identity() -> list[object]:
    """All that a fork cannot change. The stand-in must agree in each."""
    prefixes = ("PYTHON", "LD_", "LC_", "LANG")
    exempt = ("PYTHONPATH", "PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE")
    variables = sorted(item for item in os.environ.items() if item[0].startswith(prefixes) and item[0] not in exempt)
    limits = [os.getuid(), sorted(os.sched_getaffinity(0)), os.stat("/").st_dev, os.readlink("/proc/self/ns/net")]
    return [os.path.realpath(sys.executable), sys.prefix, tuple(sys.flags), variables, limits]


def hand_over(run: Run) -> None:
    """Returns only if this process has to do its work itself."""
    if not os.path.exists(os.path.join(run.folder, "relay")):
        return
    with open("/proc/self/cmdline", "rb") as file:
        arguments = os.fsdecode(file.read()).split("\0")[1:-1]
    while arguments and arguments[0] in ("-u", "-B"):
        del arguments[0]
    if not _is_worth_it(arguments):
        return
    files = [number for number in map(int, os.listdir("/proc/self/fd")) if os.path.exists(f"/proc/self/fd/{number}")]
    if len(files) > MOST_FILES or files[:3] != [0, 1, 2]:
        return
    os.umask(umask := os.umask(0))
    request = {
        "identity": identity(),
        "arguments": arguments,
        "environment": dict(os.environ),
        "directory": os.getcwd(),
        "path": sys.path,
        "executable": sys.executable,
        "files": files,
        "umask": umask,
    }
    line = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    try:
        at_address(run, line.connect)
        line.sendmsg([marshal.dumps(request, 4)], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, array.array("i", files))])
        answer = line.recv(32)
    except OSError:
        answer = b""
    if not answer:
        line.close()
        return
    for number in files[3:]:
        os.close(number)
    _follow(line, int(answer))


def _is_worth_it(arguments: list[str]) -> bool:
    if arguments[:1] == ["-c"]:
        return len(arguments) > 1 and "spawn_main" in arguments[1]
    if arguments[:1] == ["-m"]:
        return len(arguments) > 1
    return bool(arguments) and os.path.isfile(arguments[0]) and not arguments[0].endswith((".pyc", ".pyz", ".zip"))


def _follow(line: Any, pid: int) -> NoReturn:
    def forward(number: int, frame: object) -> None:
        with contextlib.suppress(OSError):
            os.kill(pid, number)

    for name in _FORWARDED:
        _signal.signal(getattr(_signal, name), forward)
    status = int(line.recv(32) or 1)
    if status < 0:
        with contextlib.suppress(OSError):
            _signal.signal(-status, _signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status & 0xFF)
