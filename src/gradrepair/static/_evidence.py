"""Walks to a finding again, this time noting what the transforms need: events, aliases and names."""

from dataclasses import replace
from itertools import islice

from gradrepair.model import Fault
from gradrepair.static._describe import ordering_of, stack_of
from gradrepair.static._finding import Finding, Origin
from gradrepair.static._interpreter.graph import Hazard, Variable
from gradrepair.static._interpreter.sources import Project
from gradrepair.static._interpreter.state import Route, Walk
from gradrepair.static._scopes import Named, scopes
from gradrepair.static._timeline import Timeline
from gradrepair.static._walk import walk_from

_Scopes = list[list[Named]]


def detailed(project: Project, finding: Finding, origin: Origin) -> Fault:
    """The finding's fault with all its evidence; as it is, if the source has changed since."""
    route = Route(origin.other_branches)
    hazard = _hazard(walk_from(project, origin.entry, route), origin)
    if hazard is None:
        return finding.fault
    node = hazard.node
    times = {event.time for event in (hazard.write, node, hazard.backward, node and node.freed_by) if event}
    seen: dict[int, _Scopes] = {}

    def watch(walk: Walk, time: int) -> None:
        if time in times:
            seen[time] = scopes(walk)

    walk = walk_from(project, origin.entry, route, watch)
    hazard = _hazard(walk, origin)
    if hazard is None or (hazard.write and stack_of(hazard.write.place)[-1:] not in ((), (finding.fault.write,))):
        return finding.fault
    evidence = finding.fault.evidence
    if hazard.variable and hazard.write:
        evidence = replace(
            evidence,
            save_aliases=_aliases(seen.get(hazard.node.time, []) if hazard.node else [], hazard.variable),
            write_aliases=_aliases(seen.get(hazard.write.time, []), hazard.variable),
        )
    if ordering := ordering_of(walk, hazard):
        evidence = Timeline(walk.tape, hazard, ordering, seen).add_to(evidence)
    return replace(finding.fault, evidence=evidence)


def _hazard(walk: Walk, origin: Origin) -> Hazard | None:
    return next(islice(walk.tape.hazards, origin.hazard, None), None)


def _aliases(frames: _Scopes, variable: Variable) -> tuple[tuple[str, ...], ...]:
    def shares(named: Named) -> bool:
        return named.kind == "tensor" and any(storage is variable.storage for storage in named.storages)

    return tuple(tuple(named.expression for named in frame if shares(named)) for frame in frames)
