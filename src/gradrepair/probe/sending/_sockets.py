"""Judges each message that Python code sends through a socket. With TLS it does so before the encryption."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import functools
import os
import posix
import socket
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from ..run import Run
from . import _downloads, _peers, _places
from ._gate import Gate, Peer, Refusal

JUDGED = os.O_APPEND  # means nothing to a socket, so it can tell the warden that Python has this call in hand
_HELLO = 43  # bytes that open a TLS connection, up to the end of its random number


def _wrap(owner: type, name: str, around: Callable[..., Any]) -> None:
    original = getattr(owner, name)
    setattr(owner, name, functools.wraps(original)(lambda *args, **kwargs: around(original, *args, **kwargs)))


class _Write:
    """`os.write`, for a socket's descriptor. A function would turn into a method where a class keeps it."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard

    def __call__(self, descriptor: int, data: Any, /) -> int:
        self._guard.check_descriptor(descriptor, data)
        return posix.write(descriptor, data)


class Guard:
    def __init__(self, run: Run, gate: Gate) -> None:
        self._run, self._gate = run, gate
        self._known: dict[Peer, bool] = {}  # whether each is outside
        self._connected: dict[int, tuple[os.stat_result, Peer]] = {}  # by descriptor
        # asyncio and anyio encrypt in memory. Such a session finds its socket by the hello that it sends first.
        self._buffers: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self._hellos: weakref.WeakValueDictionary[bytes, Any] = weakref.WeakValueDictionary()
        self._sessions: weakref.WeakKeyDictionary[Any, Peer] = weakref.WeakKeyDictionary()
        self._encrypted: weakref.WeakSet[socket.socket] = weakref.WeakSet()

    def cover_sockets(self) -> None:
        for name in ("bind", "connect", "send", "sendall", "sendto", "sendmsg", "sendfile"):
            _wrap(socket.socket, name, getattr(self, name))
        _wrap(socket.socket, "connect_ex", self.connect)
        os.write = _Write(self)

    def cover_connections(self, connection: Any) -> None:
        """`multiprocessing` keeps `os.write` as a default argument, and a warm server has imported it first."""
        connection.Connection._send.__defaults__ = (os.write,)

    def cover_tls(self, ssl: Any) -> None:
        def wrap_bio(original: Any, context: Any, incoming: Any, outgoing: Any, *args: Any, **kwargs: Any) -> Any:
            session = original(context, incoming, outgoing, *args, **kwargs)
            self._buffers[session] = outgoing
            return session

        def do_handshake(original: Any, session: Any) -> None:
            try:
                original(session)
            finally:
                outgoing = self._buffers.pop(session, None)
                if outgoing is not None and outgoing.pending:
                    outgoing.write(hello := outgoing.read())
                    self._hellos[hello[:_HELLO]] = session

        def write(original: Any, session: Any, data: Any) -> Any:
            if session in self._sessions:
                self._insist(self._sessions[session], data)
            return original(session, data)

        _wrap(ssl.SSLContext, "wrap_bio", wrap_bio)
        _wrap(ssl.SSLObject, "do_handshake", do_handshake)
        _wrap(ssl.SSLObject, "write", write)
        _wrap(ssl.SSLSocket, "send", self.send)
        _wrap(ssl.SSLSocket, "write", self.send)

    def bind(self, original: Any, sock: socket.socket, address: Any) -> None:
        original(sock, address)
        self._claim(sock)

    def connect(self, original: Any, sock: socket.socket, address: Any) -> Any:
        """Connecting sends nothing yet, and a download has to."""
        with _judged(sock):
            try:
                return original(sock, address)
            finally:
                with contextlib.suppress(OSError, TypeError):
                    if peer := _peer(sock, address):
                        self._connected[sock.fileno()] = posix.fstat(sock.fileno()), peer
                    self._claim(sock)

    def send(self, original: Any, sock: socket.socket, data: Any, *flags: int, **options: Any) -> Any:
        return original(sock, data, *flags, **options) if self._passes(sock, data) else memoryview(data).nbytes

    def sendall(self, original: Any, sock: socket.socket, data: Any, *flags: int) -> None:
        if self._passes(sock, data):
            original(sock, data, *flags)

    def sendto(self, original: Any, sock: socket.socket, data: Any, *rest: Any) -> Any:
        if not self._passes(sock, data, *rest[-1:]):
            return memoryview(data).nbytes
        with _judged(sock):
            return original(sock, data, *rest)

    def sendmsg(self, original: Any, sock: socket.socket, buffers: Any, *rest: Any) -> Any:
        data = b"".join(buffers)
        if not self._passes(sock, data, *rest[2:]):
            return len(data)
        with _judged(sock):
            return original(sock, [data], *rest)

    def sendfile(self, original: Any, sock: socket.socket, *args: Any, **kwargs: Any) -> Any:
        return original(sock, *args, **kwargs) if self._passes(sock, b"a file") else 0

    def check_descriptor(self, descriptor: int, data: Any) -> None:
        if descriptor in self._connected:
            status, peer = self._connected[descriptor]
            if os.path.samestat(status, posix.fstat(descriptor)) and self._is_outside(peer):
                self._insist(peer, data)

    def _passes(self, sock: socket.socket, data: Any, address: Any = None) -> bool:
        """False for a refused datagram, which is lost as any may be. A refusal on a connection raises."""
        if address is None:
            try:
                address = sock.getpeername()
            except OSError:  # not connected yet, but it may be by the time that it sends
                if sock.fileno() < 0:
                    return True
                self.check_descriptor(sock.fileno(), data)
                return True
        peer = _peer(sock, address)
        if peer is None or sock in self._encrypted or not self._is_outside(peer):
            return True
        if session := self._hellos.pop(_start_of(data)[:_HELLO], None):
            self._sessions[session] = peer
            self._encrypted.add(sock)
        elif sock.type == socket.SOCK_DGRAM:
            return self._admits(peer, data)
        else:
            self._insist(peer, data)
        return True

    def _insist(self, peer: Peer, data: Any) -> None:
        if not self._admits(peer, data):
            raise ConnectionRefusedError(errno.ECONNREFUSED, "gradrepair does not let a trial run send this")

    def _admits(self, peer: Peer, data: Any) -> bool:
        message = _start_of(data)
        if not message or _downloads.is_request(message) or self._gate.admits(peer):
            return True
        self._gate.refuse(Refusal(_places.users_line(self._run), _downloads.describe(message, str(peer))))
        return False

    def _is_outside(self, peer: Peer) -> bool:
        if peer not in self._known:
            self._known[peer] = not (
                _peers.is_system_service(peer)
                or (_peers.is_this_machine(peer) and self._is_claimed(peer))
                or _peers.holds_any(self._run, _peers.sockets_at(peer))
            )
        return self._known[peer] and not self._is_claimed(peer)

    def _claim(self, sock: socket.socket) -> None:
        """Publish a socket's own address to the run's other processes, which need that where there is no /proc."""
        if own := _peer(sock, sock.getsockname()):
            posix.close(posix.open(self._claim_path(own), os.O_WRONLY | os.O_CREAT, 0o600))

    def _is_claimed(self, peer: Peer) -> bool:
        def has(host: str) -> bool:
            return posix.access(self._claim_path(peer._replace(host=host)), os.F_OK)

        return has(peer.host) or (bool(peer.port) and (has("0.0.0.0") or has("::")) and _peers.is_this_machine(peer))

    def _claim_path(self, peer: Peer) -> str:
        return f"{self._run.folder}/own-{peer.service}{f'-{peer.host}' if peer.port else ''}"


def _start_of(data: Any) -> bytes:
    view = memoryview(data)
    return view.cast("B")[: _downloads.LONGEST_REQUEST].tobytes() if view.nbytes else b""


def _peer(sock: socket.socket, address: Any) -> Peer | None:
    """None for the kernel, and for a Unix socket with no name, which is one of a pair or a client of the run."""
    if sock.family == socket.AF_UNIX:
        return _peers.unix_peer(os.fsencode(address)) if address else None
    if sock.family not in (socket.AF_INET, socket.AF_INET6):
        return None if sock.family == getattr(socket, "AF_NETLINK", None) else Peer("other", str(address))
    host = {"<broadcast>": "255.255.255.255", "": "localhost"}.get(address[0], address[0])
    numeric = str(socket.getaddrinfo(host, None, sock.family, socket.SOCK_STREAM)[0][4][0]).partition("%")[0]
    kind = "tcp" if sock.type == socket.SOCK_STREAM else "udp"
    return _peers.internet_peer(kind, socket.inet_pton(sock.family, numeric), address[1])


@contextlib.contextmanager
def _judged(sock: socket.socket) -> Iterator[None]:
    flags = fcntl.fcntl(sock, fcntl.F_GETFL) if sock.fileno() >= 0 else None
    if flags is not None:
        fcntl.fcntl(sock, fcntl.F_SETFL, flags | JUDGED)
    try:
        yield
    finally:
        if flags is not None and sock.fileno() >= 0:
            fcntl.fcntl(sock, fcntl.F_SETFL, flags & ~JUDGED)
