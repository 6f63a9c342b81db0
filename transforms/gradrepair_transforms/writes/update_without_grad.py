"""Put a hand-written update of a parameter under `torch.no_grad()`.

PyTorch refuses a write to a leaf that requires grad, or to a view of one. Where the write initialises or updates the
leaf, it is no part of the graph and belongs under `no_grad`. The block takes in the updates next to it, and a loop
that does nothing else. A write that directly follows such a block joins it. A function that does nothing else gets the
decorator.
"""

import ast
from collections.abc import Iterator

from gradrepair.analysis.access import Function, callee, container, dotted, reads
from gradrepair.analysis.blocks import block_of, enclosing
from gradrepair.analysis.flow import nested
from gradrepair.analysis.views import base
from gradrepair.analysis.writes import Write, find_writes, written_by
from gradrepair.model import Candidate, Fault, FaultKind, Idiom
from gradrepair.source import Rewrite, Workspace
from gradrepair_transforms._helpers.code import brief
from gradrepair_transforms._helpers.writes.rebind import can_hoist, in_place_chain, is_statement

_KEEP_VALUES = frozenset({"detach_", "rename_", "share_memory_"})


def propose(fault: Fault, workspace: Workspace) -> Iterator[Candidate]:
    if fault.kind is not FaultKind.LEAF_WRITE or not fault.evidence.updates_leaf:
        return
    for write in find_writes(fault, workspace):
        summary = f"update {brief(base(write.target)) if write.target else 'the leaf'} under torch.no_grad()"
        if isinstance(write.node, ast.Call) and not is_statement(write):
            rewrites = [_hoisted(write)] if can_hoist(write) else []
        else:
            rewrites = [
                *_decorated(write),
                *_joined(write, _with_neighbours(write)),
                _wrapped(write, _with_neighbours(write)),
                _wrapped(write, [write.statement]),
            ]
        for place, rewrite in enumerate(rewrites):
            yield Candidate(summary, (rewrite.edit(),), idiom=Idiom.UNUSUAL if place else Idiom.PLAIN)


def _decorated(write: Write) -> Iterator[Rewrite]:
    function = write.flow.scope
    if isinstance(function, Function) and not function.name.startswith("__") and _only_updates(write, function.body):
        rewrite = Rewrite(write.unit)
        rewrite.decorate(function, f"{rewrite.torch_name()}.no_grad()")
        yield rewrite


def _joined(write: Write, statements: list[ast.stmt]) -> Iterator[Rewrite]:
    block = block_of(write.unit, statements[0])
    match block[: block.index(statements[0])]:
        case [*_, ast.With(items=[item], body=body)] if callee(item.context_expr) == "no_grad":
            rewrite = Rewrite(write.unit)
            rewrite.move(statements, after=body[-1])
            yield rewrite


def _wrapped(write: Write, statements: list[ast.stmt]) -> Rewrite:
    rewrite = Rewrite(write.unit)
    rewrite.wrap(statements, f"with {rewrite.torch_name()}.no_grad():")
    return rewrite


def _hoisted(write: Write) -> Rewrite:
    assert write.target
    rewrite, call = Rewrite(write.unit), in_place_chain(write)[-1]
    rewrite.insert_before(write.statement, f"with {rewrite.torch_name()}.no_grad():\n    {ast.unparse(call)}")
    rewrite.replace(call, write.unit.source(write.target))
    return rewrite


def _with_neighbours(write: Write) -> list[ast.stmt]:
    widest = write.statement
    for outer in list(enclosing(write.unit, write.statement))[1:]:
        if not _only_updates(write, [outer]):
            break
        widest = outer if isinstance(outer, ast.For) else widest
    block = block_of(write.unit, widest)
    first = last = block.index(widest)
    while first > 0 and _is_update(write, block[first - 1]):
        first -= 1
    while last + 1 < len(block) and _is_update(write, block[last + 1]):
        last += 1
    return block[first : last + 1]


def _is_update(write: Write, statement: ast.stmt) -> bool:
    """A write that changes a tensor's values: not `layers[1] = head`, `self.steps += 1` or `w.detach_()`."""
    found = written_by(statement)
    if found is None or not _is_write(write, statement):
        return _is_write(write, statement)
    node, target = found
    if isinstance(node, ast.Call):
        return callee(node) not in _KEEP_VALUES
    if _may_be_leaf(write, target):
        return True
    if isinstance(target, ast.Subscript) and isinstance(target.slice, ast.Slice | ast.Tuple | ast.Compare):
        return True
    return isinstance(node, ast.AugAssign) and (_descends(statement) or not isinstance(node.value, ast.Constant))


def _may_be_leaf(write: Write, target: ast.expr) -> bool:
    """It is named as the written leaf or PyTorch's own parameters are, or the file makes it to require grad."""
    name = _last_word(target)
    if {"weight", "bias"} & set(name.split("_")) or (write.target and name == _last_word(write.target)):
        return True
    assignments = (node for node in ast.walk(write.unit.tree) if isinstance(node, ast.Assign))
    values = (each.value for each in assignments if any(dotted(t) and _last_word(t) == name for t in each.targets))
    return any(callee(value) == "Parameter" or "requires_grad" in ast.unparse(value) for value in values)


def _last_word(target: ast.expr) -> str:
    tensor = base(target)
    return tensor.attr if isinstance(tensor, ast.Attribute) else dotted(tensor) or ""


def _descends(statement: ast.stmt) -> bool:
    return any("grad" in path.split(".") for path in reads(statement))


def _is_write(write: Write, statement: ast.stmt) -> bool:
    """A write, but not one such as `total += loss`, which may be building a graph."""
    if isinstance(statement, ast.Assign) and all(getattr(each, "attr", "") == "grad" for each in statement.targets):
        return True
    found = written_by(statement)
    if found is None:
        return False
    same_tensor = write.target is not None and container(base(found[1])) == container(base(write.target))
    accumulates = isinstance(statement, ast.AugAssign) and isinstance(found[1], ast.Name)
    return same_tensor or _descends(statement) or not accumulates


def _only_updates(write: Write, statements: list[ast.stmt]) -> bool:
    """Nothing here but updates and the values that they need, so no graph is lost."""
    within = [each for statement in statements for each in nested(statement)]
    for statement in within:
        if isinstance(statement, ast.Assign) and not _is_write(write, statement):
            names = write.flow.assigns(statement)
            escapes = any(use not in within for name in names for use in write.flow.uses(statement, name))
            if escapes or any("." in name for name in names) or callee(statement.value) == "grad":
                return False
        elif isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):
            continue
        elif not (isinstance(statement, ast.For | ast.If | ast.Continue | ast.Pass) or _is_write(write, statement)):
            return False
    return True
