"""Walks one function along all its paths at once, and follows which holders may share memory.

Calls are not entered: each function has an `Effect`, which an earlier walk of it gave. `aliases` asks the questions.
"""

import ast
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from itertools import count
from typing import Protocol

from gradrepair.analysis.access import Function, assigned, callee, dotted, integer, parameters, reads, root
from gradrepair.analysis.callables import (
    Callables,
    Class,
    Code,
    Foreign,
    Instance,
    Layer,
    Library,
    Series,
    Thing,
    Unknown,
    arguments,
)
from gradrepair.analysis.containers import indexes_a_tensor, is_collection, may_be_collection, values_given
from gradrepair.analysis.project import Scope
from gradrepair.analysis.sharing import NEW, Holder, Kind, Sharing, Value, joined, union
from gradrepair.analysis.torch_names import (
    CONVERSIONS,
    DESCRIPTIONS,
    FLAG_POSITIONS,
    MAKE_A_NEW_TENSOR,
    PARTIAL_VIEWS,
    PASSING_LAYERS,
    SPLITS,
    TAKE_A_PATTERN,
    VIEW_ATTRIBUTES,
    WHOLE_VIEWS,
    WRAPPERS,
)
from gradrepair.analysis.views import is_in_place_name
from gradrepair.analysis.writes import flag_of

ORIGINAL, COPY = Holder(Kind.SIDE, "original"), Holder(Kind.SIDE, "copy")
_UNKNOWN_CODE = Holder(Kind.OUTSIDE, "code that gradrepair cannot follow")
_CONSUMER = Holder(Kind.OUTSIDE, "the code that takes what is yielded")
_PUT_IN = frozenset({"add", "append", "appendleft", "extend", "insert", "put", "setdefault", "update"})
_SET_AN_ATTRIBUTE = frozenset({"register_buffer", "register_parameter", "setattr"})
_ASK_ABOUT = frozenset({"hasattr", "id", "is_tensor", "isinstance", "len", "type"})
_GIVE_NO_TENSOR = frozenset({"abs", "all", "any", "bool", "float", "int", "print", "range", "round", "str", "sum"})
_NUMERICAL = ("torch.", "numpy.", "math.")


@dataclass(frozen=True)
class Effect:
    """What a call of a function may do, in terms of its arguments, its result, attributes and outer variables."""

    partners: Mapping[Holder, Value] = field(default_factory=dict)
    reads: Value = NEW
    writes: Value = NEW
    places: int = 0  # the length of the tuple that it always returns, or 0
    shared: Value = NEW  # all that had a second holder at some time


@dataclass(frozen=True)
class Copy:
    """A value that is a copy in one version of the program, and the original itself in the other."""

    original: ast.expr
    made_by: ast.AST  # the call of `clone`; the original itself, where it is the other version that copies
    besides: str | None = None  # a copy of this variable's own tensor is no matter


@dataclass(frozen=True)
class Question:
    """What the patch changes. A walk with no question only finds the function's effect."""

    lost_writes: frozenset[ast.AST] = frozenset()  # writes, and calls that write, which no longer do
    lost_layers: frozenset[ast.Call] = frozenset()  # made layers that no longer work in place
    lost_parameters: frozenset[tuple[Scope, str]] = frozenset()  # arguments that no longer see a write
    rebound: Mapping[ast.AST, frozenset[str]] = field(default_factory=dict)  # by statement: what is given the result
    reshapes: bool = False  # the lost write changes a shape, which only the very same tensor sees
    copy: Copy | None = None


class Noticed(Exception):
    """A holder whose value the patch changes may be read: at `node`, or at any later time if `is_read` is False."""

    def __init__(self, holder: Holder, node: ast.AST, *, is_read: bool) -> None:
        self.holder, self.node, self.is_read = holder, node, is_read


class World(Protocol):
    callables: Callables

    def effect(self, scope: Scope) -> Effect: ...
    def hook_on(self, module: Thing, *, output: bool) -> Holder | None: ...
    def is_sole_holder(self, holder: Holder) -> bool: ...
    def was_seen_to_compute(self, call: ast.Call) -> bool: ...


@dataclass
class _Call:
    node: ast.Call
    values: dict[ast.expr, Value]  # of its arguments
    receiver: Value

    @property
    def given(self) -> Value:
        return union(self.values.values())


class Walk:
    def __init__(self, world: World, scope: Scope, question: Question) -> None:
        self._world, self._scope, self._question = world, scope, question
        self._callables, self._project = world.callables, world.callables.project
        self._state = Sharing()
        self._statement: ast.AST | None = None
        self._numbers = count()
        self._temporaries: list[Holder] = []
        self._shadowed: dict[str, Holder] = {}  # the variables of comprehensions
        self._parts: dict[ast.AST, list[Value]] = {}  # of a value that is a tuple
        self._breaks: list[Sharing | None] = []
        self._continues: list[Sharing | None] = []
        self._exits: list[Sharing] = []
        self._reads, self._writes, self._shared = NEW, NEW, NEW
        returns = [node.value for node in scope.nodes if isinstance(node, ast.Return)]
        lengths = {len(value.elts) if _is_plain_tuple(value) else 0 for value in returns}  # type: ignore[union-attr]
        self._places = lengths.pop() if len(lengths) == 1 else 0

    def run(self) -> tuple[Effect, Value]:
        """The function's effect, and the holders that are stale when it ends. Raises `Noticed`."""
        for name in parameters(self._scope.node) if self._scope.node else ():
            if name != self._scope.self_name:
                self._state.link(self._variable(name), frozenset({Holder(Kind.ARGUMENT, name)}))
        end = joined([self._block(self._scope.body, self._state), *self._exits]) or Sharing()
        lasting = frozenset(filter(self._outlasts, end.partners))
        partners = {holder: (end.partners[holder] & lasting) - {_earlier(holder), holder.of} for holder in lasting}
        partners = {holder: others for holder, others in partners.items() if others}
        return Effect(partners, self._reads, self._writes, self._places, self._shared), end.stale

    # Statements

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
                for place, part in enumerate(self._parts[value] if self._places else [whole]):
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
                self._link(self._variable(pattern.name), self._state.around(subject))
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
            if parts and _is_plain_tuple(target) and len(parts) == len(target.elts):  # type: ignore[attr-defined]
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
        return sharing.isdisjoint(self._variable(name) for name in {root(path) for path in reads(node)} - besides)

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

    # Holders

    def _variable(self, name: str) -> Holder:
        return self._shadowed.get(name) or Holder(Kind.VARIABLE, name, self._scope.home_of(name))

    def _is_outer(self, holder: Holder) -> bool:
        return holder.kind is Kind.ATTRIBUTE or (holder.kind is Kind.VARIABLE and holder.of is not self._scope)

    def _outlasts(self, holder: Holder) -> bool:
        return self._is_outer(holder) or holder.kind not in (Kind.VARIABLE, Kind.TEMPORARY)

    def _load(self, holder: Holder) -> Value:
        if self._is_outer(holder):
            self._reads |= {holder}
            if holder not in self._state.replaced:
                self._state.link(holder, frozenset({_earlier(holder)}))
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
        return {Kind.VARIABLE: holder.name, Kind.ATTRIBUTE: f".{holder.name}"}.get(holder.kind)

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

    # Expressions

    def _read(self, node: ast.expr) -> Value:
        value = self._value(node)
        self._check(value, node)
        return value

    def _read_all(self, nodes: Iterable[ast.expr]) -> dict[ast.expr, Value]:
        """An operation reads its operands after all of them have been evaluated."""
        values = {node: self._value(node) for node in nodes}
        for node, value in values.items():
            self._check(value, node)
        return values

    def _value(self, node: ast.expr) -> Value:
        value = self._evaluate(node)
        copy = self._question.copy
        if copy is None:
            return value
        if node is copy.original:
            self._check(value, node)
            sharing = self._state.around(value) - {COPY}
            if copy.besides:
                others = sharing - self._state.around(frozenset({self._variable(copy.besides)}))
                if all(holder.kind is Kind.TEMPORARY for holder in others):
                    return value
            self._state.link(ORIGINAL, sharing)
        return self._temporary(frozenset({COPY})) if node is copy.made_by else value

    def _evaluate(self, node: ast.expr) -> Value:
        match node:
            case ast.Name(id=name):
                return NEW if self._is_no_data(node) else self._load(self._variable(name))
            case ast.Attribute():
                return self._attribute(node)
            case ast.Subscript(value=owner, slice=index):
                whole = self._value(owner)
                self._read(index)
                parts, place = self._parts.get(owner), integer(index)
                if parts and place is not None and -len(parts) <= place < len(parts):
                    return parts[place]
                if isinstance(index, ast.Compare) or (
                    self._question.reshapes and indexes_a_tensor(self._project, node)
                ):
                    self._check(whole, node)
                    return NEW
                return whole
            case ast.Call():
                return self._call(node)
            case ast.Tuple(elts=elements) | ast.List(elts=elements) | ast.Set(elts=elements):
                parts = [self._value(element) for element in elements]
                if _is_plain_tuple(node):
                    self._parts[node] = parts
                return union(parts)
            case ast.Dict(keys=keys, values=values):
                return union(self._value(each) for each in (*keys, *values) if each)
            case ast.Starred(value=inner) | ast.Await(value=inner) | ast.UnaryOp(op=ast.UAdd(), operand=inner):
                return self._value(inner)
            case ast.BoolOp(values=options):
                return union(self._read_all(options).values())
            case ast.IfExp():
                self._read(node.test)
                start = self._state
                self._state = start.copy()
                one, taken = self._held(self._read(node.body)), self._state
                self._state = start
                other = self._held(self._read(node.orelse))
                self._state = joined([taken, self._state]) or start
                return one | other
            case ast.NamedExpr(target=target, value=inner):
                self._bind(target, self._read(inner))
                return frozenset({self._variable(target.id)})
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp():
                return self._comprehension(node)
            case ast.Lambda():
                return self._closure(node)
            case ast.Yield(value=ast.expr() as inner) | ast.YieldFrom(value=inner):
                given = self._state.around(self._read(inner))
                self._link(_CONSUMER, given)
                self._link(Holder(Kind.RESULT, "0"), given)
                return NEW
            case ast.Compare(ops=[ast.Is() | ast.IsNot()]):
                self._value(node.left)
                return NEW
        operands = self._read_all(child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr))
        return union(operands.values()) if may_be_collection(self._project, node) else NEW

    def _is_no_data(self, node: ast.Name) -> bool:
        """It names the method's own object, a class, or something imported that is no variable of the project."""
        if self._callables.is_self(node):
            return True
        home = self._scope.home_of(node.id)
        if node.id in self._shadowed or not all(
            isinstance(each, ast.alias | ast.ClassDef) for each in (home.bindings[node.id] if home else ())
        ):
            return False
        things = self._callables.meaning(node)
        return bool(things) and all(isinstance(thing, Library | Scope | Class | Code) for thing in things)

    def _attribute(self, node: ast.Attribute) -> Value:
        holder = Holder(Kind.ATTRIBUTE, node.attr)
        if self._callables.is_self(node.value):
            return self._load(holder)
        owner = self._value(node.value)
        if node.attr in DESCRIPTIONS and node.attr != "grad":
            self._check(owner, node) if self._question.reshapes else None
            return NEW
        if node.attr == "grad":
            return self._load(holder)
        if node.attr in VIEW_ATTRIBUTES:
            return owner
        stores = (each for each in self._project.mentions(node.attr) if isinstance(each, ast.Attribute))
        return owner | (self._load(holder) if any(isinstance(each.ctx, ast.Store) for each in stores) else NEW)

    def _closure(self, function: Function | ast.Lambda) -> Value:
        defaults = [each for each in (*function.args.defaults, *function.args.kw_defaults) if each]
        return union(self._read_all(defaults).values())

    def _comprehension(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp) -> Value:
        outer, made = self._shadowed, NEW
        wholes = [self._held(self._read(node.generators[0].iter))]
        names = (each.id for loop in node.generators for each in ast.walk(loop.target) if isinstance(each, ast.Name))
        self._shadowed = outer | {name: Holder(Kind.TEMPORARY, name, node) for name in names}
        self._temporaries += [holder for holder in self._shadowed.values() if holder.of is node]
        for _ in range(2):  # the second pass reads what the first has written
            for place, loop in enumerate(node.generators):
                self._bind(loop.target, self._read(loop.iter) if place else wholes[0])
                self._read_all(loop.ifs)
            items = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
            made |= self._held(union(self._read_all(items).values()))
        self._shadowed = outer
        return made

    def _loads_batches(self, node: ast.expr) -> bool:
        """A `DataLoader` makes each batch anew."""
        while isinstance(node, ast.Call) and callee(node) in ("enumerate", "iter", "tqdm") and node.args:
            node = node.args[0]
        things = self._callables.meaning(node)
        return bool(things) and all(thing == Foreign("DataLoader") for thing in things)

    # Calls

    def _call(self, node: ast.Call) -> Value:
        name = callee(node)
        is_method = isinstance(node.func, ast.Attribute) and not self._callables.is_self(node.func.value)
        receiver = self._value(node.func.value if is_method else node.func)  # type: ignore[attr-defined]
        values = {each: self._value(each) for each in (*node.args, *(keyword.value for keyword in node.keywords))}
        things = self._callables.called_by(node)
        is_ours = any(isinstance(thing, Code | Instance | Layer | Series | Class) for thing in things)
        if is_ours or self._question.reshapes or not _reads_no_value(node):
            self._check(receiver, node.func)
            patterns = not is_ours and is_method and name in TAKE_A_PATTERN
            differentiated = node.args[1:2] if name == "grad" else []
            for argument, value in values.items():
                self._check(value, argument) if not patterns and argument not in differentiated else None
        elif name.startswith("new_") or name == "full_like":
            self._check(union(list(values.values())[name == "full_like" :]), node)
        call = _Call(node, values, receiver)
        results = self._each(things, lambda thing: self._apply(thing, call))
        lengths = {len(result) if isinstance(result, list) else 0 for result in results}
        if len(lengths) == 1 and 0 not in lengths:
            self._parts[node] = [union(parts) for parts in zip(*results, strict=True)]
        return union(map(_whole, results))

    def _each(self, things: Iterable[Thing], apply: "_Apply") -> list[Value | list[Value]]:
        """Any one of the things is called."""
        start, results, ends = self._state, [], []
        options = list(things)
        for thing in options:
            self._state = start.copy() if len(options) > 1 else start
            results.append(apply(thing))
            ends.append(self._state)
        self._state = (joined(ends) or start) if len(options) > 1 else self._state
        return results

    def _apply(self, thing: Thing, call: _Call) -> Value | list[Value]:
        match thing:
            case Code():
                return self._run(thing, self._passed(thing, call), call.node)
            case Class(node=kind):
                constructors = self._callables.methods(kind, "__init__")
                self._each(constructors, lambda code: self._apply(code, call))
                return NEW if constructors else call.given
            case Instance() | Layer() | Series():
                return self._module(thing, call.given, call.node, call)
            case Library():
                return self._library(thing, call)
            case Foreign() if isinstance(call.node.func, ast.Attribute) and not thing.made_by:
                return self._method(call)
        return self._module(thing, call.given, call.node, call)

    def _passed(self, code: Code, call: _Call) -> dict[str, Value]:
        return {name: union(call.values[each] for each in given) for name, given in arguments(call.node, code).items()}

    def _module(self, module: Thing, given: Value, node: ast.Call, call: _Call | None) -> Value | list[Value]:
        """`call` is None for a step of a series, which is passed the result of the step before."""
        if hook := self._world.hook_on(module, output=False):
            given = given or self._temporary(NEW)
            self._link(hook, self._state.around(given))
        result = self._forward(module, given, node, call)
        if hook := self._world.hook_on(module, output=True):
            result = _whole(result) | self._temporary(NEW)
            self._link(hook, self._state.around(result))
        return result

    def _forward(self, module: Thing, given: Value, node: ast.Call, call: _Call | None) -> Value | list[Value]:
        match module:
            case Layer(kind=kind, made_by=maker):
                lost = maker in self._question.lost_layers
                unpacks = any(keyword.arg is None for keyword in maker.keywords)
                if lost or flag_of(maker) or (kind in FLAG_POSITIONS and (unpacks or self._callables.sets_flags)):
                    return self._write(given, node, lost=lost)
                return given if kind in PASSING_LAYERS else NEW
            case Series(steps=steps):
                for step in steps:
                    options = [step, Series(())] if isinstance(step, Series) else step
                    found = self._each(options, lambda thing: self._module(thing, given, node, None))  # noqa: B023
                    given = union(map(_whole, found))
                return given
            case Instance(node=kind) if forwards := self._callables.forwards(kind):
                found = self._each(forwards, lambda code: self._forward(code, given, node, call))
                return found[0] if len(found) == 1 else union(map(_whole, found))
            case Code():
                return self._run(module, self._passed(module, call) if call else _to_first(module, given), node)
            case Unknown():
                return self._unknown(given, node, call)
        return self._foreign(given, node, call)

    def _run(self, code: Code, passed: Mapping[str, Value], node: ast.Call) -> Value | list[Value]:
        effect = self._world.effect(code.scope)
        self._reads |= frozenset(filter(self._is_outer, effect.reads))
        self._check(effect.reads, node)
        results = [self._temporary(NEW) for _ in range(effect.places or 1)]

        def here(holder: Holder) -> Value:
            match holder.kind:
                case Kind.ARGUMENT:
                    return passed.get(holder.name, NEW)
                case Kind.RESULT:
                    return results[int(holder.name)]
            return self._load(holder.of if holder.kind is Kind.EARLIER else holder)  # type: ignore[arg-type]

        for name, value in passed.items():
            if (code.scope, name) in self._question.lost_parameters:
                self._lose(value, union(other for key, other in passed.items() if key != name) | effect.reads, node)
        if effect.writes:
            self._write(union(map(here, effect.writes)), node, lost=False)
        for holder, partners in effect.partners.items():
            for partner in partners:
                if holder.kind is Kind.RESULT:
                    (result,) = here(holder)
                    self._link(result, self._state.around(here(partner)))
                elif partner.kind is not Kind.RESULT:
                    self._put(here(holder), here(partner))
        return results if effect.places else results[0]

    def _lose(self, argument: Value, also_read: Value, node: ast.Call) -> None:
        """The function no longer writes into its argument, which it may also reach by another way."""
        for holder in sorted(self._state.around(argument) & also_read, key=lambda each: each.name):
            raise Noticed(holder, node, is_read=True)
        self._write(argument, node, lost=True)

    def _library(self, function: Library, call: _Call) -> Value:
        node, word = call.node, function.word
        first = next(iter(call.values.values()), NEW)
        if word in _SET_AN_ATTRIBUTE:
            return self._set_attribute(call)
        if function.name.startswith("builtins."):
            made = self._call_back(call.given, node, call)
            return NEW if word in _GIVE_NO_TENSOR | _ASK_ABOUT else made | call.given | self._attribute_by_name(call)
        if function.name in ("copy.deepcopy", "numpy.array", "numpy.copy", "torch.autograd.grad"):
            return NEW
        if function.name.startswith(_NUMERICAL) and (known := self._operation(call, first, word)) is not None:
            return known
        if function.name.startswith("einops.") and word in ("rearrange", "reduce", "repeat"):
            return first
        if function.name.startswith("torch.nn.") and word[:1].isupper():
            return call.given if word in ("Parameter", "Buffer") else NEW
        for argument in node.args[:1]:
            self._put(first, call.given) if is_collection(self._project, argument) and dotted(argument) else None
        return self._foreign(call.given, node, call)

    def _method(self, call: _Call) -> Value:
        """Of a tensor, a collection, or an object from outside the project."""
        node, name = call.node, callee(call.node)
        assert isinstance(node.func, ast.Attribute)
        if name in _SET_AN_ATTRIBUTE:
            return self._set_attribute(call)
        if self._callables.is_self(node.func.value) or callee(node.func.value) == "super":
            return self._foreign(call.given, node, call)
        collects = is_collection(self._project, node.func.value)
        if not collects and (known := self._operation(call, call.receiver, name)) is not None:
            if name == "add" and isinstance(self._project.parent(node), ast.Expr):
                self._put(call.receiver, call.given)  # a buffer's or a set's: a sum would not be dropped
            return known
        if name == "copy" and not collects:
            return NEW
        if self._world.was_seen_to_compute(node):
            return self._foreign(call.given, node, call)
        self._put(call.receiver, call.given)
        if collects or name in _PUT_IN:
            return call.receiver
        return call.receiver | self._foreign(call.given, node, call)

    def _operation(self, call: _Call, tensor: Value, name: str) -> Value | None:
        """The result of an operation on tensors, or None if it is not known."""
        node = call.node
        lost = node in self._question.lost_writes
        if out := next((keyword.value for keyword in node.keywords if keyword.arg == "out"), None):
            return self._write(call.values[out], node, lost=lost)
        if name in ("requires_grad_", "detach_", "share_memory_"):
            return tensor
        if is_in_place_name(name) or flag_of(node):
            return self._write(tensor, node, lost=lost)
        if name in PARTIAL_VIEWS | WHOLE_VIEWS | WRAPPERS:
            return tensor if name in CONVERSIONS | WRAPPERS or not self._question.reshapes else NEW
        if name.startswith(("dropout", "alpha_dropout")):
            return tensor
        if name == "einsum" and len(node.args) > 2 and not isinstance(node.args[-1], ast.Starred):
            return NEW  # with one operand, it may only permute
        if name in MAKE_A_NEW_TENSOR or name == "backward" or _reads_no_value(node):
            return NEW
        return None

    def _foreign(self, given: Value, node: ast.Call, call: _Call | None) -> Value:
        """Code outside the project may write into its arguments and return them. It keeps none."""
        lost = node in self._question.lost_writes
        result = self._call_back(given, node, call)
        if self._world.was_seen_to_compute(node) and not lost:
            return result
        return result | self._write(given, node, lost=lost)

    def _unknown(self, given: Value, node: ast.Call, call: _Call | None) -> Value:
        """It may be any module of the project."""
        for scope, name in self._question.lost_parameters:
            code = Code(scope, bound=True)
            if scope.name in ("forward", "__call__"):
                passed = self._passed(code, call) if call else _to_first(code, given)
                self._lose(passed.get(name, NEW), NEW, node)
        result = self._foreign(given, node, call)
        if self._world.was_seen_to_compute(node):
            return result
        result |= self._temporary(NEW)
        self._link(_UNKNOWN_CODE, self._state.around(result))
        return result

    def _call_back(self, given: Value, node: ast.Call, call: _Call | None) -> Value:
        """A function that is handed to a library, as to `checkpoint`, may be called with any of the other arguments."""
        result = NEW
        for code in callbacks(self._callables, node) if call else ():
            if isinstance(code, Code) and code.scope.node:
                result |= _whole(self._run(code, dict.fromkeys(parameters(code.scope.node), given), node))
            else:
                result |= _whole(self._module(code, given, node, None))
        return result

    def _set_attribute(self, call: _Call) -> Value:
        names = [
            each.value for each in call.node.args if isinstance(each, ast.Constant) and isinstance(each.value, str)
        ]
        self._put(frozenset({Holder(Kind.ATTRIBUTE, names[0]) if names else _UNKNOWN_CODE}), call.given)
        return NEW

    def _attribute_by_name(self, call: _Call) -> Value:
        match call.node:
            case ast.Call(func=ast.Name(id="getattr"), args=[_, ast.Constant(value=str(name)), *_]):
                return self._load(Holder(Kind.ATTRIBUTE, name))
            case ast.Call(func=ast.Name(id="getattr")):
                return self._temporary(frozenset({_UNKNOWN_CODE}))
        return NEW


class _Apply(Protocol):
    def __call__(self, thing: Thing, /) -> Value | list[Value]: ...


def callbacks(callables: Callables, call: ast.Call) -> list[Thing]:
    """The functions and modules of the project that a call hands on as its first argument."""
    first = call.args[0] if call.args else None
    if not isinstance(first, ast.Name | ast.Attribute | ast.Lambda) or callee(call) in _ASK_ABOUT:
        return []
    things = callables.meaning(first)
    with_arguments = len(call.args) > 1 and callee(call) not in ("getattr", "setattr", "zip")
    return [t for t in things if isinstance(t, Code) or (with_arguments and isinstance(t, Instance | Layer | Series))]


def _earlier(holder: Holder) -> Holder:
    return Holder(Kind.EARLIER, holder.name, holder)


def _to_first(code: Code, given: Value) -> dict[str, Value]:
    names = parameters(code.scope.node)[code.bound :] if code.scope.node else []
    return dict.fromkeys(names[:1], given)


def _whole(result: Value | list[Value]) -> Value:
    return union(result) if isinstance(result, list) else result


def _is_plain_tuple(node: ast.expr | None) -> bool:
    return isinstance(node, ast.Tuple) and bool(node.elts) and not any(isinstance(e, ast.Starred) for e in node.elts)


def _reads_no_value(call: ast.Call) -> bool:
    name = callee(call)
    return (
        name in DESCRIPTIONS - {"grad"} or name in _ASK_ABOUT - {"type"} or name.endswith("_like") or name[:4] == "new_"
    )
