"""Variables that share a tensor's memory without overlapping, because they come from different pieces of one split."""

import ast

from gradrepair.analysis.access import callee, dotted, overlap, reads, root
from gradrepair.analysis.values import assignments, source_of, value_given
from gradrepair.analysis.views import SPLITS
from gradrepair.analysis.writes import Frame

Piece = tuple[ast.stmt, str]
"""The statement that unpacks a split, and one of its targets."""


def lie_apart(frame: Frame, one: str, other: str) -> bool:
    """Any helper may have reshaped them since: a view of a piece stays within that piece."""
    ones, others = (_pieces(frame, path, frame.statement, frozenset()) for path in (one, other))
    return any(split is same and name != another for split, name in ones for same, another in others)


def _pieces(frame: Frame, path: str, at: ast.stmt, seen: frozenset[ast.stmt]) -> set[Piece]:
    """Those that the variable lies within, whichever assignment has set it."""
    found = []
    for statement in assignments(frame, path, at):
        source = source_of(statement, path)
        if not isinstance(statement, ast.Assign) or not source or statement in seen:
            return set()
        within = [_pieces(frame, name, statement, seen | {statement}) for name in _shared(frame, source, statement)]
        own = {(statement, path)} if not value_given(statement, path) and _splits(frame, source, statement) else set()
        found.append(own | (set.intersection(*within) if within else set()))
    return set.intersection(*found) if found else set()


def _shared(frame: Frame, node: ast.expr, at: ast.stmt) -> list[str]:
    """The variables in the expression that may have brought the memory. The run knows only of their last values."""
    variables = {root(path) if assignments(frame, root(path), at) else path for path in reads(node)}  # `b` of `b.chunk`
    return [
        name
        for name in variables
        if overlap([name], (alias.partition("[")[0] for alias in frame.aliases or ()))
        or assignments(frame, name, at) != assignments(frame, name)
    ]


def _splits(frame: Frame, node: ast.expr, at: ast.stmt) -> bool:
    """It gives the pieces of a split, or something made of each one alone."""
    match node:
        case ast.Call(func=ast.Name(id="map"), args=[function, whole]):
            return not _shared(frame, function, at) and _splits(frame, whole, at)
        case ast.ListComp(generators=[loop]) | ast.GeneratorExp(generators=[loop]):
            return set(_shared(frame, node.elt, at)) <= {dotted(loop.target)} and _splits(frame, loop.iter, at)
        case ast.Name(id=name):
            values = [value_given(each, name) for each in assignments(frame, name, at)]
            return bool(values) and all(value and callee(value) in SPLITS for value in values)
    return callee(node) in SPLITS
