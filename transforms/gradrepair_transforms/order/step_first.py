"""Update the weights before the forward pass, not in the middle of it.

Where an update does not depend on anything since the forward pass began, it can come first: a moving average, weight
clipping, a target network's refresh, or a step whose gradient is already there. The forward pass then sees the weights
that the backward will see.
"""

from collections.abc import Iterator

from gradrepair.analysis.blocks import common_function, siblings, statements_in
from gradrepair.analysis.timeline import Timeline
from gradrepair.model import Candidate, EventKind, Fault, FaultKind, Reading
from gradrepair.source import Workspace
from gradrepair_transforms._helpers.order.calls import label
from gradrepair_transforms._helpers.order.groups import Groups
from gradrepair_transforms._helpers.order.rewrites import Rewrites


def propose(fault: Fault, workspace: Workspace) -> Iterator[Candidate]:
    if fault.kind not in (FaultKind.STEP_BEFORE_BACKWARD, FaultKind.STALE_FORWARD):
        return
    timeline = Timeline(fault, workspace)
    trails = [each.trail for each in [*timeline.stale, *timeline.updates]]
    flow = common_function(*trails) if timeline.stale and timeline.updates else None
    found = flow and siblings(flow.unit, *statements_in(trails, flow))
    if not flow or not found:
        return
    block, places = found
    forwards, updates = places[: len(timeline.stale)], places[len(timeline.stale) :]
    if max(forwards) >= min(updates):
        return
    first, start, end = min(forwards), min(updates), max(updates)
    groups = Groups(timeline, flow)
    while start > max(forwards) + 1 and groups.prepares(block[start - 1]):
        start -= 1
    while end + 1 < len(block) and not timeline.under(block[end + 1]) and "step" in label(flow.unit, block[end + 1]):
        end += 1  # its scheduler
    late, early = block[first:start], block[start : end + 1]
    order = [*block[:first], *early, *late, *block[end + 1 :]]
    if any(timeline.under(each, EventKind.BACKWARD) for each in late + early) or not groups.can_pass(
        late, late + early
    ):
        return
    if timeline.same_gradients(timeline.reordered(block, order)):
        rewrites = Rewrites()
        rewrites[flow.unit].move(early, before=block[first])
        summary = f"move {label(flow.unit, block[min(updates)])} before the forward pass"
        yield rewrites.candidate(summary, Reading.RECOMPUTED)
