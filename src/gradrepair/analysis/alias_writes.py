"""Writes that reach one variable's tensor through another variable."""

import ast

from gradrepair.analysis.access import dotted, mutated, root
from gradrepair.analysis.flow import Flow


def written_through_alias(flow: Flow, statement: ast.stmt) -> tuple[str, str] | None:
    """`("b", "a")` if the statement writes into `b`, which is `a` or a slice of it, and nothing assigns it back.

    Storing entries in an object's own table is meant to last, whatever name the table goes by.
    """
    augmented = [dotted(statement.target) or ""] if isinstance(statement, ast.AugAssign) else []
    for name in sorted(path for path in {*augmented, *mutated(statement)} if path.isidentifier()):
        if _is_stored(flow, statement, name):
            continue
        for definition in flow.definitions(statement, name):
            match definition:
                case ast.Assign(targets=[ast.Name(id=target)], value=value) if target == name:
                    owner = _viewed(value)
                    is_table = isinstance(statement, ast.Assign) and root(dotted(value) or "") == "self"
                    if owner and root(owner) != name and not is_table and ".append" not in ast.unparse(statement):
                        return name, owner
    return None


def _viewed(value: ast.expr) -> str | None:
    while isinstance(value, ast.Subscript) and any(isinstance(each, ast.Slice) for each in ast.walk(value.slice)):
        value = value.value
    return dotted(value)


def _is_stored(flow: Flow, statement: ast.stmt, name: str) -> bool:
    """`self.state = state` shows that the value is meant to last."""
    return any(isinstance(use, ast.Assign) and dotted(use.value) == name for use in flow.uses(statement, name))
