"""Has Linux hold a run's system calls until another process has answered them. Needs no privilege."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import os
import platform
import struct
from collections.abc import Callable, Iterable
from typing import NamedTuple, Optional

_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}  # the column below, and AUDIT_ARCH_*
# fmt: off
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "seccomp": (317, 277), "io_uring_setup": (425, 425), "openat2": (437, 437), "fchmodat2": (452, 452),
    "pidfd_open": (434, 434), "pidfd_getfd": (438, 438),
    "connect": (42, 203), "sendto": (44, 206), "sendmsg": (46, 211), "sendmmsg": (307, 269),
    "openat": (257, 56), "newfstatat": (262, 79), "statx": (332, 291), "faccessat": (269, 48), "faccessat2": (439, 439),
    "readlinkat": (267, 78), "mkdirat": (258, 34), "unlinkat": (263, 35), "renameat": (264, 38),
    "symlinkat": (266, 36), "linkat": (265, 37), "fchmodat": (268, 53), "fchownat": (260, 54), "utimensat": (280, 88),
    "truncate": (76, 45), "open": (2, None), "creat": (85, None), "stat": (4, None), "lstat": (6, None),
    "access": (21, None), "readlink": (89, None), "mkdir": (83, None), "rmdir": (84, None), "unlink": (87, None),
    "rename": (82, None), "symlink": (88, None), "link": (86, None), "chmod": (90, None), "chown": (92, None),
    "lchown": (94, None), "renameat2": (316, 276), "chdir": (80, 49), "execve": (59, 221), "ptrace": (101, 117),
    "fchmod": (91, 52), "fchown": (93, 55),
}
# fmt: on
_SIDE_DOORS = ("io_uring_setup", "openat2", "fchmodat2")  # reported as missing, so libraries take the older calls
_OLDEST_KERNEL = (5, 9)  # the first that can answer with a descriptor

_LOAD, _RETURN = 0x20, 0x06  # instructions of a filter
IS, HAS = 0x15, 0x45  # and its two comparisons
_ALLOW, _HOLD, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_SET_FILTER, _PR_SET_NO_NEW_PRIVS = 1, 38
_KEEP_SPECULATION, _NEW_LISTENER, _IGNORE_SIGNALS = 1 << 2, 1 << 3, 1 << 5
_RECEIVE, _SEND, _ADD_DESCRIPTOR, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_SEIZE, _INTERRUPT, _GET_REGISTERS, _SET_REGISTERS, _DETACH = 0x4206, 0x4207, 0x4204, 0x4205, 17  # PTRACE_*
_REGISTERS = {"x86_64": (14, 19), "aarch64": (0, 31)}  # the places of a call's first argument and of the stack pointer
_RED_ZONE, _ANY_THREAD, _RESTART = 128, 0x40000000, 513
_CARRY_ON = _WAKE_ON_THIS_CORE = 1

libc = ctypes.CDLL(None, use_errno=True)


class Call(NamedTuple):
    """A system call that is being held."""

    name: str
    pid: int  # of the thread
    arguments: tuple[int, ...]
    listener: int
    ticket: int

    def read(self, address: int, size: int) -> bytes:
        """The caller's memory; less than `size` where that ends."""
        memory = os.open(f"/proc/{self.pid}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, address)
        finally:
            os.close(memory)

    def write(self, address: int, content: bytes) -> None:
        with open(f"/proc/{self.pid}/mem", "wb", buffering=0) as memory:
            os.pwrite(memory.fileno(), content, address)

    def give(self, descriptor: int, flags: int) -> int:
        """Move one of our descriptors to the caller, and return its number there."""
        try:
            request = bytearray(struct.pack("=QIIII", self.ticket, 0, descriptor, 0, flags & os.O_CLOEXEC))
            return int(fcntl.ioctl(self.listener, _ADD_DESCRIPTOR, request))
        finally:
            os.close(descriptor)

    def restart_with(self, text: bytes) -> None:
        """Have the call made again with this string as its first argument, for one that only the caller can make."""
        system_call("ptrace", _SEIZE, self.pid, 0, 0)
        pending_signal = 0
        try:
            system_call("ptrace", _INTERRUPT, self.pid, 0, 0)
            _reply(self.listener, self.ticket, 0, -_RESTART, 0)
            status = os.waitpid(self.pid, _ANY_THREAD)[1]
            pending_signal = 0 if status >> 16 else os.WSTOPSIG(status)
            registers = (ctypes.c_uint64 * 64)()
            extent = (ctypes.c_size_t * 2)(ctypes.addressof(registers), ctypes.sizeof(registers))
            system_call("ptrace", _GET_REGISTERS, self.pid, 1, extent)
            argument, stack = _REGISTERS[platform.machine()]
            registers[argument] = registers[stack] - _RED_ZONE - len(text) - 1
            self.write(registers[argument], text + b"\0")
            system_call("ptrace", _SET_REGISTERS, self.pid, 1, extent)
        finally:
            system_call("ptrace", _DETACH, self.pid, 0, pending_signal)


Answer = Callable[[Call], Optional[int]]
"""Returns the call's result, raises its error, or returns None to let the kernel carry it out."""


class Rule(NamedTuple):
    name: str
    answer: Answer
    unless: tuple[tuple[int, int, int], ...] = ()  # argument, IS or HAS, value: such a call is not held


def number(name: str) -> int | None:
    """None if this architecture has no such call."""
    return _NUMBERS[name][_ARCHITECTURES[platform.machine()][0]]


def system_call(name: str, *arguments: object) -> int:
    words = (ctypes.c_long(word) if isinstance(word, int) else word for word in (number(name), *arguments))
    result: int = libc.syscall(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def is_supported() -> bool:
    release = platform.release().replace("-", ".").split(".")
    is_linux = platform.system() == "Linux" and platform.machine() in _ARCHITECTURES
    return is_linux and tuple(map(int, release[:2])) >= _OLDEST_KERNEL


def hold(rules: Iterable[Rule]) -> int:
    """Hold these calls of this process and all that it starts. Returns the descriptor on which they are answered."""
    program = [(_LOAD, 0, 0, 4), (IS, 1, 0, _ARCHITECTURES[platform.machine()][1]), (_RETURN, 0, 0, _ALLOW)]
    program.append((_LOAD, 0, 0, 0))
    for name in _SIDE_DOORS:
        program += [(IS, 0, 1, number(name) or 0), (_RETURN, 0, 0, _FAIL | errno.ENOSYS)]
    for rule in rules:
        body = []
        for argument, comparison, value in rule.unless:
            body += [(_LOAD, 0, 0, 16 + 8 * argument), (comparison, 0, 1, value), (_RETURN, 0, 0, _ALLOW)]
        if (call := number(rule.name)) is not None:
            program += [(IS, 0, len(body) + 1, call), *body, (_RETURN, 0, 0, _HOLD)]
    program.append((_RETURN, 0, 0, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *step) for step in program))
    header = struct.pack("@HP", len(program), ctypes.addressof(code))
    libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    flags = _NEW_LISTENER | _KEEP_SPECULATION
    try:
        return system_call("seccomp", _SET_FILTER, flags | _IGNORE_SIGNALS, header)
    except OSError:  # that flag came with Linux 5.19
        return system_call("seccomp", _SET_FILTER, flags, header)


class Listener:
    """The answering end of `hold`."""

    def __init__(self, descriptor: int, rules: Iterable[Rule]) -> None:
        self._descriptor = descriptor
        self._rules = {number(rule.name): rule for rule in rules}
        with contextlib.suppress(OSError):  # faster, from Linux 6.6 on
            fcntl.ioctl(descriptor, _SET_FLAGS, _WAKE_ON_THIS_CORE)

    def answer_one(self) -> None:
        with contextlib.suppress(FileNotFoundError):  # the caller was killed meanwhile
            notice = bytearray(80)
            fcntl.ioctl(self._descriptor, _RECEIVE, notice)
            ticket, pid, _, call, _, _, *arguments = struct.unpack("=QIIiIQ6Q", notice)
            rule = self._rules[call]
            try:
                result = rule.answer(Call(rule.name, pid, tuple(arguments), self._descriptor, ticket))
                reply = (0, 0, _CARRY_ON) if result is None else (result, 0, 0)
            except OSError as error:
                reply = (0, -(error.errno or errno.EIO), 0)
            except (ValueError, OverflowError, struct.error):  # a bad pointer or length
                reply = (0, -errno.EINVAL, 0)
            _reply(self._descriptor, ticket, *reply)


def _reply(listener: int, ticket: int, result: int, error: int, flags: int) -> None:
    with contextlib.suppress(OSError):  # the call has its answer, or was interrupted
        fcntl.ioctl(listener, _SEND, struct.pack("=QqiI", ticket, result, error, flags))
