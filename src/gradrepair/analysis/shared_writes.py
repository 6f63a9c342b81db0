"""A write that other names may see: which name it is for, and whether it has any purpose besides reaching them."""

import ast
from dataclasses import dataclass
from functools import cached_property

from gradrepair.analysis.access import Function, callee, dotted, loads, local_names, own_parts
from gradrepair.analysis.aliases import Aliases, Question, Reader, Seen, aliases_of
from gradrepair.analysis.project import project_of
from gradrepair.analysis.torch_names import DESCRIPTIONS
from gradrepair.analysis.values import counters, is_parameter
from gradrepair.analysis.views import base, is_in_place_name, is_part
from gradrepair.analysis.writes import Write, find_writes, written_by
from gradrepair.model import Fault
from gradrepair.source import Workspace


@dataclass(frozen=True)
class SharedWrite:
    write: Write
    target: ast.expr

    @classmethod
    def of(cls, fault: Fault, workspace: Workspace) -> "SharedWrite | None":
        writes = find_writes(fault, workspace)
        return cls(writes[0], writes[0].target) if writes and writes[0].target else None

    @property
    def name(self) -> str:
        """What it writes through: `x` in `x[mask] = 0` and in `self.act(x)`."""
        return ast.unparse(base(self.target))

    @cached_property
    def gives_result(self) -> bool:
        """Whether the program goes on with what the write returns, as in `self.fc(self.act(x))` and `self.h += x`."""
        node, unit = self.write.node, self.write.unit
        if isinstance(node, ast.AugAssign):
            return _is_rebound(node.target, self.write.aliases or ())
        while isinstance(method := unit.parent(node), ast.Attribute) and is_in_place_name(method.attr):
            node = unit.parent(method) or method
        return isinstance(node, ast.Call) and not isinstance(unit.parent(node), ast.Expr)

    @cached_property
    def variable(self) -> str | None:
        """The variable that would get the copy, if there is no result. None for an attribute or a global."""
        written, scope = base(self.target), self.write.flow.scope
        if self.gives_result or not isinstance(written, ast.Name):
            return None
        return written.id if not isinstance(scope, Function) or written.id in local_names(scope) else None

    @property
    def can_be_separated(self) -> bool:
        """False if it writes into lasting state, or fills a buffer piece by piece."""
        fills = is_part(self.target) and not counters(self.write).isdisjoint(map(dotted, ast.walk(self.target)))
        return self.gives_result or (self.variable is not None and not fills)

    def sole_purpose(self) -> str | None:
        """Why the write can only be meant for other names. None if its own name or its result is used."""
        write = self.write
        if self.variable is None:
            return None
        chain = [write.statement]
        for statement in chain:  # a later `+=` hands the same tensor on
            if statement is write.statement or isinstance(statement, ast.AugAssign):
                chain += [use for use in write.flow.uses(statement, self.variable) if use not in chain]
        uses = [use for use in chain[1:] if self._reads_value(use)]
        if not uses:
            return f"nothing reads `{self.name}` after the write, so it is meant for the tensor's other names"
        only_returned = all(isinstance(use, ast.Return) for use in uses) and is_parameter(write, self.variable)
        if only_returned and any(_is_call_of(caller.statement, write) for caller in write.callers[-1:]):
            return "the caller drops the result, so the write is meant for its argument"
        return None

    def other_reader(self) -> Reader | None:
        """Who else may read what the write leaves behind, on some path."""
        write = self.write
        own = {self.variable} if self.variable else set()
        if isinstance(write.node, ast.AugAssign) and self.gives_result:
            own = {f".{written.attr}" if isinstance(written := base(self.target), ast.Attribute) else self.name}
        question = Question(frozenset({write.node}), rebound={write.statement: frozenset(own)})
        return self._aliases.reader_of_lost_write(question) if self._aliases.project.has(write.node) else None

    def caller_that_relies_on_it(self) -> ast.Call | None:
        """A call that drops the function's result, and so is made for what the function does to its argument."""
        project = self._aliases.project
        if not project.has(self.write.node) or not is_parameter(self.write, self.name):
            return None
        scope = project.scope(self.write.node)
        calls = (self._aliases.callers(scope) or ()) if scope.node else ()
        return next((c for c in calls if callee(c) == scope.name and isinstance(project.parent(c), ast.Expr)), None)

    @cached_property
    def _aliases(self) -> Aliases:
        return aliases_of(project_of(self.write.workspace, [self.write.fault]), Seen())

    def _reads_value(self, statement: ast.stmt) -> bool:
        """It does more with the variable than write into it again, or ask for its shape."""
        again = written_by(statement)
        if again and dotted(base(again[1])) == self.variable:
            return False
        paths = ((dotted(node) or "").split(".") for part in own_parts(statement) for node in loads(part))
        own = [path for path in paths if path[0] == self.variable]
        return not own or any(DESCRIPTIONS.isdisjoint(path[1:2]) for path in own)


def _is_rebound(target: ast.expr, aliases: tuple[str, ...]) -> bool:
    """`+=` stores its result there: it is an attribute or an element of a list, and no part of a tensor."""
    if isinstance(target, ast.Subscript):
        return bool(aliases) and ast.unparse(base(target)) not in aliases
    return isinstance(target, ast.Attribute) and target.attr != "data"


def _is_call_of(statement: ast.stmt, write: Write) -> bool:
    return isinstance(statement, ast.Expr) and callee(statement.value) == getattr(write.flow.scope, "name", None)
