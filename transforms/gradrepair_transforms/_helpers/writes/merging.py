"""Puts one statement with a list in the place of several, and keeps their comments."""

import ast
from collections.abc import Sequence

from gradrepair.source import Rewrite

_WIDEST_LINE = 120

Part = tuple[ast.stmt | None, str]
"""An element of the list, and the statement that it comes from."""


def merge(rewrite: Rewrite, opening: str, parts: Sequence[Part], closing: str) -> None:
    """Each part gets a line of its own if one line would be long, or the statements have comments."""
    first, *others = [statement for statement, _ in parts if statement]
    line = opening + ", ".join(code for _, code in parts) + closing
    if not others:
        rewrite.replace(first, line)
        return
    lines, has_comments = [opening], False
    for statement, code in parts:
        above, beside = rewrite.take_comments(statement, above=statement is not first) if statement else ([], "")
        has_comments |= bool(above or beside)
        lines += [*(f"    {each}" for each in above), f"    {code},{beside}"]
    is_short = not has_comments and first.col_offset + len(line) <= _WIDEST_LINE
    rewrite.insert_before(first, line if is_short else "\n".join([*lines, closing]))
    for statement in (first, *others):
        rewrite.remove(statement)
