"""Follows one run from the launcher's side: its output, its progress, and the reasons to end it."""

import codecs
import contextlib
import os
import re
import select
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradrepair.run._outcome import STACK_HEADING
from gradrepair.run._sending import Stall
from gradrepair.run._servers import Channel

_KEPT_OUTPUT = 32_000  # characters
_TICK = 0.02
_WARM_UP_PATIENCE = 900.0
_STACK_PATIENCE = 5.0
_LAST_FRAME = re.compile(r" in <module>|<no Python frame>")


@dataclass(frozen=True)
class Listeners:
    on_progress: Callable[[int], None] | None
    on_output: Callable[[str], None] | None
    cancelled: Callable[[], bool] | None


class Watch:
    def __init__(self, folder: Path, timeout: float, listeners: Listeners, stall: Stall | None) -> None:
        self._folder, self._timeout, self._listeners = folder, timeout, listeners
        self._stall = stall
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._asked = time.monotonic()
        self.output = ""
        self.progress = 0
        self.started: float | None = None  # None if the server never took the request
        self.ending: dict[str, Any] | None = None  # the supervisor's last word
        self.stopped = ""  # why we ended it: "halt", "time-out", "stall" or "cancelled"

    def follow(self, server: socket.socket) -> None:
        """Returns when no process of the run is left. An exception here, such as Ctrl-C, kills the run."""
        reading, writing = os.pipe()
        try:
            try:
                channel = Channel(server, writing, do="run", folder=str(self._folder))
            finally:
                os.close(writing)
            with channel.socket:
                self._follow(channel, reading)
        finally:
            os.close(reading)

    def _follow(self, channel: Channel, pipe: int) -> None:
        poll = select.poll()
        poll.register(pipe, select.POLLIN)
        poll.register(channel.socket, select.POLLIN)
        os.set_blocking(pipe, False)
        checked = 0.0
        while self.ending is None:
            ready = dict(poll.poll(_TICK * 1000))
            if channel.socket.fileno() in ready:
                answer = channel.receive()
                if answer is None:
                    break
                if "started" in answer:
                    self.started = time.monotonic()
                else:
                    self.ending = answer
                continue
            if pipe in ready and not self._read(pipe):
                poll.unregister(pipe)
            if not self.stopped and time.monotonic() - checked >= _TICK:
                checked = time.monotonic()
                self._read_progress()
                self.stopped = self._reason_to_stop()
                if self.stopped and self.started is None:
                    return
                if self.stopped == "time-out":
                    self._ask_for_stacks(channel, pipe)
                if self.stopped:
                    _order(channel, b".")
        while self._read(pipe):
            pass
        self._read_progress()

    def _ask_for_stacks(self, channel: Channel, pipe: int) -> None:
        if not (self._folder / "reports").exists():
            return  # no Python has started
        _order(channel, b"?")
        deadline = time.monotonic() + _STACK_PATIENCE
        while not _LAST_FRAME.search(self.output.partition(STACK_HEADING)[2]) and time.monotonic() < deadline:
            if not self._read(pipe):
                time.sleep(_TICK)

    def _reason_to_stop(self) -> str:
        if (self._folder / "halt").exists():
            return "halt"
        if self._listeners.cancelled is not None and self._listeners.cancelled():
            return "cancelled"
        if self._stall and self.started and self._stall.has_lasted(self.started, self.progress):
            return "stall"
        # Warming up does not count against the time-out, but it cannot go on for ever either.
        deadline = self._asked + _WARM_UP_PATIENCE if self.started is None else self.started + self._timeout
        return "time-out" if time.monotonic() > deadline else ""

    def _read(self, pipe: int) -> bool:
        try:
            chunk = os.read(pipe, 2**16)
        except BlockingIOError:
            return False
        text = self._decoder.decode(chunk, final=not chunk)
        self.output = (self.output + text)[-_KEPT_OUTPUT:]
        if text and self._listeners.on_output is not None:
            self._listeners.on_output(text)
        return bool(chunk)

    def _read_progress(self) -> None:
        progress = read_count(self._folder / "progress")
        if progress is not None and progress != self.progress:
            self.progress = progress
            if self._listeners.on_progress is not None:
                self._listeners.on_progress(progress)


def read_count(path: Path) -> int | None:
    """A number that the probe has left in the run's folder, if it has."""
    try:
        return int(path.read_bytes())
    except (OSError, ValueError):
        return None


def _order(channel: Channel, order: bytes) -> None:
    with contextlib.suppress(OSError):
        channel.socket.sendall(order)
