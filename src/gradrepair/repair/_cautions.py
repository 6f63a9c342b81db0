"""What a proven patch keeps of the program that may have been an accident."""

from collections.abc import Iterable

from gradrepair.model import FaultKind, Idiom, Reading, Repair, Verdict
from gradrepair.source import Workspace
from gradrepair.verify.conditions import Patch
from gradrepair.verify.conditions.repeated_forward import repeats_a_module
from gradrepair.verify.diagnosis import Diagnosis

_STILL_CARRIED = (
    "the state still carries its value into the next iteration; if it should start afresh, reset it instead"
)
_STATISTICS_MOVE = (
    "a forward pass now runs more often, so any batch norm in it updates its running statistics more often"
)
_WRITES = (FaultKind.OVERWRITTEN, FaultKind.INPLACE_MODULE)


def cautions(repairs: Iterable[Repair]) -> list[str]:
    notes = []
    for repair in repairs:
        if repair.candidate and repair.candidate.reading == Reading.TRUNCATED:
            notes.append(_STILL_CARRIED)
        if (plain := _plain_edit_that_loses_the_write(repair)) and repair.fault.write:
            notes.append(
                f"other code may read what the write on line {repair.fault.write.line} leaves behind, and the patch "
                f"keeps that. If it is an accident, {plain}, which may change what the model computes"
            )
    return list(dict.fromkeys(notes))


def on_batch_statistics(diagnosis: Diagnosis, patched: Workspace, verdict: Verdict | None) -> list[str]:
    """A note if a proven patch repeats a forward pass in a program that has batch statistics."""
    buffers = (name for trace in diagnosis.run(patched).traces for name, _ in trace.buffers)
    if not verdict or Reading.RECOMPUTED not in verdict.readings or not any("running_mean" in name for name in buffers):
        return []
    original = diagnosis.runs.original
    faults = tuple(seen.fault for seen in diagnosis.faults(original))
    return [_STATISTICS_MOVE] if repeats_a_module(Patch(original, patched, faults, verdict.readings)) else []


def _plain_edit_that_loses_the_write(repair: Repair) -> str | None:
    if repair.fault.kind not in _WRITES or not repair.candidate or repair.candidate.idiom is not Idiom.COPY:
        return None
    tried = (each for each in repair.rejected if each.candidate.transform != repair.candidate.transform)
    return next((each.candidate.summary for each in tried if each.verdict.condition == "lost-write"), None)
