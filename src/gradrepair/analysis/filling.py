"""Recognises a blank tensor that is filled from its first element to its last."""

import ast
from collections import Counter
from dataclasses import dataclass

from gradrepair.analysis.access import dotted, own_parts, same
from gradrepair.analysis.blocks import block_of, enclosing, loops_around
from gradrepair.analysis.flow import nested
from gradrepair.analysis.indexing import Indexing, assigned_through, indexing, is_number
from gradrepair.analysis.sizes import Size, allocated_size, allocation, counter_range, size, size_of
from gradrepair.analysis.values import assignments, value_given
from gradrepair.analysis.writes import Write


@dataclass(frozen=True)
class Filling:
    name: str
    blank: ast.stmt  # makes the tensor
    steps: list[ast.stmt]  # in one block: the writes, and the loops around them
    writes: list[ast.Assign]
    index: Indexing  # of one write
    reads_within: list[ast.Subscript]  # of elements that are filled already
    inner_size: ast.expr | None  # where two nested loops fill two dimensions, the inner one's length

    @property
    def by_slices(self) -> bool:
        return isinstance(self.index.picks[0], ast.Slice)


def find_filling(write: Write) -> Filling | None:
    """None unless the source shows that every element is written, once and in order.

    One run cannot show that: a buffer that a short last batch leaves partly blank would pass the proof.
    """
    index = assigned_through(write.statement)
    if not index or not isinstance(index.tensor, ast.Name) or not isinstance(write.statement, ast.Assign):
        return None
    name = index.tensor.id
    made = assignments(write, name)
    blank = allocation(value_given(made[0], name)) if len(made) == 1 else None
    if blank is None or write.flow.assigns(made[0]) != {name}:
        return None
    counters = {node.id for pick in index.picks for node in ast.walk(pick) if isinstance(node, ast.Name)}
    loops = [loop for loop in loops_around(write.unit, write.statement) if counters & write.flow.assigns(loop)]
    block = block_of(write.unit, loops[-1] if loops else write.statement)
    steps = [s for s in block if _writes_in(s, name) and assignments(write, name, s) == made]
    writes = [each for step in steps for each in _writes_in(step, name)]
    if not all(isinstance(each, ast.Assign) and _fits(each, index) for each in writes) or write.statement not in writes:
        return None
    sizes = [allocated_size(write, blank, index.dim + offset) for offset in range(len(index.picks))]
    inner = _inner_size(write, steps, sizes)
    if not (inner if len(index.picks) > 1 else _end(write, steps, name) == sizes[0] is not None):
        return None
    span = block[block.index(steps[0]) : block.index(steps[-1]) + 1]
    reads = _reads_within(write, span, index)
    early = (s for s in write.flow.uses(made[0], name) if write.flow.position[s] < write.flow.position[steps[0]])
    if reads is None or (reads and (inner or isinstance(index.picks[0], ast.Slice))) or any(early):
        return None
    return Filling(name, made[0], steps, [w for w in writes if isinstance(w, ast.Assign)], index, reads, inner)


def maps_rows(write: Write, loop: ast.For, index: Indexing) -> bool:
    """Each pass reads its own row only, and does not read it again once it has written it."""
    if not isinstance(index.tensor, ast.Name) or len(index.picks) != 1 or loop.orelse or not write.target:
        return False
    if counter_range(write, loop) != (dotted(index.picks[0]), Counter(), size_of(index.tensor, index.dim)):
        return False
    for statement in list(nested(loop))[1:]:
        if isinstance(statement, ast.Break | ast.Continue):
            return False
        for node in mentions(statement, index.tensor.id):
            row = write.unit.parent(node)
            too_late = write.flow.position[statement] > write.flow.position[write.statement]
            written = statement is not write.statement and index.tensor.id in write.flow.binds(statement)
            if too_late or written or not row or not same(row, write.target):
                return False
    return True


def mentions(statement: ast.stmt, name: str) -> list[ast.Name]:
    names = (node for part in own_parts(statement) for node in ast.walk(part) if isinstance(node, ast.Name))
    return [node for node in names if node.id == name and isinstance(node.ctx, ast.Load)]


def _writes_in(step: ast.stmt, name: str) -> list[ast.stmt]:
    return [each for each in nested(step) if (index := assigned_through(each)) and dotted(index.tensor) == name]


def _fits(statement: ast.Assign, like: Indexing) -> bool:
    index = assigned_through(statement)
    assert index
    kinds = [[isinstance(pick, ast.Slice) for pick in each.picks] for each in (index, like)]
    return index.dim == like.dim and kinds[0] == kinds[1] and not is_number(statement.value)


def _end(write: Write, steps: list[ast.stmt], name: str) -> Size | None:
    """How far the steps fill the tensor, if each goes on where the one before it ended."""
    end: Size = Counter()
    for step in steps:
        span = _loop_span(write, step, name) if isinstance(step, ast.For) else _span(write, step)
        if span is None or span[0] != end:
            return None
        end = span[1]
    return end


def _span(write: Write, statement: ast.stmt) -> tuple[Size, Size] | None:
    index = assigned_through(statement)
    match index.picks if index else ():
        case (ast.Slice(lower=lower, upper=ast.expr() as upper, step=None),):
            return size(write, lower) if lower else Counter(), size(write, upper)
        case (pick,) if not isinstance(pick, ast.Slice):
            start = size(write, pick)
            return start, _plus(start, Counter({"": 1}))
    return None


def _loop_span(write: Write, loop: ast.For, name: str) -> tuple[Size, Size] | None:
    counted = counter_range(write, loop)
    spans = [_span(write, each) for each in _writes_in(loop, name)]
    if not counted or not spans[0] or spans.count(spans[0]) != len(spans) or not _writes_once(loop, name):
        return None
    (counter, first, stop), (start, end) = counted, spans[0]
    if start[counter] != 1 or _plus(start, Counter({"": 1})) != end:
        return None
    offset = _plus(start, Counter({counter: -1}))
    return _plus(first, offset), _plus(stop, offset)


def _writes_once(loop: ast.For, name: str) -> bool:
    """On every pass, whichever branch it takes."""

    def once(block: list[ast.stmt]) -> bool:
        match [each for each in block if _writes_in(each, name)]:
            case [ast.If(body=body, orelse=orelse)]:
                return once(body) and once(orelse)
            case [ast.With(body=body)]:
                return once(body)
            case [ast.Assign()]:
                return True
        return False

    return once(loop.body) and not any(isinstance(each, ast.Break | ast.Continue) for each in nested(loop))


def _inner_size(write: Write, steps: list[ast.stmt], sizes: list[Size | None]) -> ast.expr | None:
    index = assigned_through(write.statement)
    match list(enclosing(write.unit, write.statement))[:3]:
        case [_, ast.For(iter=ast.Call(func=ast.Name(id="range"), args=[length])) as inner, ast.For() as outer]:
            assert index
            wanted = [(dotted(pick), Counter[str](), each) for pick, each in zip(index.picks, sizes, strict=True)]
            name = dotted(index.tensor) or ""
            whole = steps == [outer] and len(_writes_in(outer, name)) == 1
            leaves = any(isinstance(each, ast.Break | ast.Continue) for each in nested(outer))
            if whole and not leaves and [counter_range(write, outer), counter_range(write, inner)] == wanted:
                return length
    return None


def _reads_within(write: Write, span: list[ast.stmt], like: Indexing) -> list[ast.Subscript] | None:
    """None if the tensor is used in a way that a list of its elements cannot stand in for."""
    reads = []
    for statement in (each for outer in span for each in nested(outer)):
        for node in mentions(statement, dotted(like.tensor) or ""):
            element = write.unit.parent(node)
            outer = write.unit.parent(element) if element else None
            if any(isinstance(getattr(each, "ctx", None), ast.Store) for each in (element, outer)):
                continue
            index = indexing(element)
            if not isinstance(element, ast.Subscript) or not index or index.tensor is not node:
                return None
            if index.dim != like.dim or len(index.picks) != 1 or isinstance(index.picks[0], ast.Slice):
                return None
            if isinstance(statement, ast.Assign) and same(statement.targets[0], element):
                return None  # not in the list yet
            reads.append(element)
    return reads


def _plus(one: Size, other: Size) -> Size:
    total = one.copy()
    total.update(other)  # unlike `+`, this keeps negative counts
    return total
