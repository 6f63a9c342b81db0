"""Copies that give the write a tensor of its own."""

import ast
from collections.abc import Iterator, Sequence

from gradrepair.analysis.access import Function, dotted
from gradrepair.analysis.blocks import contains, loops_around
from gradrepair.analysis.values import argument_for, assignments, is_parameter, source_of, value_given
from gradrepair.analysis.views import base, chain, is_part
from gradrepair.analysis.writes import Frame, Write
from gradrepair.model import Candidate, FaultKind
from gradrepair_transforms._helpers.writes.copy_saved import copy_of, rebinding_copy
from gradrepair_transforms._helpers.writes.later_reads import (
    can_rebind,
    is_read_afterwards,
    is_read_again,
)
from gradrepair_transforms._helpers.writes.rebind import is_statement

_WHY = "before it is written"


def copies_before_write(write: Write) -> Iterator[Candidate]:
    """Other names for the tensor no longer see the write."""
    if write.target is None:
        return
    if isinstance(write.node, ast.Call) and not is_statement(write) and not is_read_again(write):
        yield copy_of(write.unit, [write.target], _WHY)
        return
    variable = next((link for link in list(chain(write.target))[::-1] if can_rebind(write, link)), None)
    if variable and not isinstance(variable, ast.Tuple):
        for statement in (*_outermost_loop(write, dotted(variable)), write.statement):
            yield rebinding_copy(write, statement, write.unit.source(variable), _WHY, after=False)


def _outermost_loop(write: Write, path: str | None) -> Sequence[ast.stmt]:
    """One copy makes a refused tensor writable for a whole loop."""
    if write.fault.kind not in (FaultKind.LEAF_WRITE, FaultKind.VIEW_WRITE) or not path:
        return []
    made = assignments(write, path)
    loops = [each for each in loops_around(write.unit, write.statement) if ".backward" not in ast.unparse(each)]
    return [loop for loop in loops if not any(contains(write.unit, loop, each) for each in made)][-1:]


def copies_at_definition(write: Write) -> Iterator[Candidate]:
    """Follow the written tensor back through its names and its callers. Names made after the copy see the write."""
    stack: list[Frame] = [*write.callers, write]
    if write.target and (path := dotted(base(write.target))):
        yield from _trace(stack, write.statement, path, set())


def _trace(stack: list[Frame], statement: ast.stmt, path: str, seen: set[ast.stmt]) -> Iterator[Candidate]:
    *callers, frame = stack
    made = [each for each in assignments(frame, path, statement) if each not in seen]
    seen.update(made)
    for definition in made[::-1]:
        value = value_given(definition, path)
        source = source_of(definition, path)
        origin = dotted(base(source)) if source else None
        further = list(_trace(stack, definition, origin, seen)) if origin else []
        # A copy of a view would hide the write from those who go on to read the whole.
        whole_is_read = origin is not None and origin != path and is_read_afterwards(frame, origin)
        yield from further if whole_is_read else []
        if value and not (whole_is_read and is_part(value)):
            if not isinstance(value, ast.Constant | ast.List | ast.ListComp | ast.Dict | ast.Tuple):
                yield copy_of(frame.unit, [value], "where it is defined")
        elif isinstance(definition, ast.Assign) and not whole_is_read:
            yield rebinding_copy(frame, definition, path, "where it is defined", after=True)
        yield from [] if whole_is_read else further
    scope = frame.flow.scope
    if callers and isinstance(scope, Function) and not made and is_parameter(frame, path, statement):
        yield from _in_caller(callers, _passed(callers[-1], frame, scope, path), seen)


def _passed(caller: Frame, frame: Frame, function: Function, name: str) -> ast.expr | None:
    if not isinstance(caller.node, ast.Call):
        return None
    if caller.aliases:  # surer than position, as installed code may stand between the two frames
        arguments = [*caller.node.args, *(keyword.value for keyword in caller.node.keywords)]
        shared = [each for each in arguments if any(ast.unparse(link) in caller.aliases for link in chain(each))]
        if shared:
            return shared[0]
    return argument_for(caller.node, frame.unit, function, name)


def _in_caller(stack: list[Frame], argument: ast.expr | None, seen: set[ast.stmt]) -> Iterator[Candidate]:
    if argument is None:
        return
    caller, path = stack[-1], dotted(base(argument))
    if not (path and is_read_afterwards(caller, path)):
        yield copy_of(caller.unit, [argument], "for the call that writes into it")
    if path:
        yield from _trace(stack, caller.statement, path, seen)
