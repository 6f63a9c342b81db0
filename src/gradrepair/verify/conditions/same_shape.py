"""`masked_fill`, `torch.stack`, `torch.cat` and `x = y` in place of a write through an index.

The write broadcasts its value, lines a mask up with the first dimensions, and leaves the rest of the tensor alone.
The new code does none of that, so the shapes must be those that the runs saw, and nothing may be left unwritten.
"""

import ast
from collections.abc import Iterator

from gradrepair.analysis.access import Function, callee, container, dotted, parameters, reads, root, same
from gradrepair.analysis.callables import Code, arguments, default_value
from gradrepair.analysis.changes import nodes_of
from gradrepair.analysis.filling import find_filling, maps_rows
from gradrepair.analysis.indexing import assigned_through, is_number, is_whole
from gradrepair.analysis.torch_names import ELEMENTWISE, PARTIAL_VIEWS, WHOLE_VIEWS
from gradrepair.analysis.values import assignments, source_of
from gradrepair.analysis.views import base, subject
from gradrepair.analysis.writes import Frame, Write
from gradrepair.model import Fault, FaultKind
from gradrepair.verify.conditions import Patch, Refusal, place_name
from gradrepair.verify.conditions._writes import Change, LostWrite, change_of

_SELECTING = frozenset({"masked_fill", "where"})  # these line a mask up with the last dimensions
_SCATTERING = frozenset({"index_put", "index_fill", "index_copy", "masked_scatter", "scatter"})


def refusals(patch: Patch) -> Iterator[Refusal]:
    change = change_of(patch)
    for write in change.lost_writes if change.write_faults else ():
        if not isinstance(write.target, ast.Subscript) and callee(write.node) != "copy_":
            continue
        site, name = change.before.site(write.node), ast.unparse(base(write.target))
        added = nodes_of(change.added_in_scope_of(write.statement))
        calls = {callee(node) for node in nodes_of(write.hunk.added)}
        if any(isinstance(node, ast.Subscript) and _stores_like(node, write) for node in added):
            continue  # an element of a list or a dictionary gets a new tensor
        if calls & _SELECTING and (unsafe := _undefined_outside_the_mask(write)):
            yield Refusal(site, f"computes `{unsafe}` outside the mask too, where it or its gradient may be NaN")
        elif not calls & (_SELECTING | _SCATTERING) and not _keeps_or_fills_the_rest(change, write):
            yield Refusal(site, f"builds `{name}` from the written parts, which may not be all of it on every path")
        elif varying := _varying_operand(change, write, selects=bool(calls & _SELECTING)):
            place = place_name(change.before.site(varying), patch.before)
            yield Refusal(
                site, f"no longer broadcasts as the write into `{name}` did, and {place} may give other shapes"
            )


def _stores_like(node: ast.Subscript, write: LostWrite) -> bool:
    return isinstance(node.ctx, ast.Store) and isinstance(write.node, ast.AugAssign) and same(node, write.target)


def _undefined_outside_the_mask(write: LostWrite) -> str | None:
    """`x[m] = y[m].sqrt()` takes the root of the chosen elements alone."""
    assert isinstance(write.target, ast.Subscript) or isinstance(write.node, ast.Call)
    mask, statement = getattr(write.target, "slice", None), write.statement
    if mask is None or not isinstance(statement, ast.Assign | ast.AugAssign):
        return None
    if isinstance(statement, ast.AugAssign) and not _is_defined_everywhere(statement.op, statement.value):
        return ast.unparse(statement)
    for node in ast.walk(statement.value):
        is_risky = isinstance(node, ast.Call) or (
            isinstance(node, ast.BinOp) and not _is_defined_everywhere(node.op, node.right)
        )
        if is_risky and any(isinstance(each, ast.Subscript) and same(each.slice, mask) for each in ast.walk(node)):
            return ast.unparse(node)
    return None


def _is_defined_everywhere(operator: ast.operator, right: ast.expr) -> bool:
    return isinstance(operator, ast.Add | ast.Sub | ast.Mult) or (isinstance(operator, ast.Div) and is_number(right))


def _keeps_or_fills_the_rest(change: Change, write: LostWrite) -> bool:
    target, name = write.target, container(base(write.target))
    if not isinstance(target, ast.Subscript) or is_whole(target):
        return True
    found = _as_write(change, write)
    loop, index = change.before.parent(write.statement), assigned_through(write.statement)
    if find_filling(found) or (isinstance(loop, ast.For) and index and maps_rows(found, loop, index)):
        return True
    if any(callee(node) in ("append", "stack") for node in nodes_of(change.added_in_scope_of(write.statement))):
        return _fills_the_sizes_it_names(change, write)
    written = [each for each in change.lost_writes if each.hunk is write.hunk and container(each.target) == name]
    values = (node.value for node in nodes_of(write.hunk.added) if isinstance(node, ast.Assign | ast.Return))
    reads_the_old = any(root(path) == root(name or "") for value in values if value for path in reads(value))
    return reads_the_old or _slices_cover(written)


def _fills_the_sizes_it_names(change: Change, write: LostWrite) -> bool:
    """Constant places of a tensor whose size is constant too: the runs saw all that there is."""
    assert isinstance(write.target, ast.Subscript)
    frame = _frame(change, write.statement)
    made = assignments(frame, container(write.target) or "")
    is_conditional = any(isinstance(outer, ast.If) for outer in _within_function(change, write.statement))
    places = (node for node in ast.walk(write.target.slice) if isinstance(node, ast.Name))
    return len(made) == 1 and not is_conditional and not any(places) and not _sized_by_variables(made[0])


def _sized_by_variables(statement: ast.stmt) -> bool:
    value = getattr(statement, "value", None)
    given = value.args if isinstance(value, ast.Call) else None
    return given is None or any(isinstance(node, ast.Name) for each in given for node in ast.walk(each))


def _slices_cover(writes: list[LostWrite]) -> bool:
    """`x[:k]` and then `x[k:]`."""
    end: str | None = ""
    for write in writes:
        index = assigned_through(write.statement)
        if not index or len(index.picks) != 1 or not isinstance(pick := index.picks[0], ast.Slice) or pick.step:
            return False
        if (ast.unparse(pick.lower) if pick.lower else "").lstrip("0") != end:
            return False
        end = ast.unparse(pick.upper) if pick.upper else None
    return end is None


def _varying_operand(change: Change, write: LostWrite, *, selects: bool) -> ast.AST | None:
    """Where a mask or a value may get another shape than in the runs, while the written tensor keeps its own."""
    match write.node:
        case ast.Assign(value=value) | ast.Call(args=[value, *_]):
            operands = [(value, False)]
        case _:
            operands = []
    if selects and isinstance(write.target, ast.Subscript):
        operands.append((write.target.slice, True))
    search = _Variants(change, _tied_to(change, write))
    return next(filter(None, (search.source(node, through_calls=is_mask) for node, is_mask in operands)), None)


def _tied_to(change: Change, write: LostWrite) -> set[tuple[object, str]]:
    """The written variable and those that it is computed or sized from. Their shapes change together."""
    name, scope = container(base(write.target)) or "", change.before.scope(write.statement)
    frame = _frame(change, write.statement)
    names, pending, seen = {name}, [(name, write.statement)], set()
    while pending:
        for statement in assignments(frame, *pending.pop()):
            if statement not in seen and (value := getattr(statement, "value", None)):
                seen.add(statement)
                used = {root(path) for path in reads(value)} - {"self", "torch"}
                names |= used
                pending += [(each, statement) for each in used]
    return {(scope, each) for each in names}


class _Variants:
    def __init__(self, change: Change, tied: set[tuple[object, str]]) -> None:
        self._change, self._tied = change, tied
        self._seen: set[ast.AST] = set()

    def source(self, node: ast.AST, *, through_calls: bool) -> ast.AST | None:
        """A branch or a call that no run is known to have taken, and that the node's value may come from."""
        if node in self._seen:
            return None
        self._seen.add(node)
        match node:
            case ast.IfExp():
                return None if all(is_number(each) for each in (node.body, node.orelse)) else node
            case ast.Name():
                return self._of_variable(node, through_calls)
            case ast.Attribute() if dotted(node):
                stores = self._change.before.mentions(node.attr)
                stores = [each for each in stores if isinstance(getattr(each, "ctx", None), ast.Store)]
                untaken = (each for each in stores if isinstance(each, ast.Attribute) and len(stores) > 1)
                return next((each for each in untaken if not self._change.reach.surely_ran(each)), None)
            case ast.Call() if callee(node) in PARTIAL_VIEWS | WHOLE_VIEWS and not through_calls:
                parts: list[ast.AST] = list(filter(None, [subject(node)]))
            case ast.Call() if through_calls or callee(node) in ELEMENTWISE:
                parts = [*filter(None, [subject(node)]), *node.args]
            case ast.Call():
                return None  # its code decides the shape
            case ast.Subscript(value=whole):
                parts = [whole]
            case _:
                parts = list(ast.iter_child_nodes(node))
        if any(self._is_tied(part) for part in parts) and isinstance(node, ast.BinOp | ast.Compare | ast.Call):
            return None
        return next(filter(None, (self.source(part, through_calls=through_calls) for part in parts)), None)

    def _is_tied(self, node: ast.AST) -> bool:
        name = base(node) if isinstance(node, ast.expr) else None
        return isinstance(name, ast.Name) and (self._change.before.scope(name), name.id) in self._tied

    def _of_variable(self, node: ast.Name, through_calls: bool) -> ast.AST | None:
        change, scope = self._change, self._change.before.scope(node)
        if self._is_tied(node) or isinstance(scope.node, ast.Lambda):
            return None
        made = assignments(_frame(change, change.before.statement(node)), node.id)
        is_parameter = isinstance(scope.node, Function) and node.id in parameters(scope.node)
        around = set(change.before.ancestors(node))
        for statement in made:
            branches = (outer for outer in _within_function(change, statement) if isinstance(outer, ast.If))
            if (len(made) > 1 or is_parameter) and any(branch not in around for branch in branches):
                return statement
        values = [value for statement in made if (value := source_of(statement, node.id))]
        if isinstance(scope.node, Function) and is_parameter and not made:
            calls = change.aliases_before.callers(scope)
            if calls is None:
                return None if change.reach.finished else scope.node
            code, default = Code(scope, bound=scope.self_name is not None), default_value(scope.node, node.id)
            passed = {call: arguments(call, code).get(node.id, [default] if default else []) for call in calls}
            values = [value for call in calls if change.reach.surely_ran(call) for value in passed[call]]
            for call, given in passed.items():
                if not all(_is_none(each) or any(same(each, value) for value in values) for each in given):
                    return call
            values = [each for given in passed.values() for each in given if each is not default]
        return next(filter(None, (self.source(value, through_calls=through_calls) for value in values)), None)


def _is_none(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def _within_function(change: Change, node: ast.AST) -> Iterator[ast.AST]:
    for outer in change.before.ancestors(node):
        if isinstance(outer, Function):
            return
        yield outer


def _frame(change: Change, statement: ast.stmt) -> Frame:
    return Frame(change.before.unit(statement), statement, statement, None)


def _as_write(change: Change, write: LostWrite) -> Write:
    unit, fault = change.before.unit(write.statement), Fault(FaultKind.OVERWRITTEN, change.before.site(write.node))
    return Write(unit, write.statement, write.node, None, write.target, (), fault, change.before.workspace)
