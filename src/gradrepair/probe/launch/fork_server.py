"""The process that the launcher starts. It forks everything else, and cleans up however the launcher ends.

    keeper ── supervisor ── program               a cold run
           └─ warm server ── supervisor ── program, and stand-ins for the Pythons that it starts
                          └─ a server with more packages ── supervisor ── ...

A request is a socket, passed over the server's own, on which one line of JSON then says what is wanted.
"""

from __future__ import annotations

import json
import os
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from importlib import import_module
from typing import Any

from .. import sandbox
from ..scratch import remove
from ..sending import trackers
from ..warm import preload
from . import processes, supervisor

_USED_BY_RUNS = (
    *(".notebook", "..sending.native", "..sandbox._warden", "..sandbox._native"),
    *("..sandbox._landlock", "..sandbox._moves", "..sandbox._overlay", "..sandbox._redirect"),
)


def main() -> None:
    requests, scratch = socket.socket(fileno=int(sys.argv[1])), sys.argv[2]
    requests.set_inheritable(False)
    for name in _USED_BY_RUNS:
        import_module(name, __package__)
    trackers.install()
    processes.adopt_orphans()
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit())
    try:
        _serve(requests)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        processes.kill_descendants()
        remove(scratch)
        os._exit(0)


def _serve(requests: socket.socket) -> None:
    while True:
        message, descriptors, _, _ = socket.recv_fds(requests, 1, 2)
        if not message:
            return
        processes.reap()
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        if os.fork() == 0:
            requests.close()
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            _in_child(_answer, *descriptors)
        for descriptor in descriptors:
            os.close(descriptor)


def _in_child(work: Callable[..., None], *args: Any) -> None:
    """A forked child must never return into its parent's `finally`."""
    try:
        work(*args)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _answer(descriptor: int, passed: int) -> None:
    channel = socket.socket(fileno=descriptor)
    with channel.makefile("rb", buffering=0) as lines:
        request = json.loads(lines.readline())
    if request["do"] == "run":
        supervisor.supervise(channel, request["folder"], output=passed)
    elif request["do"] == "choose sandbox":
        os.close(passed)
        supervisor.send(channel, sandbox=sandbox.choose(request["private"], request["directory"]))
    else:
        channel.close()
        if preload.load(request["settings"], request["imports"], request["scratch"]):
            _serve(socket.socket(fileno=passed))
