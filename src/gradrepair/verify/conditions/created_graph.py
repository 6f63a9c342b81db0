"""`create_graph=True`: the gradient now requires grad, so no code that the runs missed may hand it to NumPy."""

import ast
from collections.abc import Iterator

from gradrepair.analysis.access import assigned, callee, cuts_graph, dotted, mutated
from gradrepair.analysis.changes import nodes_of
from gradrepair.analysis.project import Scope
from gradrepair.model import Reading
from gradrepair.verify.conditions import Patch, Refusal, place_name
from gradrepair.verify.conditions._writes import Change, change_of


def refusals(patch: Patch) -> Iterator[Refusal]:
    if Reading.CREATE_GRAPH not in patch.readings:
        return
    change = change_of(patch)
    project = change.before
    for statement in change.removed:
        for node in _made_from(change, _gradients(change, statement)):
            is_kept = project.statement(node) not in change.removed
            if callee(node) == "numpy" and is_kept and not change.reach.surely_ran(node):
                place = place_name(project.site(node), patch.before)
                reason = f"gives a gradient a graph, so `.numpy()` at {place} may need a `.detach()` first"
                yield Refusal(project.site(statement), reason)


def _gradients(change: Change, statement: ast.stmt) -> list[ast.AST]:
    """Where a changed statement's gradient comes out: of its call, or after `backward` of any `.grad`."""
    calls: list[ast.AST] = [node for node in nodes_of([statement]) if isinstance(node, ast.Call)]
    if any(callee(call) == "backward" for call in calls):
        return [node for node in change.before.mentions("grad") if isinstance(node, ast.Attribute)]
    return calls


def _made_from(change: Change, sources: list[ast.AST]) -> Iterator[ast.AST]:
    """The expressions that may hold something computed from these, through variables and returned values."""
    project = change.before
    pending: list[ast.AST] = [*sources]
    seen = set(pending)
    for node in pending:
        yield node
        outer, scope = project.parent(node), project.scope(node)
        following: list[ast.AST] = []
        if isinstance(outer, ast.Return):
            following += change.aliases_before.callers(scope) or ()
        elif isinstance(outer, ast.stmt | ast.comprehension):
            following += _reads(scope, assigned(getattr(outer, "target", outer)) | mutated(outer))
        elif outer is not None and ("numpy" in (callee(outer), getattr(outer, "attr", "")) or not cuts_graph(outer)):
            following.append(outer)
        pending += [each for each in following if each not in seen and project.has(each)]
        seen.update(following)


def _reads(scope: Scope, paths: set[str]) -> list[ast.AST]:
    return [node for node in scope.nodes if dotted(node) in paths and isinstance(getattr(node, "ctx", None), ast.Load)]
