"""Parts a step from the loop, the `if` or the helper function that it shares with its own backward."""

import ast
import textwrap
from collections.abc import Sequence

from gradrepair.analysis.access import Function, assigned, dotted, local_names, overlap, parameters, reads
from gradrepair.analysis.blocks import (
    common_function,
    contains,
    enclosing,
    siblings,
    source_to_repeat,
    statement_in,
    statements_in,
    text_of,
)
from gradrepair.analysis.flow import Flow, nested
from gradrepair.analysis.timeline import Timeline
from gradrepair.model import EventKind
from gradrepair_transforms._helpers.order.calls import callees
from gradrepair_transforms._helpers.order.groups import Groups
from gradrepair_transforms._helpers.order.rewrites import Rewrites


def split_off(groups: Groups, late: Sequence[ast.stmt], backward: ast.stmt, rewrites: Rewrites) -> bool:
    """The step shares an `if` or a helper with its own backward, which has to stay."""
    unit, code = groups.flow.unit, []
    for statement in late:
        own = groups.timeline.under(statement, EventKind.BACKWARD)
        if not own:
            rewrites[unit].remove(statement)
            code.append(source_to_repeat(unit, statement, list(nested(statement))))
            continue
        updates = groups.timeline.under(statement, EventKind.UPDATE)
        inner = common_function(own[0].trail, *(each.trail for each in updates[:1]))
        found = inner and updates and siblings(inner.unit, *statements_in([own[0].trail, updates[0].trail], inner))
        if not inner or not found or found[1][0] >= found[1][1]:
            return False
        block, (_, start) = found
        tail = Groups(groups.timeline, inner).with_followers([block[start]], block[start:])
        if inner is groups.flow:
            text = _guarded(groups, statement, tail, backward)
        else:
            text = _lifted(groups.timeline, groups.flow, statement, inner, tail)
        if not text or any(groups.timeline.under(each, EventKind.BACKWARD) for each in tail):
            return False
        code.append(text)
        for each in tail:
            rewrites[inner.unit].remove(each)
    rewrites[unit].insert_after(backward, "\n".join(code))
    return True


def loop_of_their_own(flow: Flow, loop: ast.For, statements: Sequence[ast.stmt]) -> str:
    """Code to follow the loop, which runs these statements of its body. It counts only if they need the count."""
    unit, within = flow.unit, [each for statement in statements for each in nested(statement)]
    code = source_to_repeat(unit, loop, within)
    match loop:
        case ast.For(
            target=ast.Tuple(elts=[ast.Name(id=count), element]),
            iter=ast.Call(func=ast.Name(id="enumerate"), args=[whole, *_]),
        ) if not isinstance(whole, ast.Starred) and not any(overlap([count], flow.reads(each)) for each in within):
            target = text_of(unit, element)
            target = target[1:-1] if isinstance(element, ast.Tuple) else target
            header = f"for {target} in {text_of(unit, whole)}:"
            code = code if "\n" in header else header + "\n" + code.partition("\n")[2]
    has_paragraphs = any(not line.strip() for line in unit.lines[loop.lineno : loop.end_lineno])
    return f"\n{code}" if has_paragraphs else code


def _guarded(groups: Groups, outer: ast.stmt, tail: Sequence[ast.stmt], backward: ast.stmt) -> str:
    """The tail under copies of the headers around it, if they would decide as before."""
    flow = groups.flow
    headers = [each for each in enclosing(flow.unit, tail[0]) if contains(flow.unit, outer, each)][1:]
    passed = flow.statements[flow.position[outer] + 1 : flow.position[list(nested(backward))[-1]] + 1]
    for header in headers:
        changed = overlap(flow.reads(header), (path for each in passed for path in flow.assigns(each)))
        drawn = isinstance(header, ast.If) and any("rand" in name for name in callees(ast.Expr(header.test)))
        if changed or drawn or groups.timeline.header_builds(header):
            return ""
        if isinstance(header, ast.For | ast.While) and not flow.assigns(header):
            return ""
        if isinstance(header, ast.For) and not overlap(flow.assigns(header), reads(tail[0])):
            return ""  # the same weights in every pass, so the passes depend on the steps
    return source_to_repeat(flow.unit, outer, [each for statement in tail for each in nested(statement)])


def _lifted(timeline: Timeline, caller: Flow, outer: ast.stmt, helper: Flow, tail: Sequence[ast.stmt]) -> str:
    """A helper's tail in the caller's names. Empty if the helper has other callers, or the tail needs its locals."""
    function = helper.scope
    calling = {statement_in(each.trail, caller) for each in timeline.under(tail[0])}
    statement = calling.pop() if len(calling) == 1 else None
    if not isinstance(function, Function) or not statement or tail[0] not in function.body:
        return ""
    calls = [node for node in ast.walk(statement) if isinstance(node, ast.Call) and _calls(node, function)]
    if len(calls) != 1 or (statement is not outer and not _is_sole_guard(outer, statement)):
        return ""
    given = _arguments(calls[0], function, is_method=isinstance(helper.unit.parent(function), ast.ClassDef))
    rebound = {name for each in function.body for name in assigned(each)}
    own = {name for each in tail for name in assigned(each)}
    replaced: dict[ast.expr, str] = {}
    for name in (node for each in tail for node in ast.walk(each) if isinstance(node, ast.Name)):
        if name.id in given and name.id not in rebound:
            replaced[name] = given[name.id]
        elif name.id not in own and (name.id in local_names(function) or helper.unit.path != caller.unit.path):
            return ""
    code = "\n".join(source_to_repeat(helper.unit, each, list(nested(each)), replaced) for each in tail)
    if isinstance(outer, ast.If):
        return f"if {ast.unparse(outer.test)}:\n{textwrap.indent(code, '    ')}"
    return code


def _is_sole_guard(outer: ast.stmt, statement: ast.stmt) -> bool:
    decided_again = isinstance(outer, ast.If) and not any(isinstance(each, ast.Call) for each in ast.walk(outer.test))
    return decided_again and statement in getattr(outer, "body", ())


def _calls(call: ast.Call, function: Function) -> bool:
    return (dotted(call.func) or "").rpartition(".")[2] == function.name


def _arguments(call: ast.Call, function: Function, *, is_method: bool) -> dict[str, str]:
    """The parameters that are given plain names, which mean the same a few lines on."""
    values = [call.func.value, *call.args] if is_method and isinstance(call.func, ast.Attribute) else call.args
    pairs = [*zip(parameters(function), values, strict=False), *((each.arg, each.value) for each in call.keywords)]
    return {name: path for name, value in pairs if name and (path := dotted(value))}
