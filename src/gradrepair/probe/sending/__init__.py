"""Keeps a trial run from sending what the user's own failing run never sent.

A gate closes at the first backward, or at a fault if that comes sooner. From then on the run may download, and talk to
its own processes, and nothing else. Two guards share that gate:

    _sockets.py  sees what Python's sockets send, before TLS hides it, so it can tell a download from an upload
    native.py    sees every other connection, of C libraries and other programs, and refuses what it cannot tell
"""

from __future__ import annotations

import functools
import os
from typing import TYPE_CHECKING

from ..imports import when_imported
from ..run import Run
from . import _places, trackers
from ._gate import Gate

if TYPE_CHECKING:
    from ._sockets import Guard

_gate: Gate | None = None  # of this process's run, unless the user allows it to send


def begin_run(run: Run) -> None:
    """Called by the process from which all of the run's others descend."""
    with open(os.path.join(run.folder, "first-process"), "w") as file:
        file.write(str(os.getpid()))


def install(run: Run) -> None:
    """Guard this Python process."""
    global _gate
    trackers.install()
    if run.allow_sending:
        return
    gate = _gate = Gate(run)

    @functools.cache
    def guard() -> Guard:
        from ._sockets import Guard  # not sooner, since most processes never import `socket`

        return Guard(run, gate)

    _places.tell_children(run)
    when_imported("socket", lambda socket: guard().cover_sockets())
    when_imported("ssl", lambda ssl: guard().cover_tls(ssl))
    when_imported("multiprocessing.connection", lambda connection: guard().cover_connections(connection))


def begin_backward() -> None:
    if _gate is not None:
        _gate.forget_refusal()
        _gate.close("backward")


def fault_seen() -> None:
    """The user's own run may have ended here."""
    if _gate is not None:
        _gate.close("fault")
