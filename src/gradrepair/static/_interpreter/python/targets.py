"""Binds a value to the target of an assignment, a `for` or a `with`."""

import ast

from gradrepair.static._interpreter.python import containers, names, objects, operators
from gradrepair.static._interpreter.state import Call, Frame
from gradrepair.static._interpreter.values import MISSING, List, Unknown, Value


def assign(frame: Frame, target: ast.expr, value: Value) -> None:
    """Bind the value to the target. A value of MISSING deletes."""
    if type(target) is ast.Name:
        names.store(frame, target.id, Unknown() if value is MISSING else value)
        return
    call = Call(frame, target, [], {})
    if type(target) is ast.Attribute:
        owner = frame.evaluate(target.value)
        objects.set_attribute(call, owner, target.attr, Unknown() if value is MISSING else value)
    elif type(target) is ast.Subscript:
        container = frame.evaluate(target.value)
        operators.set_item(call, container, frame.evaluate(target.slice), value)
    elif isinstance(target, ast.Tuple | ast.List):
        for part, item in zip(target.elts, _unpack(call, target.elts, value), strict=True):
            assign(frame, part.value if type(part) is ast.Starred else part, item)


def _unpack(call: Call, targets: list[ast.expr], value: Value) -> list[Value]:
    if value is MISSING:
        return [MISSING] * len(targets)
    star = next((index for index, target in enumerate(targets) if type(target) is ast.Starred), None)
    if star is None:
        return containers.unpack(call, value, len(targets))
    source = containers.elements(call, value)
    end = len(source.items) - (len(targets) - star - 1)
    if not source.exact or end < star:
        return [Unknown() for _ in targets]
    return [*source.items[:star], List(source.items[star:end]), *source.items[end:]]
