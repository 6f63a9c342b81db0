"""Where a variable's value comes from."""

import ast

from gradrepair.analysis.access import Function, dotted, parameters
from gradrepair.analysis.writes import Frame
from gradrepair.source import Unit


def is_parameter(frame: Frame, name: str, statement: ast.stmt | None = None) -> bool:
    """On reaching the statement, by default the frame's own, the name still holds what the caller passed."""
    scope = frame.flow.scope
    return isinstance(scope, Function) and name in parameters(scope) and not assignments(frame, name, statement)


def assignments(frame: Frame, path: str, statement: ast.stmt | None = None) -> list[ast.stmt]:
    """The statements that may have bound the path to the tensor that it names on reaching the statement."""
    found: set[ast.stmt] = set()
    seen, pending = set(), [statement or frame.statement]
    while pending:
        for each in frame.flow.definitions(pending.pop(), path):
            if isinstance(each, ast.AugAssign) and each not in seen:
                seen.add(each)
                pending.append(each)
            elif not isinstance(each, ast.AugAssign) and path in frame.flow.assigns(each):
                found.add(each)
    return frame.flow.in_order(found)


def value_given(statement: ast.stmt, path: str) -> ast.expr | None:
    """The expression that an assignment gives to exactly this path."""
    if isinstance(statement, ast.AnnAssign) and dotted(statement.target) == path:
        return statement.value
    if isinstance(statement, ast.Assign):
        for target in statement.targets:
            if dotted(target) == path:
                return statement.value
            if isinstance(target, ast.Tuple) and isinstance(statement.value, ast.Tuple):
                pairs = zip(target.elts, statement.value.elts, strict=False)
                return next((value for name, value in pairs if dotted(name) == path), None)
    return None


def source_of(statement: ast.stmt, path: str) -> ast.expr | None:
    """The value given to the path, or else the whole that is unpacked or looped over to give it one."""
    whole = statement.iter if isinstance(statement, ast.For) else getattr(statement, "value", None)
    return value_given(statement, path) or whole


def sole_value(frame: Frame, node: ast.expr) -> ast.expr:
    """What a variable was set to, if one assignment alone can have set it; else the expression itself."""
    path = dotted(node)
    found = assignments(frame, path) if path else []
    return (value_given(found[0], path) if path and len(found) == 1 else None) or node


def argument_for(call: ast.Call, unit: Unit, function: Function, name: str) -> ast.expr | None:
    """What a call passes for one parameter of a function in `unit`."""
    positional = [each.arg for each in (*function.args.posonlyargs, *function.args.args)]
    if isinstance(unit.parent(function), ast.ClassDef) and "staticmethod" not in map(dotted, function.decorator_list):
        positional = positional[1:]
    plain = call.args if not any(isinstance(each, ast.Starred) for each in call.args) else []
    passed = dict(zip(positional, plain, strict=False)) | {k.arg: k.value for k in call.keywords if k.arg}
    return passed.get(name) if name in parameters(function) else None


def default_of(frame: Frame, node: ast.expr) -> ast.expr | None:
    """If the expression is a parameter that has a default, that default."""
    scope = frame.flow.scope
    if not isinstance(scope, Function) or not isinstance(node, ast.Name) or not is_parameter(frame, node.id):
        return None
    given = scope.args
    by_position = zip([*given.posonlyargs, *given.args][::-1], given.defaults[::-1], strict=False)
    pairs = [*by_position, *zip(given.kwonlyargs, given.kw_defaults, strict=True)]
    return next((default for parameter, default in pairs if parameter.arg == node.id), None)


def counters(frame: Frame) -> set[str]:
    """The variables that count the passes of the loops around the statement."""
    found = set()
    for loop in frame.unit.ancestors(frame.statement):
        match loop:
            case ast.For(target=ast.Name(id=name), iter=ast.Call(func=ast.Name(id="range" | "reversed"))):
                found.add(name)
            case ast.For(target=ast.Tuple(elts=[ast.Name(id=name), *_]), iter=ast.Call(func=ast.Name(id="enumerate"))):
                found.add(name)
    return found
