"""Finds the `retain_graph=True` that a program has only for the sake of a fault."""

from gradrepair.model import Fault, Reading, Site
from gradrepair.repair._retained import retaining_calls, without_retain_graph
from gradrepair.source import Workspace
from gradrepair.verify.conditions import Patch, freed_graph
from gradrepair.verify.diagnosis import Diagnosis
from gradrepair.verify.soundness import refused_natively

Line = tuple[str, int | None, int]  # in the unedited source


def suspects(fault: Fault, reading: Reading, workspace: Workspace) -> set[Line]:
    """The backwards that kept the old graph, which a repair under this reading no longer uses."""
    if reading == Reading.AS_WRITTEN:
        return set()
    evidence = fault.evidence
    old = {leaf for crossing in evidence.crossings for leaf in crossing.leaves}
    events = evidence.events[: (evidence.backward_event or 0) + 1]
    return {line_of(each.stack[-1], workspace) for each in events if each.retains and each.stack and each.leaves & old}


def line_of(site: Site, workspace: Workspace) -> Line:
    original = workspace.original(site)
    return original.path, original.cell, original.line


def freeing_at(line: Line, workspace: Workspace, diagnosis: Diagnosis) -> Workspace | None:
    """The program without that line's `retain_graph=True`, unless a later backward may need the graph."""
    path, cell, number = line
    calls = retaining_calls(workspace.unit(Site(path, 1, cell=cell))) if workspace.editable(path) else []
    spans = ((site, workspace.original(site)) for site in calls)
    site = next((site for site, was in spans if was.line <= number <= was.end_line), None)
    edit = None if site is None else without_retain_graph(workspace, site)
    if edit is None:
        return None
    leaner = workspace.apply([edit])
    original = diagnosis.runs.original
    if any(freed_graph.refusals(Patch(original, leaner, tuple(seen.fault for seen in diagnosis.faults(original))))):
        return None
    return None if refused_natively(diagnosis.native_run(leaner)) else leaner
