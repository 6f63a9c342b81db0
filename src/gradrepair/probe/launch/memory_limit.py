"""Tells when a run must end so that the machine does not swap."""

from __future__ import annotations

import contextlib
import os

from . import processes

_MIB = 2**20
_RESERVE = 256 * _MIB


def shortage() -> str:
    """Why the processes below this one must end, or an empty string."""
    limit = os.environ.get("GRADREPAIR_MEMORY_MIB", "")
    if limit.isdigit() and (used := _used()) > int(limit) * _MIB:
        return f"it held {used // _MIB} MiB, and GRADREPAIR_MEMORY_MIB allows {limit}"
    available = _fields("/proc/meminfo").get("MemAvailable")
    # A machine that others have filled is no reason to end a small program.
    if available is not None and available < _RESERVE and (used := _used()) > 4 * _RESERVE:
        return f"it held {used // _MIB} MiB with {available // _MIB} MiB left, so it was ended before the machine swaps"
    return ""


def _used() -> int:
    return sum(_fields(f"/proc/{pid}/smaps_rollup").get("Pss", 0) for pid in processes.descendants())


def _fields(path: str) -> dict[str, int]:
    with contextlib.suppress(OSError), open(path) as file:
        rows = [line.split() for line in file]
        return {row[0].rstrip(":"): int(row[1]) * 1024 for row in rows if row[-1] == "kB"}
    return {}
