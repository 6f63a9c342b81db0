"""Which holders the value of an expression is, views or contains."""

import ast
from abc import abstractmethod
from collections.abc import Iterable

from gradrepair.analysis.access import Function, callee, integer
from gradrepair.analysis.aliases._calls import Calls
from gradrepair.analysis.aliases._questions import COPY, ORIGINAL
from gradrepair.analysis.aliases._sharing import NEW, Holder, Kind, Value, joined, union
from gradrepair.analysis.callables import (
    Class,
    Code,
    Foreign,
    Library,
)
from gradrepair.analysis.containers import (
    indexes_a_tensor,
    may_be_collection,
)
from gradrepair.analysis.project import Scope
from gradrepair.analysis.torch_names import (
    DESCRIPTIONS,
    VIEW_ATTRIBUTES,
)

_CONSUMER = Holder(Kind.OUTSIDE, "the code that takes what is yielded")


class Expressions(Calls):
    @abstractmethod
    def _bind(self, target: ast.expr, value: Value) -> None: ...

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
                if is_plain_tuple(node):
                    self._parts[node] = parts
                return union(parts)
            case ast.Dict(keys=keys, values=values):
                self._read_all(filter(None, keys))
                return union(map(self._value, values))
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
            if isinstance(node, ast.DictComp):
                self._read(node.key)
            made |= self._held(self._read(node.value if isinstance(node, ast.DictComp) else node.elt))
        self._shadowed = outer
        return made

    def _loads_batches(self, node: ast.expr) -> bool:
        """A `DataLoader` makes each batch anew, unless it is told to collate otherwise."""
        while isinstance(node, ast.Call) and callee(node) in ("enumerate", "iter", "tqdm") and node.args:
            node = node.args[0]
        things = self._callables.meaning(node)
        is_loader = bool(things) and all(thing == Foreign("DataLoader") for thing in things)
        return is_loader and not self._project.files_with(r"collate_fn|batch_size *= *None")


def is_plain_tuple(node: ast.expr | None) -> bool:
    return isinstance(node, ast.Tuple) and bool(node.elts) and not any(isinstance(e, ast.Starred) for e in node.elts)
