"""The supervisor's end of `relay`: forks a warm stand-in for each interpreter that asks."""

from __future__ import annotations

import contextlib
import fcntl
import marshal
import os
import signal
import socket
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from ..launch import boot, program
from ..run import Run
from . import preload, preloaded, relay


class StandIns:
    def __init__(self, run: Run, in_child: Callable[[], None]) -> None:
        self._run, self._in_child = run, in_child
        self._lines: dict[int, socket.socket] = {}  # to the process that each stands in for
        self._listener: socket.socket | None = None
        if preload.stages:
            self._identity = relay.identity()
            with contextlib.suppress(OSError):  # not every file system takes sockets
                listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
                relay.at_address(run, listener.bind)
                listener.listen(128)
                self._listener = listener

    def sockets(self) -> list[socket.socket]:
        return [*filter(None, [self._listener]), *self._lines.values()]

    def pids(self) -> set[int]:
        return set(self._lines)

    def ended(self, statuses: dict[int, int]) -> None:
        for pid in statuses.keys() & self._lines.keys():
            with self._lines.pop(pid) as line, contextlib.suppress(OSError):
                line.send(str(statuses[pid]).encode())

    def attend(self, ready: list[Any]) -> None:
        for pid, line in list(self._lines.items()):
            if line in ready:  # the process was killed, and so is its stand-in
                os.kill(pid, signal.SIGKILL)
                self._lines.pop(pid).close()
        if self._listener is not None and self._listener in ready:
            with contextlib.suppress(OSError, EOFError, ValueError):  # unanswered, it does its work itself
                self._accept(self._listener.accept()[0])

    def _accept(self, line: socket.socket) -> None:
        message, files, _, _ = socket.recv_fds(line, 2**20, relay.MOST_FILES)
        try:
            request = marshal.loads(message)
            if request["identity"] != self._identity:
                line.close()
                return
            pid = os.fork()
            if pid == 0:
                try:
                    for each in (line, *self.sockets()):
                        each.close()
                    self._in_child()
                    self._become(request, files)
                finally:
                    os._exit(127)
            self._lines[pid] = line
            line.send(str(pid).encode())
        finally:
            for file in files:
                os.close(file)

    def _become(self, request: dict[str, Any], files: list[int]) -> NoReturn:
        parked = [fcntl.fcntl(file, fcntl.F_DUPFD, max(*files, *request["files"]) + 1) for file in files]
        for file in files:
            os.close(file)
        for file, number in zip(parked, request["files"]):
            os.dup2(file, number)
            os.close(file)
        os.chdir(request["directory"])
        os.umask(request["umask"])
        preload.replace_environment(request["environment"])
        added = [entry for entry in request["path"] if entry not in sys.path]
        sys.path[:] = [*request["path"], *(entry for entry in sys.path if entry not in preload.first_path)]
        sys.executable = request["executable"]
        first = [program.search_path(request["arguments"]), *added]
        preloaded.offer(self._run, first, adjust_threads="TORCHELASTIC_RUN_ID" in os.environ)
        boot.prepare(self._run)
        program.execute(self._run, request["arguments"])
