"""Finds a gradient that goes into a loss without a graph of its own, as forces do without `create_graph=True`."""

import ast
from collections.abc import Iterator

from gradrepair.analysis.access import assigned, callee, cuts_graph, dotted, mutated, own_parts
from gradrepair.analysis.blocks import Place, Trail, statement_in, trail_of
from gradrepair.analysis.flow import Flow, flow_of
from gradrepair.analysis.project import project_of
from gradrepair.model import Fault, FaultKind
from gradrepair.source import Workspace

_Positions = set[int] | None  # which elements of a returned tuple; None for the whole


def may_enter_loss(fault: Fault, workspace: Workspace) -> bool:
    """The first backward returns its gradient, or the project reads a `.grad` and does not mark it as a constant."""
    trail = _freeing(fault, workspace)
    if not trail:
        return False
    if _grad_calls(trail[-1].statement):
        return any(_is_kept(trail[-1].flow, call) for call in _grad_calls(trail[-1].statement))
    if not fault.observed:
        return enters_loss(fault, workspace)
    project = project_of(workspace, [fault])
    fields = (node for node in project.mentions("grad") if isinstance(node, ast.Attribute))
    return any(_is_used(flow_of(project.unit(field), field), field) for field in fields)


def gradient_name(fault: Fault, workspace: Workspace) -> str:
    """What the program calls the first backward's gradient, in backticks if it has a name."""
    statements = (place.statement for place in _freeing(fault, workspace)[-1:])
    found = {name for statement in statements if _grad_calls(statement) for name in assigned(statement)}
    return f"`{min(found)}`" if len(found) == 1 else "the gradient"


def enters_loss(fault: Fault, workspace: Workspace) -> bool:
    """What the first backward computes is part of the second's loss, and nothing marks it as a constant."""
    trail, loss = _freeing(fault, workspace), trail_of(workspace, fault.evidence.backward_stack)
    if not trail or trail == loss:
        return False
    pending = list(_takers(trail[-1]))
    for place in reversed(trail[:-1]):
        reached, returned = _spread(pending, loss)
        if reached or returned == set():
            return reached
        pending = [(place, _bound(place.statement, returned))]
    return _spread(pending, loss)[0]


def _freeing(fault: Fault, workspace: Workspace) -> Trail:
    """Where the first backward is; empty unless it took its gradient without a graph."""
    evidence = fault.evidence
    if fault.kind is not FaultKind.SECOND_BACKWARD or evidence.freeing_event is None:
        return ()
    trail = trail_of(workspace, evidence.events[evidence.freeing_event].stack)
    return () if trail and _creates_graph(trail[-1].statement) else trail


def _grad_calls(statement: ast.stmt) -> list[ast.AST]:
    return [node for part in own_parts(statement) for node in ast.walk(part) if callee(node) == "grad"]


def _is_used(flow: Flow, field: ast.Attribute) -> bool:
    """More is done with a `.grad` than to detach it, test it for None, or change it in place."""
    outer = flow.unit.parent(field)
    is_read = not isinstance(outer, ast.Compare) and not getattr(outer, "attr", "").endswith("_")
    return is_read and _is_gradient_field(flow, field) and _is_kept(flow, field)


def _creates_graph(statement: ast.stmt) -> bool:
    flags = (node.value for node in ast.walk(statement) if isinstance(node, ast.keyword) and node.arg == "create_graph")
    return any(isinstance(flag, ast.Constant) and flag.value for flag in flags)


def _takers(place: Place) -> Iterator[tuple[Place, set[str]]]:
    """The statements that take the gradient, from `autograd.grad` or from `.grad`, with the names that they bind."""
    flow = place.flow
    for statement in flow.statements[flow.position[place.statement] :]:
        nodes = (node for part in own_parts(statement) for node in ast.walk(part))
        if statement is place.statement:
            sources = [node for node in nodes if callee(node) == "grad"]
        elif callee(getattr(place.statement, "value", statement)) == "backward":
            sources = [node for node in nodes if isinstance(node, ast.Attribute) and _is_gradient_field(flow, node)]
        else:
            return
        if any(_is_kept(flow, node) for node in sources):
            yield Place(place.unit, statement), _bound(statement, None)


def _is_gradient_field(flow: Flow, node: ast.Attribute) -> bool:
    parent = flow.unit.parent(node)
    return node.attr == "grad" and isinstance(node.ctx, ast.Load) and getattr(parent, "func", None) is not node


def _spread(pending: list[tuple[Place, set[str]]], loss: Trail) -> tuple[bool, _Positions]:
    """Follow names through one function: whether they reach the loss, and what of its result they reach."""
    returned: _Positions = set()
    seen = {place.statement for place, _ in pending}
    for place, names in pending:
        flow = place.flow
        if isinstance(place.statement, ast.Return) and not names:
            returned = None
        users = [(user, name) for name in names for user in flow.uses(place.statement, name, graph=True)]
        for user, name in users:
            if flow.position[user] < flow.position[place.statement] or not _uses(flow, user, name):
                continue
            if user is statement_in(loss, flow):
                return True, None
            if isinstance(user, ast.Return):
                parts = user.value.elts if isinstance(user.value, ast.Tuple) else None
                found = parts and {index for index, part in enumerate(parts) if _uses(flow, part, name)}
                returned = None if returned is None or not found else returned | found
            elif user not in seen:
                seen.add(user)
                pending.append((Place(place.unit, user), _bound(user, None)))
        if place.statement is statement_in(loss, flow):
            return True, None
    return False, returned


def _bound(statement: ast.stmt, positions: _Positions) -> set[str]:
    match statement:
        case ast.Assign(targets=[ast.Tuple(elts=targets)]) if positions:
            return {path for index, each in enumerate(targets) if index in positions for path in assigned(each)}
    changed = {path for part in own_parts(statement) for path in assigned(part) | mutated(part)}
    return {path for path in changed if not path.endswith((".grad", ".data"))}


def _uses(flow: Flow, node: ast.AST, name: str) -> bool:
    parts = own_parts(node) if isinstance(node, ast.stmt) else [node]
    nodes = (each for part in parts for each in ast.walk(part))
    return any(dotted(each) == name and _is_kept(flow, each) for each in nodes)


def _is_kept(flow: Flow, node: ast.AST) -> bool:
    """Nothing around it in its statement says that it is meant as a constant."""
    for outer in flow.unit.ancestors(node):
        if isinstance(outer, ast.stmt):
            break
        if cuts_graph(outer) or callee(outer) == "sign":
            return False
    return not any(isinstance(outer, ast.With) and cuts_graph(outer) for outer in flow.unit.ancestors(node))
