"""Shows the `Layer` to C libraries and other programs: the warden carries out their system calls on paths.

This only adds what a program may do. Landlock confines the warden too, so a gap here is a refusal and never a write.
"""

from __future__ import annotations

import ctypes
import errno
import os
import posix
import re
import stat
import struct
import sys
import tempfile
from collections.abc import Callable
from typing import Any

from .. import seccomp
from ..run import Run
from ..seccomp import Call, system_call
from ._layer import DIRECT, Layer, error, exists
from ._os import WRITING, Functions

_HERE, _NO_FOLLOW, _REMOVE_FOLDER, _EMPTY_PATH = -100, 0x100, 0x200, 0x1000  # AT_*
_NO_REPLACE = 1
# Devices, and those files in /dev/shm that are shared memory or semaphores, and so must stay in memory.
_KERNELS = re.compile(r"/(proc|sys)(/|$)|/dev/(?!shm(/|$))|/dev/shm/(torch_\d+_\d+|sem\.|nccl-|cuda\.shm|psm_)[^/]*$")
_UNDER_USR = ("bin", "include", "lib", "lib64", "local/lib", "share")  # projects lie there too, as in /usr/src/app
_INSTALLED = (
    *(f"/usr/{name}/" for name in _UNDER_USR),
    "/lib/",
    "/lib64/",
    "/etc/",
    f"{sys.prefix}/lib/",
    f"{sys.base_prefix}/lib/",
)
# Each older call, as the one that has replaced it.
_OLDER: dict[str, Callable[..., tuple[Any, ...]]] = {
    "open": lambda path, flags, mode, *_: ("openat", _HERE, path, flags, mode),
    "creat": lambda path, mode, *_: ("openat", _HERE, path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode),
    "stat": lambda path, result, *_: ("newfstatat", _HERE, path, result, 0),
    "lstat": lambda path, result, *_: ("newfstatat", _HERE, path, result, _NO_FOLLOW),
    "access": lambda path, mode, *_: ("faccessat2", _HERE, path, mode, 0),
    "faccessat": lambda at, path, mode, *_: ("faccessat2", at, path, mode, 0),
    "readlink": lambda path, result, size, *_: ("readlinkat", _HERE, path, result, size),
    "mkdir": lambda path, mode, *_: ("mkdirat", _HERE, path, mode),
    "rmdir": lambda path, *_: ("unlinkat", _HERE, path, _REMOVE_FOLDER),
    "unlink": lambda path, *_: ("unlinkat", _HERE, path, 0),
    "rename": lambda old, new, *_: ("renameat2", _HERE, old, _HERE, new, 0),
    "renameat": lambda old_at, old, new_at, new, *_: ("renameat2", old_at, old, new_at, new, 0),
    "symlink": lambda target, path, *_: ("symlinkat", target, _HERE, path),
    "link": lambda old, new, *_: ("linkat", _HERE, old, _HERE, new),
    "chmod": lambda path, mode, *_: ("fchmodat", _HERE, path, mode),
    "fchmod": lambda descriptor, mode, *_: ("fchmodat", descriptor, 0, mode),
    "fchown": lambda descriptor, user, group, *_: ("fchownat", descriptor, 0, user, group, 0),
    "chown": lambda path, user, group, *_: ("fchownat", _HERE, path, user, group, 0),
    "lchown": lambda path, user, group, *_: ("fchownat", _HERE, path, user, group, _NO_FOLLOW),
}
_FROM_THE_LAYER = (0, seccomp.IS, DIRECT)
_CURRENT = {  # and when each need not be held
    **dict.fromkeys(("openat", "faccessat2", "readlinkat"), (_FROM_THE_LAYER,)),
    "newfstatat": (_FROM_THE_LAYER, (3, seccomp.HAS, _EMPTY_PATH)),
    "statx": (_FROM_THE_LAYER, (2, seccomp.HAS, _EMPTY_PATH)),
    **dict.fromkeys(("mkdirat", "unlinkat", "renameat2", "symlinkat", "linkat"), ()),
    **dict.fromkeys(("fchmodat", "fchownat", "utimensat", "truncate", "chdir", "execve"), ()),
}


def rules(run: Run) -> list[seccomp.Rule]:
    answer = _Calls(run).answer
    older = {**dict.fromkeys(_OLDER, ()), "faccessat": (_FROM_THE_LAYER,)}
    return [seccomp.Rule(name, answer, unless) for name, unless in {**older, **_CURRENT}.items()]


class _AsItIs(Exception):
    """The layer has no bearing on this call, so the kernel can carry it out."""


class _Calls:
    """Each public method but `answer` takes the arguments of the system call of its name."""

    def __init__(self, run: Run) -> None:
        self._layer = Layer(run)
        self._functions = Functions(self._layer)
        self._listings = f"{run.private}/listings"
        self._stat_size = 144 if seccomp.number("stat") else 128
        os.mkdir(self._listings)

    def answer(self, call: Call) -> int | None:
        name, *arguments = _OLDER[call.name](*call.arguments) if call.name in _OLDER else (call.name, *call.arguments)
        try:
            return getattr(self, str(name))(call, *arguments) or 0
        except _AsItIs:
            return None

    def openat(self, call: Call, at: int, pointer: int, flags: int, mode: int, *_: int) -> int:
        flags, follow = _int(flags), not flags & os.O_NOFOLLOW
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            self._changed(call, at, pointer)
            raise error(errno.EOPNOTSUPP, "")
        if flags & WRITING:
            path = self._changed(call, at, pointer)
            current = self._layer.find(path, follow).current
        else:
            path = current = self._read(call, at, pointer, follow, listed=flags & os.O_DIRECTORY != 0)
        if current is not None and stat.S_IFMT(posix.lstat(current).st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
            raise _AsItIs  # to open a pipe would block the warden
        if flags & WRITING:
            return call.give(self._functions.open(path, flags, mode & 0o7777), flags)
        return call.give(posix.open(path, flags & ~os.O_PATH), flags)

    def newfstatat(self, call: Call, at: int, pointer: int, result: int, flags: int, *_: int) -> None:
        path, status = self._read(call, at, pointer, not flags & _NO_FOLLOW), ctypes.create_string_buffer(256)
        system_call("newfstatat", _HERE, os.fsencode(path), status, flags)
        call.write(result, status.raw[: self._stat_size])

    def statx(self, call: Call, at: int, pointer: int, flags: int, mask: int, result: int, *_: int) -> None:
        path, status = self._read(call, at, pointer, not flags & _NO_FOLLOW), ctypes.create_string_buffer(256)
        system_call("statx", _HERE, os.fsencode(path), flags, mask, status)
        call.write(result, status.raw)

    def faccessat2(self, call: Call, at: int, pointer: int, mode: int, flags: int, *_: int) -> None:
        system_call(
            "faccessat2", _HERE, os.fsencode(self._read(call, at, pointer, not flags & _NO_FOLLOW)), mode, flags
        )

    def readlinkat(self, call: Call, at: int, pointer: int, result: int, size: int, *_: int) -> int:
        target = os.fsencode(posix.readlink(self._read(call, at, pointer, follow=False)))[: _int(size)]
        call.write(result, target)
        return len(target)

    def mkdirat(self, call: Call, at: int, pointer: int, mode: int, *_: int) -> None:
        posix.mkdir(self._layer.new(self._changed(call, at, pointer)), mode & 0o7777)

    def unlinkat(self, call: Call, at: int, pointer: int, flags: int, *_: int) -> None:
        self._layer.remove(self._changed(call, at, pointer), folder=bool(flags & _REMOVE_FOLDER))

    def renameat2(self, call: Call, old_at: int, old: int, new_at: int, new: int, flags: int, *_: int) -> None:
        source, target = self._path(call, old_at, old)[0], self._path(call, new_at, new)[0]
        if _int(flags) & ~_NO_REPLACE:
            raise _AsItIs
        if _int(flags) and self._layer.find(target, follow=False).current:
            raise error(errno.EEXIST, target)
        self._layer.rename(source, target)

    def symlinkat(self, call: Call, target: int, at: int, pointer: int, *_: int) -> None:
        posix.symlink(_string(call, target), self._layer.new(self._changed(call, at, pointer)))

    def linkat(self, call: Call, old_at: int, old: int, new_at: int, new: int, *_: int) -> None:
        self._functions.link(self._path(call, old_at, old)[0], self._path(call, new_at, new)[0])

    def fchmodat(self, call: Call, at: int, pointer: int, mode: int, *_: int) -> None:
        posix.chmod(self._copy(call, at, pointer), mode & 0o7777)

    def fchownat(self, call: Call, at: int, pointer: int, user: int, group: int, flags: int, *_: int) -> None:
        posix.lchown(self._copy(call, at, pointer, not flags & _NO_FOLLOW), _int(user), _int(group))

    def utimensat(self, call: Call, at: int, pointer: int, times: int, flags: int, *_: int) -> None:
        path = os.fsencode(self._copy(call, at, pointer, not flags & _NO_FOLLOW))
        system_call("utimensat", _HERE, path, call.read(times, 32) if times else None, flags)

    def truncate(self, call: Call, pointer: int, length: int, *_: int) -> None:
        posix.truncate(self._copy(call, _HERE, pointer), length)

    def chdir(self, call: Call, pointer: int, *_: int) -> None:
        meant, literal = self._path(call, _HERE, pointer)
        place, current = self._layer.existing(meant)
        is_unchanged = place.path == (place.real if stat.S_ISDIR(posix.stat(current).st_mode) else current)
        actual = place.path if is_unchanged else self._layer.writable(meant)
        if os.path.realpath(literal) == actual and os.path.exists(literal):
            raise _AsItIs
        call.restart_with(os.fsencode(actual))

    execve = chdir

    def _path(self, call: Call, at: int, pointer: int) -> tuple[str, str]:
        """The absolute path that the caller means, and the one that the kernel would take."""
        literal = meant = _string(call, pointer)
        if not literal.startswith("/"):
            base = posix.readlink(_opened(call, at))
            literal = f"{base}/{literal}"
            is_listing = base.startswith(self._listings)
            meant = "/" + literal.removeprefix(self._listings).split("/", 2)[2] if is_listing else literal
            meant = meant.removeprefix(self._layer.written)
        if _KERNELS.match(meant):
            raise _AsItIs
        return meant, literal

    def _changed(self, call: Call, at: int, pointer: int) -> str:
        meant, literal = self._path(call, at, pointer)
        if meant == literal and self._layer.is_exempt(os.path.normpath(meant)):
            raise _AsItIs
        return meant

    def _copy(self, call: Call, at: int, pointer: int, follow: bool = True) -> str:
        """The run's own copy of something that must exist. Without a path it is the file that `at` has open."""
        if pointer and call.read(pointer, 1) != b"\0":
            path = self._changed(call, at, pointer)
        else:
            opened = _opened(call, at)
            path = posix.readlink(opened)
            if not path.startswith("/") or not posix.stat(opened).st_nlink or self._layer.is_exempt(path):
                raise _AsItIs
        self._layer.existing(path, follow)
        return self._layer.writable(path, follow=follow)

    def _read(self, call: Call, at: int, pointer: int, follow: bool, listed: bool = False) -> str:
        """Where to read a path."""
        meant, literal = self._path(call, at, pointer)
        if meant.startswith(_INSTALLED) and not exists(self._layer.written + meant):
            raise _AsItIs  # nearly all calls are these, made by imports
        place, actual = self._layer.existing(meant, follow)
        if stat.S_ISDIR(posix.lstat(actual).st_mode):
            actual = self._listing(place.path) if listed and self._layer.is_mixed(place) else place.real or actual
        if actual == os.path.normpath(literal) or _KERNELS.match(actual):
            raise _AsItIs
        return actual

    def _listing(self, folder: str) -> str:
        """A folder of empty stand-ins for what this one now holds, since its entries lie in two places."""
        listing = tempfile.mkdtemp(dir=self._listings) + folder
        os.makedirs(listing, exist_ok=True)
        for name, current in self._layer.entries(folder).items():
            mode = posix.lstat(current).st_mode
            if stat.S_ISDIR(mode):
                posix.mkdir(f"{listing}/{name}")
            elif stat.S_ISLNK(mode):
                posix.symlink(posix.readlink(current), f"{listing}/{name}")
            else:
                posix.mknod(f"{listing}/{name}")
        return listing


def _opened(call: Call, at: int) -> str:
    return f"/proc/{call.pid}/cwd" if _int(at) == _HERE else f"/proc/{call.pid}/fd/{_int(at)}"


def _int(word: int) -> int:
    """The C `int` in a register."""
    return int(struct.unpack("=i", struct.pack("=I", word & 0xFFFFFFFF))[0])


def _string(call: Call, pointer: int) -> str:
    text = call.read(pointer, 4096).partition(b"\0")[0] if pointer else b""
    if not text:
        raise _AsItIs  # the call is about a descriptor
    return os.fsdecode(text)
