"""Starts one run in its sandbox, and sees to it that nothing of the run outlives it."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import socket
import time
import traceback
from typing import NoReturn

from .. import sandbox
from ..run import VARIABLE, Run
from ..warm import preload, preloaded
from ..warm.stand_ins import StandIns
from . import boot, edited_sources, keep_probe_loaded, memory_limit, processes, program

_GRACE = 5.0  # seconds between SIGTERM and SIGKILL
_TICK = 0.05


def send(channel: socket.socket, **message: object) -> None:
    with contextlib.suppress(OSError):
        channel.sendall(json.dumps(message).encode() + b"\n")


def supervise(channel: socket.socket, folder: str, output: int) -> None:
    """On `channel`, "?" asks each process for its stack and "." for a gentle end. Its closing kills the run."""
    run = Run(folder)
    changed = {**os.environ, **run.environment, VARIABLE: folder}
    preload.replace_environment({name: value for name, value in changed.items() if value is not None})
    send(channel, started=True)
    try:
        edited_sources.stage(run)
        sandbox.enter(run, keep_probe_loaded.files(run))
        if not sandbox.covers_other_programs(run):
            edited_sources.report_shell_scripts(run)
        keep_probe_loaded.add_shims(run)
        processes.adopt_orphans()
    except sandbox.Unprotected:
        run.report("unprotected")
        send(channel, status=127)
        return
    except Exception as error:
        run.report("failure", f"the sandbox could not be set up: {error}")
        send(channel, status=127)
        return
    try:
        ending = _Supervisor(run, channel).watch(output)
    finally:
        processes.kill_descendants()
    send(channel, **ending)


class _Supervisor:
    def __init__(self, run: Run, channel: socket.socket) -> None:
        self._run, self._channel = run, channel
        self._woken, self._wake = os.pipe()
        self._stand_ins = StandIns(run, self._leave_behind)
        os.set_blocking(self._wake, False)
        signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda number, frame: None)

    def watch(self, output: int) -> dict[str, object]:
        child = os.fork()
        if child == 0:
            self._start(output)
        os.close(output)
        try:
            return self._wait(child)
        finally:
            with contextlib.suppress(OSError):
                os.killpg(child, signal.SIGKILL)

    def _wait(self, child: int) -> dict[str, object]:
        status = deadline = None
        abandoned = False
        while True:
            ended, any_left = processes.reap()
            self._stand_ins.ended(ended)
            status = ended.get(child, status)
            if not any_left or (deadline is not None and time.monotonic() > deadline):
                return {"status": status, "abandoned": abandoned}
            if status is not None and deadline is None:
                abandoned = self._run.program is None  # Python's own helpers, such as its resource tracker, linger
                deadline = self._terminate()
            watched: list[object] = [self._channel, self._woken, *self._stand_ins.sockets()]
            ready = select.select(watched, [], [], _TICK)[0]  # type: ignore[type-var]
            self._stand_ins.attend(ready)
            if self._woken in ready:
                os.read(self._woken, 4096)
            if self._channel in ready:
                order = self._channel.recv(1)
                if not order:
                    return {"status": None}
                if order == b"?":
                    processes.signal_descendants(signal.SIGURG)
                else:
                    deadline = deadline or self._terminate()
            if shortage := memory_limit.shortage():
                return {"status": None, "memory": shortage}

    def _terminate(self) -> float:
        processes.signal_descendants(signal.SIGTERM, spared=self._stand_ins.pids())  # those get it passed on
        return time.monotonic() + _GRACE

    def _leave_behind(self) -> None:
        """In a child: drop what belongs to the supervisor."""
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for each in (self._channel, *self._stand_ins.sockets()):
            each.close()
        os.close(self._woken)
        os.close(self._wake)
        os.setsid()  # `kill 0` in a script must not reach the servers
        with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
            score.write("1000")  # if memory does run out, the kernel takes the trial run and nothing else

    def _start(self, output: int) -> NoReturn:
        run = self._run
        try:
            self._leave_behind()
            os.dup2(output, 1)
            os.dup2(output, 2)
            os.close(output)
            if run.program is not None and preload.stages:
                preloaded.offer(run, [program.search_path(run.program)])
                boot.prepare(run)
                program.execute(run, run.program)
            for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and `exec` would pass that on
                signal.signal(number, signal.SIG_DFL)
            os.execvp(run.command[0], run.command)
        except BaseException as error:
            if not isinstance(error, OSError):
                traceback.print_exc()
            run.report("failure", f"cannot start {run.command[0]}: {error}")
        finally:
            os._exit(127)
