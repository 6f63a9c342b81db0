"""Turn `x[:, :k] = y` into `x = torch.cat([y, x[:, k:]], dim=1)`.

The new values are joined to the parts of the tensor that stay, which makes a new tensor. This holds for a slice or a
single position along one dimension, and for augmented assignments. Writes to adjacent slices, one after the other,
become one `torch.cat`. For a single position alone, a `.clone()` reads better and is tried first.
"""

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from gradrepair.analysis.access import dotted, integer, same
from gradrepair.analysis.filling import find_filling
from gradrepair.analysis.indexing import Indexing, assigned_through, is_number
from gradrepair.analysis.values import counters, sole_value
from gradrepair.analysis.writes import Write, find_writes, run_from
from gradrepair.model import Candidate, Fault, FaultKind, Idiom
from gradrepair.source import Rewrite, Workspace
from gradrepair_transforms._helpers.code import brief, new_value, receiver
from gradrepair_transforms._helpers.writes.later_reads import can_rebind
from gradrepair_transforms._helpers.writes.merging import merge


@dataclass(frozen=True)
class _Piece:
    write: Write
    index: Indexing
    start: str  # "" for the beginning
    stop: str  # "" for the end
    value: str


def propose(fault: Fault, workspace: Workspace) -> Iterator[Candidate]:
    for write in find_writes(fault, workspace):
        first = _piece(write)
        if not first or not can_rebind(write, first.index.tensor) or find_filling(write):
            continue
        pieces = [first]
        for following in map(_piece, run_from(write)[1:]):
            if not following or not _continues(following, pieces[-1]):
                break
            pieces.append(following)
        # A leaf that is only filled has a shorter repair, and a piece from the middle reads badly.
        plain = fault.kind is not FaultKind.LEAF_WRITE and not (first.start and pieces[-1].stop)
        idiom = Idiom.PLAIN if plain else Idiom.UNUSUAL
        # For one row, `cat` copies as much as `clone` does, and hides what the line is for.
        one_row = len(pieces) == 1 and not isinstance(first.index.picks[0], ast.Slice)
        yield _joined(pieces, Idiom.COPY if one_row else idiom)


def _piece(write: Write) -> _Piece | None:
    statement, index = write.node, assigned_through(write.node)
    if not isinstance(statement, ast.Assign | ast.AugAssign) or not index or len(index.picks) != 1:
        return None
    if write.fault.silent or not isinstance(index.tensor, ast.Name):
        return None  # an array, or a lasting buffer, which is better left where it is
    pick, value = index.picks[0], new_value(write.unit, statement)
    in_pieces = not counters(write).isdisjoint(map(dotted, ast.walk(pick)))
    if in_pieces or (isinstance(statement, ast.Assign) and is_number(sole_value(write, statement.value))):
        return None
    if isinstance(pick, ast.Slice) and not pick.step:
        start, stop = (write.unit.source(bound) if bound else "" for bound in (pick.lower, pick.upper))
        return _Piece(write, index, "" if start == "0" else start, stop, value)
    if (place := integer(pick)) is None:
        return None
    value = receiver(write.unit, statement.value) if isinstance(statement, ast.Assign) else f"({value})"
    return _Piece(write, index, str(place or ""), str(place + 1 or ""), f"{value}.unsqueeze({index.dim})")


def _continues(piece: _Piece, before: _Piece) -> bool:
    """It lies right after the other, and reads nothing of the tensor but the part that it replaces."""
    statement, tensor = piece.write.statement, piece.index.tensor
    assert isinstance(statement, ast.Assign | ast.AugAssign) and piece.write.target
    parents = (piece.write.unit.parent(node) for node in ast.walk(statement.value) if dotted(node) == dotted(tensor))
    independent = all(parent and same(parent, piece.write.target) for parent in parents)
    adjacent = piece.index.dim == before.index.dim and piece.start == before.stop != ""
    return independent and adjacent and same(tensor, before.index.tensor)


def _joined(pieces: list[_Piece], idiom: Idiom) -> Candidate:
    first, last = pieces[0], pieces[-1]
    unit, index = first.write.unit, first.index
    head = [index.spell(unit, f":{first.start}")] if first.start else []
    tail = [index.spell(unit, f"{last.stop}:")] if last.stop else []
    written = [(piece.write.statement, piece.value) for piece in pieces]
    parts = [*((None, each) for each in head), *written, *((None, each) for each in tail)]
    rewrite = Rewrite(unit)
    merge(rewrite, f"{unit.source(index.tensor)} = {rewrite.torch_name()}.cat([", parts, f"]{index.dim_argument})")
    return Candidate(f"build a new {brief(index.tensor)} with torch.cat", (rewrite.edit(),), idiom=idiom)
