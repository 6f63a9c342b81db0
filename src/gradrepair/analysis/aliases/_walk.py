"""Walks one function along all its paths at once, and follows which holders may share memory.

Calls are not entered: each function has an `Effect`, which an earlier walk of it gave. `Aliases` asks the questions.
"""

import ast
from collections.abc import Sequence, Set

from gradrepair.analysis.access import assigned, callee, parameters, reads, root
from gradrepair.analysis.aliases._expressions import Expressions, is_plain_tuple
from gradrepair.analysis.aliases._holders import earlier
from gradrepair.analysis.aliases._questions import Effect, Question, World
from gradrepair.analysis.aliases._sharing import NEW, FirstAndRest, Holder, Kind, Sharing, Value, first_and_rest, joined
from gradrepair.analysis.callables import (
    Code,
    default_value,
)
from gradrepair.analysis.containers import (
    indexes_a_tensor,
    is_collection,
    is_tuple,
    keeps_its_first_element,
    may_be_collection,
    values_given,
)
from gradrepair.analysis.project import Scope
from gradrepair.analysis.torch_names import (
    SPLITS,
)


class Walk(Expressions):
    def __init__(self, world: World, scope: Scope, question: Question) -> None:
        super().__init__(world, scope, question)
        self._breaks: list[Sharing | None] = []
        self._continues: list[Sharing | None] = []
        self._exits: list[Sharing] = []
        returns = [node.value for node in scope.nodes if isinstance(node, ast.Return)]
        lengths = {len(value.elts) if is_plain_tuple(value) else 0 for value in returns}  # type: ignore[union-attr]
        self._places = lengths.pop() if len(lengths) == 1 else 0
        self._any_length = not self._places and any(
            is_tuple(self._project, value) or keeps_its_first_element(self._project, value) for value in returns
        )
        self._places = 2 if self._any_length else self._places

    def run(self) -> tuple[Effect, Value]:
        """The function's effect, and the holders that are stale when it ends. Raises `Noticed`."""
        for name in parameters(self._scope.node) if self._scope.node else ():
            if name != self._scope.self_name:
                self._state.link(self._variable(name), frozenset({Holder(Kind.ARGUMENT, name)}))
            default = default_value(self._scope.node, name) if self._scope.node else None
            if isinstance(default, ast.List | ast.Dict | ast.Call):
                self._state.link(self._variable(name), frozenset({Holder(Kind.OUTSIDE, f"the default of `{name}`")}))
        decorators = (getattr(each, "func", each) for each in getattr(self._scope.node, "decorator_list", ()))
        if any("cache" in ast.unparse(decorator) for decorator in decorators):
            for place in range(self._places or 1):
                cache = Holder(Kind.OUTSIDE, f"the cache of `{self._scope.name}`")
                self._state.link(Holder(Kind.RESULT, str(place)), frozenset({cache}))
        end = joined([self._block(self._scope.body, self._state), *self._exits]) or Sharing()
        lasting = frozenset(filter(self._outlasts, end.partners))
        partners = {holder: (end.partners[holder] & lasting) - {earlier(holder), holder.of} for holder in lasting}
        partners = {holder: others for holder, others in partners.items() if others}
        return Effect(partners, self._reads, self._writes, self._places, self._any_length, self._shared), end.stale

    def _block(self, block: Sequence[ast.stmt], state: Sharing | None) -> Sharing | None:
        for statement in block:
            if state is None:
                break
            self._state, self._statement = state, statement
            state = self._compound(statement) if hasattr(statement, "body") else self._simple(statement)
        return state

    def _settled(self) -> Sharing:
        """The state once a statement or a header is done."""
        while self._temporaries:
            self._state.forget(self._temporaries.pop())
        self._parts.clear()
        return self._state

    def _simple(self, statement: ast.stmt) -> Sharing | None:
        match statement:
            case ast.Assign(targets=targets, value=value):
                self._assign(targets, value)
            case ast.AnnAssign(value=ast.expr() as value):
                self._assign([statement.target], value)
            case ast.AugAssign():
                self._augment(statement)
            case ast.Delete(targets=targets):
                for target in targets:
                    self._state.forget(self._variable(target.id)) if isinstance(target, ast.Name) else None
            case ast.Return(value=ast.expr() as value):
                whole = self._read(value)
                parts = (
                    self._halves(value, whole) if self._any_length else self._parts[value] if self._places else [whole]
                )
                for place, part in enumerate(parts):
                    self._link(Holder(Kind.RESULT, str(place)), self._state.around(part))
            case ast.Match():
                return self._match(statement)
            case _:
                for child in ast.iter_child_nodes(statement):
                    self._read(child) if isinstance(child, ast.expr) else None
        state = self._settled()
        match statement:
            case ast.Return() | ast.Raise():
                self._exits.append(state)
            case ast.Break():
                self._breaks.append(state)
            case ast.Continue():
                self._continues.append(state)
            case _:
                return state
        return None

    def _halves(self, node: ast.expr, whole: Value) -> FirstAndRest:
        """Where the parts of a value are not known, each half may be all of it."""
        if node in self._parts:
            return first_and_rest(self._parts[node])
        return FirstAndRest([whole or self._temporary(NEW)] * 2)

    def _compound(self, statement: ast.stmt) -> Sharing | None:
        match statement:
            case ast.If():
                self._read(statement.test)
                start = self._settled()
                return joined([self._block(statement.body, start.copy()), self._block(statement.orelse, start)])
            case ast.For() | ast.AsyncFor() | ast.While():
                return self._loop(statement)
            case ast.With() | ast.AsyncWith():
                for item in statement.items:
                    value = self._read(item.context_expr)
                    self._bind(item.optional_vars, value) if item.optional_vars else None
                return self._block(statement.body, self._settled())
            case ast.Try() | ast.TryStar():
                return self._try(statement)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self._rebind(self._variable(statement.name), self._closure(statement))
        return self._settled()

    def _loop(self, loop: ast.For | ast.AsyncFor | ast.While) -> Sharing | None:
        items = Holder(Kind.TEMPORARY, "the items of the loop", loop)
        if not isinstance(loop, ast.While):
            whole = self._read(loop.iter)
            self._state.link(items, NEW if self._loads_batches(loop.iter) else self._state.around(whole))
        head, outer = self._settled(), (self._breaks, self._continues)
        while True:
            self._state, self._statement, self._breaks, self._continues = head.copy(), loop, [], []
            if isinstance(loop, ast.While):
                self._read(loop.test)
            else:  # each pass has an item of its own, which the write to the last one has left alone
                self._bind(loop.target, frozenset({items}) if items in self._state.partners else NEW)
            end = self._block(loop.body, self._settled())
            again = joined([head, end, *self._continues])
            if again is None or again == head:
                break
            head = again
        breaks, (self._breaks, self._continues) = self._breaks, outer
        after = joined([self._block(loop.orelse, head), *breaks])
        after.forget(items) if after else None
        return after

    def _try(self, statement: ast.Try | ast.TryStar) -> Sharing | None:
        state: Sharing | None = self._state
        interrupted = [self._state.copy()]
        exits = len(self._exits)
        for inner in statement.body:
            state = self._block([inner], state)
            interrupted += [state.copy()] if state else []
        interrupted += self._exits[exits:]
        ends = [self._block(handler.body, joined(interrupted)) for handler in statement.handlers]
        ends.append(self._block(statement.orelse, state))
        self._block(statement.finalbody, joined(self._exits[exits:]))
        return self._block(statement.finalbody, joined(ends))

    def _match(self, statement: ast.Match) -> Sharing | None:
        subject = self._read(statement.subject)
        for pattern in (node for case in statement.cases for node in ast.walk(case.pattern)):
            if isinstance(pattern, ast.MatchAs | ast.MatchStar) and pattern.name:
                for holder in self._holders_of(pattern.name):
                    self._link(holder, self._state.around(subject))
        start = self._settled()
        return joined([start, *(self._block(case.body, start.copy()) for case in statement.cases)])

    def _assign(self, targets: Sequence[ast.expr], source: ast.expr) -> None:
        value = self._held(self._read(source))
        if len(targets) > 1 and not value:
            value = self._temporary(NEW)
        for target in targets:
            parts = self._parts.get(source)
            if isinstance(target, ast.Tuple | ast.List) and self._gives_pieces(source, self._state.around(value)):
                whole = self._state.around(value)
                parts = [self._temporary(whole) for _ in target.elts]
            if isinstance(target, ast.Name) and (rest := self._rest_of(target.id)):
                first, others = map(self._held, self._halves(source, value) if len(targets) == 1 else (value, value))
                self._rebind(self._variable(target.id), first)
                self._rebind(rest, others)
            elif parts and is_plain_tuple(target) and len(parts) == len(target.elts):  # type: ignore[attr-defined]
                for element, part in zip(target.elts, list(map(self._held, parts)), strict=True):  # type: ignore[attr-defined]
                    self._bind(element, part)
            else:
                self._bind(target, value)

    def _gives_pieces(self, node: ast.expr, sharing: Value) -> bool:
        """It gives the pieces of a split, or something made of each piece alone, so that no two of them overlap."""
        match node:
            case ast.Name():
                values = values_given(self._project, node)
                return bool(values) and all(callee(value) in SPLITS for value in values)
            case ast.ListComp(elt=each, generators=[loop]) | ast.GeneratorExp(elt=each, generators=[loop]):
                return self._gives_pieces(loop.iter, sharing) and self._is_apart(each, sharing, assigned(loop.target))
            case ast.Call(func=ast.Name(id="map"), args=[function, pieces]):
                return self._gives_pieces(pieces, sharing) and self._is_apart(function, sharing)
            case ast.Call() if callee(node) not in SPLITS:
                scopes = [thing.scope if isinstance(thing, Code) else None for thing in self._callables.called_by(node)]
                returns = [each for scope in scopes if scope for each in scope.nodes if isinstance(each, ast.Return)]
                return all(scopes) and bool(returns) and all(callee(each.value or each) in SPLITS for each in returns)
        return callee(node) in SPLITS

    def _is_apart(self, node: ast.expr, sharing: Value, besides: Set[str] = frozenset()) -> bool:
        """None of the variables that it reads is among those that share memory with the result."""
        return all(sharing.isdisjoint(self._holders_of(name)) for name in set(map(root, reads(node))) - besides)

    def _bind(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(id=name):
                self._rebind(self._variable(name), value)
            case ast.Tuple(elts=elements) | ast.List(elts=elements):
                value = self._held(value)
                for element in elements:
                    self._bind(element, value)
            case ast.Starred(value=inner):
                self._bind(inner, value)
            case ast.Attribute(value=owner) if self._is_context_of_a_function(owner):
                pass  # this saves it for the backward, which wants the value that it has now
            case ast.Attribute(value=owner, attr="data"):
                self._put(self._value(owner), value)
            case ast.Attribute(value=owner, attr=name):
                holder = Holder(Kind.ATTRIBUTE, name)
                if self._callables.is_self(owner) and self._is_only_of_self(name):
                    self._rebind(holder, value)
                else:
                    self._put(frozenset({holder}) | self._value(owner), value)
            case ast.Subscript(value=owner, slice=index):
                self._read(index)
                whole = self._read(owner)
                if not is_collection(self._project, owner):
                    self._write(whole, target, lost=self._statement in self._question.lost_writes)
                if not indexes_a_tensor(self._project, target):
                    self._put(whole, value)

    def _augment(self, statement: ast.AugAssign) -> None:
        target = self._value(statement.target)
        value = self._read(statement.value)
        self._check(target, statement.target)
        lost = statement in self._question.lost_writes
        if lost or not is_collection(self._project, statement.target):
            self._write(target, statement, lost=lost)
        if may_be_collection(self._project, statement.target) or may_be_collection(self._project, statement.value):
            self._put(target, value)
