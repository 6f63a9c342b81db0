"""Judges the connections of C libraries and other programs, in the warden. What they carry cannot be read."""

from __future__ import annotations

import contextlib
import errno
import os
import signal
import socket
import struct
from collections.abc import Iterator

from .. import seccomp
from ..run import Run
from . import _downloads, _peers, _places
from ._gate import Gate, Peer, Refusal
from ._sockets import JUDGED

_BATCH_ENTRY = 64  # bytes in a `struct mmsghdr`
_LARGEST_BATCH = 1024


def rules(run: Run) -> list[seccomp.Rule]:
    """Only calls that name a peer are held. Sending on an open connection is dealt with by `cut`."""
    answer = _Guard(run).answer
    unaddressed = ((5, seccomp.IS, 0),)
    held = [seccomp.Rule(name, answer) for name in ("connect", "sendmsg", "sendmmsg")]
    return [*held, seccomp.Rule("sendto", answer, unless=unaddressed)]


def cut(run: Run, connections: dict[int, tuple[Peer, Refusal]]) -> Iterator[Refusal]:
    """Stop all sending on these connections, given by inode, and yield each one that was still open.

    Where the system does not let one process reach another's socket, that process is killed.
    """
    held = [(pid, descriptor, inode) for pid, descriptor, inode in _peers.sockets_of(run) if inode in connections]
    for pid, descriptor, inode in sorted(held, key=lambda holder: holder[0] != os.getpid()):
        if inode not in connections or _peers.holds_any(run, _peers.sockets_at(connections[inode][0])):
            continue
        refusal = connections[inode][1]
        try:
            ours = os.dup(descriptor) if pid == os.getpid() else _borrow(pid, descriptor)
        except OSError:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        else:
            seccomp.libc.shutdown(ours, socket.SHUT_WR)
            os.close(ours)
            del connections[inode]
        yield refusal._replace(what=f"{refusal.what}, on a connection opened earlier")


def _borrow(pid: int, descriptor: int) -> int:
    process = seccomp.system_call("pidfd_open", pid, 0)
    try:
        return seccomp.system_call("pidfd_getfd", process, descriptor, 0)
    finally:
        os.close(process)


class _Guard:
    def __init__(self, run: Run) -> None:
        self._run, self._gate = run, Gate(run)
        self._own: set[Peer] = set()

    def answer(self, call: seccomp.Call) -> None:
        try:
            addresses = [call.read(pointer, min(size, 128)) for pointer, size in _addresses(call) if pointer and size]
            if not addresses or _flags(call) & JUDGED:
                return
            protocol = os.getxattr(_socket_path(call), "system.sockprotoname")
        except PermissionError:  # a process that forbids looking into it
            if self._gate.is_closed:
                raise
            return
        for address in addresses:
            peer = _parse(address, "tcp" if b"TCP" in protocol else "udp")
            if peer is not None and peer not in self._own and not _peers.is_system_service(peer):
                self._judge(call, peer)

    def _judge(self, call: seccomp.Call, peer: Peer) -> None:
        listeners = _peers.sockets_at(peer)
        if _peers.holds_any(self._run, listeners):
            self._own.add(peer)
            return
        words = _listed(call.pid, "cmdline")
        if peer.kind == "tcp" and _downloads.is_command(words):
            return
        settings = dict(entry.partition("=")[::2] for entry in _listed(call.pid, "environ"))
        refusal = Refusal(settings.get(_places.VARIABLE, ""), f"data to {peer} through {_sender(call, words)}")
        if call.name == "connect":  # before the gate is looked at, so that its closing cannot fall between the two
            self._gate.note_unread(os.stat(_socket_path(call)).st_ino, peer, refusal)
        # A rank tries its store until that is up, and the resolver connects datagram sockets just to sort addresses.
        is_vacant = not listeners and _peers.is_this_machine(peer)
        if not self._gate.is_closed if is_vacant else self._gate.admits(peer):
            return
        if not is_vacant and not (peer.kind == "udp" and call.name == "connect"):
            self._gate.refuse(refusal)
        raise ConnectionRefusedError(errno.ECONNREFUSED, "")


def _addresses(call: seccomp.Call) -> list[tuple[int, int]]:
    """The pointer to each address that a call names, and its size."""
    if call.name in ("connect", "sendto"):
        pointer, size = call.arguments[1:3] if call.name == "connect" else call.arguments[4:6]
        return [(pointer, size & 0xFFFFFFFF)]
    count = 1 if call.name == "sendmsg" else min(call.arguments[2] & 0xFFFFFFFF, _LARGEST_BATCH)
    return [struct.unpack("=QI", call.read(call.arguments[1] + index * _BATCH_ENTRY, 12)) for index in range(count)]


def _parse(address: bytes, kind: str) -> Peer | None:
    """A `struct sockaddr`; None if it names the kernel, or nobody."""
    (family,), port = struct.unpack_from("=H", address), int.from_bytes(address[2:4], "big")
    if family in (socket.AF_INET, socket.AF_INET6):
        return _peers.internet_peer(kind, address[4:8] if family == socket.AF_INET else address[8:24], port)
    if family == socket.AF_UNIX:
        return _peers.unix_peer(address[2:])
    return None if family in (socket.AF_UNSPEC, socket.AF_NETLINK) else Peer("other", f"a socket of family {family}")


def _socket_path(call: seccomp.Call) -> str:
    return f"/proc/{call.pid}/fd/{call.arguments[0] & 0xFFFFFFFF}"


def _flags(call: seccomp.Call) -> int:
    with open(_socket_path(call).replace("/fd/", "/fdinfo/")) as info:
        return next(int(line.split()[1], 8) for line in info if line.startswith("flags:"))


def _listed(pid: int, name: str) -> list[str]:
    with open(f"/proc/{pid}/{name}", "rb") as file:
        return os.fsdecode(file.read()).rstrip("\0").split("\0")


def _sender(call: seccomp.Call, words: list[str]) -> str:
    is_this_python = os.path.samefile(f"/proc/{call.pid}/exe", "/proc/self/exe")
    return "code that bypasses Python's `socket` module" if is_this_python else f"`{os.path.basename(words[0])}`"
