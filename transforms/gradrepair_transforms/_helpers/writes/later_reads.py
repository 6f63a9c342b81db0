"""Whether the written variable is used again, which decides what form of an edit is worth proposing."""

import ast
from collections.abc import Iterator

from gradrepair.analysis.access import (
    Function,
    callee,
    container,
    dotted,
    inside,
    loads,
    local_names,
    own_parts,
    root,
    same,
)
from gradrepair.analysis.torch_names import DESCRIPTIONS, IN_PLACE_RESHAPES, TAKE_A_PATTERN
from gradrepair.analysis.values import sole_value
from gradrepair.analysis.views import base, chain, is_part
from gradrepair.analysis.writes import Frame, Write


def can_rebind(write: Write, target: ast.expr | None) -> bool:
    """Assigning to the target can stand in for writing into it."""
    if target is None or write.fault.evidence.updates_leaf:
        return False
    if isinstance(target, ast.Tuple):
        return all(isinstance(each, ast.Name) for each in target.elts)
    if isinstance(target, ast.Subscript):
        return not any(isinstance(node, ast.Call) for node in ast.walk(target)) and _is_container(write, target)
    if isinstance(target, ast.Attribute):
        return container(target) is not None and len(list(chain(target))) == 1 and target.attr != "grad"
    if not isinstance(target, ast.Name):
        return False
    scope = write.flow.scope
    loops = (node for node in write.unit.ancestors(write.statement) if isinstance(node, ast.For))
    is_element = any(target.id in write.flow.assigns(loop) for loop in loops)
    if not isinstance(scope, Function) and not is_element:
        return True  # functions and other cells may read it
    if isinstance(scope, Function) and target.id not in local_names(scope):
        declared = (node for node in ast.walk(scope) if isinstance(node, ast.Global | ast.Nonlocal))
        return any(target.id in node.names for node in declared)
    in_closure = any(target.id in map(dotted, loads(s)) for s in write.flow.statements if isinstance(s, Function))
    return in_closure or any(use is not write.statement for use in write.flow.uses(write.statement, target.id))


def is_read_again(write: Write) -> bool:
    """What the write changed is read later through the variable that it was written through."""
    if write.target is None or (callee(write.node) in IN_PLACE_RESHAPES and not dotted(write.target)):
        return False
    path = container(base(write.target))
    if path is None or (write.aliases and not any(alias.startswith(path) for alias in write.aliases)):
        return False  # `x.float()` and the like made a copy
    part = write.target if is_part(write.target) else None
    return is_read_afterwards(write, path, part)


def is_read_afterwards(frame: Frame, path: str, part: ast.expr | None = None) -> bool:
    """The value that the path has now may be read later.

    If only a part of it matters, reads through another subscript are taken to be of another part.
    """
    end = frame.unit.offsets(frame.node)[1]
    around = set(frame.unit.ancestors(frame.node))
    later = (node for node in _reads(frame, frame.statement, path, part) if frame.unit.offsets(node)[0] >= end)
    if any(later) and not any(isinstance(outer, ast.IfExp) for outer in around):
        return True
    if path in frame.flow.assigns(frame.statement) or isinstance(frame.statement, ast.Return):
        return False
    return any(any(_reads(frame, use, path, part)) for use in frame.flow.uses(frame.statement, path))


def _reads(frame: Frame, statement: ast.stmt, path: str, part: ast.expr | None) -> Iterator[ast.expr]:
    """Reads of the values, not just of the shape or type."""
    for node in (node for part in own_parts(statement) for node in loads(part)):
        outer = frame.unit.parent(node)
        as_a_pattern = isinstance(outer, ast.Call) and node in outer.args and callee(outer) in TAKE_A_PATTERN
        elsewhere = part and isinstance(outer, ast.Subscript) and not any(same(outer, link) for link in chain(part))
        described = getattr(node, "attr", "") in DESCRIPTIONS or (outer is not None and callee(outer) == "len")
        if inside(dotted(node) or "", path) and not (as_a_pattern or elsewhere or described):
            yield node


def _is_container(write: Write, target: ast.Subscript) -> bool:
    """The subscript may pick a tensor out of a list or dictionary, and not a part out of a tensor."""
    if isinstance(target.slice, ast.Slice | ast.Tuple | ast.Compare) or ast.unparse(target.value) in (
        write.aliases or ()
    ):
        return False
    made = sole_value(write, target.value)
    return not write.fault.silent and not (isinstance(made, ast.Call) and root(dotted(made.func) or "") == "torch")
