"""Turn a layer's cache off with the option that the layer has for that.

A graph convolution that is built with `cached=True` keeps its normalised adjacency, and with it the graph of the first
call. If the edge weights are trained, it has to be built with `cached=False`. The layer itself stays as it is, so this
also works for one from an installed package.
"""

import ast
from collections.abc import Iterator, Sequence

from gradrepair.analysis.access import Function, callee, dotted, parameters, reads
from gradrepair.analysis.caches import Cache, caches_in
from gradrepair.analysis.mentions import mentions_in, project_units
from gradrepair.analysis.timeline import Timeline
from gradrepair.model import Candidate, Fault, Reading
from gradrepair.source import Unit, Workspace
from gradrepair_transforms._helpers.order.rewrites import Rewrites

_Option = tuple[str, int | None]  # its name, and its place among the positional arguments


def propose(fault: Fault, workspace: Workspace) -> Iterator[Candidate]:
    if Reading.RECOMPUTED not in fault.readings:
        return
    caches = caches_in(each.trail for each in Timeline(fault, workspace).stale).guarded
    if not caches and not (fault.save and fault.save.package):
        return
    units = list(project_units(fault, workspace))
    for cache in caches:
        for kind, option in _options(cache):
            calls = [(unit, node) for unit, node in mentions_in(units, kind) if callee(node) == kind]
            yield from _switched_off(calls, option)
    if not caches:  # a package's source is not read, so its options are known only by their names
        asked = [(unit, node) for unit, node in mentions_in(units, "cache") if _turns_a_cache_on(node)]
        for name in dict.fromkeys(vars(node)["arg"] for _, node in asked):
            calls = [(unit, unit.parent(node) or node) for unit, node in asked if vars(node)["arg"] == name]
            yield from _switched_off(calls, (name, None))


def _options(cache: Cache) -> Iterator[tuple[str, _Option]]:
    """The cache's class, with each argument of its constructor that decides whether the value is stored or used."""
    unit = cache.flow.unit
    kind = unit.parent(cache.flow.scope)
    if not isinstance(kind, ast.ClassDef):
        return
    around = (outer for store in cache.stores for outer in unit.ancestors(store) if isinstance(outer, ast.If))
    tested = {path for each in (cache.guard, *around) for path in reads(each.test)} - set(cache.paths)
    for constructor in (each for each in kind.body if isinstance(each, Function) and each.name == "__init__"):
        positional = [each.arg for each in constructor.args.args[1:]]
        for statement in (each for each in constructor.body if isinstance(each, ast.Assign)):
            for target, value in _pairs(statement):
                if dotted(target) in tested and (name := dotted(value) or "") in parameters(constructor):
                    yield kind.name, (name, positional.index(name) if name in positional else None)


def _pairs(statement: ast.Assign) -> Iterator[tuple[ast.expr, ast.expr]]:
    for target in statement.targets:
        if isinstance(target, ast.Tuple) and isinstance(statement.value, ast.Tuple):
            yield from zip(target.elts, statement.value.elts, strict=False)
        else:
            yield target, statement.value


def _turns_a_cache_on(node: ast.AST) -> bool:
    match node:
        case ast.keyword(arg=str(name), value=ast.Constant(value=True)):
            return "cache" in name
    return False


def _switched_off(calls: Sequence[tuple[Unit, ast.AST]], option: _Option) -> Iterator[Candidate]:
    """In all the calls, and else in those of one function or class, since the others may never run."""
    name, place = option
    groups: dict[ast.AST, list[tuple[Unit, ast.AST]]] = {}
    for unit, call in calls:
        groups.setdefault([call, *unit.ancestors(call)][-2], []).append((unit, call))
    for group in (calls, *groups.values()):
        rewrites = Rewrites()
        for unit, call in group:
            assert isinstance(call, ast.Call)
            if place is not None and place < len(call.args):
                rewrites[unit].replace(call.args[place], "False")
            else:
                rewrites[unit].set_keyword(call, name, "False")
        yield rewrites.candidate(f"turn the cache off with {name}=False", Reading.RECOMPUTED)
