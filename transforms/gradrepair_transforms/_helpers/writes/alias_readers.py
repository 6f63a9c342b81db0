"""Whether anything depends on a write being in place, so that a new tensor in its stead would change the program.

A wrong "no" costs one rejected run, and a wrong "yes" a needless copy. So only what is plain to see counts. But a
run that was cut short cannot reject an edit for the sake of a branch that it never took, so then branches count too.
"""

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
from gradrepair.analysis.blocks import place_of
from gradrepair.analysis.mentions import mentions
from gradrepair.analysis.torch_names import IN_PLACE_RESHAPES, SPLITS
from gradrepair.analysis.values import assignments, is_parameter, sole_value, source_of
from gradrepair.analysis.views import base, chain, is_part
from gradrepair.analysis.writes import Frame, Write
from gradrepair.model import FaultKind, Idiom
from gradrepair_transforms._helpers.writes.pieces import lie_apart

_DESCRIPTIONS = frozenset({"device", "dim", "dtype", "ndim", "numel", "shape", "size"})
_TAKE_A_PATTERN = frozenset({"expand_as", "reshape_as", "to", "type_as", "view_as"})


def idiom_of(write: Write, usual: Idiom = Idiom.PLAIN) -> Idiom:
    """An edit that loses an effect which others rely on ranks with the copies, which keep it."""
    return Idiom.COPY if others_rely_on(write) else usual


def is_beyond_proof(write: Write) -> bool:
    """Others rely on the write, and a run that was cut short might not notice that they have lost it."""
    return not write.fault.evidence.finished and others_rely_on(write)


def can_rebind(write: Write, target: ast.expr | None) -> bool:
    """Assigning to the target can stand in for writing into it."""
    if target is None or write.fault.evidence.updates_leaf or is_beyond_proof(write):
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


def others_rely_on(write: Write) -> bool:
    """Another name for the same memory, here or in a caller, is read afterwards."""
    if write.fault.evidence.spares_leaf:
        return False
    own = container(base(write.target)) if write.target else None
    if own and is_parameter(write, own) and not _gives_a_result(write):
        return True
    if callee(write.node) in IN_PLACE_RESHAPES:
        return False
    if not write.fault.evidence.finished and _is_called_for_its_effect(write, own):
        return True
    if own and "." not in own and write.fault.kind is not FaultKind.LEAF_WRITE:
        attributes = (path for path in _origins(write, own) if "." in path)
        if any(is_parameter(write, root(path)) for path in attributes):
            return True  # a view of an attribute that outlives the call
    for frame in (*write.callers, write):
        for path in _aliases(frame, own if frame is write else None):
            seen_through_owner = own and "." in own and "." in path
            if frame is write and own and (_split_by_helper(write, own, path) or lie_apart(write, own, path)):
                continue
            if not seen_through_owner and is_read_afterwards(frame, path, unproven=not write.fault.evidence.finished):
                return True
    return False


def is_read_again(write: Write) -> bool:
    """What the write changed is read later through the variable that it was written through."""
    if write.target is None or (callee(write.node) in IN_PLACE_RESHAPES and not dotted(write.target)):
        return False
    path = container(base(write.target))
    if path is None or (write.aliases and not any(alias.startswith(path) for alias in write.aliases)):
        return False  # `x.float()` and the like made a copy
    part = write.target if is_part(write.target) else None
    return is_read_afterwards(write, path, part, unproven=not write.fault.evidence.finished)


def is_read_afterwards(frame: Frame, path: str, part: ast.expr | None = None, *, unproven: bool = False) -> bool:
    """The value that the path has now is read later, and not only in a branch that may never be taken.

    With `unproven`, any read in any branch counts, as no run will have checked it.
    If only a part of it matters, reads through another subscript are taken to be of another part.
    """
    end = frame.unit.offsets(frame.node)[1]
    around = set(frame.unit.ancestors(frame.node))
    later = (
        node for node in _reads(frame, frame.statement, path, part, unproven) if frame.unit.offsets(node)[0] >= end
    )
    if any(later) and not any(isinstance(outer, ast.IfExp) for outer in around):
        return True
    if path in frame.flow.assigns(frame.statement) or isinstance(frame.statement, ast.Return):
        return False
    return any(
        (unproven or not any(isinstance(outer, ast.If) and outer not in around for outer in frame.unit.ancestors(use)))
        and any(_reads(frame, use, path, part, unproven))
        for use in frame.flow.uses(frame.statement, path, graph=not unproven)
    )


def _reads(frame: Frame, statement: ast.stmt, path: str, part: ast.expr | None, any_use: bool) -> Iterator[ast.expr]:
    """Reads of the values, not just of the shape or type. With `any_use`, printing and logging count too."""
    for node in (node for part in own_parts(statement) for node in loads(part, graph=not any_use)):
        outer = frame.unit.parent(node)
        as_a_pattern = isinstance(outer, ast.Call) and node in outer.args and callee(outer) in _TAKE_A_PATTERN
        elsewhere = part and isinstance(outer, ast.Subscript) and not any(same(outer, link) for link in chain(part))
        described = getattr(node, "attr", "") in _DESCRIPTIONS or (outer is not None and callee(outer) == "len")
        if inside(dotted(node) or "", path) and not (as_a_pattern or elsewhere or described):
            yield node


def _is_called_for_its_effect(write: Write, own: str | None) -> bool:
    """Somewhere that the run may not have come to, the function or module that writes is called, and nothing kept."""
    names = [getattr(write.flow.scope, "name", "")] if own and is_parameter(write, own) else []
    names += [callee(write.node)] if write.fault.evidence.module else []
    seen = {frame.statement for frame in (*write.callers, write)}
    return any(
        isinstance(node, ast.Expr) and callee(node.value) == name and node not in seen
        for name in names
        for _, node in mentions(write.fault, write.workspace, name)
    )


def _gives_a_result(write: Write) -> bool:
    """The function has some other way to pass the new value on than through its argument."""
    return any(
        (isinstance(node, ast.Return | ast.Yield) and node.value is not None) or isinstance(node, ast.Lambda)
        for node in ast.walk(write.flow.scope)
    ) or any(".backward" in ast.unparse(s) for s in write.flow.statements if isinstance(s, ast.Expr))


def _aliases(frame: Frame, own: str | None) -> Iterator[str]:
    if frame.aliases is not None:
        paths = [alias for alias in frame.aliases if "[" not in alias]  # a read of a list need not be of that element
    elif own:
        names = {path for s in frame.flow.statements for path in frame.flow.assigns(s)}
        paths = [*_origins(frame, own), *sorted(name for name in names if own in _origins(frame, name))]
    else:
        paths = []
    disjoint = own is not None and _is_piece(frame, own)
    return (path for path in paths if path != own and not (disjoint and _is_piece(frame, path)))


def _sources(frame: Frame, path: str) -> Iterator[ast.expr]:
    return filter(None, (source_of(statement, path) for statement in assignments(frame, path)))


def _origins(frame: Frame, path: str) -> list[str]:
    """The variables that the path was made a view of, or another name for."""
    found = (dotted(base(source)) for source in _sources(frame, path))
    return [origin for origin in found if origin and origin != path and not _rebound_since(frame, origin, path)]


def _rebound_since(frame: Frame, origin: str, path: str) -> bool:
    return any(assignments(frame, origin, made) != assignments(frame, origin) for made in assignments(frame, path))


def _is_piece(frame: Frame, path: str) -> bool:
    return any(map(is_part, _sources(frame, path)))


def _split_by_helper(write: Write, one: str, other: str) -> bool:
    """`q, k, v = self.project(x)`, where that returns the pieces of a `chunk`. They do not overlap."""
    made = write.fault.save and place_of(write.workspace, write.fault.save)
    if write.fault.kind is not FaultKind.VIEW_WRITE or not made or not isinstance(made.statement, ast.Return):
        return False
    unpacking = assignments(write, one)
    from_helper = all(callee(source) == getattr(made.flow.scope, "name", None) for source in _sources(write, one))
    splits = made.statement.value is not None and callee(made.statement.value) in SPLITS
    return splits and from_helper and len(unpacking) == 1 and unpacking == assignments(write, other)


def _is_container(write: Write, target: ast.Subscript) -> bool:
    """The subscript may pick a tensor out of a list or dictionary, and not a part out of a tensor."""
    if isinstance(target.slice, ast.Slice | ast.Tuple | ast.Compare) or ast.unparse(target.value) in (
        write.aliases or ()
    ):
        return False
    made = sole_value(write, target.value)
    return not write.fault.silent and not (isinstance(made, ast.Call) and root(dotted(made.func) or "") == "torch")
