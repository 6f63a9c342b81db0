"""What the evidence of some faults shows, in terms that hold for an edited source too."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from gradrepair.analysis.access import Function, Loop, own_parts
from gradrepair.analysis.blocks import may_leave
from gradrepair.analysis.flow import blocks_of, nested
from gradrepair.analysis.project import Scope
from gradrepair.analysis.training.frames import Calls, Frame, ScopeKey, StatementKey, calls_in, in_order, scope_key
from gradrepair.analysis.training.names import Names, Naming, own_name
from gradrepair.analysis.training.operations import Role, operation_at
from gradrepair.model import Event, EventKind, Fault, Spelling, Stack

Leaves = frozenset[int]
_ROLES = {EventKind.UPDATE: Role.STEP, EventKind.ZERO: Role.ZERO}


class Witnessed:
    """`calls` is of the source that the faults were found in."""

    def __init__(self, calls: Calls, faults: Sequence[Fault]) -> None:
        self.is_observed = all(fault.observed for fault in faults)  # by a run, and not only by the static check
        self._calls, self._naming = calls, Naming(calls)
        self._leaves: dict[str, set[int]] = defaultdict(set)
        self._followed: dict[Stack, list[tuple[ast.stmt, Frame]]] = {}
        self.optimizers: set[str] = set()
        self.partly_frozen: set[str] = set()
        self.stepped: set[str] = set()
        self.optimized: set[int] = set()
        self.updated: set[int] = set()
        self.ran: set[StatementKey] = set()
        self.built: set[StatementKey] = set()  # the statements that built graph
        self.stale: set[StatementKey] = set()  # those that built the old graph
        self.called: dict[StatementKey, set[ScopeKey]] = defaultdict(
            set
        )  # by each statement, perhaps through a library
        self.failing: list[ScopeKey] = []  # the functions on the way to a backward that failed
        self.met_old_graph: set[StatementKey] = set()  # the statements on the way to a backward that failed
        for fault in faults:
            self._add(fault)
        self._within = cache(self._leaves_within)

    def leaves(self, names: Iterable[str]) -> Leaves | None:
        """The leaves that these names stood for or held. None if one of them stood for none."""
        found = [self._within(name) for name in names]
        return frozenset().union(*found) if found and all(found) else None

    def known_leaves(self, names: Iterable[str]) -> Leaves:
        """The same, without those names."""
        return frozenset().union(*map(self._within, names))

    def leaves_by_word(self, word: str) -> Leaves:
        """The leaves of whatever has this word as the last of its name."""
        ends = re.compile(rf"(^|[.:]){re.escape(word)}(\[|$)").search
        return frozenset(leaf for name, held in self._leaves.items() if ends(name) for leaf in held)

    def other_names(self, names: Names) -> Names:
        """With the other names of the same optimizer."""
        held = self.leaves(names)
        return names | {name for name in self.optimizers if held and self._leaves[name] <= held}

    def is_named(self, names: Names) -> bool:
        """One of them is itself a module, an optimizer or a leaf."""
        return any(re.fullmatch(_pattern(name), known) for name in names for known in self._leaves)

    def has_named_parts(self, names: Names) -> bool:
        return any(re.match(rf"{_pattern(name)}[.\[]", known) for name in names for known in self._leaves)

    def is_unseen(self, statement: ast.stmt, calls: Calls) -> bool:
        """The statement lies in a branch or loop of which nothing is known to have run. `calls` is of its source."""
        blocks = (*branches_around(statement, calls), *_skippable_around(statement, calls))
        return any(
            all(calls.statement_key(each) not in self.ran for outer in block for each in nested(outer))
            for block in blocks
        )

    def may_not_have_run(self, statement: ast.stmt, calls: Calls, passed: frozenset[Scope] = frozenset()) -> bool:
        """Whether the statement is unseen, or lies in a function that no statement is known to have called."""
        scope = calls.project.scope(statement)
        if self.is_unseen(statement, calls):
            return True
        own = (node for node in scope.nodes if isinstance(node, ast.stmt))
        if scope.parent is None or any(calls.statement_key(one) in self.ran for one in own):
            return False
        callers = () if scope in passed else calls.callers(scope)
        return all(
            is_chosen(call, calls) or self.may_not_have_run(calls.project.statement(call), calls, passed | {scope})
            for call in callers
        )

    def _leaves_within(self, name: str) -> Leaves:
        matches = re.compile(rf"{_pattern(name)}($|[.\[])").match
        return frozenset(leaf for known, held in self._leaves.items() if matches(known) for leaf in held)

    def _add(self, fault: Fault) -> None:
        evidence = fault.evidence
        self.optimized.update(*evidence.optimized)
        self.failing += [scope_key(frame.scope) for _, frame in self._follow(evidence.backward_stack)]
        self.met_old_graph.update(self._calls.statement_key(each) for each, _ in self._follow(evidence.backward_stack))
        for stack in (evidence.save_stack, evidence.write_stack):
            self._follow(stack)
        for event in dict.fromkeys(evidence.events):
            self._add_event(event)
        for index in evidence.stale_events:
            self.stale.update(self._calls.statement_key(each) for each, _ in self._follow(evidence.events[index].stack))
        self._add_spellings(evidence.backward_stack, evidence.spellings)
        if evidence.freeing_event is not None:
            self._add_spellings(evidence.events[evidence.freeing_event].stack, evidence.freeing_spellings)

    def _add_event(self, event: Event) -> None:
        places = self._follow(event.stack)
        if event.kind is EventKind.FORWARD:
            self.built.update(self._calls.statement_key(statement) for statement, _ in places)
        self.updated.update(event.leaves if event.kind is EventKind.UPDATE else ())
        if not places or event.kind not in _ROLES:
            return
        statement, frame = places[-1]
        nodes = (node for part in own_parts(statement) for node in in_order(part))
        found = [each for node in nodes if (each := operation_at(node, self._calls))]
        by_hand = event.kind is EventKind.UPDATE and event.optimizer is None
        for operation in found if len(found) == 1 else ():
            if operation.role is (Role.READ if by_hand else _ROLES[event.kind]):
                names = self._naming.of(operation.subject, frame)
                self.stepped.update(names if event.kind is EventKind.UPDATE else ())
                for name in names if len(names) == 1 else ():
                    self._leaves[name] |= event.leaves

    def _add_spellings(self, stack: Stack, frames: Sequence[Sequence[Spelling]]) -> None:
        for depth, spellings in enumerate(frames[: len(stack)], 1):
            for _, frame in self._follow(stack[:depth])[-1:]:
                alone = Frame(frame.scope, receiver=frozenset({own_name(frame.scope)}))
                for spelling in spellings:
                    for names in {self._naming.of_text(spelling.expression, each) for each in (frame, alone)}:
                        self._add_name(names, spelling)

    def _add_name(self, names: Names, spelling: Spelling) -> None:
        for name in names if len(names) == 1 else ():
            self._leaves[name] |= spelling.leaves
            self.optimizers.update([name] if spelling.kind == "optimizer" else ())
            self.partly_frozen.update([name] if spelling.frozen else ())

    def _follow(self, stack: Stack) -> list[tuple[ast.stmt, Frame]]:
        """A stack's statements with their frames. They are noted as having run."""
        calls, project = self._calls, self._calls.project
        if stack in self._followed:
            return self._followed[stack]
        places = self._followed[stack] = []
        for statement in dict.fromkeys(map(project.statement, project.nodes_at(stack))):
            scope = project.scope(statement)
            frame = Frame(scope)
            if places:
                outer, caller = places[-1]
                entered = (each for call in calls_in(outer) for each in calls.frames(call, caller))
                frame = next((each for each in entered if each.scope is scope), Frame(scope, caller=caller))
                self.called[calls.statement_key(outer)].add(scope_key(scope))
            self.ran.add(calls.statement_key(statement))
            places.append((statement, frame))
        return places


def _pattern(name: str) -> str:
    """Matches the name, with any index for `[*]`."""
    return re.escape(name).replace(r"\[\*\]", r"\[[^]]+\]")


def branches_around(statement: ast.stmt, calls: Calls) -> Iterator[list[ast.stmt]]:
    """The blocks around a statement, within its function, that a condition or an exception may pass by."""
    for outer in calls.project.ancestors(statement):
        if isinstance(outer, Function):
            return
        optional = isinstance(outer, ast.If | ast.Match | ast.Try) and not _is_main_guard(outer)
        for block in blocks_of(outer) if optional else ():
            if statement in block and not (isinstance(outer, ast.Try) and block in (outer.body, outer.finalbody)):
                yield block
        if isinstance(outer, ast.stmt):
            statement = outer


def is_chosen(node: ast.AST, calls: Calls) -> bool:
    """The expression is one side of an `if ... else`, an `and` or an `or` within its statement."""
    return any(isinstance(outer, ast.IfExp | ast.BoolOp) for outer in calls.project.ancestors(node))


def _skippable_around(statement: ast.stmt, calls: Calls) -> Iterator[list[ast.stmt]]:
    """The loops around a statement, and each rest of a block that an early `continue` or `return` may skip."""
    for outer in calls.project.ancestors(statement):
        for block in (block for block in blocks_of(outer) if isinstance(block, list) and statement in block):
            exits = [place for place, each in enumerate(block[: block.index(statement)]) if may_leave(each)]
            if exits or isinstance(outer, Loop):
                yield block[exits[-1] + 1 if exits else 0 :]
        if isinstance(outer, Function):
            return
        if isinstance(outer, ast.stmt):
            statement = outer


def _is_main_guard(statement: ast.AST) -> bool:
    return isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"
