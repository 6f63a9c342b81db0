"""Forward passes that also pick an action, and what comes of that pick."""

import ast
from collections.abc import Callable, Sequence

from gradrepair.analysis.access import callee, dotted, overlap
from gradrepair.analysis.flow import Flow
from gradrepair.analysis.torch_names import DISCRETE_SAMPLES, is_draw

_GIVE_POSITIONS = frozenset({"max", "min", "sort", "topk"})


def sampling_for(flow: Flow, backward: ast.stmt, among: Sequence[ast.stmt]) -> list[ast.stmt]:
    """The statements that lead to a sample which the loss uses. It must come from the values that it is scored by."""

    def leading_to(ends: list[ast.stmt]) -> list[ast.stmt]:
        found = list(ends)
        for statement in found:
            origins = {origin for path in flow.reads(statement) for origin in flow.definitions(statement, path)}
            found += origins.intersection(among).difference(found)
        return found

    inputs = leading_to([backward])
    return leading_to([each for each in inputs if any(callee(node) in DISCRETE_SAMPLES for node in ast.walk(each))])


def is_pick(node: ast.AST) -> bool:
    """The node draws a sample or takes the best of several. Nothing comes of a dropout mask, so that is none."""
    match node:  # for their values, `max` and its kin only pool
        case ast.Assign(targets=[ast.Tuple(elts=[_, ast.Name(id=name)])], value=value) if name != "_":
            return callee(value) in _GIVE_POSITIONS
        case ast.Subscript(value=value, slice=ast.Constant(value=1)) | ast.Attribute(value=value, attr="indices"):
            return callee(value) in _GIVE_POSITIONS
    name = callee(node)
    if name and "random" in (dotted(getattr(node, "func", node)) or "").split(".")[:-1]:
        return name != "seed"
    return name in ("argmax", "argmin") or (is_draw(name) and "dropout" not in name)


def outcomes(flow: Flow, statement: ast.stmt, builds_graph: Callable[[ast.stmt], bool]) -> set[ast.stmt]:
    """The statements that depend on one of its results by a way that carries no graph, as a reward does."""
    found = {
        user
        for path in flow.assigns(statement)
        for user in flow.uses(statement, path)
        if not (overlap([path], flow.reads(user, graph=True)) and (builds_graph(user) or _only_hands_on(user)))
        and not _only_describes(user, path)
    }
    pending = list(found)
    for outcome in pending:
        users = {user for path in flow.binds(outcome) for user in flow.uses(outcome, path)} - found - {statement}
        found |= users
        pending += users
    return found


def _only_hands_on(statement: ast.stmt) -> bool:
    """It renames or stores, and computes nothing."""
    calls = (callee(node) for node in ast.walk(statement) if isinstance(node, ast.Call))
    computes = any(isinstance(node, ast.Subscript | ast.BinOp) for node in ast.walk(statement))
    return not computes and all(name == "append" for name in calls)


def _only_describes(statement: ast.stmt, path: str) -> bool:
    text = ast.unparse(statement)
    return any(
        each in text for each in (f"{path}.shape", f"{path}.size(", f"{path}.new_", f"len({path})", f"_like({path}")
    )
