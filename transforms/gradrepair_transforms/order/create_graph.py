"""Give a gradient that is part of the loss a graph of its own, with `create_graph=True`.

Forces, the derivatives of a physics-informed network and a gradient penalty are all gradients. Taken without a graph,
they are constants to the loss, and taking them frees the graph that the loss needs. `retain_graph=True` ends the error,
but nothing is trained through them.

If an argument of your own function decides it, that argument is passed. A flag such as `create_graph=self.training`
becomes `True`.
"""

import ast
from collections.abc import Iterator

from gradrepair.analysis.access import Function, parameters
from gradrepair.analysis.blocks import place_of
from gradrepair.analysis.timeline import Timeline
from gradrepair.analysis.values import argument_for
from gradrepair.model import Candidate, Fault, Idiom, Reading, Stack
from gradrepair.source import Rewrite, Workspace
from gradrepair_transforms._helpers.order.calls import backward_call, keyword_of, loss_of


def propose(fault: Fault, workspace: Workspace) -> Iterator[Candidate]:
    if Reading.CREATE_GRAPH not in fault.readings:
        return
    freeing = Timeline(fault, workspace).freeing
    stack = freeing.event.stack if freeing else ()
    site = stack[-1] if stack else fault.write
    found = site and backward_call(workspace, site, grad=True)
    if not found:
        return
    unit, call = found
    summary = f"give the gradient of {loss_of(unit, call)} a graph of its own"
    flag, retains = keyword_of(call, "create_graph"), keyword_of(call, "retain_graph")
    passed = _passed(flag.value.id, stack, workspace) if flag and isinstance(flag.value, ast.Name) else None
    if passed:
        yield Candidate(summary, (passed.edit(),), Reading.CREATE_GRAPH)
    rewrite = Rewrite(unit)
    if retains:
        rewrite.remove_argument(call, retains)
    rewrite.set_keyword(call, "create_graph", "True")
    yield Candidate(summary, (rewrite.edit(),), Reading.CREATE_GRAPH, Idiom(bool(passed)))


def _passed(name: str, stack: Stack, workspace: Workspace) -> Rewrite | None:
    """The caller's call with `True` for this parameter, if it is one."""
    places = [place_of(workspace, site) for site in stack[-2:]]
    if len(places) < 2 or not places[0] or not places[1]:
        return None
    function, call = places[1].flow.scope, places[0].unit.node_at(stack[-2])
    if not isinstance(function, Function) or name not in parameters(function) or not isinstance(call, ast.Call):
        return None
    rewrite = Rewrite(places[0].unit)
    if given := argument_for(call, places[1].unit, function, name):
        rewrite.replace(given, "True")
    else:
        rewrite.set_keyword(call, name, "True")
    return rewrite
