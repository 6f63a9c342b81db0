"""Keep the graph for a second backward, with `retain_graph=True` on the first.

This is right where several losses share one forward pass and no update of its weights lies between their backwards. It
is never offered across an update or from one iteration to the next: there it only turns the error into another, or
lets the graph grow without end.

Where the first backward has no use for the shared part of the graph, `detach-input` is cheaper and comes first.
"""

from collections.abc import Iterator

from gradrepair.analysis.timeline import Timeline
from gradrepair.model import Candidate, Fault, FaultKind, Idiom
from gradrepair.source import Workspace
from gradrepair_transforms._helpers.order.calls import backward_call, loss_of
from gradrepair_transforms._helpers.order.rewrites import Rewrites


def propose(fault: Fault, workspace: Workspace) -> Iterator[Candidate]:
    if fault.kind is not FaultKind.SECOND_BACKWARD:
        return
    freeing = Timeline(fault, workspace).freeing
    site = freeing.event.stack[-1] if freeing and freeing.event.stack else fault.write
    found = site and backward_call(workspace, site, grad=True)
    if not found:
        return
    unit, call = found
    shared = {leaf for crossing in fault.evidence.crossings for leaf in crossing.leaves}
    wasteful = freeing and shared and not shared & freeing.event.consumed
    rewrites = Rewrites()
    rewrites[unit].set_keyword(call, "retain_graph", "True")
    summary = f"keep the graph of {loss_of(unit, call)} for the next backward"
    yield rewrites.candidate(summary, idiom=Idiom.UNUSUAL if wasteful else Idiom.PLAIN)
