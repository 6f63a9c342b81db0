"""Drop a needless `requires_grad=True` from a tensor that is only there to be filled.

`torch.zeros(3, requires_grad=True)` is a leaf, and PyTorch refuses to write into it. Without the flag the write is
allowed, and gradients still flow through the values written. `.requires_grad_()` and `x.requires_grad = True` are
dropped in the same way. A leaf that training updates is never touched.
"""

import ast
from collections.abc import Iterator

from gradrepair.analysis.access import Function, callee, dotted
from gradrepair.analysis.filling import find_filling
from gradrepair.analysis.values import argument_for, assignments, is_parameter, value_given
from gradrepair.analysis.views import base
from gradrepair.analysis.writes import Frame, find_writes, is_off
from gradrepair.model import Candidate, Fault, FaultKind, Idiom
from gradrepair.source import Rewrite, Workspace
from gradrepair_transforms._helpers.code import brief


def propose(fault: Fault, workspace: Workspace) -> Iterator[Candidate]:
    if fault.kind is not FaultKind.LEAF_WRITE or fault.evidence.updates_leaf:
        return
    for write in find_writes(fault, workspace):
        if write.target is None:
            continue
        # Where they apply, `x = x + y` and `torch.stack` say better what is meant.
        is_best = isinstance(write.target, ast.Subscript) and not find_filling(write)
        for rewrite in _without_flag([*write.callers, write], write.statement, write.target, depth=4):
            summary = f"do not ask for the gradient of {brief(base(write.target))}"
            yield Candidate(summary, (rewrite.edit(),), idiom=Idiom.PLAIN if is_best else Idiom.UNUSUAL)


def _without_flag(stack: list[Frame], start: ast.stmt, tensor: ast.expr, depth: int) -> Iterator[Rewrite]:
    """Follow the tensor back from a statement of the innermost frame, through its views and its callers."""
    *callers, frame = stack
    path, rewrite = dotted(base(tensor)), Rewrite(frame.unit)
    if not depth:
        return
    _drop_within(rewrite, tensor)
    for statement in frame.flow.statements[: frame.flow.position[start]]:
        match statement:
            case ast.Assign(targets=[flag]) | ast.Expr(value=ast.Call(func=flag)):
                if dotted(flag) in (f"{path}.requires_grad", f"{path}.requires_grad_"):
                    rewrite.remove(statement)
    if rewrite.edit().text != frame.unit.text:
        yield rewrite
    elif path:
        for statement in assignments(frame, path, start):
            if value := value_given(statement, path):
                yield from _without_flag(stack, statement, value, depth - 1)
        scope, call = frame.flow.scope, callers[-1].node if callers else None
        if isinstance(call, ast.Call) and isinstance(scope, Function) and is_parameter(frame, path, start):
            passed = argument_for(call, frame.unit, scope, path)
            yield from _without_flag(callers, callers[-1].statement, passed, depth - 1) if passed else ()


def _drop_within(rewrite: Rewrite, value: ast.expr) -> None:
    for call in [node for node in ast.walk(value) if isinstance(node, ast.Call)][::-1]:
        if callee(call) == "requires_grad_" and isinstance(call.func, ast.Attribute):
            rewrite.replace(call, rewrite.source(call.func.value))
            continue
        for keyword in call.keywords:
            if keyword.arg == "requires_grad" and not is_off(keyword.value):
                rewrite.remove_argument(call, keyword)
