"""Tells the user when a repair moves the running statistics of batch norm, which the proof lets pass."""

from gradrepair.model import Reading, Verdict
from gradrepair.source import Workspace
from gradrepair.verify.conditions import Patch
from gradrepair.verify.conditions.repeated_forward import repeats_a_module
from gradrepair.verify.diagnosis import Diagnosis

_STATISTICS_MOVE = (
    "a forward pass now runs more often, so any batch norm in it updates its running statistics more often"
)


def on_batch_statistics(diagnosis: Diagnosis, patched: Workspace, verdict: Verdict | None) -> list[str]:
    """A note if a proven patch repeats a forward pass in a program that has batch statistics."""
    has_statistics = any(trace.batch_statistics for trace in diagnosis.run(patched).traces)
    if not verdict or Reading.RECOMPUTED not in verdict.readings or not has_statistics:
        return []
    original = diagnosis.runs.original
    faults = tuple(seen.fault for seen in diagnosis.faults(original))
    return [_STATISTICS_MOVE] if repeats_a_module(Patch(original, patched, faults, verdict.readings)) else []
