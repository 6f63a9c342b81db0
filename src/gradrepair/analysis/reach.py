"""Which code the runs surely went through, as far as the source and the stacks of the faults show."""

import ast
from collections.abc import Sequence

from gradrepair.analysis.access import Loop, callee
from gradrepair.analysis.aliases import Aliases
from gradrepair.analysis.flow import blocks_of, nested
from gradrepair.analysis.project import Project, Scope, sites_of
from gradrepair.model import Fault

_SKIP_PARTS = (ast.IfExp, ast.BoolOp, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class Reach:
    def __init__(self, aliases: Aliases, faults: Sequence[Fault]) -> None:
        self._aliases, self._project = aliases, aliases.project
        observed = [fault for fault in faults if fault.observed]
        stood_at = self._project.nodes_at(site for fault in observed for site in sites_of(fault))
        self._on_a_stack = {outer for node in stood_at for outer in (node, *self._project.ancestors(node))}
        self._on_a_stack |= {inner for node in stood_at if isinstance(node, ast.stmt) for inner in _own_calls(node)}
        self.finished = bool(observed) and all(fault.evidence.finished for fault in observed)

    def is_on_a_stack(self, node: ast.AST) -> bool:
        """The program stood at or within this node on its way to a fault."""
        return node in self._on_a_stack

    def surely_ran(self, node: ast.AST, callers: frozenset[Scope] = frozenset()) -> bool:
        """Any option or branch that could have skipped it makes the answer no."""
        if node in self._on_a_stack:
            return True
        statement = self._project.statement(node)
        for outer in self._project.ancestors(node) if node is not statement else ():
            if outer is statement:
                break
            if isinstance(outer, (*_SKIP_PARTS, ast.Lambda)):
                return False
        if statement in self._on_a_stack:
            return True
        parent = self._project.parent(statement)
        assert parent is not None
        block = next(block for block in blocks_of(parent) if statement in block)
        earlier, later = block[: block.index(statement)], block[block.index(statement) :]
        if any(each in self._on_a_stack and not _is_definition(each) for each in later):
            return True
        if any(map(_may_leave, earlier)):
            return False
        is_entered = any(each in self._on_a_stack and not _is_definition(each) for each in earlier)
        if is_entered:
            return self.finished or isinstance(parent, ast.FunctionDef)
        return self._is_entered(parent, self._project.scope(statement), callers)

    def _is_entered(self, owner: ast.AST, scope: Scope, callers: frozenset[Scope]) -> bool:
        if isinstance(owner, ast.With):
            return self.surely_ran(owner, callers)
        if owner is not scope.node or scope in callers:
            return False
        calls = self._aliases.callers(scope) or ()
        sure = (call for call in calls if len(self._aliases.callables.called_by(call)) == 1)
        return any(self.surely_ran(call, callers | {scope}) for call in sure)


def is_fixed_for_a_run(project: Project, test: ast.expr) -> bool:
    """It calls nothing, and reads only imports and what the top of a script sets once, as an option is read."""
    for node in ast.walk(test):
        if isinstance(node, ast.Call):
            return False
        if isinstance(node, ast.Name):
            home = project.scope(node).home_of(node.id)
            bindings = home.bindings[node.id] if home and home.node is None else []
            if len(bindings) != 1 or any(isinstance(outer, Loop) for outer in project.ancestors(bindings[0])):
                return False
    return True


def _own_calls(statement: ast.stmt) -> list[ast.AST]:
    """Where only the line is known, any call on it may be the one."""
    return [] if any(blocks_of(statement)) else [node for node in ast.walk(statement) if isinstance(node, ast.Call)]


def _is_definition(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)


def _may_leave(statement: ast.stmt) -> bool:
    return any(
        isinstance(each, ast.Return | ast.Continue | ast.Break) or callee(getattr(each, "value", each)) == "exit"
        for each in nested(statement)
    )
