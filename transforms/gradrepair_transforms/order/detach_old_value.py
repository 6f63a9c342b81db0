"""Make an old value a constant from the start.

PPO divides the policy's probabilities by those that it had when it acted. If the old ones keep their graph, the first
epoch's gradient cancels itself and the second epoch fails. Cutting the graph only then would leave the first epoch
wrong, so the values are detached where they are stored, or else where they are made: all of them in one edit. The
same goes for a target, a class centre, or a cached value that is meant to stay as it first was.

A value that the loss also has to train, as a critic's is, gets detached only where it serves as a target.
"""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from gradrepair.analysis.access import dotted, occurrences
from gradrepair.analysis.blocks import common_function, statement_in, statements_in
from gradrepair.analysis.caches import caches_in
from gradrepair.analysis.timeline import Timeline
from gradrepair.model import Candidate, Crossing, Fault, Idiom, Reading
from gradrepair.source import Unit, Workspace
from gradrepair_transforms._helpers.order.detaching import Shape, detach, detached
from gradrepair_transforms._helpers.order.rewrites import Rewrites, listed
from gradrepair_transforms._helpers.order.stores import detach_stores, stores_of, stores_of_old_graph


def propose(fault: Fault, workspace: Workspace) -> Iterator[Candidate]:
    if Reading.HELD_CONSTANT not in fault.readings:
        return
    timeline, every = Timeline(fault, workspace), fault.evidence.crossings
    held = (fault.meaning and fault.meaning.only_at) or every
    if held == every and not caches_in(timeline.trail(each.made) for each in held).names:
        yield from _where_stored(timeline)
    for ways in ((_in_cache, _where_made, _where_used), (_where_used,)):
        rewrites, names = Rewrites(), []
        edit = _Edit(timeline, rewrites, [each for each in every if each not in held])
        for crossing in held:
            names += next(filter(None, (way(edit, crossing) for way in ways)), [])
        if names:
            idiom = Idiom.PLAIN if _where_made in ways else Idiom.UNUSUAL
            yield rewrites.candidate(f"detach {listed(names)} from the start", Reading.HELD_CONSTANT, idiom)


def _where_stored(timeline: Timeline) -> Iterator[Candidate]:
    old = [each for each in timeline.evidence.holders if each.old and (each.containers or each.attribute)]
    stores = [store for holder in old for store in stores_of(timeline, holder)] or stores_of_old_graph(timeline)
    rewrites = Rewrites()
    if detach_stores(timeline, stores, rewrites):
        summary = f"detach what is stored in {listed(store.path for store in stores)}"
        yield rewrites.candidate(summary, Reading.HELD_CONSTANT)


@dataclass
class _Edit:
    timeline: Timeline
    rewrites: Rewrites
    others: Sequence[Crossing]  # those that keep their graph
    done: set[ast.AST] = field(default_factory=set)

    @property
    def shapes(self) -> dict[str, Shape]:
        return {each.expression: Shape.of(each) for each in self.timeline.evidence.holders if each.old}

    def is_also_trained(self, crossing: Crossing) -> bool:
        return any(other.made == crossing.made for other in self.others)

    def detach(self, unit: Unit, node: ast.expr, shape: Shape) -> None:
        if node not in self.done:
            detach(self.rewrites[unit], node, shape, lambda _: None)
        self.done.add(node)


def _in_cache(edit: _Edit, crossing: Crossing) -> list[str]:
    """In the function that computes a kept value, so that its first result is a constant too."""
    trail = edit.timeline.trail(crossing.made)
    caches = caches_in([trail])
    place = next((each for each in reversed(trail) if each.flow in caches.flows), None)
    match place and not edit.is_also_trained(crossing) and place.statement:
        case ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value) | ast.Return(value=ast.expr() as value):
            assert place
            unpacks = any(isinstance(each, ast.Tuple) for each in (value, *getattr(place.statement, "targets", ())))
            edit.detach(place.unit, value, Shape(("tuple",) * unpacks))
            return caches.names
    return []


def _where_made(edit: _Edit, crossing: Crossing) -> list[str]:
    """In the function where the old graph meets the new, at the assignment."""
    made_trail, used_trail = edit.timeline.trail(crossing.made), edit.timeline.trail(crossing.used)
    flow = common_function(made_trail, used_trail)
    made = flow and statement_in(made_trail, flow)
    if not flow or not isinstance(made, ast.Assign) or edit.is_also_trained(crossing):
        return []
    shapes, rewrite = edit.shapes, edit.rewrites[flow.unit]
    if len(made.targets) == 1 and (name := dotted(made.targets[0])):
        edit.detach(flow.unit, made.value, shapes.get(name, Shape()))
        return [name]
    names = sorted(flow.assigns(made) & shapes.keys())
    if names and made not in edit.done:
        rewrite.insert_after(made, "\n".join(f"{name} = {detached(rewrite, name, shapes[name])}" for name in names))
    edit.done.add(made)
    return names


def _where_used(edit: _Edit, crossing: Crossing) -> list[str]:
    """In the statement that builds on it, or else in the nearest one that hands it there."""
    for use in reversed(edit.timeline.trail(crossing.used)):
        beside = (edit.timeline.trail(other.made) for other in edit.others if other.used == crossing.used)
        trained = {path for statement in statements_in(beside, use.flow) for path in use.flow.assigns(statement)}
        names = [name for name in edit.shapes if name not in trained and occurrences(use.statement, name)]
        for name in names:
            for node in occurrences(use.statement, name):
                edit.detach(use.unit, node, edit.shapes[name])
        if names:
            return names
    return []
