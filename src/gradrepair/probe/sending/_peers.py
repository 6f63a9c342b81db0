"""Tells the run's own sockets from the outside world, which includes every other server on this machine."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import posix
import re
import socket
import struct
from collections.abc import Iterator

from ..launch import processes
from ..run import Run
from ._gate import Peer

_DNS = 53
# Daemons that only serve this process: names of hosts and users, the GPU's driver, and the screen.
_SYSTEM_SERVICE = re.compile(
    r"(/var)?/run/(nscd/|\.nscd_|nslcd/|avahi-daemon/|systemd/(resolve|userdb)/|nvidia|user/\d+/wayland-)"
    r"|/var/lib/sss/pipes/|@?/tmp/\.X11-unix/|.*nvidia-mps|@(cuda|nvidia)"
)
_ANY_ADDRESS = ("0.0.0.0", "::")


def internet_peer(kind: str, address: bytes, port: int) -> Peer:
    address = address[12:] if address[:12] == bytes(10) + b"\xff\xff" else address  # IPv4, written as IPv6
    return Peer(kind, socket.inet_ntop(socket.AF_INET if len(address) == 4 else socket.AF_INET6, address), port)


def unix_peer(name: bytes) -> Peer:
    """An abstract name is spelt with `@`, as the kernel lists it."""
    name = name.replace(b"\0", b"@").rstrip(b"@") if name.startswith(b"\0") else name.partition(b"\0")[0]
    return Peer("unix", os.fsdecode(name))


def is_system_service(peer: Peer) -> bool:
    return peer.port == _DNS or (peer.kind == "unix" and bool(_SYSTEM_SERVICE.match(peer.host)))


def is_this_machine(peer: Peer) -> bool:
    if peer.kind not in ("tcp", "udp"):
        return peer.kind == "unix"
    if ipaddress.ip_address(peer.host).is_multicast or peer.host == "255.255.255.255":  # these can be bound too
        return False
    try:
        with socket.socket(socket.AF_INET6 if ":" in peer.host else socket.AF_INET) as trial:
            socket.SocketType.bind(trial, (peer.host, 0))
    except OSError:
        return False
    return True


def sockets_at(peer: Peer) -> set[int]:
    """The inodes of the sockets on this machine that have the peer's address. Empty where there is no /proc."""
    if peer.kind == "unix":
        rows = (row for row in _table("unix", columns=8) if len(row) == 8)
        return {int(row[6]) for row in rows if _is_same_name(row[7].rstrip("@"), peer.host)}
    found = set()
    for row in (*_table(peer.kind, columns=11), *_table(f"{peer.kind}6", columns=11)):
        words, _, port = row[1].partition(":")
        if int(port, 16) == peer.port:
            address = b"".join(struct.pack("=I", int(words[at : at + 8], 16)) for at in range(0, len(words), 8))
            host = internet_peer(peer.kind, address, peer.port).host
            if peer.host in (host, *_ANY_ADDRESS) or (host in _ANY_ADDRESS and is_this_machine(peer)):
                found.add(int(row[9]))
    return found - {0}


def sockets_of(run: Run) -> Iterator[tuple[int, int, int]]:
    """The process, descriptor and inode of each socket that the run holds."""
    with open(f"{run.folder}/first-process") as file:
        first = int(file.read())
    for pid in (first, *processes.descendants(first)):
        with contextlib.suppress(OSError):
            for descriptor in posix.listdir(f"/proc/{pid}/fd"):
                with contextlib.suppress(OSError):
                    target = posix.readlink(f"/proc/{pid}/fd/{descriptor}")
                    if target.startswith("socket:["):
                        yield pid, int(descriptor), int(target[8:-1])


def holds_any(run: Run, inodes: set[int]) -> bool:
    return bool(inodes) and any(inode in inodes for _, _, inode in sockets_of(run))


def _table(name: str, columns: int) -> list[list[str]]:
    try:
        with open(f"/proc/net/{name}", errors="surrogateescape", opener=posix.open) as table:
            return [line.rstrip("\n").split(None, columns - 1) for line in table][1:]
    except OSError:
        return []


def _is_same_name(bound: str, asked: str) -> bool:
    """Of a path that depends on the process that spelt it, only the last part can be compared."""
    if any(name.startswith("/proc/") or not name.startswith(("/", "@")) for name in (bound, asked)):
        return os.path.basename(bound) == os.path.basename(asked)
    return bound == asked or (bound.startswith("/") and os.path.realpath(bound) == os.path.realpath(asked))
