"""Finds the `if` or the decorator that lets a function compute a value only once, and what else touches the value."""

import ast
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from gradrepair.analysis.access import Function, callee, container, dotted, local_names, parameters, reads, root
from gradrepair.analysis.blocks import Place, Trail, block_of, enclosing
from gradrepair.analysis.flow import Flow, nested
from gradrepair.analysis.mentions import mentions_in
from gradrepair.source import Unit

_EMPTY = ("dict", "OrderedDict", "WeakKeyDictionary", "WeakValueDictionary")
_MEMOIZERS = ("cache", "lru_cache", "cached", "cachedmethod")
_PROPERTIES = ("cached_property", "lazy_property")
Target = ast.Name | ast.Attribute | ast.Subscript


@dataclass(frozen=True)
class Cache:
    flow: Flow
    guard: ast.If
    miss: tuple[ast.stmt, ...]  # what runs when the value is not there: a branch, or what follows an early return
    lookup: ast.stmt | None  # `value = self.memo.get(key)`, above a guard that tests `value`
    stores: tuple[Target, ...]
    flags: frozenset[str] = frozenset()  # those of its paths that only say whether the value is there

    @property
    def paths(self) -> list[str]:
        return list(dict.fromkeys(path for each in self.stores if (path := container(each))))

    @property
    def ignored_arguments(self) -> list[str]:
        """The arguments that the value is computed from, and that neither the test nor the key takes into account."""
        assert isinstance(self.flow.scope, Function)
        flow, storing = self.flow, [self.flow.unit.parent(store) for store in self.stores]
        stored = [each for each in flow.statements if each in storing]
        sources = (*stored, *(each for statement in stored for each in flow.feeding(statement)))
        used = {root(path) for statement in sources for path in flow.reads(statement, graph=True)}
        checked = {root(path) for node in (self.guard.test, *self.stores) for path in reads(node)}
        return sorted((used - checked - {"self"}) & set(parameters(self.flow.scope)))

    def is_dropped(self, node: ast.AST) -> bool:
        """The node goes with the guard."""
        around = [node, *self.flow.unit.ancestors(node)]
        return self.lookup in around or (self.guard in around and not any(each in around for each in self.miss))


@dataclass(frozen=True)
class Memoized:
    """A function whose decorator keeps its results."""

    flow: Flow
    decorator: ast.expr

    @property
    def is_property(self) -> bool:
        return _name_of(self.decorator) in _PROPERTIES

    @property
    def name(self) -> str:
        function = getattr(self.flow.scope, "name", "")
        return f"self.{function}" if self.is_property else f"{function}()"


@dataclass(frozen=True)
class Caches:
    guarded: tuple[Cache, ...]
    memoized: tuple[Memoized, ...]

    @property
    def flows(self) -> set[Flow]:
        """The functions that compute the kept values."""
        return {each.flow for each in self.guarded} | {each.flow for each in self.memoized}

    @property
    def names(self) -> list[str]:
        """As the program spells the kept values."""
        paths = (path for cache in self.guarded for path in cache.paths if path not in cache.flags)
        return list(dict.fromkeys([*paths, *(each.name for each in self.memoized)]))


def caches_in(trails: Iterable[Trail]) -> Caches:
    """The caches that these forward passes went through. One within a decorator counts as that decorator."""
    guarded: dict[ast.If, Cache] = {}
    memoized: dict[ast.expr, Memoized] = {}
    for trail in dict.fromkeys(trails):
        outer: Cache | None = None
        for place in trail:
            makers = {getattr(each, "name", "") for each in outer.flow.unit.ancestors(outer.guard)} if outer else set()
            for decorator in getattr(place.flow.scope, "decorator_list", ()):
                if _name_of(decorator) in {*_MEMOIZERS, *_PROPERTIES, *makers} - {""}:
                    memoized[decorator] = Memoized(place.flow, decorator)
                    if outer and _name_of(decorator) in makers:
                        guarded.pop(outer.guard, None)
            if outer := _cache_around(place):
                guarded[outer.guard] = outer
    return Caches(tuple(guarded.values()), tuple(memoized.values()))


def _name_of(decorator: ast.expr) -> str:
    return callee(decorator) or (dotted(decorator) or "").rpartition(".")[2]


def _cache_around(place: Place) -> Cache | None:
    flow = place.flow
    if not isinstance(flow.scope, Function) or flow.scope.name == "__init__":
        return None
    for guard, miss, when in _skippable(place):
        stores = tuple(_lasting_stores(flow.scope, miss))
        paths = {path for each in stores if (path := container(each))}
        lookup, name = _lookup(flow.unit, guard, paths)
        chained = flow.unit.source(guard).startswith("elif")
        flags = _flags(flow.unit, stores)
        if not chained and _when_empty(guard.test, paths | name, flags) is when:
            return Cache(flow, guard, tuple(miss), lookup, stores, frozenset(flags))
    return None


def _flags(unit: Unit, stores: Sequence[Target]) -> dict[str, bool]:
    """The paths that are set to True or False along with the value, each with what it was until then."""
    values = ((dotted(store), getattr(unit.parent(store), "value", None)) for store in stores)
    constants = ((path, value.value) for path, value in values if isinstance(value, ast.Constant))
    return {path: not constant for path, constant in constants if path and isinstance(constant, bool)}


def _skippable(place: Place) -> Iterator[tuple[ast.If, Sequence[ast.stmt], bool]]:
    """Each `if` that decides whether the statement runs, with what else runs then, and the test's value."""
    for statement in enclosing(place.unit, place.statement):
        block = block_of(place.unit, statement)
        for index, earlier in enumerate(block[: block.index(statement)]):
            if isinstance(earlier, ast.If) and not earlier.orelse and isinstance(earlier.body[-1], ast.Return):
                yield earlier, block[index + 1 :], False
        if isinstance(outer := place.unit.parent(statement), ast.If):
            yield outer, block, block is outer.body


def _lasting_stores(function: Function, block: Sequence[ast.stmt]) -> Iterator[Target]:
    """The targets that outlive the call: attributes of `self`, globals, a closure's variables, and their elements."""
    private = local_names(function)
    for statement in (each for outer in block for each in nested(outer) if isinstance(each, ast.Assign)):
        for target in (each for outer in statement.targets for each in getattr(outer, "elts", [outer])):
            owner, _, name = (container(target) or "").rpartition(".")
            if isinstance(target, Target) and name and (owner == "self" or (not owner and name not in private)):
                yield target


def _lookup(unit: Unit, guard: ast.If, paths: set[str]) -> tuple[ast.stmt | None, set[str]]:
    block = block_of(unit, guard)
    match block[: block.index(guard)]:
        case [*_, ast.Assign(targets=[ast.Name(id=name)], value=value) as lookup] if _fetched(value) in paths:
            return lookup, {name}
    return None, set()


def _fetched(node: ast.expr) -> str | None:
    """The path that an expression reads, if that gives `None` for an empty cache."""
    match node:
        case ast.Call(func=ast.Attribute(value=owner, attr="get"), args=[_] | [_, ast.Constant(value=None)]):
            return dotted(owner)
        case ast.Call(func=ast.Name(id="getattr"), args=[owner, ast.Constant(value=str(name)), ast.Constant(None)]):
            return f"{dotted(owner)}.{name}"
    return container(node)


def _when_empty(test: ast.expr, paths: set[str], flags: Mapping[str, bool]) -> bool | None:
    """The test's value while nothing is cached; None if something else has a say."""
    match test:
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            value = _when_empty(operand, paths, flags)
            return None if value is None else not value
        case ast.BoolOp(op=op, values=operands):
            values, deciding = {_when_empty(each, paths, flags) for each in operands}, isinstance(op, ast.Or)
            return deciding if deciding in values else None if None in values else not deciding
        case ast.Compare(left=left, ops=[ast.Is() | ast.IsNot() as op], comparators=[ast.Constant(value=None)]):
            return isinstance(op, ast.Is) if _fetched(left) in paths else None
        case ast.Compare(
            ops=[ast.In() | ast.NotIn() as op], comparators=[ast.Call(func=ast.Attribute(held, "keys")) | held]
        ):
            return isinstance(op, ast.NotIn) if dotted(held) in paths else None
        case ast.Call(func=ast.Name(id="hasattr"), args=[owner, ast.Constant(value=str(name))]):
            return False if f"{dotted(owner)}.{name}" in paths else None
    return flags.get(dotted(test) or "")


def mentions_of(cache: Cache, path: str, units: Sequence[Unit]) -> Iterator[tuple[Unit, ast.AST]]:
    """Every node of the project that may mean the path, as a name, an attribute or a string."""
    home, name = cache.flow.unit, path.rpartition(".")[2]
    owner = home.parent(cache.flow.scope)
    for unit, node in mentions_in(units, name):
        match node:
            case ast.Attribute(attr=attribute) if attribute == name:
                if dotted(node) != f"self.{name}" or ("." in path and _in_family(unit, node, owner)):
                    yield unit, node
            case ast.Name(id=word) | ast.alias(name=word) if word == path:
                yield unit, node
            case ast.Constant(value=word) if word == name and isinstance(unit.parent(node), ast.Call):
                yield unit, node


def _in_family(unit: Unit, node: ast.AST, owner: ast.AST | None) -> bool:
    """Only a class that inherits from nothing but `nn.Module`, and is no base of the owner, is surely unrelated."""
    other = next((each for each in unit.ancestors(node) if isinstance(each, ast.ClassDef)), None)
    if other is None or other is owner or not isinstance(owner, ast.ClassDef):
        return True
    bases = {(dotted(base) or "").rpartition(".")[2] for each in (other, owner) for base in each.bases}
    return not bases <= {"Module", "object"}


def emptying(unit: Unit, node: ast.AST) -> ast.stmt | None:
    """The statement around a mention, if all that it does is to start or empty the cache."""
    statement = next(each for each in unit.ancestors(node) if isinstance(each, ast.stmt))
    match statement:
        case ast.Assign(targets=[target], value=value) | ast.AnnAssign(target=target, value=value) if target is node:
            match value:
                case None | ast.Constant() | ast.UnaryOp(operand=ast.Constant()) | ast.Dict(keys=[]):
                    return statement
                case ast.Call(args=[], keywords=[]) if callee(value) in _EMPTY:
                    return statement
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=held, attr="clear"))) if held is node:
            return statement
        case ast.Expr(value=ast.Call(args=[name, ast.Constant(value=None)]) as call) if name is node:
            return statement if callee(call) == "register_buffer" else None
    return None
