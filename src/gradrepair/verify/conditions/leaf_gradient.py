"""Where PyTorch refused a write to a leaf: every path must still get the gradients that it asks for.

A variable that is given a new tensor, or loses `requires_grad=True`, has no `.grad`. Under `no_grad`, a computed
value loses its graph.
"""

import ast
from collections.abc import Iterator

from gradrepair.analysis.access import Function, assigned, callee, container, cuts_graph, dotted, parameters, reads
from gradrepair.analysis.callables import Code, Instance, Layer, Series, arguments
from gradrepair.analysis.changes import nodes_of
from gradrepair.analysis.containers import values_given
from gradrepair.analysis.project import Project
from gradrepair.analysis.views import base
from gradrepair.analysis.writes import find_writes, is_off
from gradrepair.model import FaultKind
from gradrepair.verify.conditions import Patch, Refusal, place_name
from gradrepair.verify.conditions._writes import Change, change_of


def refusals(patch: Patch) -> Iterator[Refusal]:
    change = change_of(patch)
    faults = [fault for fault in change.faults if fault.kind is FaultKind.LEAF_WRITE]
    if any(not fault.evidence.updates_leaf and not fault.evidence.spares_leaf for fault in faults):
        yield from _lost_gradients(change)
    updates = (fault for fault in faults if fault.evidence.updates_leaf)
    for write in (write for fault in updates for write in find_writes(fault, patch.before) if write.target):
        assert write.target
        if call := _call_with_a_computed_value(change, base(write.target)):
            place = place_name(change.before.site(call), patch.before)
            reason = (
                f"goes under `no_grad`, but {place} passes it a computed value, whose gradient would miss the write"
            )
            yield Refusal(change.before.site(write.node), reason)


def _lost_gradients(change: Change) -> Iterator[Refusal]:
    flags = [sum(map(_asks_for_gradient, nodes_of(side))) for side in (change.removed, change.added)]
    for hunk in change.hunks:
        flagged = [each for each in hunk.removed if any(map(_asks_for_gradient, nodes_of([each])))]
        unflagged = {path for each in flagged for path in _named_by(each)} if flags[0] > flags[1] else set()
        rebound = {path for each in hunk.added if isinstance(each, ast.Assign) for path in assigned(each)}
        for path in sorted(unflagged | rebound) if hunk.near else ():
            assert hunk.near
            if use := _gradient_use(change.before, hunk.near, path, differentiates=path in unflagged):
                place = place_name(change.before.site(use), change.before.workspace)
                yield Refusal(change.before.site(hunk.near), f"leaves `{path}` no leaf, but {place} takes its gradient")


def _asks_for_gradient(node: ast.AST) -> bool:
    match node:
        case ast.keyword(arg="requires_grad", value=flag) | ast.Assign([ast.Attribute(attr="requires_grad")], flag):
            return not is_off(flag)
    return callee(node) == "requires_grad_"


def _named_by(statement: ast.stmt) -> set[str]:
    paths = assigned(statement) | (reads(statement) if isinstance(statement, ast.Expr) else set())
    return {path.removesuffix(".requires_grad").removesuffix(".requires_grad_") for path in paths}


def _gradient_use(project: Project, near: ast.stmt, path: str, *, differentiates: bool) -> ast.AST | None:
    """`x.grad`; and if `x` no longer requires grad at all, also `autograd.grad(y, x)` or an optimizer of `x`."""
    word, scope = path.rpartition(".")[2], project.scope(near)
    leaves_the_function = any(isinstance(n, ast.Return) and n.value and path in reads(n) for n in scope.nodes)
    for node in project.mentions(word):
        is_the_same = isinstance(node, ast.Attribute) if "." in path else isinstance(node, ast.Name)
        if "." not in path and not leaves_the_function:
            is_the_same &= project.scope(node).home_of(word) is scope.home_of(word)
        parent = project.parent(node)
        if is_the_same and isinstance(parent, ast.Attribute) and parent.attr in ("grad", "register_hook"):
            return parent
        for call in project.ancestors(node) if is_the_same and differentiates else ():
            if callee(call) == "grad" or (isinstance(call, ast.Call) and "optim" in (dotted(call.func) or "")):
                return call
    return None


def _call_with_a_computed_value(change: Change, written: ast.expr) -> ast.Call | None:
    """A call that no run is known to have made, which hands the updating function the result of a layer."""
    project, aliases = change.before, change.aliases_before
    scope, name = project.scope(written), container(written)
    if not isinstance(scope.node, Function) or name not in parameters(scope.node) or not isinstance(written, ast.Name):
        return None
    for call in aliases.callers(scope) or ():
        if change.reach.surely_ran(call) or any(
            isinstance(w, ast.With) and cuts_graph(w) for w in project.ancestors(call)
        ):
            continue
        for given in arguments(call, Code(scope, bound=scope.self_name is not None)).get(written.id, ()):
            calls = [node for value in (given, *values_given(project, given)) for node in ast.walk(value)]
            called = (t for node in calls if isinstance(node, ast.Call) for t in aliases.callables.called_by(node))
            if any(isinstance(thing, Layer | Instance | Series) for thing in called):
                return call
    return None
