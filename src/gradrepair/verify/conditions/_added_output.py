"""Finds the statements of a patch that only add to the program's output. No branch of them can change training."""

import ast

from gradrepair.analysis.access import callee
from gradrepair.analysis.changes import header_text
from gradrepair.verify.conditions._writes import Change

_OUTPUT = frozenset({"print", "debug", "info", "warning"})
_READING_FUNCTIONS = frozenset({"abs", "float", "int", "len", "repr", "round", "str"})
_READING_METHODS = frozenset(
    {"abs", "cpu", "detach", "float", "format", "item", "max", "mean", "min", "norm", "size", "std", "sum", "tolist"}
)


def added_output(change: Change) -> set[ast.stmt]:
    """New prints, and new `if`s that hold nothing else. There are none if an old print is changed or dropped."""
    new = set(change.added)
    if {header_text(statement) for statement in change.removed if _prints(statement)} - set(map(header_text, new)):
        return set()

    def only_prints(statement: ast.stmt) -> bool:
        if statement not in new:
            return False
        if isinstance(statement, ast.If):
            return _only_reads(statement.test) and all(map(only_prints, [*statement.body, *statement.orelse]))
        call = _prints(statement)
        return call is not None and all(map(_only_reads, [call.func, *call.args, *call.keywords]))

    return set(filter(only_prints, new))


def _prints(statement: ast.stmt) -> ast.Call | None:
    call = statement.value if isinstance(statement, ast.Expr) else None
    return call if isinstance(call, ast.Call) and callee(call) in _OUTPUT else None


def _only_reads(code: ast.AST) -> bool:
    """Any other call may draw a random number, move batch statistics or use up an iterator."""
    for node in ast.walk(code):
        if isinstance(node, ast.Call):
            harmless = _READING_METHODS if isinstance(node.func, ast.Attribute) else _READING_FUNCTIONS
            if callee(node) not in harmless or any(keyword.arg in ("out", None) for keyword in node.keywords):
                return False
        elif isinstance(node, ast.NamedExpr | ast.Starred | ast.comprehension | ast.Await | ast.Yield | ast.YieldFrom):
            return False
    return True
