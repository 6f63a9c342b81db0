"""A `.clone()` that comes or goes: nothing may write into one of the two tensors and then read the other."""

import ast
from collections import Counter
from collections.abc import Iterator

from gradrepair.analysis.access import Function, callee, dotted, same
from gradrepair.analysis.aliases import Aliases, Copy, Question, Reader
from gradrepair.analysis.callables import Code, arguments, default_value
from gradrepair.analysis.carried_state import CarriedState
from gradrepair.analysis.changes import copied, nodes_of, without_copies
from gradrepair.analysis.containers import values_given
from gradrepair.analysis.indexing import is_number
from gradrepair.analysis.views import base, chain
from gradrepair.model import Reading
from gradrepair.verify.conditions import Patch, Refusal
from gradrepair.verify.conditions._writes import Change, LostWrite, change_of, meant_for_a_copy


def refusals(patch: Patch) -> Iterator[Refusal]:
    change = change_of(patch)
    exempt = set(_on_the_way_to_such_writes(change)) | set(_that_start_afresh(patch, change))
    exempt |= set(_that_separate(change))
    stored = {ast.unparse(value) for write in change.lost_writes if (value := _stored_by(write))}  # copied before too
    later_writes = bool(change.write_faults)
    for copy in _copies_only_in(change.added, change.removed):
        site, name = change.site_near(copy.original), ast.unparse(copy.original)
        if copy.original in exempt or name in stored or _is_copied_back(change, copy.original):
            continue
        if reader := change.aliases_after.reader_of_copy(
            Question(copy=copy, never_saw_it=change.passed_a_refused_leaf), later_writes=later_writes
        ):
            yield Refusal(site, f"copies `{name}`, so that {reader.description} may miss a write that it used to see")
        elif plain := _plain_value(change.aliases_after, copy.original):
            yield Refusal(site, f"copies `{name}`, which may also be `{ast.unparse(plain)}` and so no tensor")
    for copy in _copies_only_in(change.removed, change.added) if later_writes else ():
        is_replaced = _is_written_at_once(change, copy.original)
        if not is_replaced and (reader := change.aliases_before.reader_of_copy(Question(copy=copy), later_writes=True)):
            yield Refusal(change.before.site(copy.original), _no_longer_copies(copy, reader))
    for copy in _no_longer_copied_in(change):
        if reader := change.aliases_after.reader_of_copy(Question(copy=copy), later_writes=True):
            yield Refusal(change.site_near(copy.original), _no_longer_copies(copy, reader))


def _that_start_afresh(patch: Patch, change: Change) -> Iterator[ast.expr]:
    """The new copies for a second name whose write, under `reset`, the first name is meant to miss."""
    for fault in patch.faults if Reading.RESET in patch.readings else ():
        if alias_write := CarriedState(fault, patch.before).alias_write:
            place, alias, _ = alias_write
            for statement in change.added_in_scope_of(place.statement):
                match statement:
                    case ast.Assign(targets=[ast.Name(id=name)], value=value) if name == alias:
                        yield from filter(None, map(copied, ast.walk(value)))


def _that_separate(change: Change) -> Iterator[ast.expr]:
    """The new copies of a tensor, on the way to a write that its other names are meant to miss."""
    for shared in change.separated:
        write = shared.write
        for frame in write.callers if shared.caller_that_relies_on_it() else (*write.callers, write):
            names = {*(frame.aliases or ()), *([shared.name] if frame is write else ())}
            originals = filter(None, map(copied, nodes_of(change.added_in_scope_of(frame.statement))))
            yield from (each for each in originals if not names.isdisjoint(map(ast.unparse, chain(each))))


def _no_longer_copies(copy: Copy, reader: Reader) -> str:
    name = ast.unparse(copy.original)
    return f"no longer copies `{name}`, so that {reader.description} may see a write that it did not see before"


def _copies_only_in(these: list[ast.stmt], others: list[ast.stmt]) -> Iterator[Copy]:
    """What is copied in these statements, and not in the others."""
    known = Counter(without_copies(node) for node in nodes_of(others) if copied(node))
    for node in nodes_of(these):
        if original := copied(node):
            known[without_copies(node)] -= 1
            if known[without_copies(node)] < 0:
                yield Copy(original, node)


def _on_the_way_to_such_writes(change: Change) -> Iterator[ast.expr]:
    """The new copies in the functions that lead to a write which the reference itself makes on a copy."""
    for fault in change.faults:
        if meant_for_a_copy(change, fault):
            stack = (*fault.evidence.write_stack, *fault.evidence.save_stack, *filter(None, [fault.write, fault.save]))
            added = [each for old in change.statements_at(stack) for each in change.added_in_scope_of(old)]
            yield from filter(None, map(copied, nodes_of(added)))


def _is_copied_back(change: Change, original: ast.expr) -> bool:
    """`x.copy_(F.relu(x.clone(), inplace=True))` leaves in `x` all that happens to the copy."""
    calls = (outer.func for outer in change.after.ancestors(original) if isinstance(outer, ast.Call))
    return any(isinstance(f, ast.Attribute) and f.attr == "copy_" and same(f.value, original) for f in calls)


def _is_written_at_once(change: Change, original: ast.expr) -> bool:
    """`y = x.clone(); y[mask] = 0` may give way to `y = x.masked_fill(mask, 0)`, which copies too."""
    statement = change.before.statement(original)
    names = {dotted(target) for target in getattr(statement, "targets", ())}
    return any(dotted(base(write.target)) in names for write in change.lost_writes)


def _no_longer_copied_in(change: Change) -> Iterator[Copy]:
    """`x[:] = y` copies `y`, and `x = y` does not."""
    for write in change.lost_writes:
        value, name = _stored_by(write), base(write.target)
        for node in nodes_of(change.added_in_scope_of(write.statement)):
            if value and isinstance(node, type(value)) and same(node, value):
                parent = change.after.parent(node)
                if isinstance(parent, ast.Assign | ast.List) or (parent and callee(parent) == "append"):
                    yield Copy(node, node, name.id if isinstance(name, ast.Name) else None)


def _stored_by(write: LostWrite) -> ast.expr | None:
    match write.node:
        case ast.Assign(value=value) | ast.Call(func=ast.Attribute(attr="copy_"), args=[value, *_]):
            return value
    return None


def _plain_value(aliases: Aliases, node: ast.expr) -> ast.expr | None:
    """A number or None that the variable may hold here. Neither has a `clone`."""
    project = aliases.project
    scope = project.scope(node)
    if not isinstance(node, ast.Name) or not isinstance(scope.node, Function):
        return None
    stores = scope.bindings.get(node.id, [])
    if len(stores) != 1 or not isinstance(stores[0], ast.arg) or values_given(project, node):
        return None
    tests = (outer.test for outer in project.ancestors(node) if isinstance(outer, ast.If | ast.IfExp))
    if any(dotted(each) == node.id for test in tests for each in ast.walk(test)):
        return None
    calls = aliases.callers(scope) or []
    default, code = default_value(scope.node, node.id), Code(scope, bound=scope.self_name is not None)
    given = [value for call in calls for value in arguments(call, code).get(node.id, [default])]
    return next((value for value in given if value and is_number(value)), None)
