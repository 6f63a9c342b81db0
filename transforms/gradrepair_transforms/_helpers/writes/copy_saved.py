"""Copies that give the saving operation a tensor of its own. They leave the write and all its effects as they are."""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace

from gradrepair.analysis.access import callee, container, dotted, own_parts
from gradrepair.analysis.values import assignments, value_given
from gradrepair.analysis.views import base, chain, is_function, is_in_place_name, is_part, place_to_copy, subject
from gradrepair.analysis.writes import Frame, written_by
from gradrepair.model import Candidate, Fault, FaultKind, Idiom
from gradrepair.source import Rewrite, Unit
from gradrepair_transforms._helpers.code import brief

_SAVES_ITS_RESULT = re.compile(
    r"(exp|exp2|expm1|logsoftmax|reciprocal|relu|rsqrt|sigmoid|softmax|sqrt|tan|tanh)(backward\d*)?", re.IGNORECASE
)


def copy_of(unit: Unit, nodes: list[ast.expr], why: str, method: str = "clone") -> Candidate:
    rewrite = Rewrite(unit)
    for node in nodes:
        rewrite.call_method(node, f".{method}()")
    names = " and ".join(dict.fromkeys(map(brief, nodes)))
    return Candidate(f"copy {names} {why}", (rewrite.edit(),), idiom=Idiom.COPY)


def rebinding_copy(frame: Frame, statement: ast.stmt, name: str, why: str, *, after: bool) -> Candidate:
    rewrite = Rewrite(frame.unit)
    (rewrite.insert_after if after else rewrite.insert_before)(statement, f"{name} = {name}.clone()")
    return Candidate(f"copy {name} {why}", (rewrite.edit(),), idiom=Idiom.COPY)


def copies_at_save(
    fault: Fault, stack: list[Frame], written: str | None, around_write: set[ast.AST]
) -> Iterator[Candidate]:
    """`written` is the variable that the write goes into; `around_write` are the calls under way when it does."""
    *callers, frame = stack
    shared = _shared_operands(fault, frame, written)
    if not shared and not _SAVES_ITS_RESULT.fullmatch(fault.evidence.saved_by):
        shared = _shared_operands(fault, replace(frame, aliases=None), written)
    saver = fault.evidence.saved_by or callee(frame.node).replace("_", "")
    of_an_update = fault.kind is FaultKind.STEP_BEFORE_BACKWARD or fault.evidence.updates_leaf
    if not of_an_update and frame.node not in around_write and (not shared or _SAVES_ITS_RESULT.fullmatch(saver)):
        yield from _copy_result(frame)
    if shared:
        yield from _copy_where_sliced(frame, shared, written)
        yield copy_of(frame.unit, list(map(place_to_copy, shared)), "where it is saved")
        if fault.silent and all(map(dotted, shared)):  # it may still be an array there
            yield copy_of(frame.unit, shared, "where it is saved", "copy")
        if not of_an_update and frame.node not in around_write:
            yield from _copy_back(frame, shared)
    for caller in callers[::-1]:
        if passed := _shared_operands(fault, caller, None):
            yield copy_of(caller.unit, list(map(place_to_copy, passed)), "for the call that saves it")


def guesses_at_save(fault: Fault, frame: Frame) -> Iterator[Candidate]:
    """The evidence names no operand, so any that is a variable or a view of one may be it."""
    if fault.kind is FaultKind.STEP_BEFORE_BACKWARD or _SAVES_ITS_RESULT.fullmatch(fault.evidence.saved_by):
        return
    for operand in _operands(frame.node):
        if container(base(operand)) not in (None, "self"):
            yield copy_of(frame.unit, [place_to_copy(operand)], "where it is saved")


def _operands(node: ast.AST) -> Iterator[ast.expr]:
    parts: list[ast.expr] = []
    match node:
        case ast.Call(func=func):
            owner = [func.value] if isinstance(func, ast.Attribute) and not is_function(node) else []
            parts = [*owner, *node.args, *(keyword.value for keyword in node.keywords if keyword.arg)]
        case ast.BinOp(left=left, right=right):
            parts = [left, right]
        case ast.Subscript(slice=index):
            parts = [index]
        case ast.AugAssign(value=value):
            parts = [value]
        case ast.stmt():  # only the line is known
            inner = (each for part in own_parts(node) for each in ast.walk(part) if isinstance(each, ast.expr))
            found = [operand for each in inner for operand in _operands(each)]
            within = {link for operand in found for link in list(chain(operand))[1:]}
            parts = [operand for operand in found if operand not in within]
    for part in parts:
        yield from part.elts if isinstance(part, ast.List | ast.Tuple) else [part]


def _shared_operands(fault: Fault, frame: Frame, written: str | None) -> list[ast.expr]:
    names = set(frame.aliases) if frame.aliases is not None else {written} if written else set()
    elements = {name.partition("[")[0] for name in names}

    def is_shared(link: ast.expr) -> bool:
        text = ast.unparse(link)
        if fault.tensor and frame.aliases is None and f".{text}".endswith(f".{fault.tensor}"):
            return True
        is_element = isinstance(link, ast.Subscript) and ast.unparse(link.value) in elements
        return text in names or is_element or (frame.aliases is None and bool(_slicings(frame, link, names)))

    return [operand for operand in _operands(frame.node) if any(map(is_shared, chain(operand)))]


def _slicings(frame: Frame, node: ast.expr, wholes: set[str]) -> list[ast.expr]:
    """The expressions that made a variable a view of one of `wholes`."""
    if not isinstance(node, ast.Name):
        return []
    values = (value_given(statement, node.id) for statement in assignments(frame, node.id))
    return [value for value in values if value and dotted(base(value)) in wholes - {node.id}]


def _copy_where_sliced(frame: Frame, operands: list[ast.expr], written: str | None) -> Iterator[Candidate]:
    """One copy where a slice gets its name serves every operation that saves it."""
    wholes = {*(frame.aliases or ()), *filter(None, [written])}
    places: list[ast.expr] = []
    for operand in operands:
        slices = list(filter(is_part, _slicings(frame, base(operand), wholes)))
        places += slices if slices and dotted(base(operand)) != written else [operand]
    if places != operands:
        yield copy_of(frame.unit, list(dict.fromkeys(map(place_to_copy, places))), "out of the tensor that is written")


def _copy_back(frame: Frame, shared: list[ast.expr]) -> Iterator[Candidate]:
    """`x.relu_()` saves the tensor that it writes. Where other names must see that write, `x` cannot be rebound."""
    call = frame.node
    if isinstance(call, ast.Call) and isinstance(frame.unit.parent(call), ast.Expr):
        tensor = subject(call) if is_in_place_name(callee(call)) else next(iter(call.args), None)
        if tensor in shared and tensor and (name := dotted(tensor)):
            rewrite = Rewrite(frame.unit)
            rewrite.call_method(tensor, ".clone()")
            rewrite.replace(call, f"{name}.copy_({rewrite.source(call)})")
            summary = f"run {brief(call.func)} on a copy of {name}, and copy the result back"
            yield Candidate(summary, (rewrite.edit(),), idiom=Idiom.COPY)


def _copy_result(frame: Frame) -> Iterator[Candidate]:
    why = "so that the saved result stays as it is"
    statement = frame.statement
    node = frame.node if isinstance(frame.node, ast.expr) else getattr(statement, "value", None)
    own_write = written_by(statement)
    if own_write and own_write[0] in (frame.node, node) and (name := dotted(own_write[1])):
        yield rebinding_copy(frame, statement, name, why, after=True)
    elif isinstance(node, ast.Call | ast.BinOp):
        match frame.unit.parent(node):
            case ast.Expr() | ast.Assign(targets=[ast.Tuple() | ast.List()]) | ast.Starred():
                pass
            case ast.Subscript(value=value) as element if value is node:  # perhaps one of several results
                yield copy_of(frame.unit, [element], why)
            case _:
                yield copy_of(frame.unit, [node], why)
