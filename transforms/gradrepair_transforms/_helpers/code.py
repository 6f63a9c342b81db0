"""Pieces of the user's code, ready to go into new code."""

import ast
import re

from gradrepair.analysis.access import dotted
from gradrepair.source import ATOM, Unit, binding

_LONGEST_BRIEF = 40

OPERATORS: dict[type[ast.operator], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.MatMult: "@",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.LShift: "<<",
    ast.RShift: ">>",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
}


def receiver(unit: Unit, node: ast.expr) -> str:
    """The expression, such that `.method()` can follow it."""
    return unit.source(node) if binding(node) >= ATOM else f"({unit.source(node)})"


def new_value(unit: Unit, statement: ast.Assign | ast.AugAssign) -> str:
    """What the target holds afterwards: `x * (a + b)` for `x *= a + b`."""
    if isinstance(statement, ast.Assign):
        return unit.source(statement.value)
    operator = OPERATORS[type(statement.op)]
    end = unit.offsets(statement)[1]
    value = unit.text[unit.offsets(statement.target)[1] : end].partition(f"{operator}=")[2].lstrip(" \t")
    has_parentheses = unit.offsets(statement.value)[1] < end
    if not has_parentheses and binding(statement.value) <= binding(statement):
        value = f"({value})"
    return f"{unit.source(statement.target)} {operator} {value}"


def brief(node: ast.AST) -> str:
    """For a summary: on one line, and short. No name is cut in two."""
    text = ast.unparse(node)
    if len(text) <= _LONGEST_BRIEF or dotted(node):
        return text
    match node:
        case ast.Call(func=function) if dotted(function):
            return f"{dotted(function)}(...)"
        case ast.Subscript(value=value) if dotted(value):
            return f"{dotted(value)}[...]"
    ends = [word.end() for word in re.finditer(r"\w+", text)]
    end = max((each for each in ends if each <= _LONGEST_BRIEF - len(" ...")), default=ends[0] if ends else 0)
    return f"{text[:end]} ..."
