"""What the program may go on to do after the place where its run was stopped. The proof cannot see that."""

import ast

from gradrepair.analysis.access import Function, callee, dotted
from gradrepair.analysis.blocks import contains, loops_around, trail_of
from gradrepair.analysis.mentions import mentions
from gradrepair.model import Fault
from gradrepair.source import Workspace


def trained_later(fault: Fault, workspace: Workspace) -> frozenset[int]:
    """Leaves that nothing has updated yet, but that an optimizer holds or may come to hold."""
    evidence = fault.evidence
    if evidence.finished or not evidence.never_updated:
        return frozenset()
    if gains_optimizer(fault, workspace):
        return evidence.never_updated
    return evidence.never_updated & frozenset().union(*evidence.optimized)


def gains_optimizer(fault: Fault, workspace: Workspace) -> bool:
    """A leaf may yet be given to an optimizer that does not hold it now."""
    return _adds_groups(fault, workspace) or _makes_optimizer_later(fault, workspace)


def joins_later(fault: Fault, workspace: Workspace, leaves: frozenset[int]) -> bool:
    """The optimizers of these leaves may come to train more than they do now."""
    evidence = fault.evidence
    if evidence.finished:
        return False
    spellings = (each for frame in evidence.spellings for each in frame)
    holds_frozen = any(each.kind == "optimizer" and each.frozen and each.leaves & leaves for each in spellings)
    return _adds_groups(fault, workspace) or (holds_frozen and freezes_later(fault, workspace))


def freezes_later(fault: Fault, workspace: Workspace) -> bool:
    """The source sets `requires_grad` in a branch, in a helper or after training has begun."""
    if fault.evidence.finished:
        return False
    places = trail_of(workspace, fault.evidence.backward_stack)
    for unit, node in mentions(fault, workspace, "requires_grad"):
        is_set = isinstance(node, ast.Attribute) and node.attr == "requires_grad" and isinstance(node.ctx, ast.Store)
        if not (is_set or (isinstance(node, ast.Call) and callee(node) == "requires_grad_" and node.args)):
            continue
        assert isinstance(node, ast.expr)
        around = list(unit.ancestors(node))
        function = next((each for each in around if isinstance(each, Function)), unit.tree)
        place = next((each for each in places if each.flow.scope is function), None)
        if place is None:
            if getattr(function, "name", "") != "__init__":
                return True
        elif node.lineno > place.statement.lineno or set(around) & set(loops_around(unit, place.statement)):
            return True
    return False


def _adds_groups(fault: Fault, workspace: Workspace) -> bool:
    return any(callee(node) == "add_param_group" for _, node in mentions(fault, workspace, "add_param_group"))


def _makes_optimizer_later(fault: Fault, workspace: Workspace) -> bool:
    trail = trail_of(workspace, fault.evidence.backward_stack)
    for place in trail:
        loops = loops_around(place.unit, place.statement)
        for statement in place.flow.statements:
            later = statement.lineno > place.statement.lineno or any(
                contains(place.unit, one, statement) for one in loops
            )
            if later and _makes_optimizer(statement):
                return True
    running = trail[0].unit if trail else None
    return running is not None and any(
        unit.path == running.path and (unit.cell or 0) > (running.cell or 0) and _makes_optimizer(node)
        for unit, node in mentions(fault, workspace, "optim")
    )


def _makes_optimizer(statement: ast.AST) -> bool:
    maker = getattr(getattr(statement, "value", None), "func", None)
    return maker is not None and "optim" in (dotted(maker) or "").split(".")[-2:-1]
