"""Tells from the source whether a value may be a plain number or `None`, which has no `detach`.

A short run cannot tell: `max(0, beta)` may be a tensor for the first thousand steps.
"""

import ast
from collections.abc import Iterator, Sequence

from gradrepair.analysis.access import Function, Loop, callee, dotted
from gradrepair.analysis.blocks import contains
from gradrepair.analysis.flow import Flow, flow_of, nested
from gradrepair.source import Unit

_NUMBER_FUNCTIONS = ("float", "int")
_DEEPEST = 12
_Seen = frozenset[ast.AST]


def choices(node: ast.expr) -> Sequence[ast.expr]:
    """The operands of an expression whose value is one of them."""
    match node:
        case ast.IfExp(body=body, orelse=orelse):
            return [body, orelse]
        case ast.BoolOp(values=values) | ast.Call(func=ast.Name(id="max" | "min"), args=[_, _, *_] as values):
            return values
    return []


def may_be_plain(unit: Unit, node: ast.expr, seen: _Seen = frozenset()) -> bool:
    if node in seen or len(seen) > _DEEPEST:
        return False
    seen |= {node}
    match node:
        case ast.Constant():
            return True
        case ast.UnaryOp(operand=operand):
            return may_be_plain(unit, operand, seen)
        case ast.BinOp(left=left, right=right):
            return may_be_plain(unit, left, seen) and may_be_plain(unit, right, seen)
        case ast.Call(func=ast.Name(id="max" | "min")) if choices(node):
            return True  # the bound is often a setting, which the source does not show
        case ast.Call(func=function):
            converts = dotted(function) in _NUMBER_FUNCTIONS or callee(node) == "item"
            return converts or any(may_be_plain(unit, each, seen) for each in _returned(unit, node))
    if path := dotted(node):
        flow = flow_of(unit, node)
        statement = next(each for each in unit.ancestors(node) if isinstance(each, ast.stmt))
        given = _reaching(flow, statement, path) if statement in flow.position else []
        return any(may_be_plain(unit, value, seen) for each in given for value in values_of(unit, each, path))
    return any(may_be_plain(unit, each, seen) for each in choices(node))


def may_be_plain_after(flow: Flow, end: ast.stmt, path: str) -> bool:
    given = [*_reaching(flow, end, path), *nested(end)]
    return any(may_be_plain(flow.unit, value) for each in given for value in values_of(flow.unit, each, path))


def values_of(unit: Unit, statement: ast.AST, path: str) -> Iterator[ast.expr]:
    """What an assignment gives the path."""
    match statement:
        case ast.AnnAssign(value=ast.expr() as value) if dotted(statement.target) == path:
            yield value
        case ast.Assign(targets=targets, value=value):
            for target in targets:
                if dotted(target) == path:
                    yield value
                elif isinstance(target, ast.Tuple) and path in (names := list(map(dotted, target.elts))):
                    for each in (value, *_returned(unit, value)):
                        if isinstance(each, ast.Tuple) and len(each.elts) == len(names):
                            yield each.elts[names.index(path)]


def _returned(unit: Unit, call: ast.expr) -> Iterator[ast.expr]:
    for function in ast.walk(unit.tree) if callee(call) else ():
        if isinstance(function, Function) and function.name == callee(call):
            within = (each for statement in function.body for each in nested(statement))
            yield from (each.value for each in within if isinstance(each, ast.Return) and each.value)


def _reaching(flow: Flow, statement: ast.stmt, path: str) -> list[ast.stmt]:
    """The definitions that reach the statement if every loop on the way runs, so not the `None` that starts a state."""
    unit = flow.unit
    loops = [each for each in flow.statements[: flow.position[statement]] if isinstance(each, Loop)]
    passed = [each for each in loops if not contains(unit, each, statement) and _always_sets(flow, each.body, path)]
    start = max((flow.position[each] for each in passed), default=0)
    found = flow.definitions(statement, path)
    return [each for each in found if not passed or start <= flow.position[each] < flow.position[statement]]


def _always_sets(flow: Flow, block: Sequence[ast.stmt], path: str) -> bool:
    def sets(statement: ast.stmt) -> bool:
        if isinstance(statement, ast.If):
            return _always_sets(flow, statement.body, path) and _always_sets(flow, statement.orelse, path)
        if isinstance(statement, Loop | ast.With):
            return _always_sets(flow, statement.body, path)
        return path in flow.assigns(statement)

    return any(map(sets, block))
