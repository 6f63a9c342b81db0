"""Makes everything but a few folders read-only, for this process and all that it starts. Needs no privilege."""

from __future__ import annotations

import ctypes
import os
import struct

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # the same on every architecture
_PR_SET_NO_NEW_PRIVS = 38
_WRITE_FILE = 1 << 1
_REMOVE_AND_MAKE = sum(1 << bit for bit in range(4, 13))
_REFER, _TRUNCATE = 1 << 13, 1 << 14  # from versions 2 and 3

_libc = ctypes.CDLL(None, use_errno=True)


def _call(number: int, *args: int | bytes | None) -> int:
    return int(_libc.syscall(*(ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in (number, *args))))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), f"Landlock: {os.strerror(ctypes.get_errno())}")
    return result


def version() -> int:
    """Negative where the kernel has no Landlock."""
    return _call(_CREATE_RULESET, None, 0, 1)


def restrict(writable: list[str]) -> None:
    known = min(_checked(version()), int(os.environ.get("GRADREPAIR_LANDLOCK_VERSION", 99)))  # lowered by tests
    writing = _WRITE_FILE | (_TRUNCATE if known >= 3 else 0)
    everything = writing | _REMOVE_AND_MAKE | (_REFER if known >= 2 else 0)
    ruleset = _checked(_call(_CREATE_RULESET, struct.pack("=Q", everything), 8, 0))
    rules = {"/dev": writing, "/proc": writing, "/dev/shm": everything, **dict.fromkeys(writable, everything)}
    for path, access in rules.items():
        if os.path.isdir(path):
            folder = os.open(path, os.O_PATH)
            _checked(_call(_ADD_RULE, ruleset, 1, struct.pack("=Qi", access, folder), 0))
            os.close(folder)
    _checked(_libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    _checked(_call(_RESTRICT_SELF, ruleset, 0))
    os.close(ruleset)
