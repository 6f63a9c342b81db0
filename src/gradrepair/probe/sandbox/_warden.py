"""The warden: the process above a run, which answers the system calls that the kernel holds for it."""

from __future__ import annotations

import array
import os
import select
import socket
from typing import NoReturn

from .. import seccomp

_UNHELD = socket.MSG_DONTROUTE | socket.MSG_EOR  # marks the one message that passes before anybody listens


def start(rules: list[seccomp.Rule]) -> bool:
    """Fork, and return in the child, under these rules; False if the system does not allow that.

    The parent stays behind as the warden, because many systems let only an ancestor read a process's memory.
    """
    if not seccomp.is_supported():
        return False
    wardens_end, runs_end = socket.socketpair()
    child = os.fork()
    if child:
        runs_end.close()
        _serve(child, wardens_end, rules)
    wardens_end.close()
    with runs_end:
        if not runs_end.recv(1):
            return False
        held = [rule._replace(unless=((2, seccomp.IS, _UNHELD),)) if rule.name == "sendmsg" else rule for rule in rules]
        try:
            listener = seccomp.hold(held)
        except OSError:  # no seccomp, or the container's runtime listens already
            return False
        runs_end.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [listener]))], _UNHELD)
        os.close(listener)
    return True


def _serve(child: int, line: socket.socket, rules: list[seccomp.Rule]) -> NoReturn:
    """If this process ends for any reason, the held calls fail, so nothing gets past unseen."""
    try:
        with line:
            os.close(os.open(f"/proc/{child}/mem", os.O_RDWR))
            ended = seccomp.system_call("pidfd_open", child, 0)
            line.send(b".")
            (descriptor,) = socket.recv_fds(line, 1, 1)[1]
    except (OSError, ValueError):
        pass
    else:
        listener, poll = seccomp.Listener(descriptor, rules), select.poll()
        for watched in (descriptor, ended):
            poll.register(watched, select.POLLIN)
        while poll.poll() == [(descriptor, select.POLLIN)]:
            listener.answer_one()
    os.waitpid(child, 0)
    os._exit(0)
