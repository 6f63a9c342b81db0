"""Make an old value a constant from the start.

PPO divides the policy's probabilities by those that it had when it acted. If the old ones keep their graph, the first
epoch's gradient cancels itself and the second epoch fails. Cutting the graph only then would leave the first epoch
wrong, so the values are detached where they are stored, or else where they are made: all of them in one edit.
"""

import ast
from collections.abc import Iterator

from gradrepair.analysis.access import dotted, occurrences
from gradrepair.analysis.blocks import common_function, statement_in
from gradrepair.analysis.timeline import Timeline
from gradrepair.model import Candidate, Fault, Reading
from gradrepair.source import Workspace
from gradrepair_transforms._helpers.order.detaching import Shape, detach, detached
from gradrepair_transforms._helpers.order.rewrites import Rewrites, listed
from gradrepair_transforms._helpers.order.stores import detach_stores, stores_of, stores_of_old_graph


def propose(fault: Fault, workspace: Workspace) -> Iterator[Candidate]:
    if Reading.HELD_CONSTANT in fault.readings:
        timeline = Timeline(fault, workspace)
        yield from _where_stored(timeline)
        yield from _where_made(timeline)


def _where_stored(timeline: Timeline) -> Iterator[Candidate]:
    old = [each for each in timeline.evidence.holders if each.old and (each.containers or each.attribute)]
    stores = [store for holder in old for store in stores_of(timeline, holder)] or stores_of_old_graph(timeline)
    rewrites = Rewrites()
    if detach_stores(timeline, stores, rewrites):
        summary = f"detach what is stored in {listed(store.path for store in stores)}"
        yield rewrites.candidate(summary, Reading.HELD_CONSTANT)


def _where_made(timeline: Timeline) -> Iterator[Candidate]:
    """In the function where the old graph meets the new: at the assignment if it gives one value, else at the use."""
    shapes = {each.expression: Shape.of(each) for each in timeline.evidence.holders if each.old}
    rewrites, names = Rewrites(), []
    done: set[ast.AST] = set()
    for crossing in timeline.evidence.crossings:
        made_trail, used_trail = timeline.trail(crossing.made), timeline.trail(crossing.used)
        flow = common_function(made_trail, used_trail)
        made = flow and statement_in(made_trail, flow)
        if not flow or not made:
            return
        rewrite = rewrites[flow.unit]
        match made:
            case ast.Assign(targets=[target], value=value) if name := dotted(target):
                if made not in done:
                    detach(rewrite, value, shapes.get(name, Shape()), lambda _: None)
                    names.append(name)
                done.add(made)
            case ast.Assign() if held := sorted(flow.assigns(made) & shapes.keys()):
                if made not in done:
                    rewrite.insert_after(made, "\n".join(f"{n} = {detached(rewrite, n, shapes[n])}" for n in held))
                    names += held
                done.add(made)
            case _:
                use = used_trail[-1]
                for name, shape in shapes.items():
                    for node in set(occurrences(use.statement, name)) - done:
                        detach(rewrites[use.unit], node, shape, lambda _: None)
                        done.add(node)
                        names.append(name)
    if names:
        yield rewrites.candidate(f"detach {listed(names)} from the start", Reading.HELD_CONSTANT)
