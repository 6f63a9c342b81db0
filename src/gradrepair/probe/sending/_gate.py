"""Whether the run may still send, and what it has sent. Kept in files, which all its processes share."""

from __future__ import annotations

import contextlib
import marshal
import os
import posix  # the functions of `os` may be redirected, or guarded
from typing import NamedTuple

from ..run import Run


class Peer(NamedTuple):
    """The other end of a socket."""

    kind: str  # "tcp", "udp", "unix" or "other"
    host: str  # an IP address, or a Unix socket's name
    port: int = 0

    def __str__(self) -> str:
        if not self.port:
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def service(self) -> str:
        """Names it alike in every run, although a host may have many addresses."""
        return f"{self.kind}-{self.port or os.fsencode(self.host)[-100:].hex()}"


class Refusal(NamedTuple):
    place: str  # the user's line, as "train.py:21"; empty if unknown
    what: str  # as "an HTTP POST to example.org:443". Never a URL or a command line, which may hold a token


class Gate:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._folder = run.folder
        self._closed_here = False
        self._reported: set[Refusal] = set()

    @property
    def is_closed(self) -> bool:
        return posix.access(f"{self._folder}/gate-closed", os.F_OK)

    def admits(self, peer: Peer) -> bool:
        """Whether one more message may go to this outside peer, which is then counted.

        An edited program has no fault to close the gate, so later runs are held to what the first one sent.
        """
        if self.is_closed:
            return False
        count = self._write(f"sent-{peer.service}", b".", os.O_APPEND)
        return self._run.may_send is None or count <= self._run.may_send.get(peer.service, 0)

    def refuse(self, refusal: Refusal) -> None:
        text = "\n".join(refusal)
        self._write("refused-last", text.encode(errors="replace"), os.O_TRUNC)
        if refusal not in self._reported:
            self._reported.add(refusal)
            self._run.report("refused", text)

    def forget_refusal(self) -> None:
        """The program trains on, so it could do without what was refused."""
        with contextlib.suppress(FileNotFoundError):
            posix.unlink(f"{self._folder}/refused-last")

    def note_unread(self, inode: int, peer: Peer, refusal: Refusal) -> None:
        """Remember a connection whose messages no guard will see, so that it is cut when the gate closes."""
        self._write(f"unread-{inode}", marshal.dumps((tuple(peer), tuple(refusal)), 4), os.O_TRUNC)

    def close(self, reason: str) -> None:
        if self._closed_here:
            return
        self._closed_here = True
        with contextlib.suppress(FileExistsError):
            self._write("gate-closed", reason.encode(), os.O_EXCL)
        unread = {}
        for name in posix.listdir(self._folder):
            if name.startswith("unread-"):
                with contextlib.suppress(EOFError), open(f"{self._folder}/{name}", "rb") as file:
                    peer, refusal = marshal.load(file)
                    unread[int(name.removeprefix("unread-"))] = Peer(*peer), Refusal(*refusal)
        if unread:
            from .native import cut

            for refusal in cut(self._run, unread):
                self.refuse(refusal)

    def _write(self, name: str, content: bytes, flags: int) -> int:
        """Returns the file's length."""
        descriptor = posix.open(f"{self._folder}/{name}", os.O_WRONLY | os.O_CREAT | flags, 0o600)
        try:
            posix.write(descriptor, content)
            return posix.lseek(descriptor, 0, os.SEEK_CUR)
        finally:
            posix.close(descriptor)
