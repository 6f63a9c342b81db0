"""Forward passes that also pick an action, and so cannot simply be run again."""

import ast
from collections.abc import Sequence

from gradrepair.analysis.access import callee, overlap
from gradrepair.analysis.blocks import common_function, statement_in, statements_in
from gradrepair.analysis.flow import Flow
from gradrepair.analysis.timeline import Timeline
from gradrepair.analysis.torch_names import DISCRETE_SAMPLES
from gradrepair.model import EventKind

_PICKS = DISCRETE_SAMPLES | {"argmax", "argmin"}
_GIVE_POSITIONS = frozenset({"max", "min", "sort", "topk"})


def would_pick_anew(timeline: Timeline) -> bool:
    """A stale statement picks an action, and the loss uses what that pick brought, such as a reward.

    A second pick would be paid the first one's reward. With frozen weights the two are alike, so no run shows that.
    """
    trails = [each.trail for each in timeline.stale]
    flow = common_function(*trails, timeline.backward.trail)
    backward = statement_in(timeline.backward.trail, flow) if flow else None
    if not flow or not backward:
        return False
    stale = statements_in(trails, flow)
    return any(picks(timeline, each) and backward in _outcomes(timeline, flow, each) for each in stale)


def sampling_for(flow: Flow, backward: ast.stmt, among: Sequence[ast.stmt]) -> list[ast.stmt]:
    """The statements that lead to a sample which the loss uses. It must come from the values that it is scored by."""

    def leading_to(ends: list[ast.stmt]) -> list[ast.stmt]:
        found = list(ends)
        for each in found:
            origins = {one for path in flow.reads(each) for one in flow.definitions(each, path)}
            found += origins.intersection(among).difference(found)
        return found

    inputs = leading_to([backward])
    return leading_to([each for each in inputs if any(callee(node) in DISCRETE_SAMPLES for node in ast.walk(each))])


def picks(timeline: Timeline, statement: ast.stmt) -> bool:
    called = (place.flow for each in timeline.under(statement, EventKind.FORWARD) for place in each.trail)
    inner = {each.scope for each in called} - {place.flow.scope for place in timeline.backward.trail}
    return any(_is_pick(node) for code in (statement, *inner) for node in ast.walk(code))


def _is_pick(node: ast.AST) -> bool:
    """`max` and its kin pick only where their positions are taken. For their values, they pool."""
    match node:
        case ast.Assign(targets=[ast.Tuple(elts=[_, ast.Name(id=name)])], value=value) if name != "_":
            return callee(value) in _GIVE_POSITIONS
        case ast.Subscript(value=value, slice=ast.Constant(value=1)) | ast.Attribute(value=value, attr="indices"):
            return callee(value) in _GIVE_POSITIONS
    return callee(node) in _PICKS


def _outcomes(timeline: Timeline, flow: Flow, statement: ast.stmt) -> set[ast.stmt]:
    """The statements that depend on one of its results by a way that carries no graph."""
    found = {
        user
        for path in flow.assigns(statement)
        for user in flow.uses(statement, path)
        if not (overlap([path], flow.reads(user, graph=True)) and _passes_graph_on(timeline, user))
        and not _only_describes(user, path)
    }
    pending = list(found)
    for each in pending:
        users = {user for path in flow.binds(each) for user in flow.uses(each, path)} - found - {statement}
        found |= users
        pending += users
    return found


def _passes_graph_on(timeline: Timeline, statement: ast.stmt) -> bool:
    """It builds graph or runs a backward, or else it only renames or stores."""
    calls = (callee(node) for node in ast.walk(statement) if isinstance(node, ast.Call))
    computes = any(name != "append" for name in calls) or any(
        isinstance(node, ast.Subscript | ast.BinOp) for node in ast.walk(statement)
    )
    return bool(timeline.under(statement)) or not computes


def _only_describes(statement: ast.stmt, path: str) -> bool:
    text = ast.unparse(statement)
    return any(
        each in text for each in (f"{path}.shape", f"{path}.size(", f"{path}.new_", f"len({path})", f"_like({path}")
    )
