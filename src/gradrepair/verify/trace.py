"""What the probe sends back, read as plain data."""

import base64
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gradrepair.model import Site, Stack

Record = Mapping[str, Any]
Sketch = Sequence[float]

_WIDTH = 16
_ROW = 1 + 2 * _WIDTH


@dataclass(frozen=True)
class Updates:
    """Every update of one leaf."""

    name: str
    rounding: float  # of its dtype
    clock: Sequence[int]  # how many backwards came before each
    rows: Sequence[float]

    def __len__(self) -> int:
        return len(self.clock)

    def rate(self, step: int) -> float:
        return self.rows[step * _ROW]

    def gradient(self, step: int) -> Sketch:
        return self.rows[step * _ROW + 1 : step * _ROW + 1 + _WIDTH]

    def value(self, step: int) -> Sketch:
        return self.rows[step * _ROW + 1 + _WIDTH : (step + 1) * _ROW]

    def equals(self, other: "Updates", steps: int) -> bool:
        return self.rows[: steps * _ROW] == other.rows[: steps * _ROW]


@dataclass(frozen=True)
class Trace:
    """One process of one run."""

    rank: int
    world: int
    finished: bool
    error: str
    needs: Record
    iterations: int
    backwards: int
    devices: tuple[str, ...]
    faults: tuple[Record, ...]
    leaves: Mapping[str, Updates]
    loose: tuple[tuple[str, Sketch], ...]  # gradients that no update followed
    losses: Sequence[float]
    printed: str
    buffers: tuple[tuple[str, Sketch], ...]
    hook_calls: int
    foreign_hooks: int
    forwards_vary: bool
    retaining: tuple[Stack, ...]  # the backwards that were asked to keep their graph
    revisited: tuple[Stack, ...]  # those of them whose graph a later backward needed
    idle: Sequence[str]  # a parameter of each optimizer that did not step after the last fault
    stale_use: Stack  # the first backward that crossed graph older than an update
    muted: Sequence[str]  # the operations that let no gradient of some term through, whenever it was there
    spared: bool  # a backward crossed graph that PyTorch would have freed
    still_held: Mapping[str, int]
    untaken: frozenset[tuple[str, int]]
    dozed: bool  # for a while no lines were followed, so an untaken edit may have run after all

    @classmethod
    def read(cls, record: Record) -> "Trace":
        leaves = {
            key: Updates(leaf["name"] or key, leaf["rounding"], leaf["clock"], _numbers(leaf["rows"]))
            for key, leaf in record["leaves"].items()
        }
        converted = {
            "devices": tuple(record["devices"]),
            "faults": tuple(record["faults"]),
            "leaves": leaves,
            "loose": tuple(map(tuple, record["loose"])),
            "losses": _numbers(record["losses"]),
            "buffers": tuple(map(tuple, record["buffers"])),
            "retaining": tuple(map(users_part, record["retaining"])),
            "revisited": tuple(map(users_part, record["revisited"])),
            "stale_use": users_part(record["stale_use"]),
            "untaken": frozenset(map(tuple, record["untaken"])),
        }
        return cls(**{**record, **converted})

    @property
    def counts(self) -> dict[str, int]:
        return {key: len(updates) for key, updates in self.leaves.items()}


@dataclass(frozen=True)
class Run:
    traces: tuple[Trace, ...]  # by rank, then in the order that the processes ended
    error: str  # why the program failed, if it did
    output: str
    seconds: float
    way_back: int = 0  # see `Outcome`
    out_of_memory: bool = False

    @property
    def finished(self) -> bool:
        return not self.error and all(trace.finished for trace in self.traces)

    @property
    def iterations(self) -> int:
        return max((trace.iterations for trace in self.traces), default=0)

    @property
    def device(self) -> str:
        return ", ".join(sorted({device for trace in self.traces for device in trace.devices}))


def users_part(sites: Sequence[Record]) -> Stack:
    return tuple(Site(**site) for site in sites if site["package"] is None)


def _numbers(encoded: str) -> Sequence[float]:
    return array("d", base64.b64decode(encoded))
