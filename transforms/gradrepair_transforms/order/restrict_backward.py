"""Tell a backward which parameters it is for, with `inputs=`.

A loss often depends on more networks than it trains: an actor's loss on the other actors, a Q-learning error on the
target network. If one of those has been updated since the forward pass, the backward fails on its way to gradients that
no optimizer was going to use. With `inputs=`, autograd never takes that way.

The parameters that are kept are those whose gradient an update went on to use, spelled with the names in scope at the
call. This is enough by itself unless the way to them leads through the updated weights; then `defer-step` applies.
"""

from collections.abc import Iterator

from gradrepair.analysis.timeline import Timeline
from gradrepair.model import Candidate, Fault, FaultKind
from gradrepair.source import Workspace
from gradrepair_transforms._helpers.order.inputs import restrictions
from gradrepair_transforms._helpers.order.rewrites import Rewrites


def propose(fault: Fault, workspace: Workspace) -> Iterator[Candidate]:
    if fault.kind not in (FaultKind.STEP_BEFORE_BACKWARD, FaultKind.STALE_FORWARD):
        return
    timeline = Timeline(fault, workspace)
    if not timeline.updated & timeline.backward.event.leaves:
        return  # the backward gives the updated weights no gradient, so it only passes through them
    if timeline.backward.event.consumed & fault.evidence.spoiled:
        return  # the way to a gradient that is needed leads through them
    for restriction in restrictions(timeline, timeline.backward, timeline.updated):
        rewrites = Rewrites()
        restriction.apply(rewrites)
        yield rewrites.candidate(restriction.summary)
