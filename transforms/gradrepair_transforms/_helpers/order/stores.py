"""Finds the statements that put values into a variable, an attribute or a container, and detaches what they put."""

import ast
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gradrepair.analysis.access import (
    Function,
    callee,
    container,
    dotted,
    loads,
    overlap,
    own_parts,
    parameters,
    reads,
    root,
)
from gradrepair.analysis.blocks import Place, place_of, siblings
from gradrepair.analysis.flow import Flow, scope_of
from gradrepair.analysis.timeline import Timeline
from gradrepair.model import EventKind, GradrepairError, Holder
from gradrepair.source import Unit
from gradrepair_transforms._helpers.order.detaching import Shape, detach
from gradrepair_transforms._helpers.order.rewrites import Rewrites

_MODULES = frozenset({"math", "np", "numpy", "random", "torch"})
_FACTORIES = frozenset({"empty", "full", "ones", "rand", "randn", "tensor", "zeros", "deque", "defaultdict"})

_Carrying = Callable[[Timeline, Place, ast.expr], bool | None]


@dataclass(frozen=True)
class Store:
    place: Place
    path: str  # as the statement spells the holder
    value: ast.expr
    shape: Shape


def stores_of(timeline: Timeline, holder: Holder) -> list[Store]:
    """Every store of a value that may have graph. Empty if one of them has a form that cannot be detached."""
    found = []
    for place, names in _candidates(timeline, holder):
        for path, value, levels in _stored(place.statement):
            if path not in names and path.rpartition(".")[2] not in names:
                continue
            if value is None:
                return []
            if not _is_initial(value, path):
                found.append(Store(place, path, value, Shape.of(holder).inner(levels)))
    return found


def stores_of_old_graph(timeline: Timeline) -> list[Store]:
    """The stores that collected the old graph's values. Empty unless each is known to be given a tensor."""
    since = min((each.index for each in timeline.updates), default=0)
    stale = {place.statement for each in timeline.stale for place in each.trail}
    found = []
    for flow in dict.fromkeys(place.flow for each in timeline.stale for place in each.trail):
        for statement in flow.statements:
            place = Place(flow.unit, statement)
            for path, value, levels in _stored(statement):
                handed = flow.definitions(statement, name) if value and (name := dotted(value)) else [statement]
                if not levels or value is None or stale.isdisjoint(handed):
                    continue
                is_tensor = (
                    carries(timeline, place, value) if dotted(value) else isinstance(value, ast.Call | ast.BinOp)
                )
                if not is_tensor or _last_run(timeline, statement) > since:
                    return []
                found.append(Store(place, path, value, Shape()))
    return found


def _last_run(timeline: Timeline, statement: ast.stmt) -> int:
    """When the statement last built graph before the failing backward."""
    return max((each.index for each in timeline.under(statement) if each.index < timeline.backward.index), default=-1)


def read_again(store: Store) -> bool:
    """The function goes on to build on what it has just stored, perhaps after trimming it or storing more."""
    flow, pending = store.place.flow, [store.place.statement]
    for statement in pending:
        for user in flow.uses(statement, store.path, graph=True):
            found = siblings(flow.unit, statement, user)
            if found and found[1][0] < found[1][1]:
                if all(path != store.path for path, _, _ in _stored(user)):
                    return True
                pending += [] if user in pending else [user]
    return False


def detach_stores(
    timeline: Timeline, stores: Sequence[Store], rewrites: Rewrites, carrying: _Carrying | None = None
) -> bool:
    done = []
    for store in {each.value: each for each in stores}.values():
        rewrite = rewrites[store.place.unit]
        done.append(detach(rewrite, store.value, store.shape, partial(carrying or carries, timeline, store.place)))
    return any(done)


def carries(timeline: Timeline, place: Place, node: ast.expr) -> bool | None:
    """Whether the value is a tensor with graph; None if the source does not tell."""
    flow, name = place.flow, dotted(node)
    if not name:
        inputs = [carries(timeline, place, each) for each in loads(node, graph=True) if each not in _functions(node)]
        builds = timeline.under(place.statement, EventKind.FORWARD)
        return None if builds or any(each is not False for each in inputs) else False
    origins = flow.definitions(place.statement, name)
    if not origins:
        answers = {carries(timeline, caller, argument) for caller, argument in _arguments(timeline, flow, name)}
        return answers.pop() if len(answers) == 1 else None
    built = [each for each in origins if timeline.under(each, EventKind.FORWARD) and flow.reads(each, graph=True)]
    if any(not isinstance(each, ast.Assign) for each in origins):
        return None
    if not built:
        return None if any(isinstance(getattr(each, "value", None), ast.Name) for each in origins) else False
    return True if built == origins and all(flow.assigns(each) == {name} for each in built) else None


def is_old(timeline: Timeline, place: Place, node: ast.expr) -> bool | None:
    """As `carries`, but a variable counts only if it is one of the values that the failing backward ran into."""
    if not (name := dotted(node)):
        return carries(timeline, place, node)
    made = {each.statement for crossing in timeline.evidence.crossings for each in timeline.trail(crossing.made)}
    return not made.isdisjoint(place.flow.definitions(place.statement, name))


def _functions(node: ast.expr) -> list[ast.expr]:
    """What is called in the expression, other than a variable's method."""
    calls = (each.func for each in ast.walk(node) if isinstance(each, ast.Call))
    return [each for each in calls if isinstance(each, ast.Name) or root(dotted(each) or "") in _MODULES]


def _arguments(timeline: Timeline, flow: Flow, name: str) -> Iterator[tuple[Place, ast.expr]]:
    """What the functions that the evidence passes through give for a method's parameter."""
    if not isinstance(flow.scope, Function) or name not in (names := parameters(flow.scope)[1:]):
        return
    for caller in dict.fromkeys(
        place.flow for each in timeline.moments for place in each.trail if place.flow is not flow
    ):
        for statement in caller.statements:
            for call in (node for part in own_parts(statement) for node in ast.walk(part)):
                if isinstance(call, ast.Call) and callee(call) == flow.scope.name:
                    given = dict(zip(names, call.args, strict=False)) | {k.arg or "": k.value for k in call.keywords}
                    if name in given:
                        yield Place(caller.unit, statement), given[name]


def _candidates(timeline: Timeline, holder: Holder) -> Iterator[tuple[Place, tuple[str, ...]]]:
    if holder.attribute is None:
        place = place_of(timeline.workspace, timeline.backward.event.stack[holder.frame])
        for statement in place.flow.statements if place else ():
            assert place
            yield Place(place.unit, statement), (holder.expression,)
        return
    units = _units(timeline, holder.owner or "")
    classes = [node for unit in units for node in ast.walk(unit.tree) if isinstance(node, ast.ClassDef)]
    family = {holder.owner} | {dotted(base) for each in classes if each.name == holder.owner for base in each.bases}
    for unit in units:
        for statement in (node for node in ast.walk(unit.tree) if isinstance(node, ast.stmt)):
            scope = scope_of(unit, statement)
            owner = unit.parent(scope)
            foreign = isinstance(owner, ast.ClassDef) and owner.name not in family
            paths = tuple(path for path, _, _ in _stored(statement) if path.endswith(f".{holder.attribute}"))
            paths = tuple(path for path in paths if not (foreign and path == f"self.{holder.attribute}"))
            if paths and not (isinstance(scope, Function) and scope.name == "__init__"):
                yield Place(unit, statement), paths


def _units(timeline: Timeline, owner: str) -> list[Unit]:
    """The files and cells that the evidence passes through, and those that they import the class from."""
    workspace = timeline.workspace
    paths = dict.fromkeys(place.unit.path for moment in timeline.moments for place in moment.trail)
    units = [unit for path in paths for unit in workspace.units(path) if _parses(unit)]
    for unit in list(units):
        for node in ast.walk(unit.tree):
            if (
                isinstance(node, ast.ImportFrom)
                and node.module
                and any(each.name in (owner, "*") for each in node.names)
            ):
                files = (
                    folder.joinpath(*node.module.split(".")).with_suffix(".py") for folder in Path(unit.path).parents
                )
                path = next((str(each) for each in files if workspace.editable(str(each)) and each.is_file()), None)
                units += [each for each in (workspace.units(path) if path else ()) if each not in units]
    return units


def _parses(unit: Unit) -> bool:
    try:
        return bool(unit.tree)
    except GradrepairError:
        return False


def _stored(statement: ast.stmt) -> Iterator[tuple[str, ast.expr | None, int]]:
    """What a statement stores into, the value, and how many containers deep it lands."""
    match statement:
        case ast.Assign(targets=targets, value=value):
            for target in targets:
                yield from _assigned(target, value)
        case ast.AugAssign(target=target, value=value) | ast.AnnAssign(target=target, value=ast.expr() as value):
            yield from _assigned(target, value)
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=owner, attr=method), args=[*_, value])):
            levels = {"append": 1, "appendleft": 1, "insert": 1, "extend": 0, "copy_": 0, "add_": 0, "index_copy_": 0}
            if method in levels and (path := container(owner)):
                yield path, value, levels[method] + _depth(owner)


def _assigned(target: ast.expr, value: ast.expr | None) -> Iterator[tuple[str, ast.expr | None, int]]:
    if isinstance(target, ast.Tuple | ast.List):
        paired = isinstance(value, ast.Tuple) and len(value.elts) == len(target.elts)
        for index, each in enumerate(target.elts):
            yield from _assigned(each, value.elts[index] if paired and isinstance(value, ast.Tuple) else None)
    elif path := container(target):
        yield path, value, _depth(target)


def _depth(node: ast.expr) -> int:
    if not isinstance(node, ast.Subscript):
        return 0
    return _depth(node.value) + (not isinstance(node.slice, ast.Slice))


def _is_initial(value: ast.expr, path: str) -> bool:
    """Starts or trims the state, and adds no graph to it."""
    while (
        isinstance(value, ast.Call) and callee(value) in ("to", "cuda", "cpu") and isinstance(value.func, ast.Attribute)
    ):
        value = value.func.value
    if isinstance(value, ast.Tuple | ast.List):
        return all(_is_initial(each, path) for each in value.elts)
    return callee(value) in _FACTORIES or all(overlap([each], [path]) for each in reads(value, graph=True))
