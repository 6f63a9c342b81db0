"""Compute a value that depends on parameters at each call, not only at the first.

`if self.table is None: self.table = normalize(self.weight)` keeps one graph for the whole run, and never sees an
update. The test goes, and so does the attribute, unless other code reads it. The same goes for a flag, a dict of
results, a closure's variable and an early `return` of the kept value. A function loses its `@functools.cache`,
`@lru_cache` or a decorator of your own that does the same, and `@cached_property` becomes `@property`.

The edit is refused if the function draws random numbers for the value, if the first call does any other work, or if
other code can put a value of its own there. A value that is meant to stay as it first was, such as a weight's initial
norm, can look just like a cache, so gradrepair asks, unless keeping it would stop a parameter from learning.
"""

import ast
import keyword
from collections.abc import Iterator, Sequence

from gradrepair.analysis.access import Function, container, local_names, same
from gradrepair.analysis.blocks import block_of, enclosing, text_of
from gradrepair.analysis.caches import Cache, Memoized, Target, caches_in, emptying, mentions_of
from gradrepair.analysis.mentions import mentions_in, project_units
from gradrepair.analysis.timeline import Timeline
from gradrepair.model import Candidate, Fault, Reading
from gradrepair.source import Rewrite, Unit, Workspace
from gradrepair_transforms._helpers.order.removing import remove_all
from gradrepair_transforms._helpers.order.rewrites import Rewrites, listed

_DEFERRED = ast.Lambda | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp | ast.IfExp | ast.BoolOp
_WIDEST_INLINED_LINE = 100


def propose(fault: Fault, workspace: Workspace) -> Iterator[Candidate]:
    if Reading.RECOMPUTED not in fault.readings:
        return
    caches = caches_in(each.trail for each in Timeline(fault, workspace).stale)
    rewrites, names = Rewrites(), caches.names
    units = list(project_units(fault, workspace)) if names else []
    for memoized in caches.memoized:
        _undecorate(memoized, units, rewrites)
    for cache in caches.guarded:
        home = cache.flow.unit
        others = [unit for unit in units if (unit.path, unit.cell) != (home.path, home.cell)]
        _drop(cache, [home, *others], rewrites[home])
    if names:
        yield rewrites.candidate(f"compute the value at each call, without {listed(names)}", Reading.RECOMPUTED)


def _undecorate(memoized: Memoized, units: Sequence[Unit], rewrites: Rewrites) -> None:
    """The calls that only empty the cache go with it."""
    rewrite = rewrites[memoized.flow.unit]
    if memoized.is_property:
        rewrite.replace(memoized.decorator, "property")
        return
    rewrite.remove_decorator(memoized.decorator)
    clearing = f".{memoized.name.removesuffix('()')}.cache_clear()"
    for unit, node in mentions_in(units, "cache_clear"):
        if isinstance(node, ast.Expr) and f".{ast.unparse(node)}".endswith(clearing):
            remove_all(rewrites[unit], [node])


def _drop(cache: Cache, units: Sequence[Unit], rewrite: Rewrite) -> None:
    unit = cache.flow.unit
    gone: list[ast.stmt] = [cache.lookup] if cache.lookup else []
    unused = set()
    for path in cache.paths:
        stores = [each for each in cache.stores if container(each) == path]
        found = [(there, node) for there, node in mentions_of(cache, path, units) if not cache.is_dropped(node)]
        own = {node for each in stores for node in ast.walk(each)}
        resets = {node: reset for there, node in found if node not in own and (reset := emptying(there, node))}
        uses = [(there, _whole(there, node)) for there, node in found if node not in own and node not in resets]
        readers = [node for _, node in uses if isinstance(node, ast.expr) and _reads_back(cache, stores[0], node)]
        if len(stores) == 1 and len(readers) == len(uses):
            gone += _without_store(cache, stores[0], readers, rewrite)
            if all(_is_spare(unit, each) for each in resets.values()):
                gone += resets.values()
            unused.add(path)
    for declaration in (each for each in cache.flow.statements if isinstance(each, ast.Global | ast.Nonlocal)):
        if not (left := [name for name in declaration.names if name not in unused]):
            gone.append(declaration)
        elif left != declaration.names:
            rewrite.replace(declaration, ast.unparse(type(declaration)(left)))
    if kept := [each for each in cache.miss if each not in gone and each not in block_of(unit, cache.guard)]:
        rewrite.move(kept, before=cache.guard)
    remove_all(rewrite, [*gone, cache.guard], [cache.guard])


def _whole(unit: Unit, node: ast.AST) -> ast.AST:
    outer = unit.parent(node)
    return outer if isinstance(outer, ast.Subscript) and outer.value is node else node


def _statement(unit: Unit, node: ast.AST) -> ast.stmt:
    return next(each for each in unit.ancestors(node) if isinstance(each, ast.stmt))


def _reads_back(cache: Cache, store: Target, node: ast.expr) -> bool:
    """The node reads what this very call has stored."""
    flow, unit = cache.flow, cache.flow.unit
    if cache.flow.scope not in unit.ancestors(node) or (reader := _statement(unit, node)) not in flow.position:
        return False
    storing = _statement(unit, store)
    follows = any(each in block_of(unit, cache.guard) for each in enclosing(unit, reader))
    between = flow.statements[flow.position[storing] + 1 : flow.position[reader] + 1]
    key = {each.id for each in ast.walk(store) if isinstance(each, ast.Name)}
    same_key = not any(key & flow.assigns(each) for each in between[:-1])
    return bool(between) and storing in cache.miss and follows and same_key and same(_slot(store, node), store)


def _slot(store: Target, node: ast.expr) -> ast.expr:
    """`self.table` in `self.table[:n]`, where the table is kept whole."""
    return node.value if isinstance(node, ast.Subscript) and not isinstance(store, ast.Subscript) else node


def _without_store(cache: Cache, store: Target, readers: Sequence[ast.expr], rewrite: Rewrite) -> list[ast.stmt]:
    """Hand the value to its readers directly. Returns the statement, if it is no longer needed."""
    unit = cache.flow.unit
    statement, slots = _statement(unit, store), [_slot(store, each) for each in readers]
    assert isinstance(statement, ast.Assign)
    alone = statement.targets == [store]
    if alone and not slots and not any(isinstance(each, ast.Call) for each in ast.walk(statement.value)):
        return [statement]
    if alone and len(slots) == 1 and _can_inline(cache, statement, slots[0]):
        rewrite.replace(slots[0], rewrite.source(statement.value))
        return [statement]
    names = [each.id for each in statement.targets if isinstance(each, ast.Name) and each is not store]
    if len(names) == 1 and len(statement.targets) == 2 and store in statement.targets and not slots:
        rewrite.replace(statement, f"{names[0]} = {text_of(unit, statement.value)}")
    else:
        name = _local_name(cache, store)
        for node in (store, *slots):
            rewrite.replace(node, name)
    return []


def _can_inline(cache: Cache, statement: ast.Assign, slot: ast.expr) -> bool:
    flow, unit = cache.flow, cache.flow.unit
    reader = _statement(unit, slot)
    is_next = flow.position[reader] == flow.position[statement] + 1 and isinstance(reader, ast.Return | ast.Assign)
    code = unit.source(statement.value)
    width = len(unit.lines[slot.lineno - 1].rstrip()) + len(code) - len(unit.source(slot))
    fits = "\n" not in code and width <= _WIDEST_INLINED_LINE
    return is_next and fits and not any(isinstance(each, _DEFERRED) for each in unit.ancestors(slot))


def _local_name(cache: Cache, store: Target) -> str:
    function = cache.flow.scope
    assert isinstance(function, Function)
    words = (container(store) or "").rpartition(".")[2].split("_")
    name = "_".join(word for word in words if word and word.lower() not in ("cache", "cached", "memo")).lower()
    name = name if name.isidentifier() and not keyword.iskeyword(name) else "value"
    taken = local_names(function) | {each.id for each in ast.walk(function) if isinstance(each, ast.Name)}
    number = cache.stores.index(store) + 1
    while name in taken or (name == "value" and number > 1):
        name = f"{name}_{number}"
    return name


def _is_spare(unit: Unit, reset: ast.stmt) -> bool:
    """It is in this file, and its removal leaves no empty method."""
    return unit.parent(reset) is not None and len(block_of(unit, reset)) > 1
