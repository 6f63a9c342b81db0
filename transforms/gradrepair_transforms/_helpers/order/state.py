"""Tells which holders of old graph are state, and where an iteration ends."""

import ast
from collections import Counter
from collections.abc import Iterator, Sequence

from gradrepair.analysis.access import root
from gradrepair.analysis.blocks import common_function, loops_around, place_of, siblings, statement_in
from gradrepair.analysis.flow import Flow
from gradrepair.analysis.timeline import Timeline
from gradrepair.model import EventKind, Holder


def carried(timeline: Timeline, frame: int, holders: Sequence[Holder]) -> list[Holder]:
    """The frame's holders that outlive the backward: attributes, and variables that are read before they are set."""
    place = place_of(timeline.workspace, timeline.backward.event.stack[frame])
    if not place:
        return []
    flow, own = place.flow, [each for each in holders if each.frame == frame]
    end = iteration_ends(timeline, flow, place.statement)[0]

    def live(holder: Holder) -> bool:
        name = root(holder.expression)
        users = [each for each in flow.uses(end, name, graph=True) if not _only_logs(timeline, flow, each)]
        setters = [each for each in flow.statements[flow.position[end] + 1 :] if name in flow.assigns(each)]
        return bool(users) or (holder.old > 0 and any(flow.uses(each, name, graph=True) for each in setters))

    return [each for each in own if each.attribute is not None or live(each)]


def _only_logs(timeline: Timeline, flow: Flow, statement: ast.stmt) -> bool:
    """What the statement makes goes into no backward of this function, and is not handed back."""
    if timeline.under(statement, EventKind.FORWARD):
        return False
    sinks = (each for each in flow.statements if isinstance(each, ast.Return) or timeline.trains(each))
    return not any(statement in flow.feeding(each) for each in sinks)


def iteration_ends(timeline: Timeline, flow: Flow, backward: ast.stmt) -> list[ast.stmt]:
    """Where an iteration may be said to end: after the last update of the old graph's weights, or the backward."""
    updates = [statement_in(each.trail, flow) for each in timeline.updates]
    later = [each for each in updates if each and flow.position[each] >= flow.position[backward]]
    if not later:
        return [backward]
    found = siblings(flow.unit, backward, *later)
    assert found
    block, (own, *others) = found
    outer, last = block[max(others)], flow.in_order(later)[-1]
    if isinstance(outer, ast.If) and max(others) > own:  # gradients accumulate, and the graph may reach across batches
        retained = timeline.backward.event.retains
        inner = next(each for each in [*outer.body, *outer.orelse] if last in ast.walk(each))
        return [inner, backward] if retained else [backward, inner]
    return [outer]


def made_once_a_step(timeline: Timeline, state: Sequence[Holder]) -> bool:
    """No loop without a backward lies around the making of the old value, and it is reached once for each holder."""
    instances = max(Counter(each.attribute or each.expression for each in state).values())
    made = [timeline.trail(each.made) for each in timeline.evidence.crossings]
    for trail in filter(None, made):
        loops = [loop for place in trail for loop in loops_around(place.unit, place.statement)]
        ways = {each.trail for each in timeline.under(trail[-1].statement, EventKind.FORWARD)}
        if len({way for way in ways if way[-1] == trail[-1]}) > instances or not all(map(timeline.trains, loops)):
            return False
    return True


def holders_by_flow(timeline: Timeline) -> Sequence[Holder]:
    """Without a run: the variables that the stale statement sets, which then have to hold tensors."""
    found = []
    for moment in timeline.stale[:1]:
        flow = common_function(moment.trail, timeline.backward.trail)
        made = flow and statement_in(moment.trail, flow)
        if flow and made:
            stack = timeline.backward.event.stack
            frame = next(index for index, site in enumerate(stack) if statement_in(timeline.trail((site,)), flow))
            built = [each for each in flow.statements if each is made or made in flow.feeding(each)]
            names = {path for each in built for path in flow.assigns(each) if "." not in path}
            found += [Holder(frame, name) for name in sorted(names)]
    return found


def attributes_by_source(timeline: Timeline) -> Iterator[list[Holder]]:
    """Where only a framework holds the model, no frame names its state. Its shape is then unknown, so each is tried."""
    found: dict[str, str] = {}
    for place in (place for crossing in timeline.evidence.crossings for place in timeline.trail(crossing.made)[-1:]):
        if isinstance(owner := place.unit.parent(place.flow.scope), ast.ClassDef):
            found |= {path: owner.name for path in sorted(place.flow.assigns(place.statement)) if root(path) == "self"}
    for containers in ((), ("tuple",)) if found else ():
        yield [Holder(0, path, owner, path.rpartition(".")[2], containers) for path, owner in found.items()]
