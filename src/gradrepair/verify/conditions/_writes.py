"""What a patch does to the program's in-place writes, read from the two sources alone."""

import ast
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

from gradrepair.analysis.access import assigned, callee, container, dotted, root
from gradrepair.analysis.aliases import Aliases, Seen, aliases_of
from gradrepair.analysis.blocks import block_of, enclosing
from gradrepair.analysis.callables import Callables, Class, Code, Foreign, Layer, Library, Thing
from gradrepair.analysis.changes import Hunk, header_text, hunks, nodes_of, out_of_place_form, without_copies
from gradrepair.analysis.containers import indexes_a_tensor, is_collection
from gradrepair.analysis.project import Project, project_of
from gradrepair.analysis.reach import Reach
from gradrepair.analysis.shared_writes import SharedWrite
from gradrepair.analysis.views import base, subject
from gradrepair.analysis.writes import WRITE_KINDS, flag_of, is_explicit, stack_or_site, target_of, written_by
from gradrepair.model import Fault, FaultKind, Reading, Site
from gradrepair.source import Workspace
from gradrepair.verify.conditions import Patch


@dataclass(frozen=True)
class LostWrite:
    """A write of the old source that has no like in the new."""

    node: ast.AST  # an augmented assignment, an assignment to a subscript, or a call
    target: ast.expr
    statement: ast.stmt
    hunk: Hunk

    @property
    def operands(self) -> list[ast.expr]:
        """What it computes the new values from, apart from the tensor itself."""
        match self.node:
            case ast.Assign(value=value) | ast.AugAssign(value=value):
                return [value]
            case ast.Call(args=given, keywords=keywords) as call:
                itself = (
                    self.target,
                    flag_of(call),
                    None if any(keyword.arg == "out" for keyword in keywords) else subject(call),
                )
                return [each for each in (*given, *(keyword.value for keyword in keywords)) if each not in itself]
        return []


class Change:
    def __init__(self, before: Workspace, after: Workspace, faults: tuple[Fault, ...]) -> None:
        old, new = before.changed(), after.changed()
        paths = sorted(path for path in {*old, *new} if old.get(path) != new.get(path))
        self.faults = faults
        self.before, self.after = project_of(before, faults, paths), project_of(after, faults, paths)
        self.hunks = hunks(self.before, self.after, [path for path in paths if path in self.after.entered])
        self.removed = [statement for hunk in self.hunks for statement in hunk.removed]
        self.added = [statement for hunk in self.hunks for statement in hunk.added]
        self.write_faults = [fault for fault in faults if fault.kind in WRITE_KINDS]

    @cached_property
    def aliases_before(self) -> Aliases:
        return aliases_of(self.before, self._seen)

    @cached_property
    def aliases_after(self) -> Aliases:
        return aliases_of(self.after, self._seen)

    @cached_property
    def reach(self) -> Reach:
        """Of the old source."""
        return Reach(self.aliases_before, self.faults)

    @cached_property
    def separated(self) -> list[SharedWrite]:
        """The writes that the user has said other names should not see."""
        faults = (fault for fault in self.faults if Reading.SEPARATED in fault.readings)
        return [shared for fault in faults if (shared := SharedWrite.of(fault, self.before.workspace))]

    def site_near(self, node: ast.AST) -> Site:
        """For a node of the new source, the place in the old one to name."""
        statement = self.after.statement(node)
        near = next((hunk.near for hunk in self.hunks if statement in hunk.added), None)
        return self.before.site(near) if near else self.after.site(node)

    def statements_at(self, stack: tuple[Site, ...]) -> list[ast.stmt]:
        return [self.before.statement(node) for node in self.before.nodes_at(stack)]

    def write_statement(self, fault: Fault) -> ast.stmt | None:
        return next(reversed(self.statements_at(stack_or_site(fault.evidence.write_stack, fault.write))), None)

    def passed_a_refused_leaf(self, call: ast.Call) -> bool:
        """Whether a call, of either source, was made by a whole run in which every faulty write was a refused one.

        Such a caller never saw the write, and the runs have compared all that it does afterwards.
        """
        if not self.reach.finished or any(fault.kind is not FaultKind.LEAF_WRITE for fault in self.write_faults):
            return False
        alike = [old for old in self.before.calls_of(callee(call)) if without_copies(old) == without_copies(call)]
        return bool(self.write_faults and alike) and all(map(self.reach.surely_ran, alike))

    def added_in_scope_of(self, statement: ast.stmt) -> list[ast.stmt]:
        """The new statements of the function that this old one stands in."""
        name = _scope_name(self.before, statement)
        return [each for each in self.added if _scope_name(self.after, each) == name]

    @cached_property
    def lost_writes(self) -> list[LostWrite]:
        """A write that only moves, gains a copy, or gives way to another write of the same tensor, is not lost."""
        moved = Counter(map(header_text, self.added)) & Counter(map(header_text, self.removed))
        new = [each for each in self.added if header_text(each) not in moved]
        kept = Counter(_identity(self.after, *write) for write in _writes_in(self.after, new))
        lost = []
        for hunk in self.hunks:
            for statement in hunk.removed:
                if moved[header_text(statement)]:
                    moved[header_text(statement)] -= 1
                    continue
                for node, target in _writes_in(self.before, [statement]):
                    kept[identity := _identity(self.before, node, target)] -= 1
                    if kept[identity] < 0 and self._writes_a_tensor(node, target):
                        lost.append(LostWrite(node, target, statement, hunk))
        return lost

    @cached_property
    def rebound(self) -> dict[ast.AST, frozenset[str]]:
        """For old statements, the variables and `.attributes` that the new code gives the result of their write."""
        found: dict[ast.AST, frozenset[str]] = {}
        for hunk in self.hunks:
            for statement in hunk.removed:
                paths = self._given_the_result(statement, hunk)
                spellings = ({root(path), "." + path.rpartition(".")[2]} if "." in path else {path} for path in paths)
                found[statement] = frozenset().union(*spellings)
        return found

    def _given_the_result(self, statement: ast.stmt, hunk: Hunk) -> set[str]:
        if found := written_by(statement):
            targets = found[1].elts if isinstance(found[1], ast.Tuple) else [found[1]]
            in_pieces = isinstance(found[1], ast.Subscript)  # the whole may be put together further on
            added = self.added_in_scope_of(statement) if in_pieces else hunk.added
            given = {container(node) for node in nodes_of(added) if isinstance(getattr(node, "ctx", None), ast.Store)}
            return {path for target in targets if (path := container(base(target))) and path in given}
        calls = {out_of_place_form(node) for node in nodes_of([statement]) if isinstance(node, ast.Call)}
        hoisted = (each for each in hunk.added if isinstance(each, ast.Assign) and len(each.targets) == 1)
        paths = {dotted(each.targets[0]) for each in hoisted if out_of_place_form(each.value) in calls}
        return {path for path in paths if path} - assigned(statement)

    def _writes_a_tensor(self, node: ast.AST, target: ast.expr) -> bool:
        if isinstance(node, ast.Call):
            callables = self.aliases_before.callables
            makes_layer = any(isinstance(thing, Layer) for thing in callables.meaning(node))
            return not makes_layer and not any(isinstance(t, Code | Class) for t in callables.called_by(node))
        if isinstance(node, ast.Assign) and isinstance(target, ast.Subscript):
            may_be = bool(self.write_faults) and not is_collection(self.before, target.value)
            return may_be or indexes_a_tensor(self.before, target)
        return True

    @cached_property
    def _seen(self) -> Seen:
        def innermost(stack: tuple[Site, ...]) -> list[ast.AST]:
            return [
                call
                for node in self.before.nodes_at(stack)[-1:]
                for call in (nodes_of([node]) if isinstance(node, ast.stmt) else [node])
                if isinstance(call, ast.Call)
            ]

        observed = [fault for fault in self.faults if fault.observed and fault.evidence.saved_by]
        writing = {call for fault in observed for call in innermost(fault.evidence.write_stack)}
        saving = (call for fault in observed for call in innermost(fault.evidence.save_stack))
        computing = [*saving, *(call for fault in self.faults for call in self._seen_to_give_no_view(fault))]
        import_path = next(filter(None, (fault.evidence.import_path for fault in self.faults)), ())
        return Seen(frozenset(out_of_place_form(call) for call in computing if call not in writing), import_path)

    def _seen_to_give_no_view(self, fault: Fault) -> Iterator[ast.Call]:
        """Installed functions that ran on the way to the write, and gave the written tensor no second name.

        PyTorch's own operations are left out, as layout decides whether they copy, and modules, which have modes.
        """
        evidence, callables = fault.evidence, Callables(self.before)
        names = sum(map(len, evidence.write_aliases))
        for site, sharing in (
            zip(evidence.write_stack, evidence.write_aliases, strict=False) if fault.observed and names else ()
        ):
            for statement in (each for at in self.statements_at((site,)) for each in _surely_before(self.before, at)):
                call = statement.value if isinstance(statement, ast.Assign) else None
                if isinstance(call, ast.Call) and (names == 1 or assigned(statement).isdisjoint(sharing)):
                    outside = [thing for thing in callables.called_by(call) if not isinstance(thing, Code)]
                    if outside and all(_is_installed_function(thing, call) for thing in outside):
                        yield call


def meant_for_a_copy(change: Change, fault: Fault) -> bool:
    """The reference itself keeps this write from the other holders of the tensor, so a patch may do the same.

    That is so for a write to a trained leaf that only computes a value, and for a view from a custom Function.
    """
    if fault.kind is not FaultKind.VIEW_WRITE:
        return fault.evidence.spares_leaf
    made_by = change.statements_at(stack_or_site(fault.evidence.save_stack, fault.save))[-1:]
    return any(callee(node) == "apply" for node in nodes_of(made_by))


def change_of(patch: Patch) -> Change:
    return _change(patch.before, patch.after, patch.faults)


_change = lru_cache(maxsize=2)(Change)


def _surely_before(project: Project, statement: ast.stmt) -> Iterator[ast.stmt]:
    """The statements of its function that have run whenever this one does."""
    unit = project.unit(statement)
    for outer in enclosing(unit, statement):
        block = block_of(unit, outer)
        yield from block[: block.index(outer)]


def _is_installed_function(thing: Thing, call: ast.Call) -> bool:
    if isinstance(thing, Library):
        return root(thing.name) not in ("builtins", "numpy", "torch") and thing.word[:1].islower()
    return isinstance(thing, Foreign) and isinstance(call.func, ast.Name) and thing.made_by[:1].islower()


def _writes_in(project: Project, statements: list[ast.stmt]) -> Iterator[tuple[ast.AST, ast.expr]]:
    for node in nodes_of(statements):
        if isinstance(node, ast.AugAssign):
            yield node, node.target
        elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            if not isinstance(statement := project.statement(node), ast.AugAssign):
                yield statement, node
        elif is_explicit(node) and callee(node) != "detach_" and (target := target_of(node, None)):
            yield node, target


def _identity(project: Project, node: ast.AST, target: ast.expr) -> tuple[str, str, bool]:
    """Two writes with the same identity change the same memory. `table[key] = ...` leaves the old element alone."""
    stores_element = isinstance(node, ast.Assign) and isinstance(target, ast.Subscript)
    while isinstance(target, ast.Subscript) and ast.unparse(target.slice) in (":", "..."):
        target, stores_element = target.value, False
    if isinstance(target, ast.Subscript) and indexes_a_tensor(project, target):
        stores_element = False
    return _scope_name(project, node), without_copies(target), stores_element


def _scope_name(project: Project, node: ast.AST) -> str:
    names = (getattr(outer, "name", "") or "" for outer in project.ancestors(node) if isinstance(outer, ast.stmt))
    return ".".join([*filter(None, names), project.unit(node).path])
