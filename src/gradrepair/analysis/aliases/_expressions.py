"""Which holders the value of an expression is, views or contains."""

import ast
from abc import abstractmethod
from collections.abc import Iterable

from gradrepair.analysis.access import Function, callee, integer
from gradrepair.analysis.aliases._calls import Calls
from gradrepair.analysis.aliases._questions import COPY, ORIGINAL
from gradrepair.analysis.aliases._sharing import NEW, FirstAndRest, Holder, Kind, Value, first_and_rest, joined, union
from gradrepair.analysis.callables import (
    Class,
    Code,
    Foreign,
    Library,
)
from gradrepair.analysis.containers import (
    indexes_a_tensor,
    is_tuple,
    keeps_its_first_element,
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
                others = sharing - self._state.around(self._holders_of(copy.besides))
                if all(holder.kind is Kind.TEMPORARY for holder in others):
                    return value
            self._state.link(ORIGINAL, sharing)
        if node is not copy.made_by:
            return value
        self._parts.pop(node, None)
        return self._temporary(frozenset({COPY}))

    def _evaluate(self, node: ast.expr) -> Value:
        match node:
            case ast.Name(id=name) if rest := self._rest_of(name):
                self._parts[node] = FirstAndRest([frozenset({self._variable(name)}), frozenset({rest})])
                return union(self._parts[node])
            case ast.Name(id=name):
                return NEW if self._is_no_data(node) else self._load(self._variable(name))
            case ast.Attribute():
                return self._attribute(node)
            case ast.Subscript(value=owner, slice=index):
                whole = self._value(owner)
                self._read(index)
                if isinstance(index, ast.Compare) or (
                    self._question.reshapes and indexes_a_tensor(self._project, node)
                ):
                    self._check(whole, node)
                    return NEW
                return _picked(self._parts[owner], index) if owner in self._parts else whole
            case ast.BinOp(left=left, op=ast.Add(), right=right) if is_tuple(self._project, left):
                values = self._read_all([left, right])
                if left in self._parts and not isinstance(left, ast.Name):  # a variable may hold an empty tuple
                    self._parts[node] = first_and_rest([*self._parts[left], values[right]])
                return union(values.values())
            case ast.Call():
                return self._call(node)
            case ast.Tuple(elts=elements) | ast.List(elts=elements) | ast.Set(elts=elements):
                parts = [self._value(element) for element in elements]
                if is_plain_tuple(node):
                    self._parts[node] = parts
                elif (
                    isinstance(assignment := self._project.parent(node), ast.Assign)
                    and node is assignment.value
                    and keeps_its_first_element(self._project, assignment.targets[0])
                ):
                    self._parts[node] = first_and_rest(parts)
                return union(parts)
            case ast.Dict(keys=keys, values=values):
                self._read_all(filter(None, keys))
                return union(map(self._argument, values))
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
                if all(is_plain_tuple(option) for option in (node.body, node.orelse)):
                    halves = (first_and_rest(self._parts[option]) for option in (node.body, node.orelse))
                    self._parts[node] = FirstAndRest(map(union, zip(*halves, strict=True)))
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


def _picked(parts: list[Value], index: ast.expr) -> Value:
    """What an index or a slice may take from a tuple."""
    place = integer(index)
    if place is not None and not isinstance(parts, FirstAndRest) and -len(parts) <= place < len(parts):
        return parts[place]
    if isinstance(index, ast.Slice) and index.step is None:
        return union(parts[1:] if (integer(index.lower) or 0) > 0 else parts)
    return union(parts if place is None or place < 0 else parts[1:] if place else parts[:1])


def is_plain_tuple(node: ast.expr | None) -> bool:
    return isinstance(node, ast.Tuple) and bool(node.elts) and not any(isinstance(e, ast.Starred) for e in node.elts)
