"""Recognises the calls of a training step, and names them in summaries."""

import ast

from gradrepair.analysis.access import Function, callee, dotted, own_parts, parameters, reads
from gradrepair.analysis.blocks import place_of
from gradrepair.analysis.flow import nested
from gradrepair.model import Site
from gradrepair.source import Unit, Workspace

_LONGEST_LABEL = 48


def backward_call(workspace: Workspace, site: Site, *, grad: bool = False) -> tuple[Unit, ast.Call] | None:
    """The call at the site that hands its keywords on to autograd. With `grad`, `torch.autograd.grad` counts."""
    place = place_of(workspace, site)
    if not place:
        return None
    names = ("backward", "manual_backward", "grad") if grad else ("backward", "manual_backward")
    calls = [each for part in own_parts(place.statement) for each in ast.walk(part) if isinstance(each, ast.Call)]
    calls = [call for call in calls if callee(call) in names and not _is_users_own(place.unit, call)]
    exact = place.unit.node_at(site)
    calls = [call for call in calls if call is exact] or calls
    if len(calls) != 1 or any(keyword.arg is None for keyword in calls[0].keywords):
        return None
    return place.unit, calls[0]


def keyword_of(call: ast.Call, name: str) -> ast.keyword | None:
    return next((keyword for keyword in call.keywords if keyword.arg == name), None)


def loss_of(unit: Unit, call: ast.Call) -> str:
    """What a backward call differentiates, for a summary."""
    loss: ast.expr = call.args[0] if call.args else getattr(call.func, "value", call)
    if isinstance(loss, ast.Call) and callee(loss) == "scale" and loss.args:
        loss = loss.args[0]
    return _short(unit.source(loss)) or "the loss"


def label(unit: Unit, statement: ast.stmt) -> str:
    """A statement, for a summary."""
    simple = next(each for each in nested(statement) if not hasattr(each, "body"))
    if isinstance(simple, ast.Expr) and isinstance(call := simple.value, ast.Call):
        return _short(unit.source(call)) or f"{callee(call)}(...)"
    return _short(unit.source(simple)) or f"line {statement.lineno}"


def callees(statement: ast.stmt) -> set[str]:
    return {callee(node) for node in ast.walk(statement)} - {""}


def updates_scaler(statement: ast.stmt, backward: ast.stmt) -> bool:
    """The statement is `update()` of the scaler that scales the backward's loss."""
    match statement:
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=scaler, attr="update"), args=[])):
            return f"{dotted(scaler)}.scale" in reads(backward)
    return False


def _short(code: str) -> str:
    return code if len(code) <= _LONGEST_LABEL and "\n" not in code else ""


def _is_users_own(unit: Unit, call: ast.Call) -> bool:
    """A run's innermost frame never calls the user's code, but a static site may."""
    defined = any(
        isinstance(node, Function) and node.name == callee(call) and parameters(node)[:1] != ["ctx"]
        for node in ast.walk(unit.tree)
    )
    if not isinstance(call.func, ast.Attribute):
        return defined
    owner = dotted(call.func.value) or ""
    if callee(call) == "backward" and owner == "self":
        return True
    return defined and bool(call.args) and not owner.endswith(("autograd", "accelerator", "fabric"))
