"""Removes statements, and the `if`s that this leaves with nothing to do."""

import ast
from collections.abc import Collection

from gradrepair.source import Rewrite


def remove_all(rewrite: Rewrite, statements: Collection[ast.stmt], replaced: Collection[ast.stmt] = ()) -> None:
    """New code goes in beside those in `replaced`, so their blocks stay."""
    gone = list(statements)
    for statement in gone:
        outer = rewrite.unit.parent(statement)
        if not isinstance(outer, ast.If) or outer in gone or rewrite.unit.source(outer).startswith("elif"):
            continue
        has_effect = any(isinstance(node, ast.Call | ast.NamedExpr) for node in ast.walk(outer.test))
        if not has_effect and all(each in gone and each not in replaced for each in [*outer.body, *outer.orelse]):
            gone.append(outer)
    for statement in gone:
        rewrite.remove(statement)
