"""Plain data that every other part speaks."""

from gradrepair.model.edit import Candidate, Edit, Idiom
from gradrepair.model.errors import GradrepairError, InvalidSyntax, NewerSyntax, SourceError
from gradrepair.model.evidence import Crossing, Event, EventKind, Evidence, Holder, Spelling
from gradrepair.model.fault import Fault, Meaning, Reading
from gradrepair.model.kinds import FaultKind
from gradrepair.model.options import Device, Options, Target
from gradrepair.model.site import Site, Stack
from gradrepair.model.verdict import Alternative, Attempt, Repair, Verdict

__all__ = [
    "Alternative",
    "Attempt",
    "Candidate",
    "Crossing",
    "Device",
    "Edit",
    "Event",
    "EventKind",
    "Evidence",
    "Fault",
    "FaultKind",
    "GradrepairError",
    "Holder",
    "Idiom",
    "InvalidSyntax",
    "Meaning",
    "NewerSyntax",
    "Options",
    "Reading",
    "Repair",
    "Site",
    "SourceError",
    "Spelling",
    "Stack",
    "Target",
    "Verdict",
]
