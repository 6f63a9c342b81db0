"""The state of a walk: who holds what, and what a write does to that."""

import ast
from functools import cached_property
from itertools import count

from gradrepair.analysis.access import dotted, integer, parameters
from gradrepair.analysis.aliases._questions import COPY, ORIGINAL, Noticed, Question, World
from gradrepair.analysis.aliases._sharing import NEW, Holder, Kind, Sharing, Value
from gradrepair.analysis.containers import is_tuple, keeps_its_first_element
from gradrepair.analysis.project import Scope


class Holders:
    def __init__(self, world: World, scope: Scope, question: Question) -> None:
        self._world, self._scope, self._question = world, scope, question
        self._callables, self._project = world.callables, world.callables.project
        self._state = Sharing()
        self._statement: ast.AST | None = None
        self._numbers = count()
        self._temporaries: list[Holder] = []
        self._shadowed: dict[str, Holder] = {}  # the variables of comprehensions
        self._parts: dict[ast.AST, list[Value]] = {}  # of a value that is a tuple
        self._reads, self._writes, self._shared = NEW, NEW, NEW

    def _variable(self, name: str) -> Holder:
        return self._shadowed.get(name) or Holder(Kind.VARIABLE, name, self._scope.home_of(name))

    def _rest_of(self, name: str) -> Holder | None:
        """The second holder of a local variable whose first element the function tells from the others."""
        return Holder(Kind.REST, name, self._scope) if name in self._indexed and name not in self._shadowed else None

    def _holders_of(self, name: str) -> Value:
        return frozenset(filter(None, [self._variable(name), self._rest_of(name)]))

    @cached_property
    def _indexed(self) -> set[str]:
        scope = self._scope
        picks = (node for node in scope.nodes if isinstance(node, ast.Subscript) and integer(node.slice) == 0)
        names = {pick.value.id for pick in picks if isinstance(pick.value, ast.Name)}
        names |= {n.value.id for n in scope.nodes if isinstance(n, ast.Return) and isinstance(n.value, ast.Name)}
        return {name for name in names if scope.node and self._is_only_assigned(name)}

    def _is_only_assigned(self, name: str) -> bool:
        """Only `name = ...` of a call, a tuple or a list that only grows binds it, and no inner function uses it."""
        assignments = [self._project.parent(node) for node in self._scope.bindings.get(name, ())]
        are_plain = all(
            isinstance(each, ast.Assign) and (isinstance(each.value, ast.Call) or is_tuple(self._project, each.value))
            for each in assignments
        )
        stores = (node for node in self._scope.bindings.get(name, ()) if isinstance(node, ast.Name))
        are_plain |= keeps_its_first_element(self._project, next(stores, None))
        return bool(assignments) and are_plain and not self._is_captured(self._variable(name))

    def _is_outer(self, holder: Holder) -> bool:
        return holder.kind is Kind.ATTRIBUTE or (holder.kind is Kind.VARIABLE and holder.of is not self._scope)

    def _outlasts(self, holder: Holder) -> bool:
        return self._is_outer(holder) or holder.kind not in (Kind.VARIABLE, Kind.REST, Kind.TEMPORARY)

    def _load(self, holder: Holder) -> Value:
        if self._is_outer(holder):
            self._reads |= {holder}
            if holder not in self._state.replaced:
                self._state.link(holder, frozenset({earlier(holder)}))
        return frozenset({holder})

    def _link(self, holder: Holder, others: Value) -> None:
        self._state.link(holder, others)
        named = frozenset(each for each in others | {holder} if each.kind not in (Kind.EARLIER, Kind.TEMPORARY))
        if len(named) > 1 and holder in named:
            self._shared |= named

    def _rebind(self, holder: Holder, value: Value) -> None:
        others = self._state.around(value)
        self._state.forget(holder)
        self._link(holder, others)
        if self._is_outer(holder):
            self._state.replaced |= {holder}

    def _put(self, container: Value, value: Value) -> None:
        """From now on the container holds the value too."""
        others = self._state.around(value)
        for holder in self._state.around(container) - others:
            self._link(holder, others)

    def _temporary(self, partners: Value) -> Value:
        holder = Holder(Kind.TEMPORARY, str(next(self._numbers)))
        self._temporaries.append(holder)
        self._state.link(holder, partners)
        return frozenset({holder})

    def _held(self, value: Value) -> Value:
        """The same value, which now stays what it is when variables are rebound."""
        return self._temporary(self._state.around(value)) if value else NEW

    def _check(self, value: Value, node: ast.AST) -> None:
        for holder in sorted(value & self._state.stale, key=lambda each: each.name):
            raise Noticed(holder, node, is_read=True)

    def _write(self, target: Value, node: ast.AST, *, lost: bool) -> Value:
        """Returns the value of the write, which has its effect whether or not the write is lost."""
        written = self._state.around(target)
        self._writes |= frozenset(filter(self._outlasts, written))
        if lost:
            given_the_result = self._question.rebound.get(self._statement, frozenset()) if self._statement else ()
            rebound = frozenset(holder for holder in written if self._spelling(holder) in given_the_result)
            self._outdate(written - rebound, node)
        for side, other in ((ORIGINAL, COPY), (COPY, ORIGINAL)):
            if side in written:
                self._outdate(self._state.partners.get(other, NEW), node)
        return self._temporary(written) if written else NEW

    def _spelling(self, holder: Holder) -> str | None:
        return {Kind.VARIABLE: holder.name, Kind.REST: holder.name, Kind.ATTRIBUTE: f".{holder.name}"}.get(holder.kind)

    def _outdate(self, holders: Value, node: ast.AST) -> None:
        for holder in sorted(holders, key=lambda each: (each.kind.value, each.name)):
            if holder.kind is Kind.EARLIER:
                assert isinstance(holder.of, Holder)
                if not self._world.is_sole_holder(holder.of):
                    raise Noticed(holder, node, is_read=False)
            elif holder.kind is Kind.OUTSIDE or self._is_outer(holder) or self._is_captured(holder):
                raise Noticed(holder, node, is_read=False)
        self._state.stale |= holders

    def _is_captured(self, holder: Holder) -> bool:
        """A function within this one reads the variable, and may be called after this one has returned."""
        if holder.kind is not Kind.VARIABLE or self._scope.node is None:
            return False
        users = (self._project.scope(node) for node in self._scope.file.mentions[holder.name])
        return any(user is not self._scope and user.home_of(holder.name) is self._scope for user in users)

    def _is_context_of_a_function(self, node: ast.expr) -> bool:
        """It is the `ctx` of a custom autograd Function."""
        owner, function = self._scope.owner, self._scope.node
        is_custom = owner is not None and any(ast.unparse(base).endswith("Function") for base in owner.bases)
        return is_custom and function is not None and [dotted(node)] == parameters(function)[:1]

    def _is_only_of_self(self, name: str) -> bool:
        nodes = (node for node in self._scope.file.mentions[name] if self._project.scope(node) is self._scope)
        return all(self._callables.is_self(node.value) for node in nodes if isinstance(node, ast.Attribute))


def earlier(holder: Holder) -> Holder:
    return Holder(Kind.EARLIER, holder.name, holder)
