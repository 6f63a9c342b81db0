"""Faults, observed or found in the source, and the readings of what a faulty program means."""

from dataclasses import dataclass, field
from enum import StrEnum

from gradrepair.model.evidence import Evidence
from gradrepair.model.kinds import FaultKind
from gradrepair.model.site import Site


class Reading(StrEnum):
    """Whose gradients a repair must have, in order of preference."""

    AS_WRITTEN = "as-written"
    RECOMPUTED = "recomputed"
    TRUNCATED = "truncated"
    HELD_CONSTANT = "held-constant"


@dataclass(frozen=True)
class Fault:
    """`save`, `write` and `backward` are the places to show, and may lie in an installed package.

    Where a graph was freed and nothing overwritten, `write` is the backward that freed it. A refused write has
    neither a save nor a backward, except that a refused view has the place that made it as its `save`, if known.
    """

    kind: FaultKind
    write: Site | None
    save: Site | None = None
    backward: Site | None = None
    evidence: Evidence = field(default_factory=Evidence)
    readings: tuple[Reading, ...] = (Reading.AS_WRITTEN,)  # those that fit
    tensor: str = ""  # its name, where it has one: `critic.4.weight`
    shape: tuple[int, ...] | None = None
    iteration: int | None = None  # from 1
    rank: int | None = None  # only where several processes train
    observed: bool = True  # False: found from the source alone
    silent: bool = False  # PyTorch raises nothing, and trains on wrong gradients
    deliberate: bool = False  # a silent write that may be a trick, so it is repaired only on request
    gradient_error: float | None = None  # of a silent fault: relative, at the first step that it touches
    advice: str = ""  # what a person could do, where no transform can
